//! Decides whether a tool call is executed, is refused, or needs a person's approval first.

use std::collections::BTreeSet;

use super::{Toolbox, arguments, remote::RemoteTool, schedule::Verb};
use crate::{
    domain::{
        agent::{
            addresses::site_of,
            approval::{Approval, ApprovalRequest},
            question::Question,
            tool::{EffectClass, Tool},
        },
        base::{redaction::REDACTION_MARK, text::unknown_name_message},
        run::{
            journal::{StepResult, ToolCall},
            turn::conversation,
        },
    },
    http,
    store::{self, Journal},
};

/// The tool that a call's name resolves to.
pub enum ResolvedTool {
    BuiltIn(Tool),
    Remote(RemoteTool),
}

/// The decision on whether a tool call may be executed.
pub enum Permit {
    Allow(ResolvedTool, EffectClass),
    /// A person has approved this particular call.
    Approved(ResolvedTool, EffectClass),
    Refuse(String),
    Ask(ApprovalRequest),
}

impl Toolbox<'_> {
    pub(super) async fn permit(&self, journal: &Journal, call: &ToolCall) -> store::Result<Permit> {
        let (resolved, name, effect) = match (self.built_in(&call.name), self.remote.find(&call.name)) {
            // Until its task starts, a background command is only a row in the store.
            (Some(Tool::Exec), _) if call.is_background_exec() => {
                (ResolvedTool::BuiltIn(Tool::Exec), call.name.clone(), EffectClass::Internal)
            }
            (Some(tool), _) => (ResolvedTool::BuiltIn(tool), call.name.clone(), tool.effect_class()),
            (_, Some(tool)) => (ResolvedTool::Remote(tool.clone()), tool.full_name(), tool.effect()),
            _ => return Ok(Permit::Refuse(self.no_such_tool(&call.name))),
        };
        if let ResolvedTool::BuiltIn(tool) = resolved
            && let Err(refusal) = arguments::check_names(tool, call)
        {
            return Ok(Permit::Refuse(refusal));
        }
        if conversation::has_call_cut_by_crash(&journal.run.steps) {
            return Ok(Permit::Refuse(
                "the call was not made, because an earlier call of this reply was cut".to_owned(),
            ));
        } else if matches!(resolved, ResolvedTool::BuiltIn(Tool::Ask)) {
            return self.permit_question(journal, call).await;
        }
        // The file tools check whether their file holds a secret. Tend cannot know what a command or a server writes
        // to.
        let may_write_anywhere = match resolved {
            ResolvedTool::BuiltIn(tool) => tool == Tool::Exec,
            ResolvedTool::Remote(_) => effect != EffectClass::Read,
        };
        if may_write_anywhere && repeats_redaction_mark(journal, call) {
            return Ok(Permit::Refuse(format!(
                "{REDACTION_MARK} stands for a secret that you were not shown, and this call could store it in the secret's \
                 place; change only the text around it"
            )));
        }
        // Starting a task counts too, because the task could repeat an action whose outcome is unknown.
        let has_external_effect = effect == EffectClass::External
            || matches!(resolved, ResolvedTool::BuiltIn(Tool::Exec | Tool::Spawn))
            || name == Tool::Schedule.as_str() && call.arguments["action"] == Verb::Run.as_str();
        // A person's decision applies even if the reason for asking no longer does.
        if self.turn.can_ask_approval()
            && let Some(Approval { status, .. }) = journal.approval_of_next_call().await?
        {
            return Ok(status
                .refusal(self.turn.approval_timeout())
                .map_or(Permit::Approved(resolved, effect), Permit::Refuse));
        }
        let rule =
            self.approval_reason(journal, &name, has_external_effect).await?.filter(|_| call.arguments.is_object());
        let rule = match rule.or_else(|| self.outside_text_reason(&resolved, call)) {
            None if name == Tool::Schedule.as_str() => self.job_control_reason(journal, call).await?,
            rule => rule,
        };
        let Some(rule) = rule else { return Ok(Permit::Allow(resolved, effect)) };
        let request = ApprovalRequest { tool: name, arguments: call.arguments.clone(), rule };
        match (self.turn.can_ask_approval(), journal.run.is_dry()) {
            (true, false) => self.ask_unless_ignored(journal, request).await,
            // A dry run asks nobody. It holds back what would change something, and so shows it.
            (true, true) if effect != EffectClass::Read => Ok(Permit::Allow(resolved, effect)),
            _ => Ok(Permit::Refuse(request.unattended_error())),
        }
    }

    /// Decides on a call of `ask`, whose step begins only once the wait for the answer is over.
    async fn permit_question(&self, journal: &Journal, call: &ToolCall) -> store::Result<Permit> {
        if let Err(refusal) = arguments::arguments(call).and_then(|question: Question| question.check()) {
            return Ok(Permit::Refuse(refusal));
        } else if journal.run.is_dry() || journal.approval_of_next_call().await?.is_some() {
            return Ok(Permit::Allow(ResolvedTool::BuiltIn(Tool::Ask), Tool::Ask.effect_class()));
        }
        let rule = "it is a question".to_owned();
        self.ask_unless_ignored(
            journal,
            ApprovalRequest { tool: call.name.clone(), arguments: call.arguments.clone(), rule },
        )
        .await
    }

    /// A job whose request nobody has answered does not ask again, or its run could wait for weeks.
    async fn ask_unless_ignored(&self, journal: &Journal, request: ApprovalRequest) -> store::Result<Permit> {
        if !self.turn.is_attended() && journal.store.has_expired_approval(journal.run.id.clone()).await? {
            return Ok(Permit::Refuse(
                "nobody answered your last request, so this run asks no more. Say so".to_owned(),
            ));
        }
        Ok(Permit::Ask(request))
    }

    /// Returns why a call of `tool` needs approval, or `None` if it does not.
    pub async fn approval_reason(
        &self,
        journal: &Journal,
        tool: &str,
        has_external_effect: bool,
    ) -> store::Result<Option<String>> {
        if self.turn.approve.has(tool) {
            return Ok(Some(format!("`approve` under [agents.{}] lists it", self.turn.agent)));
        }
        let lost = if has_external_effect { journal.uncertain_run().await? } else { None };
        Ok(lost.map(|lost| format!("the outcome of {lost} is unknown until `tend resolve {lost}` settles it")))
    }

    /// Returns why a call needs approval because the turn has read outside text, or `None` if it does not.
    fn outside_text_reason(&self, resolved: &ResolvedTool, call: &ToolCall) -> Option<String> {
        match resolved {
            ResolvedTool::BuiltIn(Tool::Fetch) => {
                let url = http::parse_http_url(call.arguments["url"].as_str()?).ok()?;
                (!self.exposure.may_fetch(&url)).then(|| self.describe_unapproved_hosts(&site_of(&url)))
            }
            ResolvedTool::BuiltIn(Tool::WebSearch) => {
                self.new_hosts_reason(self.exposure.new_hosts_in_query(call.arguments["query"].as_str()?))
            }
            // The job's hosts are approved when it is scheduled, because nobody can be asked when it runs.
            ResolvedTool::BuiltIn(Tool::Schedule)
                if self.turn.is_chat() && self.turn.tools.has(Tool::Fetch.as_str()) =>
            {
                self.new_hosts_reason(self.exposure.new_hosts_in(call.arguments["prompt"].as_str()?))
            }
            _ => None,
        }
    }

    /// Returns why `hosts`, which a turn would introduce after reading outside text, need approval. Returns `None` if
    /// the set is empty.
    pub fn new_hosts_reason(&self, hosts: BTreeSet<String>) -> Option<String> {
        (!hosts.is_empty()).then(|| self.describe_unapproved_hosts(&Vec::from_iter(hosts).join(", ")))
    }

    fn describe_unapproved_hosts(&self, hosts: &str) -> String {
        format!(
            "outside text is in the context, and neither the owner's words nor `fetchable` under [agents.{}] name {hosts}",
            self.turn.agent
        )
    }

    /// Returns the built-in tool called `name`, if this turn is offered it.
    pub(super) fn built_in(&self, name: &str) -> Option<Tool> {
        name.parse().ok().filter(|tool| self.turn.offered_tools(self.goal.is_some()).contains(tool))
    }

    /// Returns the error message for a call of a tool that this turn does not have.
    pub(super) fn no_such_tool(&self, name: &str) -> String {
        let offered = || self.offers().into_iter().map(|offer| offer.name);
        match self.remote.server_error_for(name) {
            Some(server_error) => server_error,
            None if name.parse::<Tool>().is_ok() => format!("there is no tool {name:?} in this turn"),
            None => unknown_name_message("tool", name, offered()),
        }
    }
}

/// Returns whether `call` contains the redaction mark that an earlier result in the turn showed in place of a secret.
fn repeats_redaction_mark(journal: &Journal, call: &ToolCall) -> bool {
    let mut results = journal.run.steps.iter().filter_map(|step| step.result.as_ref());
    !journal.redactor.is_empty()
        && call.arguments.to_string().contains(REDACTION_MARK)
        && results.any(|result| matches!(result, StepResult::Output(text) if text.contains(REDACTION_MARK)))
}
