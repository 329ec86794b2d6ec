//! Turns a transcript, which is written for a model, into what a person reads: titles, messages and tool calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{
    base::{
        session_key::{MAIN, SessionKey},
        text::{one_line_excerpt, start_of, truncate_middle},
        untrusted::without_fences,
    },
    message::attachment::Attachment,
    run::{
        journal::{Step, StepResult, ToolCall},
        turn::{
            conversation::{ERROR_PREFIX, Entry, NOTE_PREFIX, UNFINISHED_PREFIX},
            evidence::judge_output,
        },
    },
};

const MAX_TITLE_CHARS: usize = 80;
/// A longer result loses its middle, so that a page of turns stays small. The run's own page has all of it.
const MAX_RESULT_BYTES: usize = 8 * 1024;

/// One piece of a turn, after the message that began it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TurnPart {
    /// A message that joined the turn while it ran.
    Person { text: String },
    /// What the model wrote, in Markdown.
    Agent { text: String },
    /// A note from Tend itself.
    Tend { text: String },
    /// An image that a tool returned.
    File { file: Attachment },
    Call {
        name: String,
        arguments: Value,
        /// The result is absent until the call has ended.
        result: Option<String>,
        /// One line on why the call failed, if it did.
        error: Option<String>,
    },
}

/// Returns the title of a conversation, given the one that the owner chose and its first message.
pub fn title(session: &SessionKey, chosen: Option<String>, first_message: Option<&str>) -> String {
    let (_, name) = session.parts();
    match (chosen, first_message.map(one_line_excerpt).filter(|text| !text.is_empty())) {
        (Some(chosen), _) => chosen,
        _ if name == MAIN => "Main conversation".to_owned(),
        (_, Some(text)) if !session.is_chat() => start_of(&text, MAX_TITLE_CHARS),
        _ => name.to_owned(),
    }
}

/// Cleans up a title that a person has typed. An empty one is `None`.
pub fn check_title(title: &str) -> Result<Option<String>, String> {
    if title.chars().count() > MAX_TITLE_CHARS {
        return Err(format!("a title has at most {MAX_TITLE_CHARS} characters"));
    }
    Ok(Some(one_line_excerpt(title)).filter(|title| !title.is_empty()))
}

/// Splits a turn into the text that the model was given first, the files that came with that, and all that followed.
/// `steps` may be empty. They only help to tell an error from an output that reads like one.
pub fn split_turn(entries: Vec<Entry>, steps: &[Step]) -> (Option<String>, Vec<Attachment>, Vec<TurnPart>) {
    let (mut opening, mut files, mut parts) = (None, Vec::new(), Vec::new());
    for entry in entries {
        match entry {
            Entry::User(text) if opening.is_none() => opening = Some(text),
            Entry::File(file) if parts.is_empty() => files.push(file),
            Entry::File(file) => parts.push(TurnPart::File { file }),
            Entry::User(text) if text.starts_with(NOTE_PREFIX) => parts.push(TurnPart::Tend { text }),
            Entry::User(text) => parts.push(TurnPart::Person { text: without_fences(&text) }),
            Entry::Assistant(reply) if reply.text.starts_with(UNFINISHED_PREFIX) => {
                parts.push(TurnPart::Tend { text: reply.text })
            }
            Entry::Assistant(reply) => {
                let text = reply.text.trim().to_owned();
                parts.extend((!text.is_empty()).then_some(TurnPart::Agent { text }));
                parts.extend(reply.calls.into_iter().map(|call| TurnPart::Call {
                    name: call.name,
                    arguments: call.arguments,
                    result: None,
                    error: None,
                }));
            }
            Entry::Tool { text, .. } => add_result(&mut parts, &text, steps),
        }
    }
    (opening, files, parts)
}

/// Gives `text` to the first call that has no result. Results come in the order of their calls.
fn add_result(parts: &mut [TurnPart], text: &str, steps: &[Step]) {
    let unanswered = parts.iter_mut().find(|part| matches!(part, TurnPart::Call { result: None, .. }));
    let Some(TurnPart::Call { name, arguments, result, error }) = unanswered else { return };
    let is_output = |step: &Step| matches!(&step.result, Some(StepResult::Output(output)) if output == text);
    let failure = text.strip_prefix(ERROR_PREFIX).filter(|_| !steps.iter().any(is_output));
    let verdict = judge_output(&ToolCall { id: String::new(), name: name.clone(), arguments: arguments.clone() }, text);
    *error = failure.or(verdict.error()).map(|cause| one_line_excerpt(&without_fences(cause)));
    *result = Some(truncate_middle(without_fences(failure.unwrap_or(text)).trim(), MAX_RESULT_BYTES));
}

/// Returns whether `split_turn` needs the steps of a turn with these entries.
pub fn needs_steps(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| matches!(entry, Entry::Tool { text, .. } if text.starts_with(ERROR_PREFIX)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::{base::untrusted::wrap_untrusted, run::journal::Reply};

    #[test]
    fn a_conversation_is_titled_by_its_owner_its_first_message_or_its_name() {
        for (session, chosen, first_message, expected) in [
            ("main/main", Some("Home"), Some("Hello"), "Home"),
            ("main/main", None, Some("Hello"), "Main conversation"),
            ("main/chat-1", None, Some(" Plan the\n trip "), "Plan the trip"),
            ("main/chat-1", None, Some(""), "chat-1"),
            ("main/slack:C1", None, Some("Hello"), "slack:C1"),
        ] {
            assert_eq!(title(&session.parse().unwrap(), chosen.map(str::to_owned), first_message), expected);
        }
    }

    #[test]
    fn each_call_gets_its_result_without_the_fences_that_are_meant_for_the_model() {
        let call = |name: &str| ToolCall { id: String::new(), name: name.to_owned(), arguments: json!({}) };
        let result = |text: &str| Entry::Tool { call: String::new(), name: String::new(), text: text.to_owned() };
        let calls = vec![call("fetch"), call("read"), call("exec"), call("exec")];
        let (opening, _, parts) = split_turn(
            vec![
                Entry::User("Look".to_owned()),
                Entry::Assistant(Reply { text: " Sure. ".to_owned(), calls, ..Reply::default() }),
                result(&wrap_untrusted("a page", "Sunny")),
                result("Error: no such file"),
                result("[exit status 7]\nTrying\nNo route"),
            ],
            &[],
        );
        let shown = |name: &str, result: Option<&str>, error: Option<&str>| TurnPart::Call {
            name: name.to_owned(),
            arguments: json!({}),
            result: result.map(str::to_owned),
            error: error.map(str::to_owned),
        };
        let expected = [
            TurnPart::Agent { text: "Sure.".to_owned() },
            shown("fetch", Some("Sunny"), None),
            shown("read", Some("no such file"), Some("no such file")),
            shown("exec", Some("[exit status 7]\nTrying\nNo route"), Some("exit status 7: No route")),
            shown("exec", None, None),
        ];
        assert_eq!((opening.as_deref(), &parts[..]), (Some("Look"), &expected[..]));
    }
}
