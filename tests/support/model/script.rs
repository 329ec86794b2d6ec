//! What a scripted model's script is asked, and what it can say.

use super::{PLAIN, Request, Value, json, string};

/// A request, as a script sees it.
#[derive(Clone, Debug)]
pub struct Ask {
    /// How many requests came before.
    pub number: usize,
    pub raw: String,
    /// In the format of Chat Completions, and without Tend's note of a restart.
    pub messages: Vec<Value>,
    pub tools: Vec<String>,
}

pub enum Say {
    Text(String),
    Call {
        narration: &'static str,
        tool: String,
        arguments: Value,
    },
    /// Several in one reply.
    Calls(Vec<(String, Value)>),
    /// Text or calls that end in another way than the good one.
    Ending(End, Box<Say>),
    /// A stream that stops before its end event.
    Cut,
    /// One that stays open there.
    Stall,
    /// The body of a stream, as it is.
    Raw(String),
    Status(u16),
    /// A status, its `Retry-After`, and the body's `error`.
    Refusal(u16, &'static str, Value),
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Good,
    OutputLimit,
    /// By the provider's policy.
    Refused,
    /// The provider's own word for a reply that went wrong.
    Failed,
}

/// What a dialect streams.
pub struct Reply {
    pub number: usize,
    /// `THOUGHT-` and the number of the request, if the model reasons.
    pub reasoning: Option<String>,
    pub text: String,
    /// Each with its id.
    pub calls: Vec<(String, String, Value)>,
    pub end: End,
}

impl Say {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::Call { narration: "", tool: tool.to_owned(), arguments }
    }

    pub fn ending(self, end: End) -> Self {
        Self::Ending(end, self.into())
    }
}

impl Reply {
    pub fn of(say: &Say, number: usize, request: &Request) -> Self {
        let (text, calls) = match say {
            Say::Ending(end, say) => return Self { end: *end, ..Self::of(say, number, request) },
            Say::Text(text) => (text.as_str(), Vec::new()),
            Say::Call { narration, tool, arguments } => (*narration, vec![(tool.clone(), arguments.clone())]),
            Say::Calls(calls) => ("", calls.clone()),
            _ => ("half an ans", Vec::new()),
        };
        let with_its_id = |(place, (tool, arguments))| (format!("call_{number}_{place}"), tool, arguments);
        let reasons = request.body["model"] != PLAIN && !request.path.contains(PLAIN);
        Self {
            number,
            reasoning: reasons.then(|| format!("THOUGHT-{number}_")),
            text: text.to_owned(),
            calls: calls.into_iter().enumerate().map(with_its_id).collect(),
            end: End::Good,
        }
    }
}

impl Ask {
    pub(super) fn new(number: usize, raw: String, mut messages: Vec<Value>, tools: Vec<String>) -> Self {
        messages.retain(|message| !content(message).starts_with("[Tend was restarted"));
        Self { number, raw, messages, tools }
    }

    /// The message that began this turn.
    pub fn opening(&self) -> &str {
        self.messages.iter().rfind(|message| message["role"] == "user").map_or("", content)
    }

    /// Makes the calls of an `order` and answers with their results, or else repeats what it heard.
    pub fn obey(&self) -> Say {
        let Some(calls) = self.ordered_calls() else { return Say::text(format!("Heard: {}", self.opening())) };
        match calls.get(self.results().len()) {
            Some((tool, arguments)) => Say::call(tool, arguments.clone()),
            None => Say::text(json!(self.results()).to_string()),
        }
    }

    /// As `obey`, with all of the calls in one reply.
    pub fn obey_at_once(&self) -> Say {
        self.ordered_calls().filter(|_| self.results().is_empty()).map_or_else(|| self.obey(), Say::Calls)
    }

    /// The tool results of this turn.
    pub fn results(&self) -> Vec<&str> {
        let turn = self.messages.rsplit(|message| message["role"] == "user").next().unwrap_or_default();
        turn.iter().filter(|message| message["role"] == "tool").map(content).collect()
    }

    fn ordered_calls(&self) -> Option<Vec<(String, Value)>> {
        self.opening().lines().find_map(|line| serde_json::from_str(line.split_once("DO ")?.1).ok())
    }
}

/// A line of a prompt that makes an obeying model call these tools, in order.
pub fn order(calls: &[(&str, Value)]) -> String {
    format!("DO {}", json!(calls))
}

fn content(message: &Value) -> &str {
    string(&message["content"])
}
