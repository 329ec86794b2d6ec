//! Records the steps of a claimed run. Writes to steps are fenced by the run's attempt, and secrets are redacted before
//! they are stored.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use super::output::HeldOutput;
use crate::{
    domain::{
        account::{Account, BudgetExceeded},
        agent::{approval::Approval, tool::EffectClass},
        base::{id::RunId, redaction::Redactor},
        budget::spend::Spend,
        effect::Effect,
        run::{
            journal::{ChildIdentity, Step, StepAction, StepResult, ToolCall},
            open_run::OpenRun,
        },
    },
    store::{
        Result, Store, StoreError, cascade,
        db::{tx::Tx, value::Json},
        tables::{attempts, sessions, spend, steps},
    },
};

/// A worker's handle on the run that it has claimed, through which it records each step.
pub struct Journal {
    pub store: Store,
    /// The claimed run. Its steps always match those in the store.
    pub run: OpenRun,
    pub redactor: Redactor,
    pub write_time: WriteTime,
    pub held_output: HeldOutput,
}

/// Measures how long a run has spent waiting for its steps to be written, which can be hours on a full disk.
#[derive(Clone, Default)]
pub struct WriteTime(Arc<Mutex<Writes>>);

#[derive(Default)]
struct Writes {
    finished: Duration,
    current_since: Option<Instant>,
}

impl WriteTime {
    /// Returns the time spent so far, including that of a write that is still in progress.
    pub fn total(&self) -> Duration {
        let writes = self.writes();
        writes.finished + writes.current_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Awaits `write` and adds its duration to the total, even if the future is dropped before it completes.
    async fn measure<T>(&self, write: impl Future<Output = T>) -> T {
        struct Counting<'a>(&'a WriteTime);
        impl Drop for Counting<'_> {
            fn drop(&mut self) {
                let finished = self.0.total();
                *self.0.writes() = Writes { finished, current_since: None };
            }
        }
        self.writes().current_since = Some(Instant::now());
        let _counting = Counting(self);
        write.await
    }

    fn writes(&self) -> MutexGuard<'_, Writes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Journal {
    /// Commits a new step as started. The step's effect may begin only after this returns.
    pub async fn begin_step(&mut self, action: StepAction, effect: EffectClass) -> Result<()> {
        let (run, step) = (self.run.id.clone(), self.next_step(action, effect));
        let begin = move |tx: &Tx| steps::begin(tx, &run, &step);
        self.run.steps.push(self.write_time.measure(self.store.write_with_retry("begin_step", begin)).await?);
        Ok(())
    }

    /// Commits a model call as started, together with `effects`. If a budget has no room for the call, this starts
    /// nothing and returns the exceeded limit. `estimate` is charged if the call never finishes.
    pub async fn begin_call(
        &mut self,
        action: StepAction,
        effect: EffectClass,
        account: &Account,
        estimate: Spend,
        effects: Vec<Effect>,
    ) -> Result<Option<BudgetExceeded>> {
        let (run, account, effects) = (self.run.id.clone(), account.clone(), self.run.permitted_effects(effects));
        let step = Step { usage: Some(estimate), ..self.next_step(action, effect) };
        let begin = move |tx: &Tx| {
            if let Some(exceeded) = spend::check_budgets(tx, &account)? {
                // The budget check may have queued a notice, and that write must be fenced like any other.
                return attempts::fence(tx, &run, step.attempt).map(|()| Err(exceeded));
            }
            let step = steps::begin(tx, &run, &step)?;
            tx.fenced(
                "UPDATE steps SET payer = $3 WHERE run = $1 AND number = $2",
                &[&run, &step.number, &Json(&account.payer)],
            )?;
            cascade::apply_effects(tx, &effects).map(|()| Ok(step))
        };
        Ok(self
            .write_time
            .measure(self.store.write_with_retry("begin_step", begin))
            .await?
            .map(|step| self.run.steps.push(step))
            .err())
    }

    /// Records the child process of the current step. A failure is only logged and does not fail the step, because this
    /// is just one of two ways to find the child after a crash.
    pub async fn record_child(&self, child: Option<ChildIdentity>) {
        let (run, attempt, number) = (self.run.id.clone(), self.run.attempt, self.last_number());
        let record = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            let child = child.as_ref().map(Json);
            tx.fenced("UPDATE steps SET child = $3 WHERE run = $1 AND number = $2", &[&run, &number, &child])
        };
        if let Err(error) = self.store.write("note_child", record).await {
            tracing::warn!(%error, "cannot note the child of {}: {error}", self.run.id);
        }
    }

    /// Keeps what the current step's model had written before it was stopped or broke off, for a person to read.
    pub async fn record_partial_text(&self, text: &str) -> Result<()> {
        if text.trim().is_empty() {
            return Ok(());
        }
        let (run, attempt, number) = (self.run.id.clone(), self.run.attempt, self.last_number());
        let text = self.redactor.redact_text(text);
        let record = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            tx.fenced("UPDATE steps SET partial_text = $3 WHERE run = $1 AND number = $2", &[&run, &number, &text])
        };
        self.store.write_with_retry("note_partial_text", record).await
    }

    /// Records what an outside agent has used so far, which is charged if its step never ends. Returns the limit that
    /// the usage has reached, if any.
    pub async fn record_usage(&mut self, account: &Account, spend: Spend) -> Result<Option<BudgetExceeded>> {
        let (run, attempt, number) = (self.run.id.clone(), self.run.attempt, self.last_number());
        let account = account.clone();
        let record = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            tx.fenced("UPDATE steps SET usage = $3 WHERE run = $1 AND number = $2", &[&run, &number, &Json(spend)])?;
            spend::limit_reached(tx, &account, spend)
        };
        let exceeded = self.store.write_with_retry("note_usage", record).await?;
        if let Some(step) = self.run.steps.last_mut() {
            step.usage = Some(spend);
        }
        Ok(exceeded)
    }

    /// Records an outside agent's call to an internal tool, in one commit with its effects. The agent's own step is
    /// renumbered to come after the call, because recovery assumes that only the last step can be unfinished.
    pub async fn record_inner_call(&mut self, call: ToolCall, result: StepResult, effects: Vec<Effect>) -> Result<()> {
        let (run, number, effects) = (self.run.id.clone(), self.last_number(), self.run.permitted_effects(effects));
        let result = Some(self.redactor.redact_data(result));
        let step = Step { number, result, ..self.next_step(StepAction::Tool(call), EffectClass::Internal) };
        let record = move |tx: &Tx| {
            tx.fenced("UPDATE steps SET number = number + 1 WHERE run = $1 AND number = $2", &[&run, &number])?;
            let step = steps::begin(tx, &run, &Step { ended_at: Some(tx.now), ..step.clone() })?;
            cascade::apply_effects(tx, &effects).map(|()| step)
        };
        let step = self.store.write_with_retry("inner_call", record).await?;
        let outer = self.run.steps.pop().map(|outer| Step { number: number + 1, ..outer });
        self.run.steps.extend([step].into_iter().chain(outer));
        Ok(())
    }

    /// Adds a note from Tend itself to the turn, as an input message.
    pub async fn add_system_note(&mut self, text: &str) -> Result<()> {
        let text = text.to_owned();
        self.take_input("tell", move |_, _| Ok(vec![text.clone()])).await
    }

    /// Stores the result of the current step, in one commit with `effects`.
    pub async fn finish_step(&mut self, result: StepResult, effects: Vec<Effect>) -> Result<()> {
        self.finish(result, effects, None).await
    }

    /// Stores the result of the current model call and charges `spend` to `account`, in one commit with `effects`.
    pub async fn finish_call(
        &mut self,
        result: StepResult,
        effects: Vec<Effect>,
        account: Account,
        spend: Spend,
    ) -> Result<()> {
        self.finish(result, effects, Some((account, spend))).await
    }

    /// Applies effects that do not belong to any step. This write is not fenced.
    pub async fn apply_effects(&self, effects: Vec<Effect>) -> Result<()> {
        let effects = self.run.permitted_effects(effects);
        self.store.write_with_retry("note", move |tx: &Tx| cascade::apply_effects(tx, &effects)).await
    }

    /// Adds the texts that `take` returns to the turn as one input step, if there are any. Taking the texts and storing
    /// the step are one commit, so each text joins the turn exactly once.
    pub(in crate::store) async fn take_input(
        &mut self,
        event: &'static str,
        take: impl Fn(&Tx, &RunId) -> Result<Vec<String>> + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let (run, redactor) = (self.run.id.clone(), self.redactor.clone());
        let step = self.next_step(StepAction::Input, EffectClass::Internal);
        let take = move |tx: &Tx| {
            let texts = take(tx, &run)?;
            let result = Some(StepResult::Output(redactor.redact_text(&texts.join("\n\n"))));
            (!texts.is_empty())
                .then(|| steps::begin(tx, &run, &Step { result, ended_at: Some(tx.now), ..step.clone() }))
                .transpose()
        };
        self.run.steps.extend(self.write_time.measure(self.store.write_with_retry(event, take)).await?);
        Ok(())
    }

    async fn finish(
        &mut self,
        result: StepResult,
        effects: Vec<Effect>,
        charge: Option<(Account, Spend)>,
    ) -> Result<()> {
        let (run, effects) = (self.run.id.clone(), self.run.permitted_effects(effects));
        let step = self.run.steps.last_mut().ok_or(StoreError::Fenced)?;
        let (attempt, number) = (step.attempt, step.number);
        let result = self.redactor.redact_data(result);
        let usage = charge.as_ref().map(|&(_, spend)| spend);
        let image = |effect: &Effect| match effect {
            Effect::KeepImage { image, .. } => Some(image.attachment.clone()),
            _ => None,
        };
        let images: Vec<_> = effects.iter().filter_map(image).collect();
        let stored_images = (!images.is_empty()).then(|| images.clone());
        let (stored, output) = (result.clone(), self.held_output.take());
        // A short output stays in the result. Its readers are woken here if no change to the run need follow.
        let is_gate_or_check = matches!(step.action, StepAction::Gate { .. } | StepAction::Check { .. });
        let finish = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            let (stored, [stdout, stderr]) = output.store(tx, &run, number, &stored)?;
            tx.fenced(
                "UPDATE steps SET result = $3, ended_at = $4, usage = $5, stdout = $6, stderr = $7, images = $8
                 WHERE run = $1 AND number = $2 AND ended_at IS NULL",
                &[
                    &run,
                    &number,
                    &Json(&stored),
                    &tx.now,
                    &usage.map(Json),
                    &stdout,
                    &stderr,
                    &stored_images.as_ref().map(Json),
                ],
            )?;
            if is_gate_or_check {
                tx.publish_output(run.clone());
            }
            if let Some((account, spend)) = &charge {
                cascade::charge_call(tx, &account.payer, &run, *spend)?;
                spend::report_budget_thresholds(tx, account)?;
            }
            cascade::apply_effects(tx, &effects).map(|()| tx.now)
        };
        let ended_at = self.write_time.measure(self.store.write_with_retry("finish_step", finish)).await?;
        (step.result, step.ended_at, step.usage, step.images) = (Some(result), Some(ended_at), usage, images);
        Ok(())
    }

    fn next_step(&self, action: StepAction, effect: EffectClass) -> Step {
        Step::started(
            self.last_number() + 1,
            self.run.attempt,
            self.redactor.redact_data(action),
            effect,
            Default::default(),
        )
    }

    pub(super) fn last_number(&self) -> i64 {
        self.run.steps.last().map_or(0, |step| step.number)
    }

    /// Returns the request that was made for the call which comes next, or which has begun.
    pub async fn approval_of_next_call(&self) -> Result<Option<Approval>> {
        self.store.approval_at(self.run.id.clone(), self.run.finished_step_count()).await
    }

    /// Returns the oldest unresolved lost run that may or may not have taken effect. The candidates are the turns of
    /// this run's session, and the tasks that the session or this run requested.
    pub async fn uncertain_run(&self) -> Result<Option<RunId>> {
        let (run, session) = (self.run.id.clone(), self.run.plan.turn().and_then(|turn| turn.session.clone()));
        self.store.read(move |tx: &Tx| sessions::uncertain_run(tx, session.as_ref(), Some(&run))).await
    }
}
