//! Counts how often the scenario's join should have fired, to compare that with the runs that it has had.

use std::collections::BTreeSet;

use super::{scenario::JOIN, world::World};
use crate::{
    domain::{
        base::id::RunId,
        job::{Job, trigger::after::AfterOn},
        run::{Origin, Status},
    },
    store::RunDetail,
};

pub struct JoinChecker {
    upstreams: Vec<String>,
    on: AfterOn,
    /// The upstream jobs whose latest end counts.
    ended: BTreeSet<String>,
    expected: usize,
    fired: BTreeSet<RunId>,
}

impl JoinChecker {
    pub fn new(jobs: &[Job]) -> Self {
        let join = &jobs.iter().find(|job| job.definition.name == JOIN).unwrap().definition;
        let (upstreams, on) = (join.spec.upstreams().to_vec(), join.after_on().unwrap());
        Self { upstreams, on, ended: BTreeSet::new(), expected: 0, fired: BTreeSet::new() }
    }

    /// Records that a run has changed to `status`. Changes must be recorded in the order in which they were made.
    pub fn record(&mut self, RunDetail { run, attempts, .. }: &RunDetail, status: Status, world: &World) {
        let Some(job) = &run.job else { return };
        if job == JOIN && run.origin == Origin::After {
            self.fired.insert(run.id.clone());
        }
        let did_no_work = status == Status::Skipped || status == Status::Cancelled && attempts.is_empty();
        if status.is_open() || did_no_work || !self.upstreams.contains(job) {
            return;
        }
        let has_succeeded = status == Status::Succeeded;
        let has_result = run.reason.is_none() && run.output.as_ref().is_some_and(|text| !text.is_empty());
        let counts = match self.on {
            AfterOn::Output if has_succeeded && !has_result => return,
            AfterOn::Failure if status == Status::Cancelled => return,
            AfterOn::Success | AfterOn::Output => has_succeeded,
            AfterOn::Failure => !has_succeeded,
            AfterOn::Always => true,
        };
        if counts {
            self.ended.insert(job.clone());
        } else {
            self.ended.remove(job);
        }
        if self.ended.len() == self.upstreams.len() {
            world.trace("the join fires");
            self.ended.clear();
            self.expected += 1;
        }
    }

    /// A join's run is committed with the end that completes the join, so the counts agree after every commit.
    pub fn assert_it_fired_when_due(&self) {
        assert_eq!(self.fired.len(), self.expected, "the join has not fired as often as its jobs have ended");
    }
}
