//! Whether an outside agent may make a call: by the turn's tools, by `approve`, and if need be by a person's word.

use std::{cell::LazyCell, path::PathBuf};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::updates::Permission;
use crate::{
    agent::AtWork,
    bus::Change,
    clock,
    domain::{
        approval::{Question, Verdict},
        secret::Secret,
        tool::Tool,
        turn::json,
    },
    store::{self, Journal},
    tools::Workspace,
};

impl AtWork<'_> {
    /// Why the agent may not use a tool of its own, if it may not.
    pub(super) async fn refusal_of(&self, journal: &Journal, permission: &Permission) -> store::Result<Option<String>> {
        let Permission { tools, call, paths } = permission;
        let stored_secrets = journal.store.secrets_of_stored_jobs().await?;
        match self.refusal_by_path(tools, paths, &stored_secrets).await {
            None => self.refusal(journal, tools, call, &CancellationToken::new()).await,
            refusal => Ok(refusal),
        }
    }

    /// Tend's own file tools stay in the workspace. An outside agent's may leave it only where a command could, and
    /// even then not for the gateway's own files.
    async fn refusal_by_path(&self, tools: &[Tool], paths: &[PathBuf], stored_secrets: &[Secret]) -> Option<String> {
        let is_confined = self.turn.is_guest || self.turn.shared_chat.is_some();
        let may_leave = !is_confined && self.turn.tools.has(Tool::Exec.word());
        let (writes, may_steer) = (tools.contains(&Tool::Write), self.toolbox.may_steer());
        let (paths, guarded) = (paths.to_vec(), self.means.config.guarded_later(stored_secrets));
        let decide = move |workspace: &Workspace| {
            let guarded = LazyCell::new(guarded);
            let is_off_limits = |path: &&PathBuf| match workspace.is_lent(path) {
                true => writes,
                false => !workspace.holds(path) && (!may_leave || guarded.is_reached_by(&workspace.root().join(path))),
            };
            if let Some(path) = paths.iter().find(is_off_limits) {
                return Some(format!("{} is outside the workspace", path.display()));
            }
            let steers = || paths.is_empty() || paths.iter().any(|path| workspace.steers_an_outside_agent(path));
            (writes && !may_steer && steers())
                .then(|| "the file may steer later turns, so this turn cannot write it".to_owned())
        };
        self.toolbox.workspace.run(decide).await.unwrap_or_else(Some)
    }

    /// Why `call` may not be made, if it may not. It is held to the rules of each of `tools`.
    pub(super) async fn refusal(
        &self,
        journal: &Journal,
        tools: &[Tool],
        call: &Value,
        given_up: &CancellationToken,
    ) -> store::Result<Option<String>> {
        if let Some(tool) = tools.iter().find(|tool| !self.turn.tools.has(tool.word())) {
            return Ok(Some(format!("there is no tool \"{tool}\" in this turn")));
        }
        let reaches_out = tools.iter().any(|tool| matches!(tool, Tool::Exec | Tool::Edit | Tool::Write));
        for tool in tools {
            let of_outside_text = || match tool {
                Tool::Fetch => self.toolbox.rule_of_new_hosts(self.toolbox.exposure.new_hosts_in_call(call)),
                _ => None,
            };
            if let Some(rule) = self.toolbox.rule(journal, tool.word(), reaches_out).await?.or_else(of_outside_text) {
                // The question is stored, and arguments that nest too deep could not be read back as JSON.
                let arguments = json::arguments(&journal.redactor.data(call.clone()).to_string());
                let question = Question { tool: tool.to_string(), arguments, rule };
                return match self.turn.can_ask() {
                    true => self.await_verdict(journal, question, given_up).await.map(Verdict::refusal),
                    false => Ok(Some(question.refuse_unattended())),
                };
            }
        }
        Ok(None)
    }

    /// A call that the agent has given up expires at once. It may make that call again, and only one must take effect.
    async fn await_verdict(
        &self,
        journal: &Journal,
        question: Question,
        given_up: &CancellationToken,
    ) -> store::Result<Verdict> {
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
            let news = tokio::time::timeout(clock::until(approval.expires_at), news);
            if !matches!(given_up.run_until_cancelled(news).await, Some(Ok(()))) {
                // A person may have got in first, and then that stands.
                store.decide_approval(id.clone(), Verdict::Expired, None).await.ok();
            }
        }
    }
}
