//! A turn's journal, read as a conversation: what was said, and what comes next.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    agent::exposure::{has_read_outside_text, is_outside_text},
    ending::Reason,
    id::RunId,
    journal::{Action, Opening, Reply, Step, StepResult, ToolCall},
    open_run::OpenRun,
    plan::Turn,
    run::Origin,
    tool::EffectClass,
    turn::{history::Trim, outside, request::Original},
    untrusted::EXPOSED_MARK,
    window, words,
};

/// What a turn is told, once, when it goes on from its tool calls after a crash.
pub const RESTART_NOTE: &str = "[Tend was restarted in the middle of this turn. The tool results above are real: \
                                do not repeat those calls. Go on with what you were asked.]";
/// Begins the result of a call that failed.
pub const ERROR_MARK: &str = "Error: ";
pub const SILENCE_NOTE: &str = "[Tend got an empty reply from you. Give your answer now.]";
pub const LAST_CALL_NOTE: &str = "[Tend allows this turn only one more reply. Do no more work: end the turn now by \
                                  summing up what is done, and say plainly what is not.]";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    User(String),
    Assistant(Reply),
    Tool { call: String, name: String, text: String },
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

words! {
    /// What a model is no longer shown of a turn, since its provider did not take it.
    pub enum Omission {
        Reasoning = "reasoning",
        /// All of the turn. It still goes into the next summary.
        Whole = "whole",
        /// All of the turn, but that it took place.
        Refused = "refused",
    }
}

/// One turn, as a conversation shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Exchange {
    pub run: RunId,
    pub origin: Origin,
    /// What a person wrote to begin it. The first of `entries` has that too, among all else that the model was told.
    pub said: Option<String>,
    /// It is a turn of a goal that no person asked for.
    pub follow_up: bool,
    pub entries: Vec<Entry>,
    /// By the name of the model.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub omitted: BTreeMap<String, Omission>,
}

impl Exchange {
    pub fn of(run: &OpenRun, mut entries: Vec<Entry>) -> Self {
        // An answer that joins a conversation without its tool results still comes from them.
        if has_read_outside_text(&run.steps)
            && !entries.iter().any(is_outside_text)
            && let Some(Entry::User(asked)) = entries.first_mut()
        {
            *asked += &format!("\n\n{EXPOSED_MARK}");
        }
        let (said, follow_up) = match opening(&run.steps) {
            Some(opening) => (opening.said.clone(), opening.follow_up),
            None => (run.plan.turn().and_then(Turn::said).map(str::to_owned), false),
        };
        Self { run: run.id.clone(), origin: run.origin, said, follow_up, entries, omitted: omissions(&run.steps) }
    }

    /// `None` where `model` is shown nothing of it.
    pub fn shown_to(&self, model: &str) -> Option<Self> {
        let mut shown = self.clone();
        match self.omitted.get(model) {
            None => {}
            Some(Omission::Whole) => return None,
            Some(Omission::Reasoning) => forget_originals(&mut shown.entries, |_| true),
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

    pub fn so_far(run: &OpenRun) -> Self {
        Self::of(run, said_in(&run.steps))
    }
}

/// What later turns must leave out of this one. A provider that has refused an exchange refuses all that follows it.
fn omissions(steps: &[Step]) -> BTreeMap<String, Omission> {
    let mut omissions = BTreeMap::new();
    for step in steps {
        match (&step.action, &step.result) {
            (Action::Model { model, .. }, Some(StepResult::Refusal(_))) => {
                omissions.insert(model.clone(), Omission::Refused)
            }
            (Action::Acp { .. }, Some(StepResult::Refusal(_))) => {
                omissions.insert(outside::MODEL_NAME.to_owned(), Omission::Refused)
            }
            (Action::Model { model, layout: Some(layout), .. }, Some(StepResult::Reply(_))) => {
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

/// Leaves only the portable reading of the replies that `is_unwanted` picks.
pub fn forget_originals(entries: &mut [Entry], is_unwanted: impl Fn(&Original) -> bool) {
    for entry in entries {
        if let Entry::Assistant(reply) = entry {
            reply.original.take_if(|original| is_unwanted(original));
        }
    }
}

/// Roughly how much of a request these take.
pub fn bytes(entries: &[Entry]) -> usize {
    const AROUND_EACH: usize = 32;
    let of_call = |call: &ToolCall| call.arguments.to_string().len() + AROUND_EACH;
    let of_entry = |entry: &Entry| match entry {
        Entry::User(text) | Entry::Tool { text, .. } => text.len(),
        Entry::Assistant(reply) => reply.text.len() + reply.calls.iter().map(of_call).sum::<usize>(),
    };
    entries.iter().map(|entry| of_entry(entry) + entry.reasoning_bytes() + AROUND_EACH).sum()
}

/// What the journal says is to be done now, in a fresh turn and a resumed one alike.
#[derive(Debug)]
pub enum Next<'a> {
    AskModel,
    CallTool(&'a ToolCall),
    Answered(&'a str),
    Responded { notify: bool, text: &'a str },
    Failed(Reason, &'a str),
}

pub fn next(steps: &[Step]) -> Next<'_> {
    let (mut tools_done, mut response) = (0, None);
    for step in steps.iter().rev() {
        match (&step.action, &step.result) {
            (Action::Summary { .. }, _) | (_, None) => {}
            (Action::Tool(_), Some(result)) => {
                tools_done += 1;
                response = response.or(match result {
                    StepResult::Response { notify, text } => Some(Next::Responded { notify: *notify, text }),
                    StepResult::Wait { text, .. } => Some(Next::Responded { notify: true, text }),
                    _ => None,
                });
            }
            (_, Some(StepResult::Reply(reply))) if reply.calls.is_empty() => return Next::Answered(&reply.text),
            (_, Some(StepResult::Reply(reply))) => {
                return reply.calls.get(tools_done).map(Next::CallTool).or(response).unwrap_or(Next::AskModel);
            }
            (Action::Acp { .. }, Some(result)) if let Some(error) = result.error() => {
                return Next::Failed(Reason::AgentError, error);
            }
            (_, Some(StepResult::Error(error))) => return Next::Failed(Reason::ModelError, error),
            _ => break,
        }
    }
    Next::AskModel
}

pub fn opening(steps: &[Step]) -> Option<&Opening> {
    steps.iter().find_map(|step| match &step.action {
        Action::Model { opening, .. } => opening.as_ref(),
        Action::Acp { opening } => Some(opening),
        _ => None,
    })
}

/// The steps that summarised the session before the turn began, and the turn's own.
pub fn split_at_opening(steps: &[Step]) -> (&[Step], &[Step]) {
    steps.split_at(steps.iter().take_while(|step| matches!(step.action, Action::Summary { .. })).count())
}

/// What the last request that was answered left out. With a `model`, the last that this model answered.
pub fn last_trim(steps: &[Step], model: Option<&str>) -> Trim {
    let trim = |step: &Step| match (&step.action, &step.result) {
        (Action::Model { model: called, layout: Some(layout), .. }, Some(StepResult::Reply(_))) => {
            model.is_none_or(|model| model == called).then_some(layout.trim)
        }
        _ => None,
    };
    steps.iter().rev().find_map(trim).unwrap_or_default()
}

/// Whether a turn that a crash has interrupted is still to be told so. One that has called no tool just asks again.
pub fn needs_the_restart_note(run: &OpenRun) -> bool {
    let steps = run.payload_steps();
    (run.was_interrupted || steps.iter().any(|step| step.attempt == 0))
        && steps.iter().any(|step| matches!(step.action, Action::Tool(_)) && step.attempt < run.attempt)
        && !was_told(steps, RESTART_NOTE)
}

/// Models now and then end a turn with no word, mostly after a tool's result. They are asked once more.
pub fn needs_the_silence_note(steps: &[Step]) -> bool {
    matches!(next(steps), Next::Answered(text) if text.trim().is_empty()) && !was_told(steps, SILENCE_NOTE)
}

pub fn was_told(steps: &[Step], note: &str) -> bool {
    steps.iter().any(|step| matches!(&step.result, Some(StepResult::Output(text)) if text == note))
}

/// What was said after the opening.
pub fn exchanges(steps: &[Step]) -> Vec<Entry> {
    let entry = |step: &Step| match (&step.action, step.result.as_ref()?) {
        (Action::Summary { .. }, _) => None,
        (Action::Input, StepResult::Output(text)) => Some(Entry::User(text.clone())),
        (Action::Tool(call), StepResult::Output(text)) => Some(result_of(call, text)),
        (Action::Tool(call), result) => Some(result_of(
            call,
            &result.error().map_or_else(|| "Recorded.".to_owned(), |error| format!("{ERROR_MARK}{error}")),
        )),
        (_, StepResult::Reply(reply)) if reply.calls.is_empty() && reply.text.is_empty() => None,
        (_, StepResult::Reply(reply)) => Some(Entry::Assistant(reply.clone())),
        _ => None,
    };
    // An outside agent's calls of Tend's tools follow no reply that would show them.
    let has_replies = steps.iter().any(|step| matches!(step.action, Action::Model { .. }));
    let own_call = |step: &Step| match &step.action {
        Action::Tool(call) if !has_replies => {
            Some(Entry::Assistant(Reply { calls: vec![call.clone()], ..Reply::default() }))
        }
        _ => None,
    };
    steps.iter().flat_map(|step| [own_call(step), entry(step)]).flatten().collect()
}

fn said_in(steps: &[Step]) -> Vec<Entry> {
    opening(steps).map(|opening| Entry::User(opening.text.clone())).into_iter().chain(exchanges(steps)).collect()
}

/// The turn as later turns see it, however it ended: every call has a result, and the assistant has the last word. Its
/// results are cut as they last were, so that the next turn's request begins with the whole of this one's.
pub fn transcript(steps: &[Step], last_word: &str) -> Vec<Entry> {
    let mut entries = said_in(steps);
    window::cut_results(entries.get_mut(1..).unwrap_or_default(), last_trim(steps, None).result_bytes);
    entries.extend(unanswered_calls(&entries, steps));
    if !matches!(entries.last(), Some(Entry::Assistant(_))) {
        entries.push(Entry::answer(last_word));
    }
    for entry in &mut entries {
        if let Entry::Assistant(reply) = entry {
            reply.deeds.clear();
        }
    }
    entries
}

fn unanswered_calls(entries: &[Entry], steps: &[Step]) -> Vec<Entry> {
    let answered = entries.iter().rev().take_while(|entry| matches!(entry, Entry::Tool { .. })).count();
    let Some(Entry::Assistant(reply)) = entries.iter().rev().nth(answered) else { return Vec::new() };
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
