//! Tests of what parking does.

use super::*;
use crate::domain::{
    agent::tool::EffectClass,
    fixtures::{NOW, isolated_turn, started_run},
    run::{
        journal::{Step, StepAction, ToolCall},
        plan::Work,
    },
};

const MINUTE: TimeDelta = TimeDelta::minutes(1);

fn approval() -> ParkReason {
    ParkReason::Approval(
        Box::new(ApprovalRequest { tool: "exec".into(), arguments: Default::default(), rule: String::new() }),
        MINUTE * 30,
    )
}

#[test]
fn a_wait_that_may_last_hours_is_spent_in_the_queue() {
    for (reason, status, minutes) in [
        (ParkReason::Retry(MINUTE), Status::Waiting, 1),
        (approval(), Status::Waiting, 30),
        (ParkReason::Children, Status::Waiting, 60),
        (ParkReason::Outage(MINUTE), Status::Queued, 1),
        (ParkReason::Budget { until: NOW + TimeDelta::hours(5) }, Status::Queued, 300),
    ] {
        assert_eq!((reason.status(), reason.until(NOW)), (status, NOW + TimeDelta::minutes(minutes)), "{reason:?}");
        assert!(Status::Running.can_become(status));
    }
}

#[test]
fn parking_checks_what_may_have_changed_while_the_run_was_running() {
    let retry = || ParkReason::Retry(MINUTE);
    // Each row has the reason, the run's origin and job, the class of the tool that it has called, and the next step.
    for (reason, origin, job, effect, expected) in [
        (approval(), Origin::Hook, Some("mail"), None, "request exec"),
        (ParkReason::Children, Origin::Hook, Some("mail"), None, "check tasks"),
        (retry(), Origin::Hook, Some("mail"), Some(EffectClass::External), "recheck backlog of mail"),
        (retry(), Origin::Schedule, Some("brief"), None, "check job brief"),
        (ParkReason::Outage(MINUTE), Origin::Manual, Some("brief"), Some(EffectClass::Idempotent), "check job brief"),
        (retry(), Origin::Schedule, Some("brief"), Some(EffectClass::External), "wait"),
        (retry(), Origin::Wake, Some("heartbeat"), None, "wait"),
        (retry(), Origin::Resolve, Some("brief"), None, "wait"),
        (ParkReason::Budget { until: NOW }, Origin::Task, None, None, "wait"),
    ] {
        let call = StepAction::Tool(ToolCall { id: "1".into(), name: "exec".into(), arguments: Default::default() });
        let run = OpenRun {
            job: job.map(str::to_owned),
            steps: Vec::from_iter(effect.map(|effect| Step::started(1, 1, call, effect, NOW))),
            ..started_run(origin, Work::Turn(isolated_turn()))
        };
        let step = match reason.next_step(&run) {
            ParkStep::RequestApproval(request) => format!("request {}", request.tool),
            ParkStep::CheckTasks => "check tasks".to_owned(),
            ParkStep::RecheckBacklog(job) => format!("recheck backlog of {job}"),
            ParkStep::CheckJob(job) => format!("check job {job}"),
            ParkStep::Wait => "wait".to_owned(),
        };
        assert_eq!(step, expected, "{reason:?} of {origin} after {effect:?}");
    }
}

#[test]
fn removing_a_job_withdraws_any_of_its_runs_and_disabling_it_only_the_scheduled_ones() {
    for (origin, expected) in [
        (Origin::Schedule, [false, true, true]),
        (Origin::Heartbeat, [false, true, true]),
        (Origin::Manual, [false, false, true]),
        (Origin::Backfill, [false, false, true]),
    ] {
        let states = [JobState::Enabled, JobState::Disabled, JobState::Removed];
        assert_eq!(states.map(|job| is_withdrawn(origin, job)), expected, "{origin}");
    }
}

#[test]
fn a_parked_turn_takes_its_jobs_new_model_only_within_the_same_agent() {
    let turn = |(agent, model): (&str, Option<&str>)| Turn {
        agent: agent.to_owned(),
        model: model.map(str::to_owned),
        ..isolated_turn()
    };
    for (parked, current, expected) in [
        (("main", Some("old")), ("main", Some("new")), true),
        (("main", Some("old")), ("other", Some("new")), false),
        (("main", Some("old")), ("main", None), false),
        (("main", None), ("main", Some("new")), false),
    ] {
        assert_eq!(takes_current_model(&turn(parked), &turn(current)), expected, "{parked:?} to {current:?}");
    }
}
