//! Whether a call is made, refused, or put to a person first.

use std::collections::BTreeSet;

use super::{Toolbox, arguments, remote::RemoteTool};
use crate::{
    domain::{
        agent::addresses::site_of,
        approval::Question,
        journal::{StepResult, ToolCall},
        redaction::MARK,
        text::unknown,
        tool::{EffectClass, Tool},
    },
    http,
    store::{self, Journal},
};

pub enum Found {
    BuiltIn(Tool),
    Remote(RemoteTool),
}

pub enum Permit {
    Go(Found, EffectClass),
    /// A person has allowed this very call.
    Approved(Found, EffectClass),
    Refuse(String),
    Ask(Question),
}

impl Toolbox<'_> {
    pub(super) async fn permit(&self, journal: &Journal, call: &ToolCall) -> store::Result<Permit> {
        let (found, name, effect) = match (self.built_in(&call.name), self.remote.find(&call.name)) {
            // Until its task starts, a command in the background is only a row.
            (Some(Tool::Exec), _) if call.is_for_the_background() => {
                (Found::BuiltIn(Tool::Exec), call.name.clone(), EffectClass::Internal)
            }
            (Some(tool), _) => (Found::BuiltIn(tool), call.name.clone(), tool.effect_class()),
            (_, Some(tool)) => (Found::Remote(tool.clone()), tool.full_name(), tool.effect()),
            _ => return Ok(Permit::Refuse(self.no_such_tool(&call.name))),
        };
        if let Found::BuiltIn(tool) = found
            && let Err(refusal) = arguments::check_names(tool, call)
        {
            return Ok(Permit::Refuse(refusal));
        }
        // The file tools know whether their file holds a secret. What a command or a server writes to is not known.
        let may_write_anywhere = match found {
            Found::BuiltIn(tool) => tool == Tool::Exec,
            Found::Remote(_) => effect != EffectClass::Read,
        };
        if may_write_anywhere && repeats_a_redaction(journal, call) {
            return Ok(Permit::Refuse(format!(
                "{MARK} stands for a secret that you were not shown, and this call could store it in the secret's \
                 place; change only the text around it"
            )));
        }
        // A task could repeat what is in doubt just as well.
        let reaches_out = effect == EffectClass::External || matches!(found, Found::BuiltIn(Tool::Exec | Tool::Spawn));
        // An answer holds even where the reason for asking has gone since.
        if self.turn.can_ask()
            && let Some(verdict) = journal.store.verdict_at(journal.run.id.clone(), journal.run.place()).await?
        {
            return Ok(verdict.refusal().map_or(Permit::Approved(found, effect), Permit::Refuse));
        }
        let rule = self.rule(journal, &name, reaches_out).await?.filter(|_| call.arguments.is_object());
        let Some(rule) = rule.or_else(|| self.rule_of_outside_text(&found, call)) else {
            return Ok(Permit::Go(found, effect));
        };
        let question = Question { tool: name, arguments: call.arguments.clone(), rule };
        Ok(if self.turn.can_ask() { Permit::Ask(question) } else { Permit::Refuse(question.refuse_unattended()) })
    }

    /// Why a call of `tool` needs a person, if it does.
    pub async fn rule(&self, journal: &Journal, tool: &str, reaches_out: bool) -> store::Result<Option<String>> {
        if self.turn.approve.has(tool) {
            return Ok(Some(format!("`approve` under [agents.{}] lists it", self.turn.agent)));
        }
        let lost = if reaches_out { journal.in_doubt().await? } else { None };
        Ok(lost.map(|lost| format!("the outcome of {lost} is unknown until `tend resolve {lost}` settles it")))
    }

    /// Why a call needs a person since the turn has read outside text, if it does.
    fn rule_of_outside_text(&self, found: &Found, call: &ToolCall) -> Option<String> {
        match found {
            Found::BuiltIn(Tool::Fetch) => {
                let url = http::web_address(call.arguments["url"].as_str()?).ok()?;
                (!self.exposure.may_fetch(&url)).then(|| self.rule_of_hosts(&site_of(&url)))
            }
            // Nobody could be asked when the job runs.
            Found::BuiltIn(Tool::Schedule) if self.turn.is_chat() && self.turn.tools.has(Tool::Fetch.word()) => {
                self.rule_of_new_hosts(self.exposure.new_hosts_in(call.arguments["prompt"].as_str()?))
            }
            _ => None,
        }
    }

    /// Why `hosts`, which a turn would bring in after outside text, need a person. `None` if there are none.
    pub fn rule_of_new_hosts(&self, hosts: BTreeSet<String>) -> Option<String> {
        (!hosts.is_empty()).then(|| self.rule_of_hosts(&Vec::from_iter(hosts).join(", ")))
    }

    fn rule_of_hosts(&self, hosts: &str) -> String {
        format!(
            "outside text is in the context, and neither the owner's words nor `fetchable` under [agents.{}] name {hosts}",
            self.turn.agent
        )
    }

    pub(super) fn built_in(&self, name: &str) -> Option<Tool> {
        name.parse().ok().filter(|tool| self.turn.offered_tools(self.goal.is_some()).contains(tool))
    }

    pub(super) fn no_such_tool(&self, name: &str) -> String {
        let offered = || self.offers().into_iter().map(|offer| offer.name);
        match self.remote.trouble_with(name) {
            Some(trouble) => trouble,
            None if name.parse::<Tool>().is_ok() => format!("there is no tool {name:?} in this turn"),
            None => unknown("tool", name, offered()),
        }
    }
}

/// Whether `call` holds the mark that an earlier result of the turn showed in place of a secret.
fn repeats_a_redaction(journal: &Journal, call: &ToolCall) -> bool {
    let mut results = journal.run.steps.iter().filter_map(|step| step.result.as_ref());
    !journal.redactor.is_idle()
        && call.arguments.to_string().contains(MARK)
        && results.any(|result| matches!(result, StepResult::Output(text) if text.contains(MARK)))
}
