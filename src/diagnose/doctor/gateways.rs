//! The checks that `doctor` makes on the gateways that share a database.

use super::report::{Level, Report};
use crate::{
    clock,
    config::Config,
    store::{self, Store},
};

const AREA: &str = "gateways";

pub(super) async fn examine(report: &mut Report, store: &Store, config: &Config) -> store::Result<()> {
    let cluster = store.cluster().await?;
    let now = clock::now();
    for peer in &cluster.gateways {
        let level = if peer.is_silent(clock::real_now()) { Level::Warning } else { Level::Ok };
        report.add(level, AREA, peer.describe(now, clock::real_now()), None);
    }
    if let Some([one, other]) = cluster.gateways.array_windows().find(|[one, other]| one.folder != other.folder) {
        let text = format!(
            "{} has its config in {}, and {} in {}; a job that is not pinned may get the paths of either",
            one.name, one.folder, other.name, other.folder
        );
        report.add(Level::Warning, AREA, text, None);
    }
    let has_workspace_per_gateway = |name: &&String| {
        let entry = &config.catalog.agents[*name];
        let works = entry.model.is_some() || entry.is_acp;
        works && entry.gateway.is_none() && config.agents[*name].workspace.starts_with(&config.paths.state)
    };
    for name in config.agents.keys().filter(has_workspace_per_gateway).filter(|_| cluster.gateways.len() > 1) {
        let text = format!(
            "agent {name:?} has another workspace on each gateway; give it a `gateway`, or a shared `workspace`"
        );
        report.add(Level::Warning, AREA, text, None);
    }
    Ok(())
}
