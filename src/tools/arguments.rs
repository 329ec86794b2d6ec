//! Parses the arguments of built-in tools. Every argument is either obeyed or refused, and never silently ignored.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::offers::argument_names;
use crate::domain::{
    agent::tool::Tool,
    base::text::{suggest_key, unknown_name_message},
    run::journal::ToolCall,
};

/// Refuses a call with an argument that its tool does not have. Arguments that are null are ignored.
pub fn check_names(tool: Tool, call: &ToolCall) -> Result<(), String> {
    let known = argument_names(tool);
    let mut given = call.arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let Some((name, _)) = given.find(|(name, _)| !known.contains(&name.as_str())) else { return Ok(()) };
    Err(match tool {
        _ if known.is_empty() => format!("{tool} takes no arguments, so nothing was done; leave `{name}` out"),
        Tool::Schedule => format!(
            "{}. Nothing was changed. Commands, files and all else are the operator's to set",
            unknown_name_message("key", name, known)
        ),
        _ => format!("nothing was done, as {tool} has {}", unknown_name_message("argument", name, &known)),
    })
}

pub fn arguments<A: DeserializeOwned>(call: &ToolCall) -> Result<A, String> {
    if !call.arguments.is_object() {
        return Err("the arguments are not a JSON object; call the tool again with valid JSON".to_owned());
    }
    serde_path_to_error::deserialize(&call.arguments)
        .map_err(|error| format!("bad arguments: {}", suggest_key(&error.to_string())))
}

/// Parses the arguments after dropping placeholders such as 0 and "", which models put in arguments they do not need.
pub fn arguments_without_placeholders<A: DeserializeOwned>(call: &ToolCall) -> Result<A, String> {
    let mut call = call.clone();
    call.arguments.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_placeholder(value)));
    arguments(&call)
}

/// Returns whether `value` is an empty placeholder rather than a value that the model meant.
pub fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => matches!(text.trim(), "" | "0" | "0s" | "null"),
        Value::Array(items) => items.iter().all(|item| item == ""),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(true) => false,
    }
}
