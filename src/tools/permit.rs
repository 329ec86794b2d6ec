//! Whether a call is made, refused, or put to a person first.

use super::{Toolbox, remote::RemoteTool};
use crate::{
    domain::{
        approval::Question,
        journal::ToolCall,
        text::unknown,
        tool::{EffectClass, Tool},
    },
    store::{self, Journal},
};

pub enum Found {
    BuiltIn(Tool),
    Remote(RemoteTool),
}

pub enum Permit {
    Go(Found, EffectClass),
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
        // A task could repeat what is in doubt just as well.
        let reaches_out = effect == EffectClass::External || matches!(found, Found::BuiltIn(Tool::Exec | Tool::Spawn));
        // An answer holds even where the reason for asking has gone since.
        if self.turn.can_ask()
            && let Some(verdict) = journal.store.verdict_at(journal.run.id.clone(), journal.run.place()).await?
        {
            return Ok(verdict.refusal().map_or(Permit::Go(found, effect), Permit::Refuse));
        }
        let Some(rule) = self.rule(journal, &name, reaches_out).await?.filter(|_| call.arguments.is_object()) else {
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
