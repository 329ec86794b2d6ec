//! Checks that the statements that prune runs agree with the rule in `domain::gateway::prunable_runs`.

use std::collections::BTreeSet;

use super::open;
use crate::{
    calendar::{TimeDelta, Timestamp},
    clock,
    domain::{
        gateway::{
            prunable_runs::{EndedRun, LaterRuns},
            retention::{MAX_RUNS_PER_JOB, RetentionConfig},
        },
        message::outbox::MessageStatus,
        run::{Status, end::Reason, handover::Handover},
    },
    store::{Result, commands::maintenance::retention::sync_with_config, db::tx::Tx},
};

#[tokio::test]
async fn pruning_by_age_deletes_exactly_the_runs_that_the_rule_allows() {
    let (now, mut runs) = (clock::now(), Vec::new());
    // Each retention period has an age just below it and one just above it.
    for hours in [1, 7, 30, 45].into_iter().flat_map(|days| [days * 24 - 1, days * 24 + 1]) {
        for run in kinds_of_run(now - TimeDelta::hours(hours)) {
            let handovers = [Handover::Queued, Handover::Taken, Handover::Blocked, Handover::Dismissed];
            let deliveries = [
                MessageStatus::Pending,
                MessageStatus::Sending,
                MessageStatus::Delivered,
                MessageStatus::Failed,
                MessageStatus::Unknown,
                MessageStatus::Dismissed,
            ];
            runs.extend([run, EndedRun { has_open_goal: true, ..run }]);
            runs.extend(handovers.map(|handover| EndedRun { handover: Some(handover), ..run }));
            runs.extend(deliveries.map(|delivery| EndedRun { delivery: Some(delivery), ..run }));
            runs.extend([(0, 0), (1, 1), (0, 2), (2, 0)].map(|(runs, skips)| followed_by(run, runs, skips)));
        }
    }
    for days in [None, Some(45)] {
        check_pruning(runs.clone(), RetentionConfig { days, runs: Some(2), ..Default::default() }, now).await;
    }
}

#[tokio::test]
async fn pruning_by_count_deletes_exactly_the_runs_that_the_rule_allows() {
    let now = clock::now();
    let [done, skip, _, uncertain, _] = kinds_of_run(now);
    let runs = vec![
        followed_by(done, MAX_RUNS_PER_JOB - 1, 1),
        followed_by(done, MAX_RUNS_PER_JOB, 0),
        followed_by(skip, 1, MAX_RUNS_PER_JOB - 1),
        followed_by(skip, 0, MAX_RUNS_PER_JOB),
        followed_by(uncertain, MAX_RUNS_PER_JOB, 0),
    ];
    check_pruning(runs, RetentionConfig::default(), now).await;
}

#[tokio::test]
async fn pruning_gets_past_many_batches_of_kept_runs_that_ended_at_one_instant() {
    let now = clock::now();
    let old = EndedRun::new(Status::Succeeded, now - TimeDelta::days(100));
    let runs = [vec![followed_by(old, 0, 0); 1100], vec![old; 600]].concat();
    check_pruning(runs, RetentionConfig::default(), now).await;
}

#[tokio::test]
async fn limits_that_a_reload_has_replaced_prune_nothing() {
    let (_database, store) = open().await;
    let stale = store.retention().await.unwrap();
    let fill = |tx: &Tx| {
        insert(tx, 0, &EndedRun::new(Status::Succeeded, tx.now - TimeDelta::days(40)))?;
        tx.fenced("UPDATE messages SET run = NULL, queued_at = $1", &[&(tx.now - TimeDelta::days(40))])?;
        sync_with_config(tx, RetentionConfig { days: Some(90), ..Default::default() })
    };
    store.write("test", fill).await.unwrap();
    store.prune_old_runs(stale).await.unwrap();
    store.prune_old_messages(stale).await.unwrap();
    let count = |tx: &Tx| tx.column::<i64>("SELECT count(*) FROM runs UNION ALL SELECT count(*) FROM messages", &[]);
    assert_eq!(store.read(count).await.unwrap(), [1, 1]);
}

fn kinds_of_run(ended_at: Timestamp) -> [EndedRun; 5] {
    let lost = |reason| EndedRun { reason: Some(reason), ..EndedRun::new(Status::Lost, ended_at) };
    [
        EndedRun::new(Status::Succeeded, ended_at),
        EndedRun::new(Status::Skipped, ended_at),
        lost(Reason::TooOld),
        lost(Reason::UncertainEffect),
        EndedRun { is_resolved: true, ..lost(Reason::UncertainEffect) },
    ]
}

fn followed_by(run: EndedRun, runs: usize, skips: usize) -> EndedRun {
    EndedRun { later: Some(LaterRuns { runs, skips }), ..run }
}

/// Stores the runs, prunes until nothing more is deleted, and compares what is left with the rule.
async fn check_pruning(runs: Vec<EndedRun>, config: RetentionConfig, now: Timestamp) {
    let (_database, store) = open().await;
    let stored = runs.clone();
    let fill = move |tx: &Tx| stored.iter().enumerate().try_for_each(|(index, run)| insert(tx, index, run));
    store.write("test", fill).await.unwrap();
    store.write("test", move |tx: &Tx| sync_with_config(tx, config)).await.unwrap();
    store.prune_old_runs(config.limits()).await.unwrap();
    for (index, _) in runs.iter().enumerate().filter(|(_, run)| run.later.is_some()) {
        store.prune_surplus_runs(name(index), config.limits()).await.unwrap();
    }
    let left = store.read(|tx: &Tx| tx.column::<String>("SELECT id FROM runs", &[])).await.unwrap();
    let left = BTreeSet::from_iter(left);
    for (index, run) in runs.iter().enumerate() {
        assert_eq!(!left.contains(&name(index)), run.may_be_pruned(config.limits(), now), "{run:?} at {now}");
    }
}

/// Returns the id of a run, which is also the name of its job, its session, its goal and its message.
fn name(index: usize) -> String {
    format!("case_{index}")
}

/// Inserts the run, with the other rows that its facts describe.
fn insert(tx: &Tx, index: usize, run: &EndedRun) -> Result<()> {
    let name = name(index);
    // A run reaches its goal either directly or through its session, and the cases alternate between the two.
    let (goal, session) = if index.is_multiple_of(2) { (Some(&*name), None) } else { (None, Some(&*name)) };
    let resolution = run.is_resolved.then_some("dismissed");
    tx.fenced(
        "INSERT INTO runs (id, job, origin, status, reason, resolution, handover, goal, session, created_at, ended_at)
         VALUES ($1, $1, 'schedule', $2, $3, $4, $5, $6, $7, $8, $8)",
        &[&name, &run.status, &run.reason, &resolution, &run.handover, &goal, &session, &run.ended_at],
    )?;
    // Every run has a notice that was not delivered, which must not keep it.
    let message = "INSERT INTO messages (id, run, route, notice, status, is_markdown, created_at, queued_at)
                   VALUES ($1, $2, 'ops', $3, $4, FALSE, $5, $5)";
    tx.fenced(message, &[&format!("{name}_notice"), &name, &true, &MessageStatus::Failed, &tx.now])?;
    if let Some(status) = run.delivery {
        tx.fenced(message, &[&name, &name, &false, &status, &tx.now])?;
    }
    // Every run has a goal too, which counts only if it has not ended.
    tx.fenced(
        "INSERT INTO goals (id, session, status, ended_at, revision, goal, course)
         VALUES ($1, $1, 'unreadable', $2, 0, '{}', '{}')",
        &[&name, &(!run.has_open_goal).then_some(tx.now)],
    )?;
    let Some(LaterRuns { runs, skips }) = run.later else { return Ok(()) };
    tx.fenced(
        "INSERT INTO jobs (name, source, spec, timing, defined_enabled, keep, anchor, revision)
         VALUES ($1, 'cli', '{}', '{}', TRUE, TRUE, 0, 0)",
        &[&name],
    )?;
    for (status, count) in [(Status::Succeeded, runs), (Status::Skipped, skips)] {
        for number in 0..count {
            tx.fenced(
                "INSERT INTO runs (id, job, origin, status, created_at, ended_at) VALUES ($1, $2, 'schedule', $3, $4, $4)",
                &[&format!("{name}_{status}_{number}"), &name, &status, &tx.now],
            )?;
        }
    }
    Ok(())
}
