//! Tests the list of what needs a person, and the daily reminder.

use super::*;
use crate::domain::{
    base::StringEnum, budget::limits::Budget, gateway::store_fault::StoreFaultKind, message::route::Route,
};

const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);

fn failing(name: &str, audience: Audience) -> FailingJob {
    FailingJob { name: name.to_owned(), disabled: Some(DisabledReason::Failures), is_silent: false, audience }
}

fn everything_wrong() -> Facts {
    let one = |name: &str| vec![name.to_owned()];
    let peer = serde_json::json!({
        "id": crate::domain::base::id::GatewayId::random(), "name": "east", "host": "east", "pid": 1, "folder": "/",
        "version": "1", "state": "ready", "started_at": NOW, "config": "new",
    });
    let budget = Budget { agent: None, limit: Default::default(), chat: false };
    Facts {
        store_faults: vec![StoreFaultKind::DiskFull.with_cause("the disk is full")],
        config_errors: one("line 3"),
        cluster: Cluster {
            gateways: vec![serde_json::from_value(peer).unwrap()],
            config_in_force: Some("old".to_owned()),
            awaited_gateways: one("west"),
        },
        safe_mode_since: Some(NOW),
        pause: Some(Pause::new(false, None, NOW)),
        is_scheduler_off: true,
        full_pools: one("The backup waits"),
        approvals: 2,
        lost_runs: vec![(RunId::random(), "backup".to_owned())],
        more_lost_runs: vec![("sync".to_owned(), 3)],
        blocked_results: vec![RunId::random()],
        unknown_messages: 4,
        failed_messages: 5,
        stuck_goals: vec![StuckGoal { id: GoalId::random(), reason: "it asks".to_owned(), remedy: None }],
        stuck_sessions: vec![SessionKey::new("main", "main")],
        failing_jobs: vec![failing("backup", Audience::Owner)],
        failing_wakes: one("main"),
        signed_out_servers: Vec::new(),
        imported_jobs: 7,
        failing_models: one("big"),
        failing_servers: one("files"),
        degraded_channels: vec![("phone".to_owned(), "its last send failed".to_owned())],
        used_up_budgets: vec![BudgetUsage { budget, used: Default::default() }],
    }
}

#[test]
fn every_kind_of_trouble_is_listed_in_its_order_and_counted() {
    let troubles = list(&everything_wrong(), NOW);
    let mut kinds: Vec<_> = troubles.iter().map(|trouble| trouble.kind).collect();
    kinds.dedup();
    assert_eq!(kinds, TroubleKind::ALL);
    assert_eq!(count(&troubles), 33);
}

#[test]
fn with_nothing_wrong_there_is_no_trouble_and_no_reminder() {
    assert_eq!(list(&Facts::default(), NOW), []);
    assert_eq!(reminder::notices(&Facts::default(), NOW), []);
}

#[test]
fn a_reminder_names_every_job_to_the_audience_of_its_alert() {
    let inbox = Audience::Route(Route::inbox());
    let loud = (0..8).map(|number| failing(&format!("loud-{number}"), Audience::Owner));
    let facts = Facts { failing_jobs: loud.chain([failing("muted", inbox.clone())]).collect(), ..Facts::default() };
    let [to_owner, to_inbox] = &reminder::notices(&facts, NOW)[..] else { panic!("two notices are due") };
    assert_eq!((&to_owner.audience, &to_inbox.audience), (&Audience::Owner, &inbox));
    assert!(to_owner.text.ends_with("And 3 more like that: loud-5, loud-6, loud-7. See `tend doctor`."));
    assert!(!to_owner.text.contains("muted") && to_inbox.text.contains("Job \"muted\" was disabled"));
}
