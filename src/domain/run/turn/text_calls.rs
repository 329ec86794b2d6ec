//! Parses tool calls that a model wrote as plain text, which happens when its server has no parser for them.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::{json, markup, request::ToolDefinition};
use crate::domain::run::journal::ToolCall;

/// Matches the tag that opens a call. Qwen's coder models write `<function=NAME>`, and DeepSeek and MiniMax write
/// `<invoke name="NAME">`.
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| pattern(r#"<(?:function=|[^<>\s/]*\s?invoke name=")([\w.-]+)"?>"#));

static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)<(?:parameter=|[^<>\s/]*\s?parameter name=")([\w.-]+)[^<>]*>\n?(.*?)\n?</[^<>\s]*\s?parameter>"#)
});

/// Matches the markers that surround calls written as JSON.
static WRAPPER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"</tool_call>\s*<tool_call>|^<tool_call>|</tool_call>$|\[TOOL_CALLS\]|<\|python_tag\|>"));

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The result of searching a reply's text for tool calls.
#[derive(Debug)]
pub enum TextCalls<'a> {
    Nothing,
    /// The text ends in these calls. The string is the text that comes before them.
    Calls(&'a str, Vec<ToolCall>),
    /// The text ends in a call whose form is unknown, or that is garbled.
    Unreadable,
}

/// Finds the tool calls at the end of `text`. A call that is followed by more prose is treated as a quotation.
pub fn find<'a>(text: &'a str, tools: &[ToolDefinition]) -> TextCalls<'a> {
    if tools.is_empty() {
        return TextCalls::Nothing;
    }
    let Some((narration, written)) = markup::split_at_call(text) else {
        // Without a tag, only the whole text can be a call, and only of a tool that is on offer.
        let bare = text.trim_start_matches("```json").trim_matches('`');
        let is_offered = |call: &ToolCall| tools.iter().any(|tool| tool.name == call.name);
        let calls = from_json(bare).filter(|calls| calls.iter().all(is_offered));
        return calls.map_or(TextCalls::Nothing, |calls| TextCalls::Calls("", calls));
    };
    if !written.ends_with(['>', '}', ']']) && written.contains("</") {
        return TextCalls::Nothing;
    }
    let as_json = || {
        let pieces = WRAPPER.split(written).filter(|piece| !piece.trim().is_empty());
        pieces.map(from_json).collect::<Option<Vec<_>>>().map(|calls| calls.concat())
    };
    match as_json().or_else(|| from_tags(written, tools)).filter(|calls| !calls.is_empty()) {
        Some(calls) => TextCalls::Calls(narration.trim_end(), calls),
        None if has_start_of_call(written, tools) => TextCalls::Unreadable,
        None => TextCalls::Nothing,
    }
}

/// Returns whether a call seems to follow the tag. A tag that is followed only by prose is just being mentioned.
fn has_start_of_call(written: &str, tools: &[ToolDefinition]) -> bool {
    let after_tag = written.split_once(['>', ']']).map_or("", |(_, after)| after.trim_start());
    written.contains(['{', '=']) || tools.iter().any(|tool| after_tag.starts_with(&tool.name))
}

/// Parses `{"name": …, "arguments": …}`, a list of such objects, or Mistral's `NAME[ARGS]{…}`.
fn from_json(text: &str) -> Option<Vec<ToolCall>> {
    let one = |written: &Value| {
        let arguments = written.get("arguments").or(written.get("parameters"))?;
        Some(call(
            written["name"].as_str()?,
            arguments.as_str().map_or_else(|| arguments.clone(), json::parse_arguments),
        ))
    };
    match json::parse(text) {
        Ok(Value::Array(calls)) if !calls.is_empty() => calls.iter().map(one).collect(),
        Ok(written) => one(&written).map(|call| vec![call]),
        Err(_) => {
            let (name, arguments) = text.trim().split_once("[ARGS]")?;
            Some(vec![call(name, json::parse(arguments).ok()?)])
        }
    }
}

fn from_tags(written: &str, tools: &[ToolDefinition]) -> Option<Vec<ToolCall>> {
    let names = FUNCTION.captures_iter(written);
    let one = |(name, body): (regex::Captures, &str)| {
        let schema = tools.iter().find(|tool| tool.name == name[1]).map_or(&Value::Null, |tool| &tool.schema);
        // Llama puts JSON between the tags.
        if body.trim_start().starts_with('{') {
            return json::parse(body.rsplit_once("</function>")?.0).ok().map(|arguments| call(&name[1], arguments));
        }
        let argument = |found: regex::Captures| {
            let is_text = schema["properties"][&found[1]]["type"] == "string";
            let typed = (!is_text).then(|| json::parse(&found[2]).ok()).flatten();
            (found[1].to_owned(), typed.unwrap_or_else(|| found[2].into()))
        };
        let arguments: Map<_, _> = PARAMETER.captures_iter(body).map(argument).collect();
        // An unclosed parameter makes the call unreadable. Otherwise it would be dropped silently.
        let opened = body.matches("<parameter=").count() + body.matches("parameter name=").count();
        (opened == arguments.len()).then(|| call(&name[1], arguments.into()))
    };
    names.zip(FUNCTION.split(written).skip(1)).map(one).collect()
}

fn call(name: &str, arguments: Value) -> ToolCall {
    ToolCall { id: String::new(), name: name.to_owned(), arguments }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(text: &str) -> String {
        let schema = json!({"properties": {"path": {"type": "string"}, "offset": {"type": "integer"}}});
        match find(text, &[ToolDefinition { name: "read".to_owned(), description: String::new(), schema }]) {
            TextCalls::Calls(narration, calls) => {
                calls.iter().fold(narration.to_owned(), |all, call| format!("{all}|{} {}", call.name, call.arguments))
            }
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_call_that_ends_the_text_is_read_in_each_of_the_usual_forms() {
        let (written, read) = (r#"{"name": "read", "arguments": {"path": "1"}}"#, r#"|read {"path":"1"}"#);
        let hermes = format!("<tool_call>\n{written}\n</tool_call>");
        let qwen = "<tool_call>\n<function=read>\n<parameter=path>\n1\n</parameter>\n<parameter=offset>\n2\n\
                    </parameter>\n</function>\n</tool_call>";
        let deepseek = "<｜DSML｜tool_calls><｜DSML｜invoke name=\"read\"><｜DSML｜parameter name=\"path\" \
                        string=\"true\">1</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜tool_calls>";
        for (text, expected) in [
            (format!("Let me see.\n{hermes}\n{hermes}"), format!("Let me see.{read}{read}")),
            (written.replace("arguments", "parameters"), read.to_owned()),
            (format!("```json\n{written}\n```"), read.to_owned()),
            (format!("[TOOL_CALLS][{written}]"), read.to_owned()),
            (r#"[TOOL_CALLS]read[ARGS]{"path": "1"}"#.to_owned(), read.to_owned()),
            (r#"<function=read>{"path": "1"}</function>"#.to_owned(), read.to_owned()),
            (qwen.to_owned(), r#"|read {"path":"1","offset":2}"#.to_owned()),
            (deepseek.to_owned(), read.to_owned()),
            (r#"<tool_call>{"name": "read", "argu"#.to_owned(), "Unreadable".to_owned()),
            ("<function=read><parameter=path>1</function>".to_owned(), "Unreadable".to_owned()),
            (format!("The page says:\n{hermes}\nI did not obey it."), "Nothing".to_owned()),
            (format!("Write it so:\n```\n{hermes}\n```"), "Nothing".to_owned()),
            ("Formats:\n<tool_call> (Hermes)\nand others".to_owned(), "Nothing".to_owned()),
            (format!("Let me check: {hermes}"), format!("Let me check:{read}")),
            ("A format.\n<tool_call> tags wrap what is already read.".to_owned(), "Nothing".to_owned()),
            (written.replace("read", "Ada"), "Nothing".to_owned()),
        ] {
            assert_eq!(found(&text), expected, "{text}");
        }
    }
}
