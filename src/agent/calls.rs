//! Makes model calls: picks the model, checks the budgets, and records the cost.

use super::{RunContext, attachments, requests::PreparedRequest, turn_context::TurnContext};
use crate::{
    agent::streamed_text::StreamedText,
    bus::Progress,
    calendar::Day,
    clock,
    domain::{
        account::{self, Account},
        agent::tool::EffectClass,
        base::text::one_line_excerpt,
        budget::{limits::Payer, spend::Spend},
        effect::Effect,
        goal::Caller,
        job::alerts,
        run::{
            end::{Reason, RunEnd},
            journal::{Step, StepAction, StepResult},
            open_run::OpenRun,
            outage,
            parking::ParkReason,
            plan::Turn,
            turn::{
                conversation::{self, LAST_CALL_NOTE, Omission},
                fallback::{self, ChainEntry},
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
    pub action: StepAction,
    pub request: Request,
    /// The effects to commit together with the start of the step.
    pub start_effects: Vec<Effect>,
}

impl<'a> TurnContext<'a> {
    /// Makes the turn's next model call. If older turns have to be summarised first, makes that call instead.
    pub async fn ask_model(&mut self, journal: &mut Journal) -> Result<(), Stop> {
        if self.compact(journal).await? {
            return Ok(());
        }
        let is_reply = |step: &&Step| {
            matches!((&step.action, &step.result), (StepAction::Model { .. }, Some(StepResult::Reply(_))))
        };
        let replies = journal.run.steps.iter().filter(is_reply).count();
        if replies >= MAX_REPLIES {
            let error = format!("the model was called {MAX_REPLIES} times, and gave no final answer");
            return Err(RunEnd::failed(Reason::TooManyCalls, error).into());
        } else if let Some((call, error)) = stuck_call(&journal.run.steps) {
            let (tool, error) = (&call.name, one_line_excerpt(error));
            let error = format!("the model made the same call of `{tool}` {MAX_SAME_FAILURES} times in vain: {error}");
            return Err(RunEnd::failed(Reason::TooManyCalls, error).into());
        } else if replies + 1 == MAX_REPLIES && !conversation::has_note(&journal.run.steps, LAST_CALL_NOTE) {
            journal.add_system_note(LAST_CALL_NOTE).await?;
        }
        let (_, steps) = conversation::split_at_prompt(journal.run.payload_steps());
        let chain = self.fallback_chain(self.turn.model.as_deref().unwrap_or_default());
        let can_repair = |model: &str| self.request(model, steps).is_some();
        let model = match fallback::next(steps, &chain, clock::now(), |model| self.fits(model, steps), can_repair) {
            fallback::FallbackStep::Call(model) => model,
            fallback::FallbackStep::Wait(wait) => return Err(Stop::Parked(ParkReason::Retry(wait))),
            fallback::FallbackStep::GiveUp(reason, error) => {
                let models: Vec<_> = chain.iter().map(|&(model, _)| model).collect();
                match outage::next(&journal.run, &models).filter(|_| reason == Reason::ProviderOutage) {
                    Some(outage::OutageStep::Call(model)) => model,
                    Some(outage::OutageStep::Wait(wait)) => return Err(Stop::Parked(ParkReason::Outage(wait))),
                    None => return Err(self.give_up(steps, reason, error).into()),
                }
            }
        };
        let PreparedRequest { mut request, layout, omissions } =
            self.request(model, steps).ok_or_else(|| self.too_large(model, steps))?;
        attachments::load_into(&mut request, journal).await?;
        let is_first_call = !steps.iter().any(|step| step.action.layout().is_some());
        let start_effects =
            Vec::from_iter(is_first_call.then(|| Effect::StorePreamble(self.prompt_context.preamble.clone())));
        let opening = conversation::turn_prompt(steps).is_none().then(|| self.opening.clone());
        let action = StepAction::Model { model: model.to_owned(), opening, layout: Some(layout) };

        // A repair of a rejected history is stored only if it worked, and only by a turn that extends the session's
        // transcript. The owner is notified if the repair drops whole turns from the session.
        let session = self.turn.persistent_session();
        let drops_turns = omissions.iter().any(|(_, omission)| *omission != Omission::Reasoning);
        let cause = fallback::rejections(steps, model).pop().and_then(StepResult::error).filter(|_| drops_turns);
        let notice = session.zip(cause).map(|(session, cause)| alerts::turns_dropped(session, cause));
        let omit = |(turn, omission)| Effect::Omit { turn, model: model.to_owned(), omission };
        let keep_repair = |result: &StepResult| match result {
            StepResult::Reply(_) if session.is_some() => omissions.into_iter().map(omit).chain(notice).collect(),
            _ => Vec::new(),
        };
        self.run_context.call(journal, ModelCall { model, action, request, start_effects }, keep_repair).await
    }

    /// Returns the model `first` followed by its fallbacks, each with its number of retries.
    pub fn fallback_chain(&self, first: &str) -> Vec<ChainEntry<'a>> {
        let config = self.run_context.config;
        config.catalog.model_chain(first).into_iter().map(|name| (name.as_str(), config.models[name].retries)).collect()
    }
}

impl RunContext<'_> {
    /// Makes one model call as a journalled step. `result_effects` returns the effects to commit with the result.
    pub async fn call(
        self,
        journal: &mut Journal,
        ModelCall { model: name, action, request, start_effects }: ModelCall<'_>,
        result_effects: impl FnOnce(&StepResult) -> Vec<Effect>,
    ) -> Result<(), Stop> {
        let (model, bus, run) = (&self.config.models[name], self.bus, journal.run.id.clone());
        let account = self.account(&journal.run, name);
        let is_shown = matches!(action, StepAction::Model { .. });
        if account.has_cost_limit() && model.price.is_none() {
            let error = format!("a `budget` limits its cost, but [models.{name}] has no `price`; add one");
            return Err(RunEnd::failed(Reason::CannotStart, error).into());
        }
        begin_within_budget(
            journal,
            action,
            EffectClass::Read,
            &account,
            models::estimate_spend(model, &request),
            start_effects,
        )
        .await?;
        let streamed = StreamedText::new(bus, &run);
        let shown = journal.redactor.stream(|text| {
            if is_shown {
                streamed.publish(text)
            }
        });
        let answer = self.unless_halted(models::ask(model, &request, |text| shown.push(text))).await;
        drop(shown);
        if !matches!(answer, Ok((StepResult::Reply(_), _))) {
            journal.record_partial_text(&streamed.text()).await?;
        }
        let (mut result, spend) = answer?;
        // In the provider's original form of the reply, a secret may be escaped or split, so redaction would miss it.
        if let StepResult::Reply(reply) = &mut result
            && journal.redactor.would_change(&(&reply.text, &reply.calls))
        {
            reply.original = None;
        }
        if let Some(error) = result.error_mut() {
            *error = journal.redactor.redact_text(&format!("model {name:?}: {error}"));
            bus.publish_progress(Progress::Trouble { run, error: error.clone() });
        }
        let effects = result_effects(&result);
        Ok(journal.finish_call(result, effects, account, spend).await?)
    }

    /// Returns who pays for a call to `model` in `run`, and which budgets apply.
    pub(super) fn account(self, run: &OpenRun, model: &str) -> Account {
        let (config, turn) = (self.config, run.plan.turn());
        let day = Day::of(clock::now(), &config.catalog.zone);
        let payer = Payer {
            day: day.date.to_string(),
            model: model.to_owned(),
            agent: run.plan.agent().unwrap_or_default().to_owned(),
            is_chat: turn.is_some_and(Turn::is_chat),
            lineage: run.lineage(),
            goal: run.plan.goal.clone(),
        };
        Account {
            budgets: config.budgets.iter().filter(|budget| payer.is_covered_by(budget)).cloned().collect(),
            payer,
            day_ends_at: day.ends_at,
            run_limit: turn.and_then(|turn| turn.budget),
            caller: if turn.is_some() { Caller::Agent } else { Caller::Evaluator },
        }
    }
}

/// Journals the start of a model call if the budgets allow it. Otherwise parks the run or ends it.
pub async fn begin_within_budget(
    journal: &mut Journal,
    action: StepAction,
    effect: EffectClass,
    account: &Account,
    estimate: Spend,
    effects: Vec<Effect>,
) -> Result<(), Stop> {
    let Some(exceeded) = journal.begin_call(action, effect, account, estimate, effects).await? else { return Ok(()) };
    let wait = ParkReason::Budget { until: account::next_retry_at(&journal.run, account.day_ends_at) };
    Err(exceeded.run_end(&journal.run, clock::now()).map_or(Stop::Parked(wait), Stop::Ended))
}
