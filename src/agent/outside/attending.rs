//! Tend's side of an outside agent's turn: it answers the agent's requests, and holds its spend to the budgets.

use std::pin::pin;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::updates::Permission;
use crate::{
    agent::AtWork,
    domain::{
        budget::{Account, Overdrawn},
        journal::{StepResult, ToolCall},
        tool::Tool,
        turn::outside::Meter,
    },
    store::{Journal, Stop},
};

/// Each is a commit and a step, so an agent that calls Tend's tools in a circle is stopped here.
const MAX_LENT_CALLS: usize = 200;

/// What the agent waits for Tend to answer.
pub enum Request {
    /// To use a tool of its own. The answer is why it may not, if it may not.
    Permission(Permission, oneshot::Sender<Option<String>>),
    /// A call of one of Tend's tools.
    Tool {
        call: ToolCall,
        /// The agent has stopped waiting for the result.
        given_up: CancellationToken,
        answer: oneshot::Sender<StepResult>,
    },
}

pub struct Attendance<'a> {
    pub journal: &'a mut Journal,
    pub account: &'a Account,
    pub requests: mpsc::Receiver<Request>,
    pub meter: watch::Receiver<Meter>,
    /// Asks the agent to stop.
    pub cancel: CancellationToken,
    /// The budget for which it has been asked to.
    pub overdrawn: Option<Overdrawn>,
}

impl AtWork<'_> {
    /// Answers the agent's requests, one at a time, until `talking` ends. The end of `talking` interrupts a wait for a
    /// person, but never a write to the journal.
    pub(super) async fn attend<T>(
        &self,
        attendance: &mut Attendance<'_>,
        talking: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        let Attendance { journal, account, requests, meter, cancel, overdrawn } = attendance;
        let mut talking = pin!(talking);
        loop {
            let request = tokio::select! {
                biased;
                ended = &mut talking => return ended,
                Ok(()) = meter.changed() => {
                    let spend = meter.borrow_and_update().spend();
                    if let Some(limit) = journal.note_usage(account, spend).await? {
                        *overdrawn = Some(limit);
                        cancel.cancel();
                    }
                    continue;
                }
                Some(request) = requests.recv() => request,
            };
            let deciding = async {
                match &request {
                    _ if let Some(overdrawn) = overdrawn => Ok(Some(overdrawn.cause())),
                    Request::Permission(permission, _) => self.refusal_of(journal, permission).await,
                    Request::Tool { call, given_up, .. } => {
                        let tool = Tool::LENT_TO_OUTSIDE_AGENTS.into_iter().find(|tool| tool.word() == call.name);
                        self.refusal(journal, tool.as_slice(), &call.arguments, given_up).await
                    }
                }
            };
            let refusal = tokio::select! {
                ended = &mut talking => return ended,
                refusal = deciding => refusal.unwrap_or_else(|error| Some(error.to_string())),
            };
            match request {
                Request::Permission(_, answer) => {
                    refusal.iter().for_each(|why| tracing::warn!("a request in {} is refused: {why}", journal.run.id));
                    answer.send(refusal).ok();
                }
                Request::Tool { call, answer, .. } => {
                    let result = match journal.run.payload_steps().len() {
                        ..MAX_LENT_CALLS => {
                            self.toolbox.call_for_an_outside_agent(journal, call, refusal, self.means.halt).await?
                        }
                        _ => StepResult::Error(format!("a turn calls Tend's tools {MAX_LENT_CALLS} times at most")),
                    };
                    answer.send(result).ok();
                }
            }
        }
    }
}
