//! Handles Tend's side of an outside agent's turn: answers the agent's requests, and enforces the budgets.

use std::pin::pin;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::updates::Permission;
use crate::{
    agent::turn_context::TurnContext,
    domain::{
        account::{Account, BudgetExceeded},
        agent::tool::Tool,
        run::{
            journal::{StepResult, ToolCall},
            turn::outside::UsageMeter,
        },
    },
    store::{Journal, Stop},
};

/// Limits the calls of Tend's tools in one turn. Each call costs a commit and a step, so an endless loop must stop.
const MAX_TEND_TOOL_CALLS: usize = 200;

/// A request from an outside agent that waits for Tend's answer.
pub enum Request {
    /// The agent asks to use one of its own tools. The answer is `None` to allow that, or the reason for refusing.
    Permission(Permission, oneshot::Sender<Option<String>>),
    /// The agent calls one of Tend's tools.
    Tool {
        call: ToolCall,
        /// This token is cancelled when the agent stops waiting for the result.
        given_up: CancellationToken,
        answer: oneshot::Sender<StepResult>,
    },
}

/// The state that is needed to answer an outside agent's requests and to meter its spend.
pub struct Supervision<'a> {
    pub journal: &'a mut Journal,
    pub account: &'a Account,
    pub requests: mpsc::Receiver<Request>,
    pub meter: watch::Receiver<UsageMeter>,
    /// Cancelling this token asks the agent to stop.
    pub cancel: CancellationToken,
    /// The exceeded budget that caused the agent to be asked to stop, if any.
    pub budget_exceeded: Option<BudgetExceeded>,
}

impl TurnContext<'_> {
    /// Answers the agent's requests, one at a time, until `exchange` completes. Its completion interrupts a wait for
    /// approval, but never a write to the journal.
    pub(super) async fn supervise<T>(
        &self,
        supervision: &mut Supervision<'_>,
        exchange: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        let Supervision { journal, account, requests, meter, cancel, budget_exceeded } = supervision;
        let mut exchange = pin!(exchange);
        loop {
            let request = tokio::select! {
                biased;
                ended = &mut exchange => return ended,
                Ok(()) = meter.changed() => {
                    let spend = meter.borrow_and_update().spend();
                    if let Some(limit) = journal.record_usage(account, spend).await? {
                        *budget_exceeded = Some(limit);
                        cancel.cancel();
                    }
                    continue;
                }
                Some(request) = requests.recv() => request,
            };
            let deciding = async {
                match &request {
                    _ if let Some(budget_exceeded) = budget_exceeded => Ok(Some(budget_exceeded.cause())),
                    Request::Permission(permission, _) => self.own_tool_refusal(journal, permission).await,
                    Request::Tool { call, given_up, .. } => {
                        let tool = Tool::PROVIDED_TO_OUTSIDE_AGENTS.into_iter().find(|tool| tool.as_str() == call.name);
                        self.refusal(journal, tool.as_slice(), &call.arguments, given_up).await
                    }
                }
            };
            let refusal = tokio::select! {
                ended = &mut exchange => return ended,
                refusal = deciding => refusal.unwrap_or_else(|error| Some(error.to_string())),
            };
            match request {
                Request::Permission(_, answer) => {
                    refusal.iter().for_each(|why| tracing::warn!("a request in {} is refused: {why}", journal.run.id));
                    answer.send(refusal).ok();
                }
                Request::Tool { call, answer, .. } => {
                    let result = match journal.run.payload_steps().len() {
                        ..MAX_TEND_TOOL_CALLS => {
                            self.toolbox.call_for_outside_agent(journal, call, refusal, self.run_context.halt).await?
                        }
                        _ => {
                            StepResult::Error(format!("a turn calls Tend's tools {MAX_TEND_TOOL_CALLS} times at most"))
                        }
                    };
                    answer.send(result).ok();
                }
            }
        }
    }
}
