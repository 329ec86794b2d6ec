//! Tests of the store. They run on SQLite, or on PostgreSQL if `TEND_LIVE_POSTGRES_URL` names a server.

mod claims;
mod format;
mod outputs;
mod plans;
mod retention;
mod run_pins;
mod run_statuses;
mod sqlite;
mod statements;

use std::fs;

use super::{
    db::{postgres::Server, tx::Tx},
    tables::{jobs, outbox, settings},
    *,
};
use crate::{
    bus::Bus,
    calendar::TimeDelta,
    clock,
    config::{Config, Database, Paths},
    domain::{
        agent::tool::EffectClass,
        effect::Effect,
        gateway::peer::JoinRequest,
        goal::{Goal, GoalAction, GoalStatus, NewGoal},
        job::{catalog::Folders, occurrence::Admission},
        message::{
            outbox::{MAX_PENDING_PER_ROUTE, MessageStatus, NewMessage},
            route::Route,
            sending::SendDecision,
        },
        run::{
            NewRun, Origin, Status,
            end::RunEnd,
            journal::{Exit, StepAction, StepResult},
            plan::{Plan, Work},
        },
    },
};

/// A temporary state folder and, when testing on PostgreSQL, a new database.
struct TestDatabase {
    folder: tempfile::TempDir,
    database: Option<Database>,
}

impl TestDatabase {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut created = Self { folder, database: None };
        if let Ok(server) = std::env::var("TEND_LIVE_POSTGRES_URL") {
            let (name, folders) = (format!("store_{}", fastrand::u64(..)), Folders { base: "/".into(), home: None });
            let database = |name| Database::parse(&format!("{server}/{name}"), &folders).unwrap();
            let (client, connection) = Server::new(&database("postgres")).unwrap().connect().await.unwrap();
            tokio::spawn(connection);
            client.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
            created.database = Some(database(&name));
        }
        created
    }

    fn paths(&self) -> Paths {
        Paths::find(Some(self.folder.path().join("config.toml")), Some(self.folder.path().into())).unwrap()
    }

    async fn gateway(&self, name: &str) -> Store {
        let store =
            Store::open(&self.paths(), self.database.as_ref(), OpenMode::Migrate, &Bus::default()).await.unwrap();
        let request = JoinRequest { lease: TimeDelta::hours(1), ..JoinRequest::named(name, clock::now()) };
        assert!(matches!(store.join(request, Default::default()).await.unwrap(), JoinOutcome::Accepted(_)));
        store
    }
}

async fn open() -> (TestDatabase, Store) {
    let database = TestDatabase::new().await;
    let store = database.gateway("one").await;
    (database, store)
}

fn ops() -> Route {
    "ops".parse().unwrap()
}

#[tokio::test]
async fn a_worker_whose_run_was_taken_over_can_write_nothing() {
    let (_database, store) = open().await;
    let plan = Plan::new(Work::Say("hi".into()), Some(ops()), TimeDelta::hours(1));
    let id = store.admit_run(NewRun::new(Origin::Manual, plan)).await.unwrap();
    let claim = async || store.claim_runs(1, false, Default::default()).await.unwrap().runs.remove(0);
    let step = || StepAction::Command { arguments: Vec::new() };
    let mut stale = Journal {
        store: store.clone(),
        run: claim().await,
        redactor: Default::default(),
        write_time: Default::default(),
        held_output: Default::default(),
    };
    stale.begin_step(step(), EffectClass::Idempotent).await.unwrap();
    store.recover_run(id.clone(), 1).await.unwrap();
    let current = claim().await;
    assert!(
        store.recover_run(id.clone(), 1).await.unwrap().is_none(),
        "a second heir must leave the new attempt alone"
    );

    let run_end = |text: &str| RunEnd::succeeded(Some(text.to_owned()));
    for write in [
        stale.finish_step(StepResult::Output(String::new()), Vec::new()).await,
        stale.begin_step(step(), EffectClass::External).await,
        store.interrupt_run(id.clone(), stale.run.attempt).await,
        store.finish_run(stale.run.clone(), run_end("stale")).await,
    ] {
        assert!(matches!(write, Err(StoreError::Fenced)), "{write:?}");
    }
    store.finish_run(current.clone(), run_end("current")).await.unwrap();
    assert!(matches!(store.finish_run(current, RunEnd::cancelled()).await, Err(StoreError::Fenced)));
    let RunDetail { run, steps, messages, .. } = store.run(id).await.unwrap();
    assert_eq!((run.status, steps.len(), messages.len(), &*messages[0].text), (Status::Succeeded, 1, 1, "current"));
}

#[tokio::test]
async fn an_admission_from_before_a_step_back_of_the_clock_is_dropped() {
    let (database, store) = open().await;
    fs::write(database.paths().config, "[jobs.tea]\nevery = '1h'\nsay = 'Tea.'").unwrap();
    let mut config = Config::load(&database.paths()).unwrap();
    // A shared database takes jobs only from a config that has a digest.
    config.digest = Some("digest".into());
    let config = std::sync::Arc::new(config);
    store.reconcile_jobs(config.clone(), ApplyMode::Requested).await.unwrap();
    let stored = async || store.job("tea".into()).await.unwrap().job;
    let (job, ahead) = (stored().await, clock::now() + TimeDelta::days(2));
    store.admit_occurrences(vec![Admission::of(&job, &config.catalog, ahead, ahead).unwrap()]).await.unwrap();
    assert_eq!(stored().await.next_at, job.next_at);
    assert!(store.runs(RunFilter::Job("tea".into()), Paging::default()).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn a_stale_attempt_can_neither_advance_a_goal_nor_complete_it() {
    let (database, store) = open().await;
    fs::write(database.paths().config, "[agents.main]\nacp = ['true']").unwrap();
    let config = Config::load(&database.paths()).unwrap();
    let new = NewGoal { objective: "Work.".into(), checks: vec!["true".into()], ..NewGoal::default() };
    let update = new.for_operator(&config.catalog, clock::now()).unwrap();
    let id = update.goal.id.clone();
    store.set_goal(update).await.unwrap();

    let claim = async || store.claim_runs(1, false, Default::default()).await.unwrap().runs.remove(0);
    let goal = async || store.goal(id.clone()).await.unwrap().view.goal;
    let done = || RunEnd::succeeded(Some("Done.".to_owned()));
    for (turns, part) in (0..).zip(["segment", "evaluation"]) {
        let mut stale = Journal {
            store: store.clone(),
            run: claim().await,
            redactor: Default::default(),
            write_time: Default::default(),
            held_output: Default::default(),
        };
        stale.begin_step(StepAction::Check { command: "true".into() }, EffectClass::Idempotent).await.unwrap();
        store.recover_run(stale.run.id.clone(), 1).await.unwrap();
        let current = claim().await;
        let criterion =
            Effect::ApplyGoalAction { goal: id.clone(), action: GoalAction::AddCriterion("x".into()), by: part.into() };
        let passed = StepResult::Exit(Exit { code: Some(0), ..Exit::default() });
        assert!(matches!(stale.finish_step(passed, vec![criterion]).await, Err(StoreError::Fenced)), "{part}");
        assert!(matches!(store.finish_run(stale.run, done()).await, Err(StoreError::Fenced)), "{part}");
        let Goal { status, turns_used, criteria, .. } = goal().await;
        assert_eq!((status, turns_used, criteria.len()), (GoalStatus::Active, turns, 0));
        store.finish_run(current, done()).await.unwrap();
    }
}

#[tokio::test]
async fn a_transaction_that_fails_takes_no_other_of_its_group_with_it() {
    let (_database, store) = open().await;
    let fails = store.write("test", |tx: &Tx| {
        outbox::queue(tx, &NewMessage::new(ops(), "undone"))?;
        Err::<(), _>(StoreError::Fenced)
    });
    let queue = |text| store.queue_message(NewMessage::new(ops(), text));
    let (before, failed, after) = tokio::join!(queue("before"), fails, queue("nul \0"));
    assert!(before.is_ok() && failed.is_err() && after.is_ok());
    let stored = store.messages(MessageFilter::All, Paging::default()).await.unwrap().items;
    assert_eq!(stored.iter().map(|message| &message.text).collect::<Vec<_>>(), ["nul \u{fffd}", "before"]);
}

#[tokio::test]
async fn each_part_has_its_own_key_and_receipt_and_is_sent_once() {
    let (database, store) = open().await;
    fs::write(database.paths().config, "").unwrap();
    let config = std::sync::Arc::new(Config::load(&database.paths()).unwrap());
    let kinds = std::collections::BTreeMap::from([("ops".to_owned(), "discord".to_owned())]);
    let as_discord = move |tx: &Tx| settings::Setting::ChannelKinds.set(tx, &kinds);
    store.write("test", as_discord).await.unwrap();
    let id = store.queue_message(NewMessage::new(ops(), "word ".repeat(500))).await.unwrap().id;
    let receipt = || SendDecision::Receipt { provider_id: "id".into() };
    let retry = SendDecision::Retry { wait: Default::default(), error: "down".into(), unknown_tries: 0 };
    let mut keys = Vec::new();
    for decision in [receipt(), retry, receipt()] {
        let send = store.begin_sends().await.unwrap().sends.remove(0);
        keys.push(send.idempotency_key());
        store.record_send_outcome(send.clone(), decision, config.clone()).await.unwrap();
        assert!(matches!(store.record_send_outcome(send, receipt(), config.clone()).await, Err(StoreError::Fenced)));
    }
    assert_eq!(keys, [id.to_string(), format!("{id}-2"), format!("{id}-2")]);
    let message = store.message(id).await.unwrap();
    assert_eq!((message.status, message.receipts.len()), (MessageStatus::Delivered, 2));
}

#[tokio::test]
async fn a_full_route_fails_the_next_message_visibly() {
    let (_database, store) = open().await;
    let message = || NewMessage::new(ops(), "hi");
    let fill = move |tx: &Tx| (0..MAX_PENDING_PER_ROUTE).try_for_each(|_| outbox::queue(tx, &message()).map(drop));
    store.write("test", fill).await.unwrap();
    let overflow = store.queue_message(message()).await.unwrap();
    let inbox = store.messages(MessageFilter::Route(Route::inbox()), Paging::default()).await.unwrap().items;
    assert!(overflow.status == MessageStatus::Failed && inbox[0].text.contains(&overflow.id.to_string()));
}

#[tokio::test]
async fn a_long_list_is_read_in_order_while_each_row_asks_for_more() {
    let (_database, store) = open().await;
    let fill = |tx: &Tx| (0..150).try_for_each(|n| outbox::queue(tx, &NewMessage::new(ops(), n.to_string())).map(drop));
    store.write("test", fill).await.unwrap();
    let first = store.messages(MessageFilter::All, Paging::default()).await.unwrap();
    let rest = store.messages(MessageFilter::All, Paging { limit: None, cursor: first.next }).await.unwrap();
    assert!(
        first.items.iter().chain(&rest.items).map(|message| message.text.parse::<i32>().unwrap()).eq((0..150).rev())
    );
}

#[tokio::test]
async fn a_backup_has_every_row_and_goes_on_with_its_numbers() {
    let (database, store) = open().await;
    for text in ["kept", "pruned"] {
        store.queue_message(NewMessage::new(ops(), text)).await.unwrap();
    }
    store.write("test", |tx: &Tx| tx.execute("DELETE FROM messages WHERE seq = 2", &[])).await.unwrap();
    let other = TestDatabase { database: None, ..TestDatabase::new().await };
    std::io::copy(&mut store.snapshot().await.unwrap(), &mut fs::File::create(other.paths().database()).unwrap())
        .unwrap();
    drop(database);

    let copy = other.gateway("one").await;
    copy.queue_message(NewMessage::new(ops(), "new")).await.unwrap();
    let rows =
        |tx: &Tx| tx.column::<String>("SELECT seq || text FROM messages JOIN parts ON message = id ORDER BY seq", &[]);
    assert_eq!(copy.read(rows).await.unwrap(), ["1kept", "3new"]);
}

#[tokio::test]
async fn a_gateway_that_has_a_successor_can_write_nothing_whatever_its_own_clock_says() {
    let (database, stale) = open().await;
    let plan = Plan::new(Work::Say("hi".into()), Some(ops()), TimeDelta::hours(1));
    let id = stale.admit_run(NewRun::new(Origin::Manual, plan)).await.unwrap();
    let run = stale.claim_runs(1, false, Default::default()).await.unwrap().runs.remove(0);
    let expire_lease = |tx: &Tx| tx.execute("UPDATE gateways SET lease_until = 1", &[]);
    stale.write("test", expire_lease).await.unwrap();

    let successor = database.gateway("two").await;
    let abandoned = successor.abandoned_runs(RecoveryScope::DeadPeers).await.unwrap();
    assert!(abandoned.iter().map(|run| &run.id).eq([&id]));
    // With SQLite, the lock on the state folder prevents a second gateway instead.
    if successor.is_shared() {
        assert!(matches!(stale.queue_message(NewMessage::new(ops(), "late")).await, Err(StoreError::LeaseExpired)));
    }
    successor.recover_run(id, 1).await.unwrap();
    assert!(stale.finish_run(run, RunEnd::succeeded(Some("late".to_owned()))).await.is_err());
    assert!(
        successor
            .messages(MessageFilter::All, Paging::default())
            .await
            .unwrap()
            .items
            .iter()
            .all(|message| message.notice)
    );
}

/// The scheduler reads a job in one transaction and reports its error in another, so a reload can happen between the
/// two.
#[tokio::test]
async fn a_jobs_error_is_dropped_if_the_job_was_fixed_after_it_was_read() {
    let (database, store) = open().await;
    // On a shared database, a new config is recognised by its digest, and a config has a digest only if it names a
    // database.
    let gateway = if store.is_shared() { "[gateway]\ndatabase = 'postgres://localhost/unused'\n" } else { "" };
    let declare = async |every: &str| {
        fs::write(database.paths().config, format!("{gateway}[jobs.tea]\nevery = '{every}'\nsay = 'Tea.'")).unwrap();
        store.reconcile_jobs(Config::load(&database.paths()).unwrap().into(), ApplyMode::Requested).await.unwrap();
        store.find_job("tea".into()).await.unwrap().unwrap()
    };
    let has_recorded_error =
        async || store.read(|tx: &Tx| jobs::health(tx, "tea")).await.unwrap() != Default::default();
    let stale = declare("1h").await;
    let current = declare("2h").await;

    store.set_job_aside("tea".into(), "unreadable".into()).await.unwrap();
    assert!(store.find_job("tea".into()).await.unwrap().unwrap().is_active());
    store.record_schedule_error("tea".into(), stale.revision, "no zone".into()).await.unwrap();
    assert!(!has_recorded_error().await);
    store.record_schedule_error("tea".into(), current.revision, "no zone".into()).await.unwrap();
    assert!(has_recorded_error().await);
}
