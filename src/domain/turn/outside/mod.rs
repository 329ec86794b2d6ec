//! The rules for an outside agent: which of its modes asks before it acts, what it has answered, and what it has spent.

mod answer;
mod meter;

pub use answer::Answer;
pub use meter::Meter;
use serde_json::{Value, json};

use crate::domain::tool::{Tool, Tools};

/// What stands for an outside agent where a model is named, as in the usage.
pub const MODEL_NAME: &str = "(acp)";
/// The name of the MCP server by which an outside agent gets Tend's tools.
pub const SERVER_NAME: &str = "tend";
/// The protocol gives modes no meaning, so they are known by their ids. Claude Code and Gemini CLI ask in `default`,
/// and Codex in `read-only`.
const ASKING_MODES: [&str; 5] = ["ask", "manual", "approve", "default", "read-only"];

/// The agents that have rules of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AgentKind {
    Codex,
    Gemini,
    #[default]
    Other,
}

impl AgentKind {
    /// `name` is the one that the agent gives itself.
    pub fn of(name: &str) -> Self {
        match name {
            _ if name.contains("codex") => Self::Codex,
            _ if name.contains("gemini") => Self::Gemini,
            _ => Self::Other,
        }
    }
}

/// What makes a turn's calls need a look, beside its `tools` and `approve`.
#[derive(Clone, Copy, Default)]
pub struct Caution {
    /// Its session has a lost run.
    pub is_in_doubt: bool,
    /// Its requests for files have to be held to the folder of that chat.
    pub is_in_a_shared_chat: bool,
    /// It begins with outside text, which limits what it may fetch.
    pub is_exposed: bool,
}

/// The tools that an outside agent must not use unless Tend says so.
pub fn guarded(tools: &Tools, approve: &Tools, caution: Caution) -> Vec<Tool> {
    let needs_a_look = |tool: &Tool| match tool {
        // A command could fetch anything just as well.
        Tool::Fetch => caution.is_exposed && !tools.has(Tool::Exec.word()),
        Tool::Read => caution.is_in_a_shared_chat,
        _ => caution.is_in_a_shared_chat || caution.is_in_doubt,
    };
    let is_guarded = |tool: &Tool| !tools.has(tool.word()) || approve.has(tool.word()) || needs_a_look(tool);
    Tool::OF_OUTSIDE_AGENTS.into_iter().filter(is_guarded).collect()
}

/// The error says why the agent cannot be held to the turn's rules.
pub fn asking_mode(kind: AgentKind, modes: &[String], guarded: &[Tool]) -> Result<&'static str, String> {
    let must_not_read = [Tool::Read, Tool::Exec].iter().all(|tool| guarded.contains(tool));
    // Codex and Gemini CLI read files and run harmless commands unasked, in every mode.
    if must_not_read && matches!(kind, AgentKind::Codex | AgentKind::Gemini) {
        return Err(
            "it reads files without asking, whatever its mode; allow it `read`, keep it out of chats with others, or use \
             another agent"
                .to_owned()
        );
    }
    ASKING_MODES.into_iter().find(|mode| modes.iter().any(|offered| offered == mode)).ok_or_else(|| match modes {
        [] => "it offers no mode in which it asks first; update it, or lift the restriction".to_owned(),
        modes => format!(
            "none of its modes is known to ask first ({}); update it, or lift the restriction",
            modes.join(", ")
        ),
    })
}

/// An agent may go into planning by itself, where it still asks.
pub fn still_asks(mode: &str) -> bool {
    ASKING_MODES.contains(&mode) || mode == "plan"
}

/// The `_meta` of a new session, which only Claude Code's adapter reads.
///
/// Its asking mode alone still runs the commands that it deems harmless, and whatever a rule or a hook in the user's or
/// the project's settings allows. Those settings can also name commands that it runs at its start. And it reads any
/// file that the prompt names after an `@`, though the prompt may hold an outsider's text.
pub fn session_options(tools: &Tools, guarded: &[Tool]) -> Value {
    // Otherwise Tend's tools are hidden behind a search, and a call of one gives up while a person is being asked.
    let mut options = json!({"env": {"ENABLE_TOOL_SEARCH": "false", "MCP_TOOL_TIMEOUT": "3600000"}});
    // Tend answers every request, so there is no need to skip them, which Claude Code refuses to do as root.
    options["allowDangerouslySkipPermissions"] = false.into();
    if !guarded.is_empty() {
        let sandbox = json!({"autoAllowBashIfSandboxed": false});
        options["settings"] = json!({"permissions": {"ask": ["*"]}, "disableAllHooks": true, "sandbox": sandbox});
        options["settingSources"] = json!([]);
        options["env"]["CLAUDE_CODE_DISABLE_ATTACHMENTS"] = "1".into();
        options["strictMcpConfig"] = true.into();
    }
    // It searches with its shell, unless the tools for that are named.
    if !tools.has(Tool::Exec.word()) {
        options["tools"] = json!(["Read", "Glob", "Grep", "Write", "Edit", "NotebookEdit", "WebFetch", "WebSearch"]);
    }
    // The SDK's own messages tell a finished reply from one that broke off.
    json!({"claudeCode": {"options": options, "emitRawSDKMessages": [{"type": "assistant"}]}})
}

/// Whether a request for permission is about one of the tools that Tend lends, which Tend checks when it is called.
///
/// Each agent marks that in its own way, in the `_meta` of the call or the request. A title would not do, since a model
/// can choose the title of a command.
pub fn is_for_a_lent_tool(meta: &Value, input: &Value) -> bool {
    let gemini = &meta["gemini-cli"]["mcp"];
    Tool::LENT_TO_OUTSIDE_AGENTS.into_iter().map(Tool::word).any(|tool| {
        meta["claudeCode"]["toolName"] == format!("mcp__{SERVER_NAME}__{tool}")
            || gemini["server_name"] == SERVER_NAME && gemini["tool_name"] == tool
            || meta["is_mcp_tool_approval"] == true && input["server"] == SERVER_NAME && input["tool"] == tool
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrowed_turn_needs_a_mode_that_is_known_to_ask() {
        let all = Tools::all([]);
        let mode = |program, modes: &str, tools: &[&str], approve: &[&str]| {
            let guarded = guarded(&all.narrow(tools), &all.narrow(approve), Caution::default());
            let modes: Vec<_> = modes.split_whitespace().map(str::to_owned).collect();
            (!guarded.is_empty()).then(|| asking_mode(AgentKind::of(program), &modes, &guarded).unwrap_or("refused"))
        };
        assert_eq!(mode("any", "", &["*"], &["message"]), None);
        assert_eq!(mode("any", "", &["*"], &["exec"]), Some("refused"));
        assert_eq!(mode("any", "auto yolo", &["read"], &[]), Some("refused"));
        assert_eq!(mode("claude", "auto default plan", &["none"], &[]), Some("default"));
        assert_eq!(mode("codex-acp", "agent read-only", &["read"], &[]), Some("read-only"));
        assert_eq!(mode("codex-acp", "agent read-only", &["none"], &[]), Some("refused"));
        let (none, calm) = (Tools::default(), Caution::default());
        assert_eq!(guarded(&all, &none, Caution { is_in_doubt: true, ..calm }), [Tool::Exec, Tool::Edit, Tool::Write]);
        assert!(guarded(&all, &none, Caution { is_in_a_shared_chat: true, ..calm }).contains(&Tool::Read));
        let (exposed, only_fetch) = (Caution { is_exposed: true, ..calm }, all.narrow(&["fetch"]));
        assert!(
            guarded(&only_fetch, &none, exposed).contains(&Tool::Fetch) && guarded(&all, &none, exposed).is_empty()
        );
    }

    #[test]
    fn only_an_agents_own_mark_makes_a_call_one_of_tends() {
        let input = json!({"server": "tend", "tool": "message"});
        for (meta, expected) in [
            (json!({"claudeCode": {"toolName": "mcp__tend__schedule"}}), true),
            (json!({"gemini-cli": {"mcp": {"server_name": "tend", "tool_name": "message"}}}), true),
            (json!({"is_mcp_tool_approval": true}), true),
            (json!({"claudeCode": {"toolName": "mcp__tend__jobs_run"}}), false),
            (json!({"claudeCode": {"toolName": "Bash"}}), false),
            (json!(null), false),
        ] {
            assert_eq!(is_for_a_lent_tool(&meta, &input), expected, "{meta}");
        }
    }
}
