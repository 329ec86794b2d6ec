//! The rules for an outside agent: which of its modes asks before it acts, and what its reports of usage add up to.

use serde_json::{Value, json};

use crate::domain::{
    spend::{Cost, Spend, Tokens},
    tool::{Tool, Tools},
};

/// What stands for an outside agent where a model is named, as in the usage.
pub const MODEL_NAME: &str = "(acp)";
/// The name of the MCP server by which an outside agent gets Tend's tools.
pub const SERVER_NAME: &str = "tend";
/// The protocol gives modes no meaning, so they are known by their ids. Claude Code and Gemini CLI ask in `default`,
/// and Codex in `read-only`.
const ASKING_MODES: [&str; 5] = ["ask", "manual", "approve", "default", "read-only"];
/// These read files and run harmless commands unasked, in every mode.
const ALWAYS_READING: [&str; 2] = ["codex", "gemini"];

/// The tools that an outside agent must not use unless Tend says so. A session `is_in_doubt` after a lost run.
pub fn guarded(tools: &Tools, approve: &Tools, is_in_doubt: bool) -> Vec<Tool> {
    let is_guarded = |tool: &Tool| {
        !tools.has(tool.word()) || approve.has(tool.word()) || is_in_doubt && !matches!(tool, Tool::Read | Tool::Fetch)
    };
    Tool::OF_OUTSIDE_AGENTS.into_iter().filter(is_guarded).collect()
}

/// `program` is the name that the agent gives itself. The error says why it cannot be held to the turn's rules.
pub fn asking_mode(program: &str, modes: &[String], guarded: &[Tool]) -> Result<&'static str, String> {
    let must_not_read = [Tool::Read, Tool::Exec].iter().all(|tool| guarded.contains(tool));
    if must_not_read && ALWAYS_READING.iter().any(|name| program.contains(name)) {
        return Err(
            "it reads files without asking, whatever its mode; allow it `read`, or use another agent".to_owned()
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
    json!({"claudeCode": {"options": options}})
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

/// What an outside agent has spent in its turn. It gives its totals only at the end, if at all. Until then it gives the
/// size of its context, which is what each of its calls to a model takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    earlier_calls: i64,
    latest_call: i64,
    cost: Option<Cost>,
    totals: Option<Tokens>,
}

impl Meter {
    /// A wild figure must not overflow the sums that it goes into.
    const MAX_TOKENS: u64 = 1 << 40;

    /// `cost` is that of the whole session, which has only this turn.
    pub fn note_context(&mut self, tokens: u64, cost: Option<f64>) {
        self.latest_call = tokens.min(Self::MAX_TOKENS) as i64;
        self.cost = cost.and_then(|cost| cost.try_into().ok()).or(self.cost);
    }

    /// An agent may report one call to its model several times. After a tool's result, it makes another call.
    pub fn note_tool_result(&mut self) {
        self.earlier_calls = (self.earlier_calls + std::mem::take(&mut self.latest_call)).min(Self::MAX_TOKENS as i64);
    }

    /// `usage` is that of the answer to the prompt. Claude Code counts its subagents only in `meta`.
    pub fn note_totals(&mut self, usage: &Value, meta: &Value) {
        let by_model = meta["quota"]["model_usage"].as_array().into_iter().flatten();
        let by_model: Vec<_> = by_model.map(|model| &model["token_count"]).take(100).collect();
        let count = |key: &str, in_meta: &str| {
            let count = |tokens: &Value| tokens.as_u64().unwrap_or_default().min(Self::MAX_TOKENS) as i64;
            count(&usage[key]).max(by_model.iter().map(|counts| count(&counts[in_meta])).sum())
        };
        let output = count("outputTokens", "outputTokens");
        // Agents differ on whether their input counts what was cached. Their total always does.
        let input = (count("totalTokens", "totalTokens") - output).max(count("inputTokens", "inputTokens"));
        let (cached, cache_write) =
            (count("cachedReadTokens", "cachedInputTokens"), count("cachedWriteTokens", "cachedWriteTokens"));
        self.totals = Some(Tokens { input, cached, cache_write, output }).filter(|tokens| tokens.total() > 0);
    }

    pub fn spend(self) -> Spend {
        let estimate = Tokens { input: self.earlier_calls + self.latest_call, ..Tokens::default() };
        Spend { tokens: self.totals.unwrap_or(estimate), cost: self.cost, estimated: self.totals.is_none() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrowed_turn_needs_a_mode_that_is_known_to_ask() {
        let all = Tools::all([]);
        let mode = |program, modes: &str, tools: &[&str], approve: &[&str]| {
            let guarded = guarded(&all.narrow(tools), &all.narrow(approve), false);
            let modes: Vec<_> = modes.split_whitespace().map(str::to_owned).collect();
            (!guarded.is_empty()).then(|| asking_mode(program, &modes, &guarded).unwrap_or("refused"))
        };
        assert_eq!(mode("any", "", &["*"], &["message"]), None);
        assert_eq!(mode("any", "", &["*"], &["exec"]), Some("refused"));
        assert_eq!(mode("any", "auto yolo", &["read"], &[]), Some("refused"));
        assert_eq!(mode("claude", "auto default plan", &["none"], &[]), Some("default"));
        assert_eq!(mode("codex-acp", "agent read-only", &["read"], &[]), Some("read-only"));
        assert_eq!(mode("codex-acp", "agent read-only", &["none"], &[]), Some("refused"));
        assert_eq!(guarded(&all, &Tools::default(), true), [Tool::Exec, Tool::Edit, Tool::Write]);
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

    #[test]
    fn contexts_are_added_up_until_the_totals_come() {
        let mut meter = Meter::default();
        meter.note_context(980, None);
        meter.note_context(1000, None);
        meter.note_tool_result();
        meter.note_tool_result();
        meter.note_context(1100, Some(0.01));
        meter.note_context(1200, Some(0.02));
        assert_eq!((meter.spend().tokens.total(), meter.spend().cost.map(f64::from)), (2200, Some(0.02)));
        let usage = json!({"totalTokens": 2300, "inputTokens": 200, "cachedReadTokens": 2000, "outputTokens": 100});
        meter.note_totals(&usage, &Value::Null);
        assert_eq!(meter.spend().tokens, Tokens { input: 2200, cached: 2000, cache_write: 0, output: 100 });
    }
}
