//! Implements the `recall` tool.

use serde::Deserialize;

use super::Memory;
use crate::{
    calendar::TimeBound,
    clock,
    domain::recall::{DEFAULT_LIMIT, Kind, MAX_LIMIT, Search, scope::Audience},
    store::Journal,
    tools::{CallEnd, Outcome, Toolbox, Workspace},
};

#[derive(Deserialize)]
pub struct Recall {
    #[serde(default)]
    query: String,
    since: Option<TimeBound>,
    until: Option<TimeBound>,
    #[serde(rename = "in")]
    kind: Option<Kind>,
    #[serde(default)]
    trusted: bool,
    #[serde(default)]
    offset: usize,
}

impl Toolbox<'_> {
    pub(in crate::tools) async fn recall(&self, journal: &Journal, arguments: Recall) -> Outcome {
        let Recall { query, since, until, kind, trusted, offset } = arguments;
        let (config, turn, zone) = (self.config, self.turn, &self.config.catalog.zone);
        let (since, until) = TimeBound::resolve_range(since, until, clock::now(), zone)?;
        // An outside agent's limits are set when it starts, so it cannot be given outside text for the first time now.
        let only_trusted = trusted || turn.is_acp && !self.exposure.is_exposed();
        let mut search = Search { query, kind, since, until, only_trusted, offset, limit: DEFAULT_LIMIT };
        if search.is_listing() {
            search.limit = MAX_LIMIT;
        } else if search.query.trim().is_empty() {
            return Err("give a `query`, or `since` to read everything from then on".to_owned());
        }
        // In a goal's folder, the agent still has its own notes.
        let workspace = Workspace::for_agent(config, &turn.agent, None, turn.shared_chat.as_ref()).await;
        let audience = Audience::of_turn(turn, journal.run.job.as_deref());
        let memory = Memory { config, store: &journal.store, audience, workspace: workspace? };
        let recalled = memory.search(&search).await.map_err(|problem| problem.message)?;
        let limits = if turn.is_guest { "\n[This turn can search only its own job's earlier work.]" } else { "" };
        CallEnd::with(recalled.for_model(offset, zone) + limits, None)
    }
}
