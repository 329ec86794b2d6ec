//! Takes over the commands that the binary before a restart has carried over.

use std::mem;

use super::restart::carryover::CarriedWork;
use crate::{
    config::Config,
    domain::{job::trigger::watch::Watch, run::open_run::OpenRun},
    runner::AdoptedRun,
    store::{self, Adoptions, Store},
    triggers::AdoptedWatch,
};

#[derive(Default)]
pub struct AdoptedWork {
    pub runs: Vec<AdoptedRun>,
    pub watches: Vec<AdoptedWatch>,
}

/// Makes this gateway the owner of the carried work in the store. This must come before recovery, which would end the
/// commands.
pub async fn claim(store: &Store, work: &CarriedWork) -> store::Result<Adoptions> {
    if work.is_empty() {
        return Ok(Adoptions { runs: Vec::new(), watches: Vec::new() });
    }
    let attempts = work.runs.iter().map(|run| (run.id.clone(), run.attempt)).collect();
    store.adopt(attempts, work.watches.iter().map(|watch| watch.id.clone()).collect()).await
}

/// Returns a name for each command that was claimed, for the report on the restart.
pub fn names(Adoptions { runs, watches }: &Adoptions) -> Vec<String> {
    let of_watch = |watch: &Watch| format!("{} ({})", watch.job, watch.event_binding.source.origin());
    runs.iter().flatten().map(OpenRun::describe).chain(watches.iter().flatten().map(of_watch)).collect()
}

/// Takes the claimed commands out of `carried`, and kills the others.
pub async fn take(carried: &mut CarriedWork, claimed: Adoptions, config: &Config) -> AdoptedWork {
    let (CarriedWork { runs, watches }, mut adopted) = (mem::take(carried), AdoptedWork::default());
    for (carried, run) in runs.into_iter().zip(claimed.runs) {
        if let Some(run) = run {
            adopted.runs.push(carried.adopt(run, config).await);
        }
    }
    let watches = watches.into_iter().zip(claimed.watches);
    adopted.watches.extend(watches.filter_map(|(carried, watch)| Some(AdoptedWatch { watch: watch?, carried })));
    adopted
}
