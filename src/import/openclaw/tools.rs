//! Maps OpenClaw's tools and tool groups to Tend's tools.

use crate::domain::agent::tool::matches_pattern;

/// Each entry has a tool's name in OpenClaw, its group, and the equivalent tool in Tend if there is one.
const TOOLS: [(&str, &str, Option<&str>); 25] = [
    ("read", "fs", Some("read")),
    ("write", "fs", Some("write")),
    ("edit", "fs", Some("edit")),
    ("apply_patch", "fs", Some("edit")),
    ("ls", "fs", Some("read")),
    ("exec", "runtime", Some("exec")),
    ("bash", "runtime", Some("exec")),
    ("process", "runtime", None),
    ("web_fetch", "web", Some("fetch")),
    ("web_search", "web", Some("web_search")),
    ("memory_search", "memory", Some("recall")),
    ("memory_get", "memory", Some("recall")),
    ("sessions_spawn", "sessions", Some("spawn")),
    ("sessions_list", "sessions", None),
    ("sessions_history", "sessions", None),
    ("sessions_send", "sessions", None),
    ("session_status", "sessions", None),
    ("browser", "ui", None),
    ("canvas", "ui", None),
    ("message", "messaging", Some("message")),
    ("cron", "automation", Some("schedule")),
    ("automations", "automation", Some("schedule")),
    ("gateway", "automation", None),
    ("nodes", "nodes", None),
    ("image", "media", None),
];

/// Returns Tend's equivalents of a job's `toolsAllow`, which may contain names, patterns and groups. A job without that
/// field may use every tool.
pub fn read(allowed: Option<Vec<String>>, notes: &mut Vec<String>) -> Vec<String> {
    let allowed = allowed.unwrap_or_else(|| vec!["*".to_owned()]);
    let allowed: Vec<_> = allowed.iter().map(|entry| entry.trim().to_lowercase()).collect();
    if allowed.iter().any(|entry| entry == "*") {
        let lacking: Vec<_> = TOOLS.iter().filter(|(.., own)| own.is_none()).map(|(name, ..)| *name).collect();
        notes.push(format!("it had every tool, and Tend has none like: {}", lacking.join(", ")));
        return vec!["*".to_owned()];
    }
    let mut ours = Vec::new();
    for entry in &allowed {
        let is_meant = |name, group| matches_pattern(entry, name) || entry.strip_prefix("group:") == Some(group);
        let meant: Vec<_> = TOOLS.iter().filter(|&&(name, group, _)| is_meant(name, group)).collect();
        if meant.is_empty() {
            notes.push(format!("dropped: the tool {entry}"));
        }
        for (name, _, own) in meant {
            match own.map(str::to_owned) {
                Some(own) if ours.contains(&own) => {}
                Some(own) => ours.push(own),
                None => notes.push(format!("dropped: the tool {name}")),
            }
        }
    }
    ours
}
