//! Checks that the statement that inserts a run pins it as `domain::run::pin` states.

use super::open;
use crate::{
    calendar::TimeDelta,
    domain::run::{
        NewRun, Origin,
        pin::{self, PinSources},
        plan::{Plan, Work},
    },
    store::{Result, db::tx::Tx, tables::runs},
};

#[tokio::test]
async fn a_new_run_is_pinned_as_the_stated_rule_says() {
    let (_database, store) = open().await;
    store.write("test", insert_sources).await.unwrap();
    // Each source is given by its name or id and by its pin. The job "gone" is not stored.
    let jobs = [(None, None), (Some("gone"), None), (Some("free"), None), (Some("pinned"), Some("job"))];
    let parents = [
        (None, None),
        (Some("run_free"), None),
        (Some("run_pinned"), Some("parent")),
        (Some("run_ofagent"), pin::effective(Some("agent"), Some("parent"))),
    ];
    let goals = [(None, None), (Some("goal_free"), None), (Some("goal_pinned"), Some("goal"))];
    for (job_name, job) in jobs {
        for (parent_id, parent) in parents {
            for (goal_id, goal) in goals {
                for plan in [None, Some("plan")] {
                    let run = new_run(job_name, parent_id, goal_id, plan);
                    let admit = move |tx: &Tx| {
                        tx.scalar::<String>("SELECT pin FROM runs WHERE id = $1", &[&runs::admit(tx, &run)?])
                    };
                    let stored = store.write("test", admit).await.unwrap();
                    let has_job = job_name.is_some_and(|name| name != "gone");
                    let sources = PinSources { has_job, job, plan, parent, goal };
                    assert_eq!(stored.as_deref(), pin::for_new_run(sources), "{sources:?}");
                }
            }
        }
    }
}

fn new_run(job: Option<&str>, parent: Option<&str>, goal: Option<&str>, gateway: Option<&str>) -> NewRun {
    let plan = Plan {
        goal: goal.map(|id| id.parse().unwrap()),
        gateway: gateway.map(str::to_owned),
        ..Plan::new(Work::Say("hi".into()), None, TimeDelta::hours(1))
    };
    NewRun {
        job: job.map(str::to_owned),
        parent: parent.map(|id| id.parse().unwrap()),
        ..NewRun::new(Origin::Manual, plan)
    }
}

fn insert_sources(tx: &Tx) -> Result<()> {
    [
        "INSERT INTO pins (agent, gateway) VALUES ('main', 'agent')",
        "INSERT INTO jobs (name, pin, source, spec, timing, defined_enabled, keep, anchor, revision)
         VALUES ('free', NULL, '', '', '', TRUE, TRUE, 0, 1), ('pinned', 'job', '', '', '', TRUE, TRUE, 0, 1)",
        "INSERT INTO runs (id, pin, home, origin, status, created_at)
         VALUES ('run_free', NULL, NULL, 'task', 'running', 0), ('run_pinned', 'parent', NULL, 'task', 'running', 0),
                ('run_ofagent', 'parent', 'main', 'task', 'running', 0)",
        "INSERT INTO goals (id, pin, session, status, revision, goal, course)
         VALUES ('goal_free', NULL, 'main/a', 'active', 1, '', ''), ('goal_pinned', 'goal', 'main/b', 'active', 1, '', '')",
    ]
    .into_iter()
    .try_for_each(|sql| tx.fenced(sql, &[]))
}
