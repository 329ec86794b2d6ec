//! Whether an outside agent may make a call: by the turn's tools, by `approve`, and if need be by a person's word.

use serde_json::Value;

use crate::{
    agent::AtWork,
    bus::Change,
    clock,
    domain::{
        approval::{Question, Verdict},
        tool::Tool,
    },
    store::{self, Journal},
};

impl AtWork<'_> {
    /// Why `call` may not be made, if it may not. It is held to the rules of each of `tools`.
    pub(super) async fn refusal(
        &self,
        journal: &Journal,
        tools: &[Tool],
        call: &Value,
    ) -> store::Result<Option<String>> {
        if let Some(tool) = tools.iter().find(|tool| !self.turn.tools.has(tool.word())) {
            return Ok(Some(format!("there is no tool \"{tool}\" in this turn")));
        }
        let reaches_out = tools.iter().any(|tool| matches!(tool, Tool::Exec | Tool::Edit | Tool::Write));
        for tool in tools {
            if let Some(rule) = self.toolbox.rule(journal, tool.word(), reaches_out).await? {
                let question =
                    Question { tool: tool.to_string(), arguments: journal.redactor.data(call.clone()), rule };
                return match self.turn.can_ask() {
                    true => self.await_verdict(journal, question).await.map(Verdict::refusal),
                    false => Ok(Some(question.refuse_unattended())),
                };
            }
        }
        Ok(None)
    }

    async fn await_verdict(&self, journal: &Journal, question: Question) -> store::Result<Verdict> {
        let (store, mut changes) = (&journal.store, self.means.bus.subscribe());
        let id = store.ask_approval(journal.run.clone(), question).await?;
        loop {
            let approval = store.approval(id.clone()).await?;
            if approval.status != Verdict::Pending {
                return Ok(approval.status);
            }
            let news = async {
                while changes
                    .recv()
                    .await
                    .is_ok_and(|change| !matches!(change, Change::Approval { .. } | Change::Gateway))
                {}
            };
            if tokio::time::timeout(clock::until(approval.expires_at), news).await.is_err() {
                // A person may have got in first, and then that stands.
                store.decide_approval(id.clone(), Verdict::Expired, None).await.ok();
            }
        }
    }
}
