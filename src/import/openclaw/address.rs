//! Converts OpenClaw's chat addresses to routes.

use crate::domain::job::import::Destination;

/// Returns either a value for the job's `to` key, or a destination to look up in the config. The argument `to` looks
/// like `telegram:-100123:topic:42` or `channel:C0123`.
pub fn chat(
    channel: Option<String>,
    to: Option<String>,
    thread: Option<String>,
    notes: &mut Vec<String>,
) -> (Option<String>, Option<Destination>) {
    let named = to.as_deref().and_then(|to| to.split_once(':')).map(|(kind, _)| kind);
    let named = named.filter(|kind| ["telegram", "slack", "discord", "matrix"].contains(kind)).map(str::to_owned);
    let Some(kind) = channel.filter(|channel| channel != "last").or(named) else {
        notes.extend(to.map(|to| format!("dropped: the address {to}, which names no channel")));
        notes.extend(thread.map(|thread| format!("dropped: the thread {thread}, which names no channel")));
        return (Some("last".to_owned()), None);
    };
    if let (None, Some(thread)) = (&to, &thread) {
        notes.push(format!("dropped: the thread {thread}, which names no chat"));
    }
    let address = to.map(|to| {
        let starts = [&format!("{kind}:"), "channel:", "group:", "room:", "user:"];
        let chat = starts.iter().fold(to.trim(), |to, start| {
            to.strip_prefix(start).filter(|_| kind != "discord" || *start != "user:").unwrap_or(to)
        });
        match (kind.as_str(), thread) {
            ("discord", Some(thread)) => thread,
            ("telegram", None) => chat.replace(":topic:", "/").replace(':', "/"),
            (_, Some(thread)) => format!("{chat}/{thread}"),
            _ => chat.to_owned(),
        }
    });
    (None, Some(Destination { kind, address }))
}
