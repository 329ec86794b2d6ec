//! Formats what a dry run has held back.

use super::runs::paragraphs;
use crate::{
    api::wire::{HeldBack, HeldCall, ResolvedCommand, ResolvedVariable},
    cli::ui::screen::plain,
    domain::{
        agent::tool::Tool,
        base::text::printable,
        run::{Status, end::Reason, ledger::Run},
    },
};

/// Describes everything that `run` has held back. Nothing is shortened, because a person reads this to approve of it.
pub fn describe(run: &Run, held: &HeldBack) -> String {
    let gate = held.gate.as_ref().map(|gate| {
        let remark = "The gate was not run. The rest assumes that it passes, and prints only what `--input` gave.";
        format!("{}\n{remark}", describe_command("It would first run its gate", gate))
    });
    let command = held.command.as_ref().map(|command| describe_command("It would run", command));
    let calls: Vec<_> = held.calls.iter().map(describe_call).collect();
    let warnings: Vec<_> = held.warnings.iter().map(|warning| format!("Note that {warning}.")).collect();
    printable(&paragraphs([
        gate.unwrap_or_default(),
        command.unwrap_or_default(),
        calls.join("\n\n"),
        if run.status == Status::Succeeded { describe_delivery(run, held) } else { String::new() },
        warnings.join("\n"),
    ]))
}

fn describe_command(heading: &str, ResolvedCommand { arguments, cwd, env, inherited }: &ResolvedCommand) -> String {
    let variable = |ResolvedVariable { name, value, secret_from, error }: &ResolvedVariable| match (secret_from, error)
    {
        (Some(source), None) => format!("{name}: a secret from {source}, which is readable"),
        (Some(source), Some(error)) => format!("{name}: a secret from {source}, which is NOT readable: {error}"),
        (None, _) => format!("{name}={}", value.as_deref().unwrap_or_default()),
    };
    let words: Vec<_> = arguments.iter().map(|argument| quoted(argument)).collect();
    let lines = [
        ("command", words.join(" ")),
        ("folder", cwd.display().to_string()),
        ("variables", env.iter().map(variable).collect::<Vec<_>>().join("\n")),
        ("inherits", inherited.join(", ")),
    ];
    format!("{heading}:{}", labelled(lines.into_iter().filter(|(_, text)| !text.is_empty())))
}

fn describe_call(HeldCall { tool, arguments, result }: &HeldCall) -> String {
    let arguments = arguments.as_object().into_iter().flatten().map(|(name, value)| {
        let text = plain(value);
        (name.as_str(), if text.trim().is_empty() { value.to_string() } else { text })
    });
    // This tool's result is the only place that names the route which it resolved.
    let route = (tool == Tool::Message.as_str()).then(|| ("result", result.clone()));
    format!("It would call {tool}:{}", labelled(arguments.chain(route)))
}

fn describe_delivery(run: &Run, held: &HeldBack) -> String {
    let indented = |text: &str| format!("\n  {}", text.trim_end().replace('\n', "\n  "));
    let answer = indented(run.output.as_deref().unwrap_or_default());
    match (&held.text, &held.session, &run.route) {
        (Some(text), Some(session), route) => {
            let route = route.as_ref().map_or_else(|| "nowhere".to_owned(), |route| format!("to {route}"));
            format!("It would queue this event for session {session}, whose answer goes {route}:{}", indented(text))
        }
        (Some(text), None, Some(route)) => format!("It would send to {route}:{}", indented(text)),
        (Some(text), None, None) => {
            format!("It would send nothing, because `to` is \"none\". Its result:{}", indented(text))
        }
        (None, _, Some(route)) if held.command.is_some() => format!("Its output would go to {route}."),
        (None, _, None) if held.command.is_some() => {
            "Its output would go nowhere, because `to` is \"none\".".to_owned()
        }
        _ => match run.reason {
            Some(Reason::Quiet) => {
                format!("It would be quiet, as its answer says that there is nothing to tell:{answer}")
            }
            Some(Reason::RepeatedAlert) => format!("It would be quiet, as it gave this alert within 24 hours:{answer}"),
            _ => "It would send no answer beyond that.".to_owned(),
        },
    }
}

/// Formats each text after its label, on lines of its own. Unlike a table, this never wraps a line.
fn labelled<'a>(lines: impl Iterator<Item = (&'a str, String)>) -> String {
    let lines: Vec<_> = lines.collect();
    let width = lines.iter().map(|(label, _)| label.chars().count()).max().unwrap_or_default();
    let next_line = format!("\n  {:width$}  ", "");
    lines
        .iter()
        .map(|(label, text)| format!("\n  {label:width$}  {}", text.trim_end().replace('\n', &next_line)))
        .collect()
}

/// Quotes an argument as a shell would need it, so that its limits can be seen.
fn quoted(argument: &str) -> String {
    let is_plain = !argument.is_empty() && argument.chars().all(|c| c.is_alphanumeric() || "-_./=:,@%+".contains(c));
    if is_plain { argument.to_owned() } else { format!("'{}'", argument.replace('\'', r"'\''")) }
}
