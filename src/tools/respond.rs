//! Implements the `heartbeat_respond` tool, which says whether to notify, may replace the scratch, and ends the turn.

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

impl Toolbox<'_> {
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
            Some(scratch) => Some(self.replace_scratch(journal, scratch).await?),
            None => None,
        };
        Ok(CallEnd::Finished(StepResult::Response { notify, text }, Vec::from_iter(replacement)))
    }

    /// Returns the effect that replaces the scratch. Hosts in the scratch count as chosen by the owner, so a turn that
    /// has read outside text cannot add any. Such a turn's text is also marked, so that later heartbeats which read it
    /// count as having read outside text too.
    async fn replace_scratch(&self, journal: &Journal, mut text: String) -> Result<Effect, String> {
        let revision = self.scratch_revision.ok_or("this turn has no scratch; leave `scratch` out")?;
        let old = journal.store.scratch(self.turn.agent.clone()).await.map_err(|error| error.to_string())?;
        journal.redactor.check_edit("scratch", &old.text.into(), &text.as_str().into()).map_err(|bad| bad.message)?;
        if let Some(host) = self.exposure.new_hosts_in(&text).first() {
            return Err(format!("after outside text, a turn cannot add a host to the scratch; leave {host} out"));
        }
        if self.exposure.is_exposed() && !text.contains(EXPOSED_MARK) {
            text = format!("{}\n<!-- {EXPOSED_MARK} -->", text.trim_end());
        }
        Scratch::check_size(&text)?;
        Ok(Effect::ReplaceScratch { agent: self.turn.agent.clone(), revision, text })
    }
}
