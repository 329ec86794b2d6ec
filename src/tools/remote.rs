//! Collects and calls the tools that a turn gets from MCP servers.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Map, Value};

use super::{
    CallEnd, Outcome,
    arguments::arguments,
    mcp::{CallError, Denial, DenialKind, McpServers, Server, ToolOutput},
    truncate_result,
};
use crate::{
    config::{Config, McpServer},
    domain::{
        agent::tool::{EffectClass, matches_pattern},
        base::{id::RunId, redaction::Redactor, text::unknown_name_message},
        effect::Effect,
        job::alerts,
        run::{
            end::{Reason, RunEnd},
            journal::{StepResult, ToolCall},
            plan::Turn,
            turn::{
                json,
                request::{Section, ToolDefinition},
                schema,
            },
        },
    },
    process::HaltSignal,
};

/// The MCP tools of one turn, and the state of the servers that provide them.
#[derive(Default)]
pub struct RemoteTools {
    tools: Vec<RemoteTool>,
    /// The name of each server that was asked for its tools, with its error if that failed.
    servers: Vec<(String, Option<CallError>)>,
    /// The servers that have listed their tools, but refuse to run some of them without a new sign-in.
    lacking_access: Vec<String>,
    /// The usage instructions of each server that provides at least one of the turn's tools.
    instructions: Vec<Section>,
}

#[derive(Clone)]
pub struct RemoteTool {
    server_name: String,
    server_config: Arc<McpServer>,
    server: Arc<Server>,
    /// The tool's definition, under the name that its server gives it.
    offer: ToolDefinition,
    redactor: Redactor,
}

impl RemoteTools {
    /// Lists the tools of every server that the turn may use. If a server is down, the turn runs without its tools.
    pub async fn gather(turn: &Turn, config: &Config, servers: &McpServers) -> Self {
        let wanted = turn.tools.servers().into_iter().filter_map(|name| config.mcp.get_key_value(name));
        let listed = join_all(wanted.map(|(name, keys)| async move {
            let server = servers.get(name, keys, config);
            // If `approve` names a tool that is misspelled or was renamed, the real tool must not run without approval.
            let checked = |offers: Vec<_>| {
                check_names("approve", turn.approve.of_server(name), &offers).map(|()| offers).map_err(CallError::Down)
            };
            (name, keys, server.tools().await.and_then(checked), server)
        }));
        let (mut remote, redactor) = (Self::default(), &config.secrets.redactor);
        for (name, keys, offers, server) in listed.await {
            let (offers, error) = match offers {
                Ok(offers) => (offers, None),
                Err(error) => (Vec::new(), Some(error.redacted(redactor))),
            };
            remote.servers.push((name.clone(), error));
            remote.lacking_access.extend(server.lacks_access().then(|| name.clone()));
            let tools = offers.into_iter().map(|offer| RemoteTool {
                server_name: name.clone(),
                server_config: keys.clone(),
                server: server.clone(),
                offer,
                redactor: redactor.clone(),
            });
            // A schema is stored with the turn, and one that nests too deeply could not be read back.
            let is_usable = |tool: &RemoteTool| {
                turn.tools.has(&tool.full_name())
                    && !server.needs_tasks(&tool.offer.name)
                    && json::parse(&tool.offer.schema.to_string()).is_ok()
            };
            let tools: Vec<_> = tools.filter(is_usable).collect();
            if let Some(text) = server.instructions().await.filter(|_| !tools.is_empty()) {
                let text = format!("The MCP server {name} says this of its tools:\n<server>\n{text}\n</server>\n");
                remote
                    .instructions
                    .push(Section { name: format!("the instructions of the MCP server {name:?}"), text });
            }
            remote.tools.extend(tools);
        }
        // A server may list its tools in varying order, which would defeat the provider's prompt cache.
        remote.tools.sort_by_key(RemoteTool::full_name);
        remote.tools.dedup_by_key(|tool| tool.full_name());
        remote
    }

    /// Returns an effect for each server, which either reports its failure to the owner or clears an earlier one.
    pub fn health_effects(&self) -> Vec<Effect> {
        let effects = |(name, error): &(String, Option<CallError>)| match error {
            Some(CallError::NeedsSignIn(cause)) => vec![alerts::sign_in_needed(name, cause)],
            Some(error) => vec![alerts::server_failed(name, &error.describe(name))],
            None if self.lacking_access.contains(name) => vec![alerts::server_recovered(name)],
            None => vec![alerts::server_recovered(name), alerts::sign_in_not_needed(name)],
        };
        self.servers.iter().flat_map(effects).collect()
    }

    pub fn instructions(&self) -> Vec<Section> {
        self.instructions.clone()
    }

    /// Returns the name of each server that failed, with a message for the model.
    pub fn server_errors(&self) -> impl Iterator<Item = (&str, String)> {
        self.servers.iter().filter_map(|(name, error)| {
            Some((
                name.as_str(),
                format!("the tools of the MCP server {name:?} are missing: {}", error.as_ref()?.describe(name)),
            ))
        })
    }

    /// Returns the failure message of the server that `tool` belongs to, if that server failed.
    pub(super) fn server_error_for(&self, tool: &str) -> Option<String> {
        let provides_tool = |server: &str| tool.strip_prefix(server).is_some_and(|rest| rest.starts_with(['.', '_']));
        self.server_errors().find(|(server, _)| provides_tool(server)).map(|(_, error)| error)
    }

    pub(super) fn offers(&self) -> impl Iterator<Item = ToolDefinition> {
        self.tools.iter().map(|tool| ToolDefinition {
            name: tool.name_for_models(),
            description: tool.offer.description.clone(),
            schema: schema::flatten_root(&tool.schema()),
        })
    }

    /// Returns the tools' names as the config spells them.
    pub fn full_names(&self) -> impl Iterator<Item = String> {
        self.tools.iter().map(RemoteTool::full_name)
    }

    pub(super) fn find(&self, name: &str) -> Option<&RemoteTool> {
        self.tools.iter().find(|tool| tool.name_for_models() == name || tool.full_name() == name)
    }
}

/// Checks that each of `names`, which come from the config key `key`, matches one of a server's tools.
pub fn check_names<'a>(
    key: &str,
    mut names: impl Iterator<Item = &'a str>,
    offers: &[ToolDefinition],
) -> Result<(), String> {
    match names.find(|&name| name != "*" && !offers.iter().any(|offer| matches_pattern(name, &offer.name))) {
        Some(name) => Err(format!(
            "`{key}` names what it does not have: {}",
            unknown_name_message("tool", name, offers.iter().map(|offer| &offer.name))
        )),
        None => Ok(()),
    }
}

impl RemoteTool {
    /// Returns the name that the config uses, which is `server.tool`.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.server_name, self.offer.name)
    }

    pub fn effect(&self) -> EffectClass {
        self.server_config.effect_of(&self.offer.name)
    }

    pub(super) async fn call(&self, run: &RunId, call: &ToolCall, halt: &HaltSignal) -> Outcome {
        let arguments = schema::restore_names(&self.schema(), arguments(call)?);
        let answer = tokio::select! {
            biased;
            why = halt.wait() => return CallEnd::halted(why),
            answer = self.server.call(&self.offer.name, arguments, self.server_config.timeout) => answer,
        };
        let (name, tool) = (&self.server_name, self.full_name());
        let error = match answer.map_err(|error| error.redacted(&self.redactor)) {
            Ok(ToolOutput { text, images, is_error }) => {
                let result = if is_error { StepResult::Error } else { StepResult::Output };
                let keep = |image| Effect::KeepImage { run: run.clone(), image };
                return Ok(CallEnd::Finished(result(truncate_result(text)), images.into_iter().map(keep).collect()));
            }
            Err(CallError::Unanswered(cause)) if self.effect() == EffectClass::External => {
                let error =
                    format!("its call of {tool} went unanswered, and may or may not have taken effect: {cause}");
                return Ok(CallEnd::Unfinished(RunEnd::lost(Reason::UncertainEffect, error).into()));
            }
            Err(CallError::Unanswered(cause)) => format!("a call of {tool} went unanswered: {cause}"),
            // The server works, and has refused only this call.
            Err(CallError::Denied(Denial { kind: DenialKind::Forbidden(said), .. })) => {
                return Err(format!(
                    "a call of {tool} was refused: {}",
                    truncate_result(self.redactor.redact_text(&said))
                ));
            }
            Err(error) => {
                let told = format!("a call of {tool} could not be made: {}", error.describe(name));
                if let CallError::NeedsSignIn(cause) = error {
                    return Ok(CallEnd::Finished(StepResult::Error(told), vec![alerts::sign_in_needed(name, &cause)]));
                }
                told
            }
        };
        let notice = alerts::server_failed(name, &error);
        Ok(CallEnd::Finished(StepResult::Error(error), vec![notice]))
    }

    fn schema(&self) -> Map<String, Value> {
        self.offer.schema.as_object().cloned().unwrap_or_default()
    }

    fn name_for_models(&self) -> String {
        schema::name_for_models(&self.server_name, &self.offer.name)
    }
}
