//! Decides whether an outside agent may make a call, from the turn's tools, `approve`, and if needed a person's answer.

use std::{cell::LazyCell, path::PathBuf};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::updates::Permission;
use crate::{
    agent::turn_context::TurnContext,
    bus::Change,
    clock,
    domain::{
        agent::{
            approval::{ApprovalRequest, ApprovalStatus},
            tool::Tool,
        },
        base::secret::Secret,
        run::turn::json,
    },
    store::{self, Journal},
    tools::Workspace,
};

impl TurnContext<'_> {
    /// Returns why the agent may not use one of its own tools, or `None` if it may.
    pub(super) async fn own_tool_refusal(
        &self,
        journal: &Journal,
        permission: &Permission,
    ) -> store::Result<Option<String>> {
        let Permission { tools, call, paths } = permission;
        let stored_secrets = journal.store.secrets_of_stored_jobs().await?;
        match self.refusal_by_path(tools, paths, &stored_secrets).await {
            None => self.refusal(journal, tools, call, &CancellationToken::new()).await,
            refusal => Ok(refusal),
        }
    }

    /// Returns why the agent may not access `paths`, or `None` if it may. Tend's own file tools stay in the workspace.
    /// An outside agent's tools may leave it only if a command could, and may never reach the gateway's own files.
    async fn refusal_by_path(&self, tools: &[Tool], paths: &[PathBuf], stored_secrets: &[Secret]) -> Option<String> {
        let is_confined = self.turn.is_guest || self.turn.shared_chat.is_some();
        let may_leave = !is_confined && self.turn.tools.has(Tool::Exec.as_str());
        let (writes, may_steer) = (tools.contains(&Tool::Write), self.toolbox.may_steer());
        let (paths, guarded) = (paths.to_vec(), self.run_context.config.protected_paths_finder(stored_secrets));
        let decide = move |workspace: &Workspace| {
            let guarded = LazyCell::new(guarded);
            let is_off_limits = |path: &&PathBuf| match workspace.is_shared_read_only(path) {
                true => writes,
                false => {
                    !workspace.contains(path) && (!may_leave || guarded.overlaps_private(&workspace.root().join(path)))
                }
            };
            if let Some(path) = paths.iter().find(is_off_limits) {
                return Some(format!("{} is outside the workspace", path.display()));
            }
            let steers = || paths.is_empty() || paths.iter().any(|path| workspace.steers_outside_agent(path));
            (writes && !may_steer && steers())
                .then(|| "the file may steer later turns, so this turn cannot write it".to_owned())
        };
        self.toolbox.workspace.run(decide).await.unwrap_or_else(Some)
    }

    /// Returns why `call` is refused, or `None` if it is allowed. The rules of every tool in `tools` apply, and this
    /// waits for a person if one of them requires approval.
    pub(super) async fn refusal(
        &self,
        journal: &Journal,
        tools: &[Tool],
        call: &Value,
        cancelled: &CancellationToken,
    ) -> store::Result<Option<String>> {
        if let Some(tool) = tools.iter().find(|tool| !self.turn.tools.has(tool.as_str())) {
            return Ok(Some(format!("there is no tool \"{tool}\" in this turn")));
        }
        let has_external_effect = tools.iter().any(|tool| matches!(tool, Tool::Exec | Tool::Edit | Tool::Write));
        for tool in tools {
            let outside_text_rule = || match tool {
                Tool::Fetch => self.toolbox.new_hosts_reason(self.toolbox.exposure.new_hosts_in_call(call)),
                _ => None,
            };
            if let Some(rule) = self
                .toolbox
                .approval_reason(journal, tool.as_str(), has_external_effect)
                .await?
                .or_else(outside_text_rule)
            {
                // The question is stored, and arguments that nest too deeply could not be read back as JSON.
                let arguments = json::parse_arguments(&journal.redactor.redact_data(call.clone()).to_string());
                let question = ApprovalRequest { tool: tool.to_string(), arguments, rule };
                return match self.turn.can_ask_approval() {
                    true => self
                        .await_approval(journal, question, cancelled)
                        .await
                        .map(|status| status.refusal(self.turn.approval_timeout())),
                    false => Ok(Some(question.unattended_error())),
                };
            }
        }
        Ok(None)
    }

    /// Asks for approval and waits for the decision. If the agent cancels the call, the approval expires at once,
    /// because the agent may repeat the call and only one of the two must take effect.
    async fn await_approval(
        &self,
        journal: &Journal,
        question: ApprovalRequest,
        cancelled: &CancellationToken,
    ) -> store::Result<ApprovalStatus> {
        let store = &journal.store;
        let mut changes = self.run_context.bus.subscribe();
        let id = store.request_approval(journal.run.clone(), question).await?;
        loop {
            let approval = store.approval(id.clone()).await?;
            if approval.status != ApprovalStatus::Pending {
                return Ok(approval.status);
            }
            let next_change = async {
                while changes
                    .recv()
                    .await
                    .is_ok_and(|change| !matches!(change, Change::Approval { .. } | Change::Gateway))
                {}
            };
            let next_change = tokio::time::timeout(clock::until(approval.expires_at), next_change);
            if !matches!(cancelled.run_until_cancelled(next_change).await, Some(Ok(()))) {
                store.expire_approval(id.clone()).await.ok();
            }
        }
    }
}
