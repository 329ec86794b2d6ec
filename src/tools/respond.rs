//! Implements the tools that change a heartbeat's scratch: `heartbeat_respond`, which also says whether to notify and
//! ends the turn, and `scratch`, which the owner's chat has.

use serde::Deserialize;

use super::{CallEnd, Outcome, Toolbox};
use crate::{
    domain::{
        base::untrusted::EXPOSED_MARK,
        effect::Effect,
        job::heartbeat::Scratch,
        run::{journal::StepResult, turn::repetition::without_quiet_token},
    },
    store::{self, Journal},
};

#[derive(Deserialize)]
pub struct Respond {
    notify: bool,
    text: Option<String>,
    scratch: Option<String>,
}

#[derive(Deserialize)]
pub struct EditScratch {
    old: Option<String>,
    new: Option<String>,
}

impl Toolbox<'_> {
    /// Shows the scratch, replaces one piece of it, or appends to it.
    pub(super) async fn scratch(&self, journal: &Journal, EditScratch { old, new }: EditScratch) -> Outcome {
        let agent = &self.turn.agent;
        let scratch = journal.store.scratch(agent.clone()).await.map_err(|error| error.to_string())?;
        let idle = if self.config.catalog.has_heartbeat(agent) {
            String::new()
        } else {
            format!("\nWarning: nothing goes through it until the owner adds [agents.{agent}.heartbeat] to the config.")
        };
        let text = match (old.filter(|old| !old.is_empty()), new.unwrap_or_default()) {
            (None, new) if new.trim().is_empty() => {
                return CallEnd::with(format!("The scratch:\n{}{idle}", scratch.text), None);
            }
            (None, new) => format!("{}\n{new}", scratch.text.trim_end()).trim_start().to_owned(),
            (Some(old), new) if scratch.text.matches(&old).count() == 1 => scratch.text.replace(&old, &new),
            (Some(_), _) => return Err(format!("`old` must occur exactly once. The scratch:\n{}", scratch.text)),
        };
        let result = format!("Saved. The scratch:\n{text}{idle}");
        CallEnd::with(result, self.replace_scratch(journal, text, scratch.revision).await?)
    }

    /// Reloads the scratch after the store refused to replace it. Returns the error message for the model.
    pub(super) async fn reload_scratch(&mut self, journal: &Journal) -> store::Result<String> {
        let Scratch { text, revision } = journal.store.scratch(self.turn.agent.clone()).await?;
        self.scratch_revision = Some(revision);
        Ok(format!("the scratch was changed meanwhile, so nothing was recorded. Call again. It is now:\n{text}"))
    }

    pub(super) async fn respond(&self, journal: &Journal, Respond { notify, text, scratch }: Respond) -> Outcome {
        let text = text.as_deref().unwrap_or_default().trim();
        let text = if notify { without_quiet_token(text).unwrap_or_default() } else { text }.to_owned();
        if notify && text.is_empty() {
            return Err("`notify` is true, so `text` must say what the owner should know".to_owned());
        }
        // Models pass "" for an argument that they do not need, and that must not erase the checklist.
        let replacement = match scratch.filter(|scratch| !scratch.trim().is_empty()) {
            Some(scratch) => {
                let revision = self.scratch_revision.ok_or("this turn has no scratch; leave `scratch` out")?;
                Some(self.replace_scratch(journal, scratch, revision).await?)
            }
            None => None,
        };
        Ok(CallEnd::Finished(StepResult::Response { notify, text }, Vec::from_iter(replacement)))
    }

    /// Returns the effect that replaces the scratch. Hosts in the scratch count as chosen by the owner, so a turn that
    /// has read outside text cannot add any. Such a turn's text is also marked, so that later heartbeats which read it
    /// count as having read outside text too.
    async fn replace_scratch(&self, journal: &Journal, mut text: String, revision: i64) -> Result<Effect, String> {
        let old = journal.store.scratch(self.turn.agent.clone()).await.map_err(|error| error.to_string())?;
        let new_hosts = &self.exposure.new_hosts_in(&text) - &self.exposure.new_hosts_in(&old.text);
        journal.redactor.check_edit("scratch", &old.text.into(), &text.as_str().into()).map_err(|bad| bad.message)?;
        if let Some(host) = new_hosts.first() {
            return Err(format!("after outside text, a turn cannot add a host to the scratch; leave {host} out"));
        }
        if self.exposure.is_exposed() && !text.contains(EXPOSED_MARK) {
            text = format!("{}\n<!-- {EXPOSED_MARK} -->", text.trim_end());
        }
        Scratch::check_size(&text)?;
        Ok(Effect::ReplaceScratch { agent: self.turn.agent.clone(), revision, text })
    }
}
