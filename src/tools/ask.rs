//! Implements the `ask` tool, with which a job puts a question to a person and waits for the answer.

use super::{CallEnd, Outcome, Toolbox};
use crate::{domain::agent::approval::ApprovalStatus, store::Journal};

impl Toolbox<'_> {
    /// Returns the person's answer. The run has waited for it before this step began, as it would for an approval.
    pub(super) async fn answer_to_question(&self, journal: &Journal) -> Outcome {
        let asked = journal.approval_of_next_call().await.map_err(|error| error.to_string())?;
        match asked.map(|asked| (asked.status, asked.answer)) {
            Some((_, Some(answer))) => CallEnd::with(format!("The answer: {answer}"), None),
            Some((ApprovalStatus::Denied, _)) => Err("the person chose not to answer".to_owned()),
            _ => Err(format!("nobody answered within {}. Say so in your answer", self.turn.approval_timeout())),
        }
    }
}
