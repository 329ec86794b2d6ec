//! Counts how often the scenario's join should have fired, to compare that with the runs that it has had.

use std::collections::{BTreeMap, BTreeSet};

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
    /// The job of each upstream run that has not ended.
    open_runs: BTreeMap<RunId, String>,
    /// The upstream jobs that have ended again while the join had an end of each.
    awaited: BTreeSet<String>,
    expected: usize,
    fired: BTreeSet<RunId>,
}

impl JoinChecker {
    pub fn new(jobs: &[Job]) -> Self {
        let join = &jobs.iter().find(|job| job.definition.name == JOIN).unwrap().definition;
        let (upstreams, on) = (join.spec.upstreams().to_vec(), join.after_on().unwrap());
        let (ended, open_runs, awaited, fired) = Default::default();
        Self { upstreams, on, ended, open_runs, awaited, expected: 0, fired }
    }

    /// Records that a run has changed to `status`. Changes must be recorded in the order in which they were made.
    pub fn record(&mut self, RunDetail { run, attempts, .. }: &RunDetail, status: Status, world: &World) {
        let Some(job) = &run.job else { return };
        if job == JOIN && run.origin == Origin::After {
            self.fired.insert(run.id.clone());
        }
        if !self.upstreams.contains(job) {
            return;
        } else if status.is_open() {
            self.open_runs.insert(run.id.clone(), job.clone());
            return;
        }
        // A slot that is skipped at its admission was never open, and means nothing to a join.
        if self.open_runs.remove(&run.id).is_none() {
            return;
        }
        if self.ended.len() == self.upstreams.len() {
            self.awaited.insert(job.clone());
        }
        let has_succeeded = status == Status::Succeeded;
        let has_result = run.reason.is_none() && run.output.as_ref().is_some_and(|text| !text.is_empty());
        let counts = match self.on {
            _ if status == Status::Skipped || status == Status::Cancelled && attempts.is_empty() => None,
            AfterOn::Output if has_succeeded && !has_result => None,
            AfterOn::Failure if status == Status::Cancelled => None,
            AfterOn::Success | AfterOn::Output => Some(has_succeeded),
            AfterOn::Failure => Some(!has_succeeded),
            AfterOn::Always => Some(true),
        };
        match counts {
            Some(true) => _ = self.ended.insert(job.clone()),
            Some(false) => {
                self.ended.remove(job);
                self.awaited.clear();
            }
            None => {}
        }
        if self.ended.len() < self.upstreams.len() {
            return;
        }
        if self.open_runs.values().any(|other| other != job && !self.awaited.contains(other)) {
            return world.trace("the join waits for a job that is at work again");
        }
        world.trace("the join fires");
        self.ended.clear();
        self.awaited.clear();
        self.expected += 1;
    }

    /// A join's run is committed with the end that completes the join, so the counts agree after every commit.
    pub fn assert_it_fired_when_due(&self) {
        assert_eq!(self.fired.len(), self.expected, "the join has not fired as often as its jobs have ended");
    }
}
