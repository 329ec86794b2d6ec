//! Defines the tools as they are described to the model. Every word here costs tokens in every request.

use serde_json::{Map, Value, json};

use super::{RemoteTools, Toolbox};
use crate::{
    config::Agent,
    domain::{
        agent::tool::Tool,
        run::{plan::Turn, turn::request::ToolDefinition},
    },
};

/// An argument's name, JSON type and description. The description is empty if the name says enough.
type Argument<'a> = (&'a str, &'a str, &'a str);

const PATH: Argument = ("path", "string", "In the workspace");
const TO: Argument = ("to", "string", "\"owner\", or leave out");
const TOOLS: Argument = ("tools", "array", "Default: all of yours. Or \"none\"");
const OWNERS_ACTION: Argument =
    ("action", "string", "add, edit or remove; and for any job of the owner's: list, why, pause, resume or run");
const JOB_KEYS: [Argument; 11] = [
    ("name", "string", "Letters, digits and -"),
    ("at", "string", "Once: a delay (20m) or a local time (2027-03-14 07:00)"),
    ("every", "string", "An interval (2h)"),
    ("cron", "string", "Five fields, in local time (0 7 * * 1-5)"),
    ("timezone", "string", "Only if not the owner's"),
    ("active_hours", "string", "With every or cron (09:00-22:00)"),
    ("say", "string", "Text to send as it is. Use it for reminders"),
    ("prompt", "string", "A task for you to do then, complete in itself"),
    ("session", "string", "With prompt: \"current\" lets it read this conversation"),
    TOOLS,
    TO,
];
const RESPONSE_KEYS: [Argument; 2] =
    [("text", "string", "What to tell the owner"), ("scratch", "string", "Replaces the scratch")];

impl Toolbox<'_> {
    pub fn offers(&self) -> Vec<ToolDefinition> {
        offers(self.agent, self.turn, &self.remote, self.goal.is_some())
    }
}

/// Returns the definitions of the built-in and MCP tools that `turn` may call.
pub fn offers(agent: &Agent, turn: &Turn, remote: &RemoteTools, has_goal: bool) -> Vec<ToolDefinition> {
    let built_in = turn.offered_tools(has_goal).into_iter().map(|tool| offer(tool, agent, turn));
    built_in.chain(remote.offers()).collect()
}

/// Returns every argument name that `tool` accepts, including those not offered in this turn. For such an argument, the
/// tool itself explains why it cannot obey.
pub fn argument_names(tool: Tool) -> Vec<&'static str> {
    let (_, required, optional) = signature(tool);
    let aliases: &[_] = if tool == Tool::AddGoalCriterion { &["text"] } else { &[] };
    required.iter().chain(optional).map(|argument| argument.0).chain(aliases.iter().copied()).collect()
}

fn offer(tool: Tool, agent: &Agent, turn: &Turn) -> ToolDefinition {
    let (description, required, optional) = match signature(tool) {
        (description, _, optional) if tool == Tool::Schedule && turn.manages_jobs() => {
            (description, &[OWNERS_ACTION][..], optional)
        }
        signature => signature,
    };
    let others = format!("Leave out for yourself, or one of: {}", agent.delegates.join(", "));
    let offered = |&(name, kind, description): &Argument<'static>| match (tool, name) {
        (Tool::Spawn, "agent") => (!agent.delegates.is_empty()).then_some((name, kind, others.as_str())),
        (Tool::Message, "files") if !turn.can_send_files() => None,
        (Tool::HeartbeatRespond, "scratch") if !turn.is_checklist() => None,
        _ => Some((name, kind, description)),
    };
    let optional: Vec<_> = optional.iter().filter_map(offered).collect();
    let mut description = description.to_owned();
    if tool == Tool::Fetch {
        description.extend(agent.hosts_for(turn).map(|host| format!(" You are signed in at {}", host.url)));
    }
    ToolDefinition { name: tool.to_string(), description, schema: schema(required, &optional) }
}

/// Returns a tool's description, its required arguments and its optional ones.
fn signature(tool: Tool) -> (&'static str, &'static [Argument<'static>], &'static [Argument<'static>]) {
    match tool {
        Tool::Read => ("Read a file, or list a folder.", &[PATH], &[("offset", "integer", "The byte to start at")]),
        Tool::Fetch => (
            "Get a web page, feed or PDF as text.",
            &[("url", "string", "")],
            &[("offset", "integer", ""), ("whole", "boolean", "Leave nothing out")],
        ),
        Tool::WebSearch => {
            ("Search the web.", &[("query", "string", "Keywords")], &[("recent", "string", "day, week, month or year")])
        }
        Tool::Write => (
            "Create or replace a file.",
            &[PATH, ("content", "string", "The text")],
            &[("append", "boolean", "At its end")],
        ),
        Tool::Edit => (
            "Replace text in a file.",
            &[PATH, ("old", "string", "Must occur exactly once"), ("new", "string", "Its replacement")],
            &[],
        ),
        Tool::Recall => (
            "Search your notes, past chats and job results. With no query, read a range of time.",
            &[],
            &[
                ("query", "string", "Keywords"),
                ("since", "string", "2027-03-14, today or 7d"),
                ("until", "string", ""),
                ("in", "string", "notes, chats or results"),
                ("trusted", "boolean", "Leave out outside text"),
                ("offset", "integer", ""),
            ],
        ),
        Tool::Exec => (
            "Run a shell command in the workspace.",
            &[("command", "string", "For sh -c")],
            &[("background", "boolean", "Go on at once, and get the result later")],
        ),
        Tool::Message => (
            "Send a message now. Your final answer is sent without this.",
            &[("text", "string", "Markdown")],
            &[TO, ("files", "array", "Paths in the workspace, to attach")],
        ),
        Tool::Schedule => (
            "Manage your jobs. A job has one of at, every and cron, and one of say and prompt.",
            &[("action", "string", "add, list, edit or remove")],
            &JOB_KEYS,
        ),
        Tool::Spawn => (
            "Start a subagent. You get its result later.",
            &[("task", "string", "Complete in itself")],
            &[TOOLS, ("agent", "string", "")],
        ),
        Tool::Ask => (
            "Ask the owner, and wait for the answer, which may take hours.",
            &[("question", "string", "Complete in itself")],
            &[("options", "array", "Short answers to choose from")],
        ),
        Tool::Scratch => (
            "Show the checklist that your heartbeat goes through, or change it.",
            &[],
            &[("old", "string", "Text to replace. Leave out to append"), ("new", "string", "Leave out to only look")],
        ),
        Tool::Restart => {
            ("Restart Tend after this turn.", &[], &[("continue", "string", "What you are to do afterwards")])
        }
        Tool::SetGoal => (
            "Take on long work as a goal. You get further turns until it is verified as done.",
            &[("objective", "string", "Complete in itself")],
            &[
                ("criteria", "array", "Each can be shown by a tool's result"),
                ("turns", "integer", "At most"),
                ("follow_up", "boolean", "false: go on only when the person writes"),
            ],
        ),
        Tool::AddGoalCriterion => {
            ("Add a condition to the goal, for good.", &[("criterion", "string", "A tool's result can show it")], &[])
        }
        Tool::CompleteGoal => {
            ("End this turn, and have the goal verified.", &[("summary", "string", "What was done")], &[])
        }
        Tool::GetGoalStatus => ("Show the goal's checklist, gap and budget.", &[], &[]),
        Tool::Wait => (
            "End this turn, and rest the goal at no cost. Give one argument.",
            &[],
            &[
                ("until", "string", "A delay (20m) or a local time"),
                ("task", "string", "The id of a task"),
                ("question", "string", "What only the person can answer"),
            ],
        ),
        Tool::HeartbeatRespond => {
            ("End this turn.", &[("notify", "boolean", "Whether to alert the owner")], &RESPONSE_KEYS)
        }
    }
}

fn schema(required: &[Argument], optional: &[Argument]) -> Value {
    let property = |&(name, kind, description): &Argument| {
        let mut property = json!({"type": kind});
        if !description.is_empty() {
            property["description"] = description.into();
        }
        if kind == "array" {
            property["items"] = json!({"type": "string"});
        }
        (name.to_owned(), property)
    };
    let properties: Map<_, _> = required.iter().chain(optional).map(property).collect();
    let required: Vec<_> = required.iter().map(|argument| argument.0).collect();
    json!({"type": "object", "properties": properties, "required": required})
}
