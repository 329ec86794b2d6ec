//! Tests the storage of what commands print: who may write it, and what is pruned when there is too much.

use super::{open, ops};
use crate::{
    calendar::TimeDelta,
    domain::{
        agent::tool::EffectClass,
        base::id::RunId,
        gateway::retention::{Retention, RetentionConfig},
        message::{outbox::MessageStatus, route::Route},
        run::{
            NewRun, Origin,
            end::RunEnd,
            journal::{Exit, StepAction, StepResult},
            output::{
                Capture, MAX_STREAM_BYTES, Stream,
                chunks::{Chunk, Cursor, Streams},
            },
            plan::{Plan, Work},
        },
    },
    store::{Journal, ManualAction, Store, StoreError, db::tx::Tx, tables::outputs},
};

const BYTES: usize = 10_000;

fn with_limit(output_bytes: usize) -> Retention {
    Retention { output_bytes, ..RetentionConfig::default().limits() }
}

/// Starts a run whose command has printed `BYTES` bytes, and stores them twice, as a write that is repeated would.
async fn printing(store: &Store, route: Option<Route>) -> (Journal, Capture) {
    let plan = Plan::new(Work::Say(String::new()), route, TimeDelta::hours(1));
    store.admit_run(NewRun::new(Origin::Manual, plan)).await.unwrap();
    let run = store.claim_runs(1, false, Default::default()).await.unwrap().runs.remove(0);
    let (redactor, write_time, held_output) = Default::default();
    let mut journal = Journal { store: store.clone(), run, redactor, write_time, held_output };
    journal.begin_step(StepAction::Command { arguments: Vec::new() }, EffectClass::External).await.unwrap();
    let mut capture = Capture::new(BYTES, MAX_STREAM_BYTES);
    capture.push(Stream::Stdout, &[b'x'; BYTES], &journal.redactor);
    for _ in 0..2 {
        journal.store_output(capture.begin_storing_all()).await.unwrap();
    }
    (journal, capture)
}

async fn ended(store: &Store, route: Option<Route>) -> RunId {
    let (mut journal, capture) = printing(store, route).await;
    let stdout = capture.result_text(Stream::Stdout);
    let exit = Exit { code: Some(0), stdout: stdout.clone(), ..Exit::default() };
    journal.finish_step(StepResult::Exit(exit), Vec::new()).await.unwrap();
    store.finish_run(journal.run.clone(), RunEnd::succeeded(Some(stdout))).await.unwrap();
    journal.run.id
}

async fn read(store: &Store, run: &RunId) -> String {
    let batch = store.read_output(Cursor::at_step(run.clone(), 0), Streams::Stdout).await.unwrap();
    batch.chunks.iter().map(Chunk::marked_text).collect()
}

#[tokio::test]
async fn pruning_takes_the_oldest_output_that_no_open_work_needs() {
    let (_database, store) = open().await;
    let running = printing(&store, None).await.0.run.id;
    let (lost, capture) = printing(&store, None).await;
    store.recover_run(lost.run.id.clone(), 1).await.unwrap();
    assert!(matches!(lost.store_output(capture.unstored()).await, Err(StoreError::Fenced)));
    let failed = ended(&store, Some(ops())).await;
    store
        .write("test", |tx: &Tx| tx.execute("UPDATE messages SET status = 'failed' WHERE NOT notice", &[]))
        .await
        .unwrap();
    let pending = ended(&store, Some(ops())).await;
    let older = ended(&store, Some(Route::inbox())).await;
    let newer = ended(&store, None).await;

    let runs = [&running, &lost.run.id, &pending, &newer, &failed, &older];
    for (limit, kept) in [(6, 6), (5, 5), (4, 4), (3, 3), (0, 3)] {
        store.prune_output(with_limit(limit * BYTES + BYTES / 2)).await.unwrap();
        for (place, run) in runs.into_iter().enumerate() {
            let text = read(&store, run).await;
            assert!(if place < kept { text.len() == BYTES } else { text.contains("pruned") }, "{limit} {place}");
        }
        assert_eq!(store.read(outputs::total_bytes).await.unwrap(), kept * BYTES);
    }
    let unsendable = store.run(failed.clone()).await.unwrap().messages.remove(0).id;
    for refusal in [store.retry_message(unsendable).await.unwrap_err(), store.retry_result(failed).await.unwrap_err()] {
        assert!(refusal.to_string().contains("was pruned"), "{refusal}");
    }
    assert_eq!(store.retry_or_dismiss_messages(ManualAction::Retry, &[MessageStatus::Failed], None).await.unwrap(), 0);
    let block = "UPDATE runs SET handover = 'blocked' WHERE route IS NULL";
    store.write("test", move |tx: &Tx| tx.execute(block, &[])).await.unwrap();
    assert!(store.retry_result(newer).await.unwrap_err().to_string().contains("was pruned"));
    let detail = store.run(older).await.unwrap();
    assert!(detail.run.output.unwrap().contains("pruned") && detail.messages[0].text.contains("pruned"));
}

#[tokio::test]
async fn an_output_is_deleted_with_the_last_row_that_refers_to_it() {
    let (_database, store) = open().await;
    let sent = ended(&store, Some(Route::inbox())).await;
    ended(&store, None).await;
    let message = store.run(sent).await.unwrap().messages.remove(0).id;
    let delete = async |sql: &'static str| {
        store.write("test", move |tx: &Tx| tx.execute(sql, &[])).await.unwrap();
        while store.delete_unused_outputs().await.unwrap() {}
        let pages = |tx: &Tx| tx.scalar::<usize>("SELECT count(*) FROM output_pages", &[]);
        (store.read(pages).await.unwrap(), store.read(outputs::total_bytes).await.unwrap())
    };
    assert_eq!(delete("DELETE FROM runs").await, (Some(1), BYTES));
    assert_eq!(store.message(message).await.unwrap().text, "x".repeat(BYTES));
    assert_eq!(delete("DELETE FROM messages").await, (Some(0), 0));
}

#[tokio::test]
async fn new_output_survives_when_the_results_that_wait_are_over_the_limit() {
    let (_database, store) = open().await;
    for _ in 0..5 {
        ended(&store, Some(ops())).await;
    }
    let mut older = ended(&store, None).await;
    for _ in 0..2 {
        let newer = ended(&store, None).await;
        store.prune_output(with_limit(4 * BYTES)).await.unwrap();
        assert!(read(&store, &older).await.contains("pruned") && read(&store, &newer).await.len() == BYTES);
        assert_eq!(store.read(outputs::total_bytes).await.unwrap(), 6 * BYTES);
        older = newer;
    }
}
