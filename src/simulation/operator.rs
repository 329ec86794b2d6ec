//! Simulates what the operator and the senders of events do between faults.

use super::{driver::Simulation, scenario::HOOK};
use crate::{
    calendar::TimeDelta,
    domain::{
        base::session_key::{MAIN, SessionKey},
        goal::{BudgetAmounts, NewGoal},
        job::trigger::event::{AdmitOutcome, TriggerEvent},
        run::{Origin, end::Reason, resolution::Resolution},
    },
};

impl Simulation {
    pub async fn operate(&mut self) {
        let store = self.store.clone();
        let length = self.random_duration(TimeDelta::days(2));
        match self.random.u32(..9) {
            0 => store.pause(self.random.bool(), Some(length)).await.unwrap(),
            1 => store.resume().await.unwrap(),
            2 => drop(store.reset_session(SessionKey::new(MAIN, MAIN)).await),
            3 => self.call_hook(3).await,
            4 => self.checker.events.extend(store.replay_failed_events(HOOK.to_owned()).await.unwrap().0),
            5 | 6 => self.set_goal().await,
            _ => self.resolve_lost_runs().await,
        }
        self.checker.check_changes();
    }

    pub async fn call_hook(&mut self, times: usize) {
        for _ in 0..times {
            let call = TriggerEvent::new(HOOK, Origin::Hook, "a call".to_owned(), "an event".to_owned());
            // In safe mode the call is refused. Its sender still has the event, so the event need not be accounted for.
            if let Ok(AdmitOutcome::Run(run)) = self.store.admit_hook_call(call).await {
                self.checker.events.push(run);
            }
        }
        self.checker.check_changes();
    }

    async fn set_goal(&mut self) {
        let budget = BudgetAmounts { turns: Some(self.random.u32(1..4)), ..BudgetAmounts::default() };
        let goal = NewGoal {
            objective: "Mend it.".to_owned(),
            checks: vec!["check".to_owned()],
            budget,
            ..NewGoal::default()
        };
        let update = goal.for_operator(&self.config.catalog, self.world.time()).unwrap();
        self.checker.goals.push(update.goal.id.clone());
        self.store.set_goal(update).await.unwrap();
    }

    async fn resolve_lost_runs(&mut self) {
        for (key, run) in self.checker.unresolved() {
            // The operator checks whether the effect really happened, and answers truthfully.
            let resolution = match self.world.state().effects.contains_key(&key) {
                _ if run.reason != Some(Reason::UncertainEffect) => Resolution::Abandoned,
                true => Resolution::Happened,
                false => Resolution::NotHappened,
            };
            self.world.trace(format_args!("{} is resolved as {resolution}", run.id));
            let next = self.store.resolve_run(run.id, resolution).await.unwrap();
            self.checker.inherited_keys.extend(next.map(|next| (next, key)));
        }
    }
}
