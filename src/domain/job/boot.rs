//! Decides which jobs with `at = "boot"` run when a gateway starts.

use std::collections::BTreeMap;

use super::Job;
use crate::calendar::Timestamp;

/// The id of the boot in which each gateway last started, by the gateway's name.
pub type KnownBoots = BTreeMap<String, String>;

/// A gateway's start, and the boot of its host.
#[derive(Clone, Debug)]
pub struct GatewayStart {
    pub gateway: String,
    pub boot_id: String,
    pub booted_at: Timestamp,
    /// Whether the database is shared. Otherwise a job's pin is ignored.
    pub is_shared: bool,
    pub is_scheduler_on: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BootDecision {
    Run,
    /// The job was due, and is recorded as skipped with this explanation.
    Skip(&'static str),
    NotDue,
}

impl GatewayStart {
    /// Returns whether this is the gateway's first start in this boot of its host.
    pub fn is_first_in_boot(&self, known: &KnownBoots) -> bool {
        known.get(&self.gateway) != Some(&self.boot_id)
    }

    /// Decides what becomes of `job` at this start. `restored_at` is set if a backup has been restored since a gateway
    /// last ran freely.
    pub fn decide(&self, job: &Job, known: &KnownBoots, restored_at: Option<Timestamp>) -> BootDecision {
        let is_first_on_host = !known.values().any(|id| *id == self.boot_id);
        let is_ours = match job.definition.pinned_gateway.as_ref().filter(|_| self.is_shared) {
            None => is_first_on_host,
            // A gateway that is not known may have run the job in this boot under another name.
            Some(pin) => {
                *pin == self.gateway && self.is_first_in_boot(known) && (is_first_on_host || known.contains_key(pin))
            }
        };
        if !job.definition.runs_at_boot() || !job.is_active() || !is_ours {
            BootDecision::NotDue
        } else if restored_at.is_some_and(|at| at > self.booted_at) {
            BootDecision::Skip("a backup was restored since the host booted, and it may have run before that")
        } else if !self.is_scheduler_on {
            BootDecision::Skip("the scheduler was off when the gateway first started after the boot")
        } else {
            BootDecision::Run
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{BootDecision::*, *};
    use crate::domain::job::{
        JobSource,
        fixtures::{at, catalog, spec},
    };

    /// Gateway "a" starts on a host that booted at 09:00.
    fn start() -> GatewayStart {
        GatewayStart {
            gateway: "a".into(),
            boot_id: "new".into(),
            booted_at: at("09:00:00"),
            is_shared: true,
            is_scheduler_on: true,
        }
    }

    fn job(keys: &str) -> Job {
        let catalog = catalog("");
        let definition = catalog.define("up", JobSource::Config, spec(&format!("say = 'Up.'; {keys}")));
        Job::define(definition, None, at("01:00:00"), catalog.find_zone).unwrap()
    }

    #[test]
    fn a_job_runs_once_for_a_host_or_once_for_the_gateway_that_it_is_pinned_to() {
        let pinned = "at = 'boot'; gateway = 'a'";
        for (keys, known, expected) in [
            ("at = 'boot'", vec![("a", "old")], Run),
            ("at = 'boot'", vec![("b", "another host's")], Run),
            ("at = 'boot'", vec![("a", "new")], NotDue),
            ("at = 'boot'", vec![("a", "old"), ("b", "new")], NotDue),
            ("at = 'boot'; enabled = false", vec![("a", "old")], NotDue),
            ("manual = true", vec![("a", "old")], NotDue),
            ("at = 'boot'; gateway = 'b'", vec![("a", "old")], NotDue),
            (pinned, vec![], Run),
            (pinned, vec![("a", "old"), ("b", "new")], Run),
            (pinned, vec![("a", "new")], NotDue),
            (pinned, vec![("its old name", "new")], NotDue),
        ] {
            let known = known.iter().map(|&(name, id)| (name.to_owned(), id.to_owned())).collect();
            assert_eq!(start().decide(&job(keys), &known, None), expected, "{keys} {known:?}");
        }
    }

    #[test]
    fn a_restore_in_this_boot_or_a_scheduler_that_is_off_skips_it() {
        for (restored_at, is_scheduler_on, runs) in
            [(Some("08:00:00"), true, true), (Some("10:00:00"), true, false), (None, false, false)]
        {
            let (start, job) = (GatewayStart { is_scheduler_on, ..start() }, job("at = 'boot'"));
            let decision = start.decide(&job, &KnownBoots::new(), restored_at.map(at));
            assert!(matches!((decision, runs), (Run, true) | (Skip(_), false)), "{restored_at:?} {decision:?}");
        }
    }
}
