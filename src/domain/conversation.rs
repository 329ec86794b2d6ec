//! A turn's journal, read as a conversation: what was said, and what comes next.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ending::Reason,
    id::RunId,
    journal::{Action, Opening, Reply, Step, StepResult, ToolCall},
    open_run::OpenRun,
    plan::Turn,
    run::Origin,
    tool::EffectClass,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    User(String),
    Assistant(Reply),
    Tool { call: String, name: String, text: String },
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
}

impl Exchange {
    pub fn of(run: &OpenRun, entries: Vec<Entry>) -> Self {
        let (said, follow_up) = match opening(&run.steps) {
            Some(opening) => (opening.said.clone(), opening.follow_up),
            None => (run.plan.turn().and_then(Turn::said).map(str::to_owned), false),
        };
        Self { run: run.id.clone(), origin: run.origin, said, follow_up, entries }
    }

    pub fn so_far(run: &OpenRun) -> Self {
        Self::of(run, said_in(&run.steps))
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
    entries.iter().map(|entry| of_entry(entry) + AROUND_EACH).sum()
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
            (Action::Acp { .. }, Some(StepResult::Error(error) | StepResult::Cut { error, .. })) => {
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

/// What was said after the opening, as `model` can take it.
pub fn exchanges_for(model: &str, run: &RunId, steps: &[Step]) -> Vec<Entry> {
    let is_its_call = |step: &Step| matches!(&step.action, Action::Model { model: called, .. } if called == model);
    let (of_others, its_own) = steps.split_at(steps.iter().position(is_its_call).unwrap_or(steps.len()));
    let mut entries = exchanges(of_others);
    make_portable(run, &mut entries);
    entries.extend(exchanges(its_own));
    entries
}

fn exchanges(steps: &[Step]) -> Vec<Entry> {
    let entry = |step: &Step| match (&step.action, step.result.as_ref()?) {
        (Action::Summary { .. }, _) => None,
        (Action::Input, StepResult::Output(text)) => Some(Entry::User(text.clone())),
        (Action::Tool(call), StepResult::Output(text)) => Some(result_of(call, text)),
        (Action::Tool(call), result) => Some(result_of(
            call,
            &result.error().map_or_else(|| "Recorded.".to_owned(), |error| format!("Error: {error}")),
        )),
        (_, StepResult::Reply(reply)) if reply.calls.is_empty() && reply.text.is_empty() => None,
        (_, StepResult::Reply(reply)) => Some(Entry::Assistant(reply.clone())),
        _ => None,
    };
    steps.iter().filter_map(entry).collect()
}

fn said_in(steps: &[Step]) -> Vec<Entry> {
    opening(steps).map(|opening| Entry::User(opening.text.clone())).into_iter().chain(exchanges(steps)).collect()
}

/// The turn as later turns see it, however it ended: every call has a result, and the assistant has the last word.
pub fn transcript(run: &RunId, steps: &[Step], last_word: &str) -> Vec<Entry> {
    let mut entries = said_in(steps);
    entries.extend(unanswered_calls(&entries, steps));
    if !matches!(entries.last(), Some(Entry::Assistant(_))) {
        entries.push(Entry::Assistant(Reply { text: last_word.to_owned(), ..Reply::default() }));
    }
    make_portable(run, &mut entries);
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

/// A later turn may use another provider, which would refuse this one's signatures and the form of its call ids.
fn make_portable(run: &RunId, entries: &mut [Entry]) {
    let (mut calls, mut results) = ((0..).map(|n| format!("{run}_{n}")), (0..).map(|n| format!("{run}_{n}")));
    for entry in entries {
        match entry {
            Entry::User(_) => {}
            Entry::Tool { call, .. } => *call = results.next().unwrap_or_default(),
            Entry::Assistant(reply) => {
                reply.thoughts.clear();
                reply.deeds.clear();
                for (call, id) in reply.calls.iter_mut().zip(&mut calls) {
                    (call.id, call.signatures) = (id, None);
                }
            }
        }
    }
}

fn result_of(call: &ToolCall, text: &str) -> Entry {
    Entry::Tool { call: call.id.clone(), name: call.name.clone(), text: text.to_owned() }
}
