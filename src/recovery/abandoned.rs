//! Takes over runs and watched commands that have no live worker.

use crate::{
    domain::base::text::counted,
    process::{orphans, temporary},
    store::{self, Abandoned, Leavings, Store, StoreError, Watching},
};

/// Terminates the processes that abandoned runs and watched commands have left running.
pub async fn end_orphans(runs: &[Abandoned], watches: &[Watching]) {
    tokio::join!(end_children(runs), end_watched(watches));
}

/// Recovers the runs and watched commands of the dead gateways whose successor this gateway is.
pub async fn take_over(store: &Store) -> store::Result<()> {
    let runs = store.abandoned_runs(Leavings::Inherited).await?;
    let watches = store.abandoned_watches(Leavings::Inherited).await?;
    end_orphans(&runs, &watches).await;
    for Watching { id, .. } in watches {
        store.end_watch(id).await?;
    }
    recover(store, runs).await
}

/// At boot, terminates the processes that an earlier gateway of this state folder left running. This covers only those
/// that can be identified without first writing to the store.
pub async fn clear_the_host(store: &Store, instance_key: &str) -> store::Result<()> {
    if !store.is_shared() {
        let runs = store.abandoned_runs(Leavings::All).await?;
        let watches = store.abandoned_watches(Leavings::All).await?;
        end_orphans(&runs, &watches).await;
    } else if let (marks, children) = store.leftovers(instance_key.to_owned()).await?
        && !marks.is_empty()
    {
        orphans::end(&marks, &children).await;
        store.forget_leftovers(instance_key.to_owned()).await?;
    }
    Ok(())
}

/// Resumes or ends each abandoned run. The runs' children must already have been terminated, so that a repeated step
/// never runs at the same time as its earlier attempt.
pub(super) async fn recover(store: &Store, runs: Vec<Abandoned>) -> store::Result<()> {
    for Abandoned { id, attempt, .. } in runs {
        match store.recover_run(id.clone(), attempt).await {
            Ok(None) => {}
            Ok(Some(recovery)) => {
                let outcome = recovery.ending.map_or_else(
                    || format!("resumed: {}", recovery.decision),
                    |ending| format!("{}: {}", ending.status, ending.error.as_deref().unwrap_or("on request")),
                );
                tracing::warn!("{id} was interrupted ({}), and is {outcome}", recovery.checkpoint);
            }
            // One damaged run must not keep everything else from starting.
            Err(error @ (StoreError::Broken(_) | StoreError::Fenced)) => {
                tracing::error!("cannot recover {id}: {error}");
                store.write_off_run(id, error.to_string()).await?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) async fn end_children(runs: &[Abandoned]) {
    if runs.is_empty() {
        return;
    }
    let ids: Vec<_> = runs.iter().map(|run| run.id.to_string()).collect();
    let ended = orphans::end_anyones(&ids, &runs.iter().flat_map(|run| run.children.clone()).collect::<Vec<_>>()).await;
    temporary::remove_those_of(&ids).await;
    if ended > 0 {
        tracing::warn!("ended {} of interrupted runs", counted(ended as i64, "process group"));
    }
}

async fn end_watched(watches: &[Watching]) {
    if !watches.is_empty() {
        let ids: Vec<_> = watches.iter().map(|watch| watch.id.to_string()).collect();
        orphans::end_anyones(&ids, &watches.iter().filter_map(|watch| watch.child.clone()).collect::<Vec<_>>()).await;
    }
}
