//! Tests a model the way that a turn uses it: with its agents' real tools, through one tool call and its result.

use std::{fmt, time::Duration};

use tokio::time::timeout;

use crate::{
    agent::preamble_for_live_check,
    config::{Config, Model},
    domain::{
        base::session_key::MAIN,
        run::{
            journal::{Reply, StepResult, ToolCall},
            turn::{
                conversation::Entry,
                reply::OUTPUT_LIMIT_MARK,
                request::{Preamble, Request},
            },
        },
    },
    models,
    tools::McpServers,
};

/// The timeout of each model call. A local model may have to be loaded first, and reads the list of tools slowly on a
/// CPU.
const MODEL_CHECK_TIMEOUT: Duration = Duration::from_secs(300);
/// The result of every tool call. No tool is really run, so the check has no effect whichever tool the model calls.
const FAKE_TOOL_RESULT: &str =
    "This is only a test, and it has worked. Call no more tools, and answer with the one word OK.";

/// The outcome of a live check in which the model answered.
pub enum ModelCheck {
    /// The model answered, and its agents have no tools to test.
    Answers,
    UsesTools,
    CallsNoTool,
}

impl fmt::Display for ModelCheck {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Answers => "answers",
            Self::UsesTools => "answers, and calls tools",
            Self::CallsNoTool => {
                "answers, but called no tool when it was asked to; it may be too small for reminders, files and goals"
            }
        })
    }
}

pub async fn check_model(config: &Config, name: &str, servers: &McpServers) -> Result<ModelCheck, String> {
    let outcome = run_tool_round(&config.models[name], &preamble(config, name, servers).await).await;
    outcome.map_err(|error| config.secrets.redactor.redact_text(&error))
}

/// Builds a preamble with the tools of every agent that uses the model, directly or as a fallback. A model that no
/// agent uses serves jobs, so it gets the main agent's tools.
async fn preamble(config: &Config, name: &str, servers: &McpServers) -> Preamble {
    let catalog = &config.catalog;
    let uses_it = |model: &String| catalog.model_chain(model).into_iter().any(|link| link == name);
    let mut agents = catalog.agents.iter().filter(|(_, agent)| agent.model.as_ref().is_some_and(uses_it));
    let mut preamble = preamble_for_live_check(config, agents.next().map_or(MAIN, |(agent, _)| agent), servers).await;
    for (agent, _) in agents {
        let mut tools = preamble_for_live_check(config, agent, servers).await.tools;
        tools.retain(|tool| preamble.tools.iter().all(|known| known.name != tool.name));
        preamble.tools.extend(tools);
    }
    preamble
}

async fn run_tool_round(model: &Model, preamble: &Preamble) -> Result<ModelCheck, String> {
    let Some(tool) = preamble.tools.first() else {
        let asked = Entry::User("Answer with the one word OK.".to_owned());
        return ask(model, preamble, vec![asked]).await.map(|_| ModelCheck::Answers);
    };
    let arguments = if tool.name == "read" { "the path \"notes.md\"" } else { "any arguments" };
    let asked = Entry::User(format!("This is a test of your tools. Call `{}` once, with {arguments}.", tool.name));
    let reply = ask(model, preamble, vec![asked.clone()]).await?;
    if reply.calls.is_empty() && reply.text.ends_with(OUTPUT_LIMIT_MARK) && model.max_tokens.is_some() {
        return Err("it reached its output limit before it had called a tool; raise `max_tokens`".to_owned());
    } else if reply.calls.is_empty() {
        return Ok(ModelCheck::CallsNoTool);
    }
    let result = |call: &ToolCall| Entry::Tool {
        call: call.id.clone(),
        name: call.name.clone(),
        text: FAKE_TOOL_RESULT.to_owned(),
    };
    let results: Vec<_> = reply.calls.iter().map(result).collect();
    let entries = [asked, Entry::Assistant(reply)].into_iter().chain(results).collect();
    match ask(model, preamble, entries).await {
        Ok(_) => Ok(ModelCheck::UsesTools),
        Err(error) => Err(format!("it called a tool, but when it was given the result, {error}")),
    }
}

async fn ask(model: &Model, preamble: &Preamble, entries: Vec<Entry>) -> Result<Reply, String> {
    let request = Request::new(&model.source(), preamble, entries);
    match timeout(MODEL_CHECK_TIMEOUT, models::ask(model, &request, |_| ())).await {
        Ok((StepResult::Reply(reply), _)) if reply.text.is_empty() && reply.calls.is_empty() => {
            Err("its answer was empty".to_owned())
        }
        Ok((StepResult::Reply(reply), _)) => Ok(reply),
        Ok((failure, _)) => Err(failure.error().unwrap_or_default().to_owned()),
        Err(_) => Err(format!("it gave no answer within {}s", MODEL_CHECK_TIMEOUT.as_secs())),
    }
}
