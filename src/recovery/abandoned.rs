//! Takes over runs and watched commands that have no live worker.

use crate::{
    domain::base::text::pluralize,
    process::{orphans, temporary},
    store::{self, AbandonedRun, RecoveryScope, Store, StoreError, WatchedCommand},
};

/// Terminates the processes that abandoned runs and watched commands have left running.
pub async fn terminate_orphans(runs: &[AbandonedRun], watches: &[WatchedCommand]) {
    tokio::join!(terminate_run_children(runs), terminate_watched_commands(watches));
}

/// Recovers the runs and watched commands of the dead gateways whose successor this gateway is.
pub async fn recover_failed_over_work(store: &Store) -> store::Result<()> {
    let runs = store.abandoned_runs(RecoveryScope::DeadPeers).await?;
    let watches = store.abandoned_watches(RecoveryScope::DeadPeers).await?;
    terminate_orphans(&runs, &watches).await;
    for WatchedCommand { id, .. } in watches {
        store.end_watch(id).await?;
    }
    recover(store, runs).await
}

/// At boot, terminates the processes that an earlier gateway of this state folder left running. This covers only those
/// that can be identified without first writing to the store.
pub async fn terminate_local_orphans(store: &Store, instance_key: &str) -> store::Result<()> {
    if !store.is_shared() {
        let runs = store.abandoned_runs(RecoveryScope::All).await?;
        let watches = store.abandoned_watches(RecoveryScope::All).await?;
        terminate_orphans(&runs, &watches).await;
    } else if let (marks, children) = store.list_orphans(instance_key.to_owned()).await?
        && !marks.is_empty()
    {
        orphans::terminate(&marks, &children).await;
        store.delete_orphans(instance_key.to_owned()).await?;
    }
    Ok(())
}

/// Resumes or ends each abandoned run. The runs' children must already have been terminated, so that a repeated step
/// never runs at the same time as its earlier attempt.
pub(super) async fn recover(store: &Store, runs: Vec<AbandonedRun>) -> store::Result<()> {
    for AbandonedRun { id, job, attempt, .. } in runs {
        let span = tracing::error_span!("recovery", run = %id, job, attempt);
        match store.recover_run(id.clone(), attempt).await {
            Ok(None) => {}
            Ok(Some(recovery)) => {
                let outcome = recovery.run_end.map_or_else(
                    || format!("resumed: {}", recovery.decision),
                    |run_end| format!("{}: {}", run_end.status, run_end.error.as_deref().unwrap_or("on request")),
                );
                tracing::warn!(parent: &span, "{id} was interrupted ({}), and is {outcome}", recovery.checkpoint);
            }
            // One damaged run must not keep everything else from starting.
            Err(error @ (StoreError::Broken(_) | StoreError::Fenced)) => {
                tracing::error!(parent: &span, %error, "cannot recover {id}: {error}");
                store.write_off_run(id, error.to_string()).await?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) async fn terminate_run_children(runs: &[AbandonedRun]) {
    if runs.is_empty() {
        return;
    }
    let ids: Vec<_> = runs.iter().map(|run| run.id.to_string()).collect();
    let ended =
        orphans::terminate_across_gateways(&ids, &runs.iter().flat_map(|run| run.children.clone()).collect::<Vec<_>>())
            .await;
    temporary::remove_by_marks(&ids).await;
    if ended > 0 {
        tracing::warn!(groups = ended, "ended {} of interrupted runs", pluralize(ended as i64, "process group"));
    }
}

async fn terminate_watched_commands(watches: &[WatchedCommand]) {
    if !watches.is_empty() {
        let ids: Vec<_> = watches.iter().map(|watch| watch.id.to_string()).collect();
        orphans::terminate_across_gateways(
            &ids,
            &watches.iter().filter_map(|watch| watch.child.clone()).collect::<Vec<_>>(),
        )
        .await;
    }
}
