//! Rewrites advice that names a shell command, so that an owner who has only a chat can follow it.

use super::Speaker;

/// Each shell command that has a twin in the chat, with that twin. The arguments of both are the same.
const TWINS: [(&str, &str); 12] = [
    ("tend jobs list --all", "/jobs"),
    ("tend why", "/why"),
    ("tend jobs run", "/run"),
    ("tend jobs enable", "/resume"),
    ("tend jobs logs", "/logs"),
    ("tend tasks show", "/logs"),
    ("tend resume", "/resume"),
    ("tend resolve", "/resolve"),
    ("tend goals resume", "/goal resume"),
    ("tend approvals list", "/resolve"),
    ("tend outbox list --status unknown", "/resolve"),
    ("tend outbox list --status failed", "/resolve"),
];
/// The shell commands that settle a message, each with the word that follows the message's id in `/resolve`.
const MESSAGE_OUTCOMES: [(&str, &str); 3] =
    [("tend outbox confirm", "arrived"), ("tend outbox retry", "retry"), ("tend outbox dismiss", "dismiss")];

/// Replaces each command in backticks by its twin, if the speaker is in a chat and may give the twin.
pub fn with_chat_commands(text: &str, by: &Speaker) -> String {
    if by.chat.is_none() || !by.is_operator {
        return text.to_owned();
    }
    let is_new = |twin: &String| !text.contains(&format!("`{twin}`"));
    let pieces = text.split('`').map(|piece| twin_of(piece).filter(is_new).unwrap_or_else(|| piece.to_owned()));
    pieces.collect::<Vec<_>>().join("`")
}

fn twin_of(command: &str) -> Option<String> {
    let arguments = |shell: &str| command.strip_prefix(shell).filter(|rest| rest.is_empty() || rest.starts_with(' '));
    let outcome =
        MESSAGE_OUTCOMES.iter().find_map(|(shell, word)| Some(format!("/resolve{} {word}", arguments(shell)?)));
    let twin =
        outcome.or_else(|| TWINS.iter().find_map(|(shell, chat)| Some(format!("{chat}{}", arguments(shell)?))))?;
    // No chat command takes a flag. The outcome of a lost run is a plain word there, and a result arrives by itself.
    let twin = twin.replace(" --wait", "").replace(" --note", "");
    let twin = if command.starts_with("tend resolve") { twin.replace(" --", " ") } else { twin };
    (!twin.contains(" --")).then_some(twin)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::fixtures::{OWNER_CHAT, guest_in, operator_in};

    #[test]
    fn a_shell_command_becomes_its_twin_only_if_it_has_one() {
        for (shell, chat) in [
            ("tend why brief", "/why brief"),
            ("tend resume", "/resume"),
            ("tend goals resume goal_1 --note ANSWER", "/goal resume goal_1 ANSWER"),
            ("tend jobs run brief --wait", "/run brief"),
            ("tend resolve run_1 --not-happened", "/resolve run_1 not-happened"),
            ("tend outbox confirm msg_1", "/resolve msg_1 arrived"),
            ("tend jobs enable --imported", "tend jobs enable --imported"),
            ("tend jobs runs brief", "tend jobs runs brief"),
            ("tend doctor", "tend doctor"),
        ] {
            let advice = format!("See `{shell}`.");
            assert_eq!(with_chat_commands(&advice, &operator_in(OWNER_CHAT)), format!("See `{chat}`."));
            assert_eq!(with_chat_commands(&advice, &guest_in(OWNER_CHAT)), advice);
            assert_eq!(with_chat_commands(&advice, &Speaker::operator()), advice);
        }
    }
}
