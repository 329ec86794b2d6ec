//! Tests of how a journal is read as a conversation.

use super::*;
use crate::domain::fixtures::{chat_turn, model_step, reply, step, tool_done, tool_step, with};

fn done(tool: &str) -> Step {
    tool_done(tool, EffectClass::Read)
}

fn note(text: &str) -> Step {
    step(StepAction::Input, EffectClass::Internal, Some(StepResult::Output(text.to_owned())))
}

fn lines(entries: &[Entry]) -> Vec<String> {
    let line = |entry: &Entry| match entry {
        Entry::User(text) => format!("user: {text}"),
        Entry::File(file) => format!("file: {}", file.name),
        Entry::Assistant(reply) if reply.calls.is_empty() => format!("model: {}", reply.text),
        Entry::Assistant(reply) => format!("model calls {}", reply.calls.len()),
        Entry::Tool { name, text, .. } => format!("{name}: {text}"),
    };
    entries.iter().map(line).collect()
}

#[test]
fn the_next_step_follows_from_the_journal() {
    let response = StepResult::Response { notify: false, text: "Fine.".to_owned() };
    let respond = || tool_step("respond", EffectClass::Internal, Some(response.clone()));
    let busy = StepResult::Busy { error: "429".to_owned(), retry_after: None };
    for (steps, expected) in [
        (vec![], "AskModel"),
        (vec![model_step(None)], "AskModel"),
        (vec![model_step(Some(busy))], "AskModel"),
        (vec![reply("Done.", &[])], r#"Answered("Done.")"#),
        (vec![reply("Done.", &[]), note("One more thing.")], "AskModel"),
        (vec![reply("", &["a", "b"])], "call a"),
        (vec![reply("", &["a", "b"]), tool_step("a", EffectClass::Read, None)], "call a"),
        (vec![reply("", &["a", "b"]), done("a")], "call b"),
        (vec![reply("", &["a", "b"]), done("a"), done("b")], "AskModel"),
        (vec![reply("", &["respond", "b"]), respond()], "call b"),
        (vec![reply("", &["respond", "b"]), respond(), done("b")], r#"Responded { notify: false, text: "Fine." }"#),
        (vec![model_step(Some(StepResult::Error("400".to_owned())))], r#"Failed(ModelError, "400")"#),
    ] {
        let found = match next(&steps) {
            TurnStep::CallTool(call) => format!("call {}", call.name),
            other => format!("{other:?}"),
        };
        assert_eq!(found, expected, "{steps:?}");
    }
}

#[test]
fn a_transcript_answers_every_call_and_ends_with_the_model() {
    let failed = tool_step("a", EffectClass::Read, Some(StepResult::Error("no such file".to_owned())));
    let cut = |effect| tool_step("a", effect, None);
    for (steps, expected) in [
        (vec![reply("Done.", &[])], vec!["model: Done."]),
        (vec![reply("", &[])], vec!["model: (unfinished)"]),
        (
            vec![reply("", &["a"]), failed, reply("Sorry.", &[])],
            vec!["model calls 1", "a: Error: no such file", "model: Sorry."],
        ),
        (
            vec![reply("", &["a", "b"]), cut(EffectClass::External)],
            vec![
                "model calls 2",
                "a: This call was cut short, and its outcome is unknown. Check before repeating it.",
                "b: The turn ended before this call was made.",
                "model: (unfinished)",
            ],
        ),
        // An internal step is committed together with its result, so one without a result has had no effect.
        (
            vec![reply("", &["a"]), cut(EffectClass::Internal)],
            vec!["model calls 1", "a: The turn ended before this call was made.", "model: (unfinished)"],
        ),
    ] {
        assert_eq!(lines(&transcript(&steps, "(unfinished)")), [vec!["user: Hello"], expected].concat());
    }
}

#[test]
fn a_resumed_turn_is_told_of_the_restart_once_and_only_if_it_had_called_a_tool() {
    for (was_interrupted, steps, is_needed) in [
        (true, vec![reply("", &["a"]), done("a")], true),
        (false, vec![reply("", &["a"]), done("a")], false),
        (true, vec![model_step(None)], false),
        (true, vec![reply("", &["a"]), with(done("a"), |step| step.attempt = 2)], false),
        (true, vec![reply("", &["a"]), done("a"), note(RESTART_NOTE)], false),
        // The steps that a run inherits from a lost run have the attempt number 0.
        (false, vec![with(done("a"), |step| step.attempt = 0)], true),
    ] {
        let run = OpenRun { attempt: 2, was_interrupted, ..chat_turn(steps) };
        assert_eq!(needs_restart_note(&run), is_needed, "{:?}", run.steps);
    }
}

#[test]
fn an_empty_answer_gets_one_more_chance() {
    for (steps, is_needed) in [
        (vec![reply(" \n", &[])], true),
        (vec![reply("Done.", &[])], false),
        (vec![reply("", &["a"])], false),
        (vec![reply("", &[]), note(EMPTY_REPLY_NOTE), reply("", &[])], false),
    ] {
        assert_eq!(needs_empty_reply_note(&steps), is_needed, "{steps:?}");
    }
}

#[test]
fn a_refused_turn_is_hidden_only_from_the_model_that_refused_it() {
    let refusal = model_step(Some(StepResult::Refusal("policy".to_owned())));
    let mut exchange = Exchange::so_far(&chat_turn(vec![reply("", &["a"]), done("a"), refusal]));
    exchange.omitted.insert("small".to_owned(), Omission::Whole);
    let left_out =
        "user: [A turn is left out here, because the model's provider refused it. It had called these tools: a.]";
    for (model, expected) in [
        ("big", vec![left_out, "model: Noted."]),
        ("other", vec!["user: Hello", "model calls 1", "a: ok"]),
        ("small", vec![]),
    ] {
        assert_eq!(
            exchange.shown_to(model).map(|shown| lines(&shown.entries)).unwrap_or_default(),
            expected,
            "{model}"
        );
    }
}
