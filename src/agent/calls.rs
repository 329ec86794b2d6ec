//! Makes model calls: picks the model, checks the budgets, and records the cost.

use super::{Means, requests::Prepared, turn_context::AtWork};
use crate::{
    bus::Progress,
    calendar::Day,
    clock,
    domain::{
        account::{self, Account},
        agent::tool::EffectClass,
        base::text::quoted,
        budget::{limits::Payer, spend::Spend},
        effect::Effect,
        goal::Caller,
        job::alerts,
        run::{
            end::{Ending, Reason},
            journal::{Action, Step, StepResult},
            open_run::OpenRun,
            outage,
            parking::Wait,
            plan::Turn,
            turn::{
                conversation::{self, LAST_CALL_NOTE, Omission},
                fallback::{self, Link},
                repetition::{MAX_SAME_FAILURES, stuck_call},
                request::Request,
            },
        },
    },
    models,
    store::{Journal, Stop},
};

/// The maximum number of model replies in one turn. The limit stops a model that calls tools in an endless loop.
const MAX_REPLIES: usize = 50;

/// One call to a model, ready to be journalled and sent.
pub struct ModelCall<'a> {
    /// The model's name in the config.
    pub model: &'a str,
    pub action: Action,
    pub request: Request,
    /// The effects to commit together with the start of the step.
    pub at_its_start: Vec<Effect>,
}

impl<'a> AtWork<'a> {
    /// Makes the turn's next model call. If older turns have to be summarised first, makes that call instead.
    pub async fn ask_model(&mut self, journal: &mut Journal) -> Result<(), Stop> {
        if self.compact(journal).await? {
            return Ok(());
        }
        let is_a_reply =
            |step: &&Step| matches!((&step.action, &step.result), (Action::Model { .. }, Some(StepResult::Reply(_))));
        let replies = journal.run.steps.iter().filter(is_a_reply).count();
        if replies >= MAX_REPLIES {
            let error = format!("the model was called {MAX_REPLIES} times, and gave no final answer");
            return Err(Ending::failed(Reason::TooManyCalls, error).into());
        } else if let Some((call, error)) = stuck_call(&journal.run.steps) {
            let (tool, error) = (&call.name, quoted(error));
            let error = format!("the model made the same call of `{tool}` {MAX_SAME_FAILURES} times in vain: {error}");
            return Err(Ending::failed(Reason::TooManyCalls, error).into());
        } else if replies + 1 == MAX_REPLIES && !conversation::was_told(&journal.run.steps, LAST_CALL_NOTE) {
            journal.tell(LAST_CALL_NOTE).await?;
        }
        let (_, steps) = conversation::split_at_opening(journal.run.payload_steps());
        let chain = self.chain(self.turn.model.as_deref().unwrap_or_default());
        let can_repair = |model: &str| self.request(model, steps).is_some();
        let model = match fallback::next(steps, &chain, clock::now(), |model| self.fits(model, steps), can_repair) {
            fallback::Next::Call(model) => model,
            fallback::Next::Wait(wait) => return Err(Stop::Parked(Wait::Retry(wait))),
            fallback::Next::GiveUp(reason, error) => {
                let models: Vec<_> = chain.iter().map(|&(model, _)| model).collect();
                match outage::next(&journal.run, &models).filter(|_| reason == Reason::ProviderOutage) {
                    Some(outage::Next::Call(model)) => model,
                    Some(outage::Next::Wait(wait)) => return Err(Stop::Parked(Wait::Outage(wait))),
                    None => return Err(self.give_up(steps, reason, error).into()),
                }
            }
        };
        let Prepared { request, layout, omissions } =
            self.request(model, steps).ok_or_else(|| self.too_large(model, steps))?;
        let is_first_call = !steps.iter().any(|step| step.action.layout().is_some());
        let at_its_start = Vec::from_iter(is_first_call.then(|| Effect::KeepPreamble(self.context.preamble.clone())));
        let opening = conversation::opening(steps).is_none().then(|| self.opening.clone());
        let action = Action::Model { model: model.to_owned(), opening, layout: Some(layout) };

        // A repair of a rejected history is stored only if it worked, and only by a turn that extends the session's
        // transcript. The owner is notified if the repair drops whole turns from the session.
        let session = self.turn.lasting_session();
        let drops_turns = omissions.iter().any(|(_, omission)| *omission != Omission::Reasoning);
        let cause = fallback::rejections(steps, model).pop().and_then(StepResult::error).filter(|_| drops_turns);
        let notice = session.zip(cause).map(|(session, cause)| alerts::forgetting(session, cause));
        let omit = |(turn, omission)| Effect::Omit { turn, model: model.to_owned(), omission };
        let keep_the_repair = |result: &StepResult| match result {
            StepResult::Reply(_) if session.is_some() => omissions.into_iter().map(omit).chain(notice).collect(),
            _ => Vec::new(),
        };
        self.means.call(journal, ModelCall { model, action, request, at_its_start }, keep_the_repair).await
    }

    /// Returns the model `first` followed by its fallbacks, each with its number of retries.
    pub fn chain(&self, first: &str) -> Vec<Link<'a>> {
        let config = self.means.config;
        config.catalogue.chain(first).into_iter().map(|name| (name.as_str(), config.models[name].retries)).collect()
    }
}

impl Means<'_> {
    /// Makes one model call as a journalled step. `result_effects` returns the effects to commit with the result.
    pub async fn call(
        self,
        journal: &mut Journal,
        ModelCall { model: name, action, request, at_its_start }: ModelCall<'_>,
        result_effects: impl FnOnce(&StepResult) -> Vec<Effect>,
    ) -> Result<(), Stop> {
        let (model, bus, run) = (&self.config.models[name], self.bus, journal.run.id.clone());
        let account = self.account(&journal.run, name);
        let is_shown = matches!(action, Action::Model { .. });
        if account.limits_cost() && model.price.is_none() {
            let error = format!("a `budget` limits its cost, but [models.{name}] has no `price`; add one");
            return Err(Ending::failed(Reason::CannotStart, error).into());
        }
        begin(journal, action, EffectClass::Read, &account, models::estimate(model, &request), at_its_start).await?;
        let shown = journal.redactor.stream(|text| {
            if is_shown {
                bus.show(Progress::Text { run: run.clone(), text })
            }
        });
        let (mut result, spend) = self.unless_halted(models::ask(model, &request, |text| shown.push(text))).await?;
        drop(shown);
        // In the provider's original form of the reply, a secret may be escaped or split, so redaction would miss it.
        if let StepResult::Reply(reply) = &mut result
            && journal.redactor.would_change(&(&reply.text, &reply.calls))
        {
            reply.original = None;
        }
        if let Some(error) = result.error_mut() {
            *error = journal.redactor.text(&format!("model {name:?}: {error}"));
            bus.show(Progress::Trouble { run, error: error.clone() });
        }
        let effects = result_effects(&result);
        Ok(journal.finish_call(result, effects, account, spend).await?)
    }

    /// Returns who pays for a call to `model` in `run`, and which budgets apply.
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

/// Journals the start of a model call if the budgets allow it. Otherwise parks the run or ends it.
pub async fn begin(
    journal: &mut Journal,
    action: Action,
    effect: EffectClass,
    account: &Account,
    estimate: Spend,
    effects: Vec<Effect>,
) -> Result<(), Stop> {
    let Some(exceeded) = journal.begin_call(action, effect, account, estimate, effects).await? else { return Ok(()) };
    let wait = Wait::Budget { until: account::next_try(&journal.run, account.day_ends_at) };
    Err(exceeded.ending(&journal.run, clock::now()).map_or(Stop::Parked(wait), Stop::Ended))
}
