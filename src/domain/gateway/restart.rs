//! The request for a restart, which is stored until the restart has ended, and the report on how it ended.

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::text::list_first,
        effect::Effect,
        message::{outbox::NewMessage, route::Route},
        run::{NewRun, Origin, plan::Plan},
    },
};

/// An agent cannot request a restart sooner than this after the previous one.
pub const MIN_RESTART_INTERVAL: TimeDelta = TimeDelta::seconds(30);
/// A report names at most this many of the commands that were carried over, so that it fits on a phone's screen.
const MAX_COMMANDS_NAMED: usize = 10;

/// Who requested a restart, where to report it, and the plan to run afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RestartRecord {
    pub asked_by: String,
    pub asked_at: Timestamp,
    pub route: Route,
    pub continuation: Option<Plan>,
}

/// How a restart ended.
#[derive(Clone, Debug, Default)]
pub struct RestartOutcome {
    /// The names of the commands that went on running.
    pub carried_over: Vec<String>,
    /// Why the restart was given up, in which case the old binary is still in place.
    pub error: Option<String>,
}

impl RestartRecord {
    /// Returns the report on the restart and, if it succeeded, the run of its continuation. `version` is that of the
    /// binary which is running now, and `gateway` is its name if there may be several.
    pub fn conclude(
        self,
        outcome: &RestartOutcome,
        version: &str,
        gateway: Option<String>,
        now: Timestamp,
    ) -> Vec<Effect> {
        let message = Effect::Send(NewMessage::new(self.route.clone(), self.report(outcome, version, now)));
        let continuation = self.continuation.filter(|_| outcome.error.is_none());
        let admit = |plan| Effect::Admit(NewRun::new(Origin::Restart, Plan { gateway, ..plan }));
        [message].into_iter().chain(continuation.map(admit)).collect()
    }

    fn report(&self, RestartOutcome { carried_over, error }: &RestartOutcome, version: &str, now: Timestamp) -> String {
        let request = format!("as {} asked {} ago", self.asked_by, (now - self.asked_at).rounded());
        let Some(error) = error else {
            return format!(
                "Tend restarted, {request}, and version {version} is ready.{}",
                describe_carried(carried_over)
            );
        };
        let dropped = if self.continuation.is_some() { "\nThe prompt for after the restart is not run." } else { "" };
        format!("Tend did not restart, {request}, and version {version} stays at work: {error}{dropped}")
    }
}

/// Returns a sentence, after a space, that names the commands that were carried over. It is empty if there are none.
pub fn describe_carried(names: &[String]) -> String {
    if names.is_empty() {
        return String::new();
    }
    format!(" Carried over: {}.", list_first(names, MAX_COMMANDS_NAMED))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::fixtures::{NOW, chat_turn};

    #[test]
    fn the_report_names_what_was_carried_over_and_a_failed_restart_runs_no_continuation() {
        let names = |count| (1..=count).map(|number| format!("j{number}")).collect();
        let ready = "Tend restarted, as ann asked 2s ago, and version 2.0 is ready.";
        let ten = "j1, j2, j3, j4, j5, j6, j7, j8, j9, j10";
        for (carried_over, error, report, effect_count) in [
            (names(0), None, ready.to_owned(), 2),
            (names(2), None, format!("{ready} Carried over: j1, j2."), 2),
            (names(12), None, format!("{ready} Carried over: {ten}, and 2 more."), 2),
            (
                names(2),
                Some("no disk".to_owned()),
                "Tend did not restart, as ann asked 2s ago, and version 2.0 stays at work: no disk\n\
                 The prompt for after the restart is not run."
                    .to_owned(),
                1,
            ),
        ] {
            let record = RestartRecord {
                asked_by: "ann".to_owned(),
                asked_at: NOW,
                route: "inbox".parse().unwrap(),
                continuation: Some(chat_turn(Vec::new()).plan),
            };
            let (outcome, now) = (RestartOutcome { carried_over, error }, NOW + TimeDelta::seconds(2));
            assert_eq!(record.report(&outcome, "2.0", now), report);
            assert_eq!(record.conclude(&outcome, "2.0", None, now).len(), effect_count, "{report}");
        }
    }
}
