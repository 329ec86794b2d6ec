//! Calls to a model: which one, within which budgets, and at what cost.

use super::{AtWork, Means};
use crate::{
    bus::Progress,
    calendar::Day,
    clock,
    domain::{
        alerts,
        budget::{Account, Payer},
        conversation,
        effect::Effect,
        ending::{Ending, Reason},
        fallback::{self, Link},
        goal::Caller,
        journal::{Action, StepResult},
        open_run::OpenRun,
        parking::Wait,
        plan::Turn,
        spend::Spend,
        tool::EffectClass,
    },
    models::{self, Request},
    store::{Journal, Stop},
};

/// A model that calls tools in a circle is stopped here.
const MOST_REPLIES: usize = 50;

impl<'a> AtWork<'a> {
    /// Makes one call, which may be for a summary that has to come first.
    pub async fn ask_model(&mut self, journal: &mut Journal) -> Result<(), Stop> {
        if self.compact(journal).await? {
            return Ok(());
        }
        let ((_, steps), config) = (conversation::split_at_opening(journal.run.payload_steps()), self.means.config);
        let replies = steps
            .iter()
            .filter(|step| matches!((&step.action, &step.result), (Action::Model { .. }, Some(StepResult::Reply(_)))));
        if replies.count() >= MOST_REPLIES {
            let error = format!("the model was called {MOST_REPLIES} times, and gave no final answer");
            return Err(Ending::failed(Reason::TooManyCalls, error).into());
        }
        let chain = self.chain(self.turn.model.as_deref().unwrap_or_default());
        let name = match fallback::next(steps, &chain, clock::now()) {
            fallback::Next::Call(name) => name,
            fallback::Next::Wait(wait) => return Err(Stop::Parked(Wait::Retry(wait))),
            fallback::Next::GiveUp(error) => return Err(Ending::failed(Reason::ProviderOutage, error).into()),
        };
        let request = self.context.request(name, &config.models[name], &self.opening, &journal.run)?;
        let action = Action::Model { model: name.to_owned(), opening: steps.is_empty().then(|| self.opening.clone()) };
        let warn = |result: &StepResult| match result {
            StepResult::Overflow(error) => {
                self.turn.lasting_session().map(|session| alerts::forgetting(session, error))
            }
            _ => None,
        };
        self.means.call(journal, name, action, request, warn).await
    }

    /// A model, and those of its fallbacks that have room for this turn.
    pub fn chain(&self, first: &str) -> Vec<Link<'a>> {
        let config = self.means.config;
        let models = config.catalogue.chain(first).into_iter().map(|name| (name.as_str(), &config.models[name]));
        let has_room = |model| self.context.room(model) > self.opening.text.len();
        models
            .filter(|&(name, model)| name == first || has_room(model))
            .map(|(name, model)| (name, model.retries))
            .collect()
    }
}

impl Means<'_> {
    /// One step. `follow` gives what is committed with its result.
    pub async fn call(
        self,
        journal: &mut Journal,
        name: &str,
        action: Action,
        request: Request,
        follow: impl FnOnce(&StepResult) -> Option<Effect>,
    ) -> Result<(), Stop> {
        let (model, bus, run) = (&self.config.models[name], self.bus, journal.run.id.clone());
        let (account, is_shown) = (self.account(&journal.run, name), matches!(action, Action::Model { .. }));
        if account.limits_cost() && model.price.is_none() {
            let error = format!("a `budget` limits its cost, but [models.{name}] has no `price`; add one");
            return Err(Ending::failed(Reason::CannotStart, error).into());
        }
        begin(journal, action, EffectClass::Read, &account, request.estimate(model)).await?;
        let show = |text: &str| {
            if is_shown {
                bus.show(Progress::Text { run: run.clone(), text: text.to_owned() })
            }
        };
        let (mut result, spend) = self.unless_halted(models::ask(model, request, show)).await?;
        if let StepResult::Error(error)
        | StepResult::Outage(error)
        | StepResult::Overflow(error)
        | StepResult::Busy { error, .. } = &mut result
        {
            *error = journal.redactor.text(&format!("model {name:?}: {error}"));
            bus.show(Progress::Trouble { run, error: error.clone() });
        }
        let effect = follow(&result);
        Ok(journal.finish_call(result, Vec::from_iter(effect), account, spend).await?)
    }

    pub(super) fn account(self, run: &OpenRun, model: &str) -> Account {
        let (config, turn) = (self.config, run.plan.turn());
        let day = Day::of(clock::now(), &config.catalogue.zone);
        let payer = Payer {
            day: day.date.to_string(),
            model: model.to_owned(),
            agent: run.plan.agent().unwrap_or_default().to_owned(),
            is_chat: turn.is_some_and(Turn::is_chat),
            lineage: run.lineage(),
            goal: run.plan.goal.clone(),
        };
        Account {
            budgets: config.budgets.iter().filter(|budget| payer.is_under(budget)).cloned().collect(),
            payer,
            day_ends_at: day.ends_at,
            run_limit: turn.and_then(|turn| turn.budget),
            caller: if turn.is_some() { Caller::Agent } else { Caller::Evaluator },
        }
    }
}

pub async fn begin(
    journal: &mut Journal,
    action: Action,
    effect: EffectClass,
    account: &Account,
    estimate: Spend,
) -> Result<(), Stop> {
    let Some(overdrawn) = journal.begin_call(action, effect, account, estimate).await? else { return Ok(()) };
    Err(overdrawn.ending(&journal.run).map_or(Stop::Parked(Wait::Budget { until: account.day_ends_at }), Stop::Ended))
}
