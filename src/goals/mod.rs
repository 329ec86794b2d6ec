//! Runs a goal's checks and evaluator, and writes its memo. A goal's segments are ordinary turns, and are not run here.

mod checks;
mod evaluator;
mod memo;

pub use self::{checks::try_checks, memo::write_memo};
use crate::{
    agent::Means,
    clock,
    domain::{
        goal::evaluation::Next,
        run::{end::Ending, parking::Wait, plan::Evaluation},
    },
    store::{Journal, Stop},
};

/// Runs an evaluation. Every step is safe to repeat. The result is read from the journal in the transaction that ends
/// the run.
pub async fn evaluate(journal: &mut Journal, evaluation: &Evaluation, means: Means<'_>) -> Result<Ending, Stop> {
    let goal = journal.run.plan.goal.clone().ok_or_else(Ending::goal_changed)?;
    let fallbacks = evaluation.model.iter().flat_map(|model| means.config.catalogue.chain(model)).skip(1).count();
    loop {
        match (evaluation.next(&journal.run, fallbacks, clock::now()), means.halt.raised()) {
            (Next::End(ending), _) => return Ok(ending),
            (_, Some(why)) => return Err(Stop::Halted(why)),
            (Next::RetryAfter(wait), _) => return Err(Stop::Parked(Wait::Retry(wait))),
            (Next::Check(command), _) => checks::run(journal, &goal, evaluation, command, means).await?,
            (Next::Ask { model, failures }, _) => evaluator::ask(journal, &goal, model, failures, means).await?,
        }
    }
}
