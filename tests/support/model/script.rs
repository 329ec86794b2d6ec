//! The input (`Ask`) and the output (`Say`) of the script that drives a scripted model.

use super::{Latch, PLAIN, Request, ShownFile, Value, json, list, string};

/// A request, as a script sees it.
#[derive(Clone, Debug)]
pub struct Ask {
    /// How many requests came before this one.
    pub number: usize,
    pub raw: String,
    /// The messages in the Chat Completions format, without the note that Tend adds after a restart.
    pub messages: Vec<Value>,
    pub tools: Vec<String>,
    /// The images and PDFs of all the messages.
    pub files: Vec<ShownFile>,
}

/// The response that a script chooses for a request.
pub enum Say {
    Text(String),
    Call {
        narration: &'static str,
        tool: String,
        arguments: Value,
    },
    /// Several tool calls in one reply.
    Calls(Vec<(String, Value)>),
    /// Text or tool calls whose stream ends with the given stop reason instead of the normal one.
    Ending(End, Box<Say>),
    /// A stream that closes before its end event.
    Cut,
    /// A stream that stops before its end event, but stays open.
    Stall,
    /// A stream body that is sent verbatim.
    Raw(String),
    Status(u16),
    /// An error response: the HTTP status, the `Retry-After` header, and the body's `error` field.
    Refusal(u16, &'static str, Value),
    Hang,
    /// A response that is held back until the latch is open.
    After(Latch, Box<Say>),
}

/// The reason why a reply stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Good,
    OutputLimit,
    /// The provider's content policy stopped the reply.
    Refused,
    /// The reply went wrong. Each dialect reports this with its provider's own stop reason or error.
    Failed,
}

/// A reply in a neutral form, which each dialect renders as a stream.
pub struct Reply {
    pub number: usize,
    /// `THOUGHT-` followed by the request's number, if the model reasons.
    pub reasoning: Option<String>,
    pub text: String,
    /// The id, tool name and arguments of each call.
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

    pub fn after(self, latch: &Latch) -> Self {
        Self::After(latch.clone(), self.into())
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
    pub(super) fn new(
        number: usize,
        raw: String,
        mut messages: Vec<Value>,
        tools: Vec<String>,
        files: Vec<ShownFile>,
    ) -> Self {
        // A message with files is a list of parts, of which a script reads the texts.
        for message in messages.iter_mut().filter(|message| message["role"] == "user" && message["content"].is_array())
        {
            message["content"] =
                list(&message["content"]).iter().map(|part| string(&part["text"])).collect::<String>().into();
        }
        messages.retain(|message| !content(message).starts_with("[Tend was restarted"));
        Self { number, raw, messages, tools, files }
    }

    /// Returns the user message that began this turn.
    pub fn opening(&self) -> &str {
        self.messages.iter().rfind(|message| message["role"] == "user").map_or("", content)
    }

    /// Makes the calls that the prompt lists (see `order`), one per reply, and then answers with their results. If the
    /// prompt lists none, this echoes the prompt.
    pub fn obey(&self) -> Say {
        let Some(calls) = self.ordered_calls() else { return Say::text(format!("Heard: {}", self.opening())) };
        match calls.get(self.results().len()) {
            Some((tool, arguments)) => Say::call(tool, arguments.clone()),
            None => Say::text(json!(self.results()).to_string()),
        }
    }

    /// Behaves like `obey`, but makes all the calls in one reply.
    pub fn obey_at_once(&self) -> Say {
        self.ordered_calls().filter(|_| self.results().is_empty()).map_or_else(|| self.obey(), Say::Calls)
    }

    /// Returns the tool results of this turn.
    pub fn results(&self) -> Vec<&str> {
        let turn = self.messages.rsplit(|message| message["role"] == "user").next().unwrap_or_default();
        turn.iter().filter(|message| message["role"] == "tool").map(content).collect()
    }

    fn ordered_calls(&self) -> Option<Vec<(String, Value)>> {
        self.opening().lines().find_map(|line| serde_json::from_str(line.split_once("DO ")?.1).ok())
    }
}

/// Returns a prompt line that makes a `Model::obeying` call these tools, in order.
pub fn order(calls: &[(&str, Value)]) -> String {
    format!("DO {}", json!(calls))
}

fn content(message: &Value) -> &str {
    string(&message["content"])
}
