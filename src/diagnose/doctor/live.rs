//! Implements `doctor --live`, which makes a tool round with each model, sends one request to each MCP server and
//! to the search service, and sends one notice to each channel.

use std::sync::Arc;

use futures_util::future::join_all;

use super::live_model::{ModelCheck, check_model};
use crate::{
    config::Config,
    delivery::deliver,
    diagnose::{Level, Report},
    domain::{
        base::id::MessageId,
        job::alerts,
        message::{
            notice::Audience,
            outbox::MessageStatus,
            route::Route,
            sending::{SendDecision, SendOutcome},
        },
    },
    store::Store,
    tools::{McpServers, check_names, check_search_service},
};

/// Runs all live checks. Every send must be recorded, so channels are skipped if there is no `store`.
pub async fn run_live_checks(report: &mut Report, store: Option<&Store>, config: &Arc<Config>) {
    let mut routes = Vec::new();
    for name in config.channels.keys() {
        let mut skip = |why: &str, next| {
            report.add(Level::Warning, "live", format!("channel {name:?} {why}, so it was not tried"), next)
        };
        match (store, config.catalog.routes.require(name)) {
            (Some(store), Ok(route)) => routes.push((name, send_test_message(store, config, route))),
            (None, Ok(_)) => skip("needs the database", None),
            (_, Err(_)) => skip("has no `to`", Some(format!("tend channels test {name}:ADDRESS"))),
        }
    }
    // An outside agent's turn could do anything, so only a person may start one.
    for (name, _) in config.agents.iter().filter(|(_, agent)| agent.acp.is_some()) {
        let next = Some(format!("tend chat hello --agent {name}"));
        report.add(Level::Warning, "live", format!("agent {name:?} is an outside one, so it was not tried"), next);
    }
    let (channels, sends): (Vec<_>, Vec<_>) = routes.into_iter().unzip();
    let mcp_servers = store.cloned().map_or_else(McpServers::default, McpServers::new);
    let (listed, asked, sent, searched) = tokio::join!(
        join_all(config.mcp.keys().map(|name| check_mcp_server(name, config, &mcp_servers))),
        join_all(config.models.keys().map(|name| check_model(config, name, &mcp_servers))),
        join_all(sends),
        join_all(config.search.iter().map(check_search_service)),
    );
    // A successful check clears the recorded fault. A rarely used fallback or server would otherwise stay listed as a
    // trouble.
    let models = config.models.keys().zip(&asked).filter(|(_, outcome)| outcome.is_ok());
    let servers = config.mcp.keys().zip(&listed).filter(|(_, outcome)| outcome.is_ok());
    let models = models.map(|(name, _)| alerts::model_recovered(name, Audience::Owner));
    let recovered: Vec<_> = models.chain(servers.map(|(name, _)| alerts::server_recovered(name))).collect();
    if let Some(store) = store {
        // Errors are ignored here, because a store that rejects writes is reported separately.
        join_all(recovered.into_iter().map(|effect| store.apply_effect(effect))).await;
    }
    for (name, outcome) in config.models.keys().zip(asked) {
        let (level, text) = match outcome {
            Ok(trial @ ModelCheck::CallsNoTool) => (Level::Warning, format!(" {trial}")),
            Ok(trial) => (Level::Ok, format!(" {trial}")),
            Err(error) => (Level::Problem, format!(": {error}")),
        };
        report.add(level, "live", format!("model {name:?}{text}"), None);
    }
    for (service, outcome) in config.search.iter().zip(searched) {
        match outcome {
            Ok(()) => report.add(Level::Ok, "live", format!("search: {} finds results", service.name()), None),
            Err(error) => {
                report.add(
                    Level::Problem,
                    "live",
                    format!("search: {}", config.secrets.redactor.redact_text(&error)),
                    None,
                );
            }
        }
    }
    let listed = config.mcp.keys().zip(listed).map(|(name, outcome)| ("MCP server", name, "lists its tools", outcome));
    let sent =
        channels.into_iter().zip(sent).map(|(name, outcome)| ("channel", name, "took a notice", outcome.map(drop)));
    for (kind, name, success, outcome) in listed.chain(sent) {
        match outcome {
            Ok(()) => report.add(Level::Ok, "live", format!("{kind} {name:?} {success}"), None),
            Err(error) => report.add(Level::Problem, "live", format!("{kind} {name:?}: {error}"), None),
        }
    }
}

async fn check_mcp_server(name: &str, config: &Config, servers: &McpServers) -> Result<(), String> {
    let keys = &config.mcp[name];
    let offers = servers
        .get(name, keys, config)
        .tools()
        .await
        .map_err(|error| config.secrets.redactor.redact_text(&error.describe(name)))?;
    check_names("effects", keys.tools_with_declared_effect().map(String::as_str), &offers)?;
    config.catalog.agents.values().try_for_each(|agent| {
        check_names("tools", agent.tools.of_server(name), &offers)?;
        check_names("approve", agent.approve.of_server(name), &offers)
    })
}

/// Sends a test message to a route. It is recorded like any other send, but is never retried.
pub async fn send_test_message(store: &Store, config: &Arc<Config>, route: Route) -> Result<MessageId, String> {
    let text = "This is Tend, trying the route. It works.".to_owned();
    let send = store.begin_test_send(route, text).await.map_err(|error| error.to_string())?;
    let (decision, outcome) = match deliver(config, &send).await {
        SendOutcome::Delivered { provider_id } => (SendDecision::Receipt { provider_id }, Ok(send.message.clone())),
        SendOutcome::NotSent { error, .. } | SendOutcome::Rejected { error } | SendOutcome::Unknown { error } => {
            (SendDecision::Hold { status: MessageStatus::Dismissed, error: error.clone() }, Err(error))
        }
    };
    store.record_send_outcome(send, decision, config.clone()).await.map_err(|error| error.to_string()).and(outcome)
}
