//! A worker's pen: the claimed run, and the fenced writes that add to its steps. No secret gets past it.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use super::{Result, Store, StoreError, attempts, effects, spend, tx::Tx, value::Json};
use crate::domain::{
    budget::{Account, Overdrawn},
    effect::Effect,
    id::RunId,
    journal::{Action, Child, Step, StepResult, ToolCall},
    open_run::OpenRun,
    redaction::Redactor,
    spend::Spend,
    tool::EffectClass,
};

pub struct Journal {
    pub store: Store,
    /// Its steps are always what the store has.
    pub run: OpenRun,
    pub redactor: Redactor,
    pub write_time: WriteTime,
}

/// How long the steps of a run have waited to be written, which on a full disk can be hours.
#[derive(Clone, Default)]
pub struct WriteTime(Arc<Mutex<Writes>>);

#[derive(Default)]
struct Writes {
    finished: Duration,
    current_since: Option<Instant>,
}

impl WriteTime {
    pub fn total(&self) -> Duration {
        let writes = self.writes();
        writes.finished + writes.current_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    async fn count<T>(&self, write: impl Future<Output = T>) -> T {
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
    /// The step's effect may begin only after this returns.
    pub async fn begin_step(&mut self, action: Action, effect: EffectClass) -> Result<()> {
        let (run, step) = (self.run.id.clone(), self.next_step(action, effect));
        let begin = move |tx: &Tx| begin(tx, &run, &step);
        self.run.steps.push(self.write_time.count(self.store.insist("begin_step", begin)).await?);
        Ok(())
    }

    /// As `begin_step`, if the budgets have room. `estimate` is charged if the call is cut short.
    /// `effects` are committed with the step.
    pub async fn begin_call(
        &mut self,
        action: Action,
        effect: EffectClass,
        account: &Account,
        estimate: Spend,
        effects: Vec<Effect>,
    ) -> Result<Option<Overdrawn>> {
        let (run, account) = (self.run.id.clone(), account.clone());
        let step = Step { usage: Some(estimate), ..self.next_step(action, effect) };
        let begin = move |tx: &Tx| {
            if let Some(overdrawn) = spend::overdrawn(tx, &account)? {
                // That may have raised a notice, which is a write like any other.
                return attempts::fence(tx, &run, step.attempt).map(|()| Err(overdrawn));
            }
            let step = begin(tx, &run, &step)?;
            tx.fenced(
                "UPDATE steps SET payer = $3 WHERE run = $1 AND number = $2",
                &[&run, &step.number, &Json(&account.payer)],
            )?;
            effects::apply(tx, &effects).map(|()| Ok(step))
        };
        Ok(self
            .write_time
            .count(self.store.insist("begin_step", begin))
            .await?
            .map(|step| self.run.steps.push(step))
            .err())
    }

    /// A failure here costs only one of the two ways to find the child after a crash, so it is not the step's.
    pub async fn note_child(&self, child: Option<Child>) {
        let (run, attempt, number) = (self.run.id.clone(), self.run.attempt, self.last_number());
        let note = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            let child = child.as_ref().map(Json);
            tx.fenced("UPDATE steps SET child = $3 WHERE run = $1 AND number = $2", &[&run, &number, &child])
        };
        if let Err(error) = self.store.write("note_child", note).await {
            tracing::warn!("cannot note the child of {}: {error}", self.run.id);
        }
    }

    /// Records what an outside agent has used so far, which is charged if its step never ends. Returns the limit that
    /// this has reached, if any.
    pub async fn note_usage(&mut self, account: &Account, spend: Spend) -> Result<Option<Overdrawn>> {
        let (run, attempt, number) = (self.run.id.clone(), self.run.attempt, self.last_number());
        let account = account.clone();
        let note = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            tx.fenced("UPDATE steps SET usage = $3 WHERE run = $1 AND number = $2", &[&run, &number, &Json(spend)])?;
            spend::limit_reached(tx, &account, spend)
        };
        let overdrawn = self.store.insist("note_usage", note).await?;
        if let Some(step) = self.run.steps.last_mut() {
            step.usage = Some(spend);
        }
        Ok(overdrawn)
    }

    /// Records a call that an outside agent made of an internal tool, in one commit with its effects. The agent's own
    /// step moves down behind it, because recovery takes only the last step to be unfinished.
    pub async fn record_inner_call(&mut self, call: ToolCall, result: StepResult, effects: Vec<Effect>) -> Result<()> {
        let (run, number) = (self.run.id.clone(), self.last_number());
        let result = Some(self.redactor.data(result));
        let step = Step { number, result, ..self.next_step(Action::Tool(call), EffectClass::Internal) };
        let record = move |tx: &Tx| {
            tx.fenced("UPDATE steps SET number = number + 1 WHERE run = $1 AND number = $2", &[&run, &number])?;
            let step = begin(tx, &run, &Step { ended_at: Some(tx.now), ..step.clone() })?;
            effects::apply(tx, &effects).map(|()| step)
        };
        let step = self.store.insist("inner_call", record).await?;
        let outer = self.run.steps.pop().map(|outer| Step { number: number + 1, ..outer });
        self.run.steps.extend([step].into_iter().chain(outer));
        Ok(())
    }

    /// Adds news of Tend's own to the turn, as a message.
    pub async fn tell(&mut self, news: &'static str) -> Result<()> {
        self.take_input("tell", move |_, _| Ok(vec![news.to_owned()])).await
    }

    pub async fn finish_step(&mut self, result: StepResult, effects: Vec<Effect>) -> Result<()> {
        self.finish(result, effects, None).await
    }

    /// As `finish_step`, and charges what the call used.
    pub async fn finish_call(
        &mut self,
        result: StepResult,
        effects: Vec<Effect>,
        account: Account,
        spend: Spend,
    ) -> Result<()> {
        self.finish(result, effects, Some((account, spend))).await
    }

    /// For consequences that no step has.
    pub async fn note(&self, effects: Vec<Effect>) -> Result<()> {
        self.store.insist("note", move |tx: &Tx| effects::apply(tx, &effects)).await
    }

    /// Taking texts and making a step of them are one commit, so each joins the turn once.
    pub(super) async fn take_input(
        &mut self,
        event: &'static str,
        take: impl Fn(&Tx, &RunId) -> Result<Vec<String>> + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let (run, redactor) = (self.run.id.clone(), self.redactor.clone());
        let step = self.next_step(Action::Input, EffectClass::Internal);
        let take = move |tx: &Tx| {
            let texts = take(tx, &run)?;
            let result = Some(StepResult::Output(redactor.text(&texts.join("\n\n"))));
            (!texts.is_empty())
                .then(|| begin(tx, &run, &Step { result, ended_at: Some(tx.now), ..step.clone() }))
                .transpose()
        };
        self.run.steps.extend(self.write_time.count(self.store.insist(event, take)).await?);
        Ok(())
    }

    async fn finish(&mut self, result: StepResult, effects: Vec<Effect>, bill: Option<(Account, Spend)>) -> Result<()> {
        let (run, step) = (self.run.id.clone(), self.run.steps.last_mut().ok_or(StoreError::Fenced)?);
        let (attempt, number) = (step.attempt, step.number);
        let (result, usage) = (self.redactor.data(result), bill.as_ref().map(|&(_, spend)| spend));
        let stored = result.clone();
        let finish = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            tx.fenced(
                "UPDATE steps SET result = $3, ended_at = $4, usage = $5
                 WHERE run = $1 AND number = $2 AND ended_at IS NULL",
                &[&run, &number, &Json(&stored), &tx.now, &usage.map(Json)],
            )?;
            if let Some((account, spend)) = &bill {
                spend::charge(tx, &account.payer, &run, *spend)?;
                spend::watch(tx, account)?;
            }
            effects::apply(tx, &effects).map(|()| tx.now)
        };
        let ended_at = self.write_time.count(self.store.insist("finish_step", finish)).await?;
        (step.result, step.ended_at, step.usage) = (Some(result), Some(ended_at), usage);
        Ok(())
    }

    fn next_step(&self, action: Action, effect: EffectClass) -> Step {
        Step::begun(self.last_number() + 1, self.run.attempt, self.redactor.data(action), effect, Default::default())
    }

    fn last_number(&self) -> i64 {
        self.run.steps.last().map_or(0, |step| step.number)
    }
}

fn begin(tx: &Tx, run: &RunId, step: &Step) -> Result<Step> {
    let step = Step { started_at: tx.now, ..step.clone() };
    attempts::fence(tx, run, step.attempt)?;
    insert(tx, run, &step).map(|()| step)
}

pub(super) fn insert(tx: &Tx, run: &RunId, step: &Step) -> Result<()> {
    let Step { number, attempt, action, effect, result, started_at, ended_at, usage } = step;
    tx.fenced(
        "INSERT INTO steps (run, number, attempt, effect, started_at, ended_at, action, result, usage, preamble)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        &[
            run,
            number,
            attempt,
            effect,
            started_at,
            ended_at,
            &Json(action),
            &result.as_ref().map(Json),
            &usage.map(Json),
            &action.layout().map(|layout| &layout.preamble),
        ],
    )
}

pub(super) fn steps(tx: &Tx, run: &RunId) -> Result<Vec<Step>> {
    tx.all("SELECT * FROM steps WHERE run = $1 ORDER BY number", &[run], |row| {
        Ok(Step {
            number: row.get("number")?,
            attempt: row.get("attempt")?,
            action: row.json("action")?,
            effect: row.get("effect")?,
            result: row.optional_json("result")?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
            usage: row.optional_json("usage")?,
        })
    })
}
