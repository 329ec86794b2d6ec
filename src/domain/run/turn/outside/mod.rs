//! The rules for outside agents, such as Claude Code: how to make one ask for permission before it acts, and how to
//! read its answer and its usage.

mod answer;
mod meter;

use serde_json::{Value, json};

pub use self::{answer::Answer, meter::UsageMeter};
use crate::domain::agent::tool::{Tool, ToolSet};

/// The name that is shown for an outside agent in place of a model's name, for example in usage reports.
pub const MODEL_NAME: &str = "(acp)";
/// The name of the MCP server by which an outside agent gets Tend's tools.
pub const SERVER_NAME: &str = "tend";
/// The ids of the modes in which an agent asks for permission. The protocol does not define what a mode means, so modes
/// are recognised by id. Claude Code and Gemini CLI ask in `default`, and Codex in `read-only`.
const ASKING_MODES: [&str; 5] = ["ask", "manual", "approve", "default", "read-only"];

/// The outside agents that need special handling.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AgentKind {
    Codex,
    Gemini,
    #[default]
    Other,
}

impl AgentKind {
    /// Identifies an agent from the name that it reports for itself.
    pub fn of(name: &str) -> Self {
        match name {
            _ if name.contains("codex") => Self::Codex,
            _ if name.contains("gemini") => Self::Gemini,
            _ => Self::Other,
        }
    }
}

/// The conditions, apart from `tools` and `approve`, under which Tend has to check a turn's tool calls.
#[derive(Clone, Copy, Default)]
pub struct GuardConditions {
    /// The turn's session has a lost run whose outcome is unknown.
    pub has_unknown_outcome: bool,
    /// The turn is in a shared chat, so its file access has to be confined to that chat's folder.
    pub is_in_shared_chat: bool,
    /// The turn's prompt contains untrusted text, which limits what the turn may fetch.
    pub has_untrusted_input: bool,
}

/// Returns the tools that an outside agent must not use without Tend's permission.
pub fn guarded_tools(tools: &ToolSet, approve: &ToolSet, caution: GuardConditions) -> Vec<Tool> {
    let needs_checking = |tool: &Tool| match tool {
        // Guarding `fetch` is pointless if the agent has `exec`, because a command can fetch anything.
        Tool::Fetch => caution.has_untrusted_input && !tools.has(Tool::Exec.as_str()),
        Tool::Read => caution.is_in_shared_chat,
        _ => caution.is_in_shared_chat || caution.has_unknown_outcome,
    };
    let is_guarded = |tool: &Tool| !tools.has(tool.as_str()) || approve.has(tool.as_str()) || needs_checking(tool);
    Tool::NATIVE_TO_OUTSIDE_AGENTS.into_iter().filter(is_guarded).collect()
}

/// Picks a mode in which the agent asks for permission. The error explains why the turn's restrictions cannot be
/// enforced on this agent.
pub fn asking_mode(kind: AgentKind, modes: &[String], guarded: &[Tool]) -> Result<&'static str, String> {
    let must_not_read = [Tool::Read, Tool::Exec].iter().all(|tool| guarded.contains(tool));
    // Codex and Gemini CLI read files and run harmless commands without asking, in every mode.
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

/// Returns whether the agent still asks for permission in `mode`. An agent may switch to `plan` by itself, and it still
/// asks there.
pub fn still_asks(mode: &str) -> bool {
    ASKING_MODES.contains(&mode) || mode == "plan"
}

/// Returns the `_meta` for a new session, which only Claude Code's adapter reads.
///
/// An asking mode alone is not enough. Claude Code would still run the commands that it considers harmless, and
/// anything that a rule or a hook in the user's or the project's settings allows. Those settings can also name commands
/// to run at startup. It would also read any file that the prompt names after an `@`, even though the prompt may
/// contain untrusted text.
pub fn session_options(tools: &ToolSet, guarded: &[Tool]) -> Value {
    // Without these variables, Tend's tools are hidden behind a search, and a call times out while it waits for
    // approval.
    let mut options = json!({"env": {"ENABLE_TOOL_SEARCH": "false", "MCP_TOOL_TIMEOUT": "3600000"}});
    // Tend answers every permission request, so none needs to be skipped. Claude Code refuses to skip them as root.
    options["allowDangerouslySkipPermissions"] = false.into();
    if !guarded.is_empty() {
        let sandbox = json!({"autoAllowBashIfSandboxed": false});
        options["settings"] = json!({"permissions": {"ask": ["*"]}, "disableAllHooks": true, "sandbox": sandbox});
        options["settingSources"] = json!([]);
        options["env"]["CLAUDE_CODE_DISABLE_ATTACHMENTS"] = "1".into();
        options["strictMcpConfig"] = true.into();
    }
    // Claude Code searches through its shell unless the search tools are listed explicitly.
    if !tools.has(Tool::Exec.as_str()) {
        options["tools"] = json!(["Read", "Glob", "Grep", "Write", "Edit", "NotebookEdit", "WebFetch", "WebSearch"]);
    }
    // The SDK's raw messages make it possible to tell a finished reply from an interrupted one.
    json!({"claudeCode": {"options": options, "emitRawSDKMessages": [{"type": "assistant"}]}})
}

/// Returns whether a permission request is for one of Tend's own tools, which Tend checks when the tool is called.
///
/// Each agent marks such a call in its own way, in the `_meta` of the call or of the request. The title cannot be
/// trusted for this, because a model can choose the title of a command.
pub fn is_for_tend_tool(meta: &Value, input: &Value) -> bool {
    let gemini = &meta["gemini-cli"]["mcp"];
    Tool::PROVIDED_TO_OUTSIDE_AGENTS.into_iter().map(Tool::as_str).any(|tool| {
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
        let all = ToolSet::all([]);
        let mode = |program, modes: &str, tools: &[&str], approve: &[&str]| {
            let guarded = guarded_tools(&all.narrow(tools), &all.narrow(approve), GuardConditions::default());
            let modes: Vec<_> = modes.split_whitespace().map(str::to_owned).collect();
            (!guarded.is_empty()).then(|| asking_mode(AgentKind::of(program), &modes, &guarded).unwrap_or("refused"))
        };
        assert_eq!(mode("any", "", &["*"], &["message"]), None);
        assert_eq!(mode("any", "", &["*"], &["exec"]), Some("refused"));
        assert_eq!(mode("any", "auto yolo", &["read"], &[]), Some("refused"));
        assert_eq!(mode("claude", "auto default plan", &["none"], &[]), Some("default"));
        assert_eq!(mode("codex-acp", "agent read-only", &["read"], &[]), Some("read-only"));
        assert_eq!(mode("codex-acp", "agent read-only", &["none"], &[]), Some("refused"));
        let (none, calm) = (ToolSet::default(), GuardConditions::default());
        assert_eq!(
            guarded_tools(&all, &none, GuardConditions { has_unknown_outcome: true, ..calm }),
            [Tool::Exec, Tool::Edit, Tool::Write]
        );
        assert!(guarded_tools(&all, &none, GuardConditions { is_in_shared_chat: true, ..calm }).contains(&Tool::Read));
        let (exposed, only_fetch) = (GuardConditions { has_untrusted_input: true, ..calm }, all.narrow(&["fetch"]));
        assert!(
            guarded_tools(&only_fetch, &none, exposed).contains(&Tool::Fetch)
                && guarded_tools(&all, &none, exposed).is_empty()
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
            assert_eq!(is_for_tend_tool(&meta, &input), expected, "{meta}");
        }
    }
}
