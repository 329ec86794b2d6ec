//! Simulates what the operator and the senders of events do between faults.

use super::{driver::Simulation, scenario::HOOK};
use crate::{
    calendar::Span,
    domain::{
        base::session_key::{MAIN, SessionKey},
        goal::{Amounts, NewGoal},
        job::trigger::event::{Admitted, Arrival},
        run::{Origin, end::Reason, resolution::Resolution},
    },
};

impl Simulation {
    pub async fn operate(&mut self) {
        let store = self.store.clone();
        let length = self.up_to(Span::days(2));
        match self.random.u32(..9) {
            0 => store.pause(self.random.bool(), Some(length)).await.unwrap(),
            1 => store.resume().await.unwrap(),
            2 => drop(store.reset_session(SessionKey::new(MAIN, MAIN)).await),
            3 => self.call_the_hook(3).await,
            4 => self.referee.events.extend(store.replay_failed_events(HOOK.to_owned()).await.unwrap().0),
            5 | 6 => self.set_a_goal().await,
            _ => self.resolve_lost_runs().await,
        }
        self.referee.look();
    }

    pub async fn call_the_hook(&mut self, times: usize) {
        for _ in 0..times {
            let call = Arrival::new(HOOK, Origin::Hook, "a call".to_owned(), "an event".to_owned());
            // In safe mode the call is refused. Its sender still has the event, so the event need not be accounted for.
            if let Ok(Admitted::Run(run)) = self.store.admit_call(call).await {
                self.referee.events.push(run);
            }
        }
        self.referee.look();
    }

    async fn set_a_goal(&mut self) {
        let budget = Amounts { turns: Some(self.random.u32(1..4)), ..Amounts::default() };
        let goal = NewGoal {
            objective: "Mend it.".to_owned(),
            checks: vec!["check".to_owned()],
            budget,
            ..NewGoal::default()
        };
        let update = goal.of_operator(&self.config.catalogue, self.world.time()).unwrap();
        self.referee.goals.push(update.goal.id.clone());
        self.store.set_goal(update).await.unwrap();
    }

    async fn resolve_lost_runs(&mut self) {
        for (key, run) in self.referee.unresolved() {
            // The operator checks whether the effect really happened, and answers truthfully.
            let resolution = match self.world.state().effects.contains_key(&key) {
                _ if run.reason != Some(Reason::UncertainEffect) => Resolution::Abandoned,
                true => Resolution::Happened,
                false => Resolution::NotHappened,
            };
            self.world.note(format_args!("{} is resolved as {resolution}", run.id));
            let next = self.store.resolve_run(run.id, resolution).await.unwrap();
            self.referee.inherited_keys.extend(next.map(|next| (next, key)));
        }
    }
}
