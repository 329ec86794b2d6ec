//! Tracks what an outside agent reports during its turn: its text, its tool calls, its usage and its mode.

use std::{collections::VecDeque, path::PathBuf};

use agent_client_protocol::v1::schema::{
    AgentNotification, ContentBlock, ContentChunk, NoticeSeverity, RequestPermissionRequest, SessionUpdate,
    TextContent, ToolCall, ToolCallContent, ToolCallStatus, ToolKind,
};
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::domain::{
    agent::tool::Tool,
    run::{
        journal::ToolRecord,
        turn::outside::{AgentKind, Answer, UsageMeter, is_for_tend_tool, still_asks},
    },
};

/// Limits how many calls and refusals are kept. A permission request may give only the id of an earlier call.
const MAX_REMEMBERED_CALLS: usize = 32;
/// Gemini CLI reports a change of its mode as text.
const MODE_UPDATE_PREFIX: &str = "[MODE_UPDATE] ";

/// An update that is shown or logged while the turn runs.
pub enum AgentProgress {
    Text(String),
    Tool(String),
    /// A warning about the agent itself, such as a problem with its config.
    Warning(String),
}

/// An outside agent's request to use one of its own tools, in the terms of Tend's rules.
pub struct Permission {
    /// Tend's own tools that could have the same effect.
    pub tools: &'static [Tool],
    pub call: Value,
    /// The files that the call would access.
    pub paths: Vec<PathBuf>,
}

/// The state that is accumulated from an outside agent's notifications during one turn.
pub struct Updates {
    pub kind: AgentKind,
    pub answer: Answer,
    pub meter: watch::Sender<UsageMeter>,
    pub has_called_tool: bool,
    /// Whether the agent has been put in a mode in which it asks for permission.
    pub must_ask: bool,
    /// This token is cancelled if the agent leaves that mode.
    pub stopped_asking: CancellationToken,
    show: Box<dyn Fn(AgentProgress) + Send>,
    /// The agent's most recent tool calls, newest first.
    calls: VecDeque<ToolCall>,
    /// The first requests that Tend refused, each with its reason. The protocol has no field for the reason.
    refusals: Vec<ToolRecord>,
    /// The latest refusal, if the agent has not yet been told its reason.
    pub unexplained_refusal: Option<String>,
}

impl Updates {
    pub fn new(meter: watch::Sender<UsageMeter>, show: impl Fn(AgentProgress) + Send + 'static) -> Self {
        Self {
            kind: AgentKind::default(),
            answer: Answer::default(),
            meter,
            has_called_tool: false,
            must_ask: false,
            stopped_asking: CancellationToken::new(),
            show: Box::new(show),
            calls: VecDeque::new(),
            refusals: Vec::new(),
            unexplained_refusal: None,
        }
    }

    /// Returns records of the agent's recent tool calls, oldest first, followed by the refused requests.
    pub fn tool_records(&self) -> Vec<ToolRecord> {
        let record = |call: &ToolCall| {
            let input = call.raw_input.as_ref().map(Value::to_string).unwrap_or_default();
            let result = json!({"status": call.status, "content": call.content, "output": call.raw_output}).to_string();
            ToolRecord { call: format!("{} {input}", call.title).trim_end().to_owned(), result }.clipped()
        };
        self.calls.iter().rev().map(record).chain(self.refusals.clone()).collect()
    }

    pub fn note_refusal(&mut self, call: &Value, why: &str) {
        let title = call["title"].as_str().unwrap_or_default();
        let refusal = format!("{title} was refused: {why}");
        if self.refusals.len() < MAX_REMEMBERED_CALLS {
            self.refusals.push(ToolRecord { call: refusal.clone(), result: String::new() }.clipped());
        }
        self.unexplained_refusal = Some(refusal);
    }

    pub fn handle_notification(&mut self, notification: AgentNotification) {
        match notification {
            AgentNotification::SessionNotification(notification) => self.note_update(notification.update),
            AgentNotification::ExtNotification(extension) if extension.method.ends_with("claude/sdkMessage") => {
                let params: Value = serde_json::from_str(extension.params.get()).unwrap_or_default();
                self.answer.record_claude_message(&params["message"]);
            }
            _ => {}
        }
    }

    fn note_update(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(ContentChunk {
                content: ContentBlock::Text(TextContent { text, .. }),
                message_id,
                ..
            }) => match text.strip_prefix(MODE_UPDATE_PREFIX) {
                Some(mode) => self.note_mode(mode.trim()),
                None => {
                    self.answer.record_text(self.kind, &text, message_id.map(|id| id.to_string()));
                    (self.show)(AgentProgress::Text(text));
                }
            },
            SessionUpdate::AgentThoughtChunk(thought) => self.answer.record_meta(&json!(thought.meta)),
            SessionUpdate::SessionInfoUpdate(info) => self.answer.record_meta(&json!(info.meta)),
            SessionUpdate::Notice(notice) if notice.severity != NoticeSeverity::Info => {
                let details = notice.description.map(|text| format!(": {text}")).unwrap_or_default();
                (self.show)(AgentProgress::Warning(notice.title + &details));
            }
            SessionUpdate::ToolCall(call) => {
                self.has_called_tool = true;
                self.answer.record_tool_call();
                self.note_status(call.status);
                (self.show)(AgentProgress::Tool(call.title.clone()));
                self.calls.truncate(MAX_REMEMBERED_CALLS);
                self.calls.push_front(call);
            }
            SessionUpdate::ToolCallUpdate(update) => {
                update.fields.status.into_iter().for_each(|status| self.note_status(status));
                if let Some(call) = self.calls.iter_mut().find(|call| call.tool_call_id == update.tool_call_id) {
                    call.update(update.fields);
                }
            }
            SessionUpdate::UsageUpdate(usage) => {
                self.answer.record_usage();
                self.meter.send_modify(|meter| meter.record_context(usage.used, usage.cost.map(|cost| cost.amount)));
            }
            SessionUpdate::CurrentModeUpdate(update) => self.note_mode(&update.current_mode_id.to_string()),
            SessionUpdate::ConfigOptionUpdate(update) => {
                let options = json!(update.config_options);
                let modes = options.as_array().into_iter().flatten().filter(|option| option["category"] == "mode");
                modes.filter_map(|option| option["currentValue"].as_str()).for_each(|mode| self.note_mode(mode));
            }
            _ => {}
        }
    }

    /// Works out which of Tend's tools a permission request corresponds to, and which files it would access.
    pub fn permission(&mut self, request: &RequestPermissionRequest) -> Permission {
        self.has_called_tool = true;
        let id = &request.tool_call.tool_call_id;
        let announced = self.calls.iter().find(|call| call.tool_call_id == *id);
        let mut call = announced.cloned().unwrap_or_else(|| ToolCall::new(id.clone(), ""));
        call.update(request.tool_call.fields.clone());
        let meta = [&request.meta, &request.tool_call.meta, &call.meta].into_iter().flatten().flatten();
        let meta: Map<_, _> = meta.map(|(key, value)| (key.clone(), value.clone())).collect();
        let tools: &[_] = match call.kind {
            _ if is_for_tend_tool(&meta.into(), &json!(call.raw_input)) => &[],
            // Claude Code creates a git worktree for an isolated subagent, which counts as writing.
            ToolKind::Think if json!(call.raw_input)["isolation"].is_string() => &[Tool::Edit, Tool::Write],
            ToolKind::Think => &[],
            ToolKind::Read | ToolKind::Search => &[Tool::Read],
            ToolKind::Fetch => &[Tool::Fetch],
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => &[Tool::Edit, Tool::Write],
            ToolKind::Execute => &[Tool::Exec],
            _ => &Tool::NATIVE_TO_OUTSIDE_AGENTS,
        };
        let shown = [
            ("title", json!(call.title)),
            ("input", json!(call.raw_input)),
            ("content", json!(call.content)),
            ("locations", json!(call.locations)),
        ];
        let diffed = call.content.iter().filter_map(|content| match content {
            ToolCallContent::Diff(diff) => Some(diff.path.clone()),
            _ => None,
        });
        // A search names its folder only in its input.
        let searched = call.raw_input.iter().filter_map(|input| input["path"].as_str()).map(PathBuf::from);
        let paths = call.locations.iter().map(|location| location.path.clone()).chain(diffed).chain(searched);
        Permission {
            tools,
            paths: paths.filter(|_| !tools.is_empty() && call.kind != ToolKind::Execute).collect(),
            call: shown.into_iter().filter(|(_, value)| !value.is_null() && *value != json!([])).collect(),
        }
    }

    fn note_status(&self, status: ToolCallStatus) {
        if matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed) {
            self.meter.send_modify(UsageMeter::record_tool_result);
        }
    }

    fn note_mode(&self, mode: &str) {
        if self.must_ask && !still_asks(mode) {
            self.stopped_asking.cancel();
        }
    }
}
