//! Reads a turn's journal as a conversation, to find out what has been said and what the turn does next.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    exposure::{has_read_outside_text, is_outside_text, was_exposed},
    files,
    history::Trim,
    outside,
    request::OriginalReply,
    result_images, window,
};
use crate::domain::{
    agent::tool::EffectClass,
    base::{id::RunId, string_enum, untrusted::EXPOSED_MARK},
    message::{attachment::Attachment, route::Route},
    run::{
        Origin,
        end::Reason,
        journal::{Reply, Step, StepAction, StepResult, ToolCall, TurnPrompt},
        open_run::OpenRun,
        plan::Turn,
    },
};

/// The note that the model gets, once, when a turn that has made tool calls resumes after a crash.
pub const RESTART_NOTE: &str = "[Tend was restarted in the middle of this turn. The tool results above are real: \
                                do not repeat those calls. Go on with what you were asked.]";
/// The result of a call that a crash has cut, in a turn that goes on all the same.
pub const CUT_BY_CRASH: &str = "Tend stopped during this call, so it may have taken effect wholly, in part or not at \
                                all. Look at what it has done before you repeat it.";
/// Stands in a transcript for the answer of a turn that ended quietly.
pub const NOTHING_TO_REPORT: &str = "Nothing to report.";
/// Begins what stands in a transcript for the answer of a turn that did not finish.
pub const UNFINISHED_PREFIX: &str = "(This turn did not finish: ";
/// Begins each note that Tend itself adds to a turn.
pub const NOTE_PREFIX: &str = "[Tend ";
/// The prefix of the result of a tool call that failed.
pub const ERROR_PREFIX: &str = "Error: ";
/// The note that the model gets, once, after an empty reply.
pub const EMPTY_REPLY_NOTE: &str = "[Tend got an empty reply from you. Give your answer now.]";
/// The note that the model gets before the last reply that the turn allows.
pub const LAST_CALL_NOTE: &str = "[Tend allows this turn only one more reply. Do no more work: end the turn now by \
                                  summing up what is done, and say plainly what is not.]";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    User(String),
    /// A file that came with the message or the tool result before it.
    File(Attachment),
    Assistant(Reply),
    Tool {
        call: String,
        name: String,
        text: String,
    },
}

impl Entry {
    pub fn answer(text: impl Into<String>) -> Self {
        Self::Assistant(Reply { text: text.into(), ..Reply::default() })
    }

    fn reasoning_bytes(&self) -> usize {
        match self {
            Self::Assistant(Reply { original: Some(original), .. }) => original.reasoning_bytes,
            _ => 0,
        }
    }
}

string_enum! {
    /// The part of a turn that is no longer sent to a model, because its provider rejected it.
    pub enum Omission {
        Reasoning = "reasoning",
        /// The whole turn is omitted. It is still included in the next summary.
        Whole = "whole",
        /// The whole turn is replaced by a note which says that the provider refused it.
        Refused = "refused",
    }
}

/// One turn in a session's transcript.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub run: RunId,
    pub origin: Origin,
    /// The message with which a person started the turn. The first of `entries` also contains it, along with everything
    /// else that the model was told.
    pub said: Option<String>,
    /// Whether a goal started this turn by itself, without a request from a person.
    pub follow_up: bool,
    pub entries: Vec<Entry>,
    /// The part of this turn that is omitted from later requests, keyed by the name of the model.
    pub omitted: BTreeMap<String, Omission>,
    /// Whether an outsider may have influenced what the model wrote.
    pub is_exposed: bool,
    /// The chat that the turn worked for, if other people read it.
    pub works_for_chat: Option<Route>,
}

impl Exchange {
    pub fn of(run: &OpenRun, mut entries: Vec<Entry>) -> Self {
        // An answer may be stored without the tool results that it was based on. If those held outside text, the turn
        // must still be marked as exposed.
        if has_read_outside_text(&run.steps)
            && !entries.iter().any(is_outside_text)
            && let Some(Entry::User(asked)) = entries.first_mut()
        {
            *asked += &format!("\n\n{EXPOSED_MARK}");
        }
        let (said, follow_up) = match turn_prompt(&run.steps) {
            Some(prompt) => (prompt.said.clone(), prompt.follow_up),
            None => (run.plan.turn().and_then(Turn::chat_message).map(str::to_owned), false),
        };
        Self {
            run: run.id.clone(),
            origin: run.origin,
            said,
            follow_up,
            entries,
            omitted: omissions(&run.steps),
            is_exposed: was_exposed(&run.steps) || run.plan.turn().is_some_and(|turn| turn.is_guest),
            works_for_chat: run.plan.turn().and_then(|turn| turn.works_for_chat.clone()),
        }
    }

    /// Returns the turn as it is sent to `model`, or `None` if it is omitted entirely.
    pub fn shown_to(&self, model: &str) -> Option<Self> {
        let mut shown = self.clone();
        match self.omitted.get(model) {
            None => {}
            Some(Omission::Whole) => return None,
            Some(Omission::Reasoning) => drop_originals(&mut shown.entries, |_| true),
            Some(Omission::Refused) => {
                let tool = |entry: &Entry| if let Entry::Tool { name, .. } = entry { Some(name.clone()) } else { None };
                let tools = self.entries.iter().filter_map(tool).collect::<Vec<_>>().join(", ");
                let calls = if tools.is_empty() { tools } else { format!(" It had called these tools: {tools}.") };
                let note = format!("[A turn is left out here, because the model's provider refused it.{calls}]");
                shown.entries = vec![Entry::User(note), Entry::answer("Noted.")];
            }
        }
        Some(shown)
    }

    /// Returns the conversation of a turn that is still in progress.
    pub fn so_far(run: &OpenRun) -> Self {
        Self::of(run, all_entries(&run.steps))
    }
}

/// Returns, for each model, the part of this turn that later requests must omit. A provider that has refused an
/// exchange also refuses every later request that contains it.
fn omissions(steps: &[Step]) -> BTreeMap<String, Omission> {
    let mut omissions = BTreeMap::new();
    for step in steps {
        match (&step.action, &step.result) {
            (StepAction::Model { model, .. }, Some(StepResult::Refusal(_))) => {
                omissions.insert(model.clone(), Omission::Refused)
            }
            (StepAction::Acp { .. }, Some(StepResult::Refusal(_))) => {
                omissions.insert(outside::MODEL_NAME.to_owned(), Omission::Refused)
            }
            (StepAction::Model { model, layout: Some(layout), .. }, Some(StepResult::Reply(_))) => {
                match layout.trim.reasoning {
                    true => omissions.insert(model.clone(), Omission::Reasoning),
                    false => omissions.remove(model),
                }
            }
            _ => None,
        };
    }
    omissions
}

/// Drops the provider's original form of each reply that `is_unwanted` selects, and keeps Tend's portable form.
pub fn drop_originals(entries: &mut [Entry], is_unwanted: impl Fn(&OriginalReply) -> bool) {
    for entry in entries {
        if let Entry::Assistant(reply) = entry {
            reply.original.take_if(|original| is_unwanted(original));
        }
    }
}

/// Estimates how many bytes these entries take up in a request.
pub fn estimated_bytes(entries: &[Entry]) -> usize {
    const AROUND_EACH: usize = 32;
    let call_bytes = |call: &ToolCall| call.arguments.to_string().len() + AROUND_EACH;
    let entry_bytes = |entry: &Entry| match entry {
        Entry::User(text) | Entry::Tool { text, .. } => text.len(),
        Entry::File(file) => files::estimated_bytes(file),
        Entry::Assistant(reply) => reply.text.len() + reply.calls.iter().map(call_bytes).sum::<usize>(),
    };
    entries.iter().map(|entry| entry_bytes(entry) + entry.reasoning_bytes() + AROUND_EACH).sum()
}

/// The next step of a turn. It follows from the journal alone, so it is the same for a fresh and a resumed turn.
#[derive(Debug)]
pub enum TurnStep<'a> {
    AskModel,
    CallTool(&'a ToolCall),
    Answered(&'a str),
    Responded { notify: bool, text: &'a str },
    Failed(Reason, &'a str),
}

pub fn next(steps: &[Step]) -> TurnStep<'_> {
    let (mut tools_done, mut response) = (0, None);
    for step in steps.iter().rev() {
        match (&step.action, &step.result) {
            (action, _) if action.is_compaction() => {}
            (_, None) => {}
            (StepAction::Tool(_), Some(result)) => {
                tools_done += 1;
                response = response.or(match result {
                    StepResult::Response { notify, text } => Some(TurnStep::Responded { notify: *notify, text }),
                    StepResult::Wait { text, .. } => Some(TurnStep::Responded { notify: true, text }),
                    _ => None,
                });
            }
            (_, Some(StepResult::Reply(reply))) if reply.calls.is_empty() => return TurnStep::Answered(&reply.text),
            (_, Some(StepResult::Reply(reply))) => {
                return reply.calls.get(tools_done).map(TurnStep::CallTool).or(response).unwrap_or(TurnStep::AskModel);
            }
            (StepAction::Acp { .. }, Some(result)) if let Some(error) = result.error() => {
                return TurnStep::Failed(Reason::AgentError, error);
            }
            (_, Some(StepResult::Error(error))) => return TurnStep::Failed(Reason::ModelError, error),
            _ => break,
        }
    }
    TurnStep::AskModel
}

/// Returns the prompt that the turn began with, if it has begun.
pub fn turn_prompt(steps: &[Step]) -> Option<&TurnPrompt> {
    steps.iter().find_map(|step| match &step.action {
        StepAction::Model { opening, .. } => opening.as_ref(),
        StepAction::Acp { opening } => Some(opening),
        _ => None,
    })
}

/// Splits `steps` into those that summarised the session before the turn began, and the turn's own.
pub fn split_at_prompt(steps: &[Step]) -> (&[Step], &[Step]) {
    steps.split_at(steps.iter().take_while(|step| step.action.is_compaction()).count())
}

/// Returns what was trimmed from the last request that got a reply. If `model` is given, only its replies count.
pub fn last_trim(steps: &[Step], model: Option<&str>) -> Trim {
    let trim = |step: &Step| match (&step.action, &step.result) {
        (StepAction::Model { model: called, layout: Some(layout), .. }, Some(StepResult::Reply(_))) => {
            model.is_none_or(|model| model == called).then_some(layout.trim)
        }
        _ => None,
    };
    steps.iter().rev().find_map(trim).unwrap_or_default()
}

/// Returns whether the model still has to be told that a crash interrupted the turn. A turn that has called no tool
/// needs no note, and simply repeats its request.
pub fn needs_restart_note(run: &OpenRun) -> bool {
    let steps = run.payload_steps();
    (run.was_interrupted || steps.iter().any(|step| step.attempt == 0))
        && steps.iter().any(|step| matches!(step.action, StepAction::Tool(_)) && step.attempt < run.attempt)
        && !has_note(steps, RESTART_NOTE)
}

/// Returns whether the model has sent an empty answer and has not been asked again yet. Models occasionally do that,
/// mostly after a tool result, and get one more chance.
pub fn needs_empty_reply_note(steps: &[Step]) -> bool {
    matches!(next(steps), TurnStep::Answered(text) if text.trim().is_empty()) && !has_note(steps, EMPTY_REPLY_NOTE)
}

/// Returns whether a crash has cut one of the latest reply's calls. The model wrote the others without knowing that.
pub fn has_call_cut_by_crash(steps: &[Step]) -> bool {
    let mut calls = steps.iter().rev().take_while(|step| matches!(step.action, StepAction::Tool(_)));
    calls.any(|step| matches!(&step.result, Some(StepResult::Cut { error, .. }) if error == CUT_BY_CRASH))
}

/// Returns whether the model has already been sent `note` in this turn.
pub fn has_note(steps: &[Step], note: &str) -> bool {
    steps.iter().any(|step| matches!(&step.result, Some(StepResult::Output(text)) if text == note))
}

/// Returns the conversation entries that follow the turn's prompt.
pub fn entries_after_prompt(steps: &[Step]) -> Vec<Entry> {
    let entry = |step: &Step| match (&step.action, step.result.as_ref()?) {
        (action, _) if action.is_compaction() => None,
        (StepAction::Input, StepResult::Output(text)) => Some(Entry::User(text.clone())),
        (StepAction::Tool(call), StepResult::Output(text)) => Some(result_of(call, text)),
        (StepAction::Tool(call), result) => Some(result_of(
            call,
            &result.error().map_or_else(|| "Recorded.".to_owned(), |error| format!("{ERROR_PREFIX}{error}")),
        )),
        (_, StepResult::Reply(reply)) if reply.calls.is_empty() && reply.text.is_empty() => None,
        (_, StepResult::Reply(reply)) => Some(Entry::Assistant(reply.clone())),
        _ => None,
    };
    // When an outside agent calls one of Tend's tools, no journalled reply contains the call, so one is made up here.
    let has_replies = steps.iter().any(|step| matches!(step.action, StepAction::Model { .. }));
    let own_call = |step: &Step| match &step.action {
        StepAction::Tool(call) if !has_replies => {
            Some(Entry::Assistant(Reply { calls: vec![call.clone()], ..Reply::default() }))
        }
        _ => None,
    };
    let images = |step: &Step| step.images.clone().into_iter().map(Entry::File);
    steps.iter().flat_map(|step| own_call(step).into_iter().chain(entry(step)).chain(images(step))).collect()
}

/// Returns the prompt, its files, and all that follows. A file that the model could not take is left out.
fn all_entries(steps: &[Step]) -> Vec<Entry> {
    let opening = turn_prompt(steps).into_iter().flat_map(|prompt| files::prompt_entries(prompt, steps));
    let mut rest = entries_after_prompt(steps);
    let kept = if took_every_image(steps) { result_images::KEPT_FOR_LATER_TURNS } else { 0 };
    result_images::keep_newest(&mut rest, kept);
    opening.chain(rest).collect()
}

/// Returns whether the model has replied to the latest image of a tool, with no file left out. An image that a server
/// fails on would otherwise make later turns fail too.
fn took_every_image(steps: &[Step]) -> bool {
    let since_image = steps.rsplit(|step| !step.images.is_empty()).next().unwrap_or_default();
    since_image.iter().any(|step| matches!(step.result, Some(StepResult::Reply(_))))
        && last_trim(steps, None).files.is_nothing()
}

/// Returns the turn as later turns see it. However the turn ended, every call has a result and the last entry is the
/// assistant's, with `fallback_answer` added if necessary. Tool results are truncated as they were in the last request,
/// so that the next turn's request begins with the whole of this turn's request.
pub fn transcript(steps: &[Step], fallback_answer: &str) -> Vec<Entry> {
    let mut entries = all_entries(steps);
    window::truncate_results(entries.get_mut(1..).unwrap_or_default(), last_trim(steps, None).result_bytes);
    entries.extend(unanswered_calls(&entries, steps));
    if !matches!(entries.last(), Some(Entry::Assistant(_))) {
        entries.push(Entry::answer(fallback_answer));
    }
    for entry in &mut entries {
        if let Entry::Assistant(reply) = entry {
            reply.tool_records.clear();
        }
    }
    entries
}

/// Returns a placeholder result for each call in the last reply that has no result.
fn unanswered_calls(entries: &[Entry], steps: &[Step]) -> Vec<Entry> {
    let mut newest_first = entries.iter().rev().filter(|entry| !matches!(entry, Entry::File(_)));
    let answered = newest_first.clone().take_while(|entry| matches!(entry, Entry::Tool { .. })).count();
    let Some(Entry::Assistant(reply)) = newest_first.nth(answered) else { return Vec::new() };
    let was_cut = steps.last().is_some_and(|step| step.result.is_none() && step.effect != EffectClass::Internal);
    let outcome = |index| match index {
        0 if was_cut => "This call was cut short, and its outcome is unknown. Check before repeating it.",
        _ => "The turn ended before this call was made.",
    };
    reply.calls.iter().skip(answered).enumerate().map(|(index, call)| result_of(call, outcome(index))).collect()
}

fn result_of(call: &ToolCall, text: &str) -> Entry {
    Entry::Tool { call: call.id.clone(), name: call.name.clone(), text: text.to_owned() }
}
