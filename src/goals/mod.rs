//! Runs a goal's checks and evaluator, and writes its memo. A goal's segments are ordinary turns, and are not run here.

mod checks;
mod evaluator;
mod memo;
mod trial;

pub use self::{checks::record_check, memo::write_memo, trial::Trial};
use crate::{
    agent::RunContext,
    clock,
    domain::{
        goal::evaluation::EvaluationStep,
        run::{end::RunEnd, parking::ParkReason, plan::Evaluation},
    },
    store::{Journal, Stop},
};

/// Runs an evaluation. Every step is safe to repeat. The result is read from the journal in the transaction that ends
/// the run.
pub async fn evaluate(
    journal: &mut Journal,
    evaluation: &Evaluation,
    run_context: RunContext<'_>,
) -> Result<RunEnd, Stop> {
    let goal = journal.run.plan.goal.clone().ok_or_else(RunEnd::goal_changed)?;
    let fallbacks =
        evaluation.model.iter().flat_map(|model| run_context.config.catalog.model_chain(model)).skip(1).count();
    loop {
        match (evaluation.next(&journal.run, fallbacks, clock::now()), run_context.halt.raised()) {
            (EvaluationStep::End(run_end), _) => return Ok(run_end),
            (_, Some(why)) => return Err(Stop::Halted(why)),
            (EvaluationStep::RetryAfter(wait), _) => return Err(Stop::Parked(ParkReason::Retry(wait))),
            _ if run_context.bus.phase().parks(&journal.run.plan, false) => {
                return Err(Stop::Parked(ParkReason::Restart));
            }
            (EvaluationStep::Check(command), _) => checks::run(journal, evaluation, command, run_context).await?,
            (EvaluationStep::CallEvaluator { model, failures }, _) => {
                run_context.in_flight(evaluator::ask(journal, &goal, model, failures, run_context)).await?
            }
        }
    }
}
