//! Builds a turn's next request to a model. The request either extends the previous one or repairs a rejected one.

use std::collections::HashSet;

use super::turn_context::TurnContext;
use crate::{
    domain::{
        base::{id::RunId, text::digest},
        run::{
            end::{Reason, RunEnd},
            journal::{Step, StepAction, StepResult},
            turn::{
                conversation::{self, Omission},
                fallback,
                files::FileTrim,
                history::{History, RequestLayout, Trim},
                request::Request,
                window::BYTES_PER_TOKEN,
            },
        },
    },
    models,
};

/// The smallest part of a request that an error names as a likely cause of a rejection. A smaller one would mislead.
const MIN_SUSPECT_BYTES: usize = 4096;

/// A request that is ready to send, with the layout that its step records.
pub struct PreparedRequest {
    pub request: Request,
    pub layout: RequestLayout,
    /// If the request is a repair, this lists what later turns must leave out once the repair has worked.
    pub omissions: Vec<(RunId, Omission)>,
}

impl TurnContext<'_> {
    /// Builds the next request to the model `name` from the turn's own `steps`. Returns `None` if nothing fits the
    /// context window, or if every repair has been tried.
    pub fn request(&self, name: &str, steps: &[Step]) -> Option<PreparedRequest> {
        let (model, history) = (&self.run_context.config.models[name], self.history(name, steps));
        let request_with = |trim: Trim| {
            let entries = history.entries(&self.opening.text, trim);
            let mut request = Request::new(&model.source(), &self.prompt_context.preamble, entries);
            request.reasoning = self.turn.reasoning.filter(|_| self.turn.model.as_deref() == Some(name));
            request.should_cache =
                self.turn.is_chat() || steps.iter().any(|step| matches!(step.action, StepAction::Tool(_)));
            request
        };
        let fitted = self.trim_to_fit(&history, name, steps)?;
        let rejections = fallback::rejections(steps, name);
        let was_refused = rejections.iter().any(|result| matches!(result, StepResult::Refusal(_)));
        let (trim, omissions) = match rejections.len() {
            0 => (fitted, Vec::new()),
            _ if was_refused && !history.may_have_caused_refusal() => return None,
            rejections => {
                // A repair may change nothing that this dialect sends. It is then skipped, so no request is sent twice.
                let mut sent = HashSet::new();
                let is_new = |trim: &Trim| sent.insert(digest(models::body(model, &request_with(*trim)).to_string()));
                let repair = [fitted].into_iter().chain(history.repairs(fitted)).filter(is_new).nth(rejections)?;
                (
                    repair,
                    history.omissions(fitted, repair, if was_refused { Omission::Refused } else { Omission::Whole }),
                )
            }
        };
        let layout = RequestLayout {
            preamble: self.prompt_context.preamble.hash(),
            last_turn: self.prompt_context.last_turn,
            trim,
            unshown_files: history.unshown_files(trim),
        };
        Some(PreparedRequest { request: request_with(trim), layout, omissions })
    }

    /// Returns whether the turn so far can be trimmed to fit this model's context window.
    pub fn fits(&self, name: &str, steps: &[Step]) -> bool {
        self.trim_to_fit(&self.history(name, steps), name, steps).is_some()
    }

    /// Returns the failure of a turn whose request cannot be trimmed to fit `context_tokens`.
    pub fn too_large(&self, name: &str, steps: &[Step]) -> RunEnd {
        let window = self.run_context.config.models[name].context_tokens;
        let error = format!("the request does not fit the model's {window} `context_tokens`");
        RunEnd::failed(Reason::PromptTooLarge, error + &describe_largest_part(self.largest_part(name, steps)))
    }

    /// Returns the failure of a turn that no model has answered. A rejected request may have been too long, whatever
    /// the provider's error says, so the failure names the request's largest part if that is big.
    pub fn give_up(&self, steps: &[Step], reason: Reason, mut error: String) -> RunEnd {
        if let Some(Step { action: StepAction::Model { model: name, .. }, result: Some(result), .. }) =
            steps.iter().rfind(|step| matches!(step.action, StepAction::Model { .. }))
            && let Some(model) = self.run_context.config.models.get(name).filter(|_| result.is_rejection())
        {
            let part @ (_, bytes) = self.largest_part(name, steps);
            let is_too_long = matches!(result, StepResult::Overflow(_));
            error.extend((!is_too_long && !model.extra.is_empty()).then_some("; check `extra`"));
            error.extend((is_too_long || bytes >= MIN_SUSPECT_BYTES).then(|| describe_largest_part(part)));
        }
        RunEnd::failed(reason, error)
    }

    /// Returns the name and size of the request's largest part that no trim or repair can remove.
    fn largest_part(&self, name: &str, steps: &[Step]) -> (&str, usize) {
        let asked =
            if self.opening.scratch_revision.is_some() { "the heartbeat's prompt and scratch" } else { "the prompt" };
        let max_trim = Trim { reasoning: true, files: FileTrim::All, result_bytes: usize::MAX, ..Trim::default() };
        let calls = ("this turn's tool calls", self.history(name, steps).current_turn_bytes(max_trim));
        let parts = self.prompt_context.preamble.sizes().chain([(asked, self.opening.text.len()), calls]);
        parts.max_by_key(|&(_, bytes)| bytes).unwrap_or_default()
    }

    fn trim_to_fit(&self, history: &History, name: &str, steps: &[Step]) -> Option<Trim> {
        let room = self
            .prompt_context
            .free_bytes(&self.run_context.config.models[name])
            .checked_sub(self.opening.text.len())?;
        history.fit(conversation::last_trim(steps, Some(name)), room)
    }

    fn history(&self, name: &str, steps: &[Step]) -> History {
        let model = &self.run_context.config.models[name];
        History::new(name, &model.source(), &self.prompt_context.past, conversation::entries_after_prompt(steps))
            .with_files(&self.opening.files, |file| models::takes_file(model.api, file))
    }
}

fn describe_largest_part((part, bytes): (&str, usize)) -> String {
    format!("; the request's largest part is {part}, at about {} tokens or more", bytes / BYTES_PER_TOKEN)
}
