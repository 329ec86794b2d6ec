//! A recurring prompt job's last report, which its next turns are shown so that a monitor does not repeat itself.

use serde::{Deserialize, Serialize};

use super::{conversation, evidence, exposure::has_read_outside_text, repetition::sent_messages};
use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        base::{
            id::RunId,
            text::{digest, truncate_middle},
            untrusted::wrap_untrusted,
        },
        message::failed_tool,
        run::{Origin, end::RunEnd, journal::Step, open_run::OpenRun},
    },
};

/// Limits a stored report, because every run of its job pays for it.
const MAX_BYTES: usize = 8 * 1024;
const HEADING: &str = "This job's last report, from ";
/// The end of a problem must be reported too. The old report would otherwise silence the problem's return.
const ADVICE: &str = "If you watch for changes, report only what has changed since, including a problem that has \
                      ended. If you are asked for a reminder or a regular report, give it as usual.";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LastReport {
    pub run: RunId,
    text: String,
    at: Timestamp,
    /// A hash of the job's agent, prompt and route. Once one of them changes, the report no longer applies.
    basis: String,
    /// Whether the turn that wrote the report had read outside text. Such a report would take rights from a turn, so it
    /// is shown only once that turn has outside text of its own.
    pub is_exposed: bool,
    /// The names of the tools whose calls all failed in that turn.
    failed_tools: Option<String>,
}

/// Returns whether the run is shown its job's last report, and replaces it. A backfill is about another time.
pub fn applies_to(run: &OpenRun) -> bool {
    run.plan.shows_last_report && run.origin != Origin::Backfill
}

/// Returns whether the turn has been shown the report already.
pub fn is_shown(steps: &[Step]) -> bool {
    conversation::turn_prompt(steps).is_some_and(|prompt| prompt.text.contains(HEADING))
        || steps.iter().filter_map(Step::input_text).any(|note| note.starts_with(HEADING))
}

impl LastReport {
    /// Returns what the run has reported, with `message` and in its answer. A quiet run has reported nothing.
    pub fn of(run: &OpenRun, run_end: &RunEnd, now: Timestamp) -> Option<Self> {
        if !applies_to(run) {
            return None;
        }
        let sent = sent_messages(&run.steps).map(|(text, _)| text).chain(evidence::own_answer(run, run_end));
        let mut texts: Vec<_> = sent.filter(|text| !text.is_empty()).collect();
        texts.dedup();
        (!texts.is_empty()).then(|| Self {
            run: run.id.clone(),
            text: truncate_middle(&texts.join("\n\n"), MAX_BYTES),
            at: now,
            basis: basis_of(run),
            is_exposed: has_read_outside_text(&run.steps),
            failed_tools: failed_tool::names(&evidence::failed_tools(run)),
        })
    }

    pub fn is_for(&self, run: &OpenRun) -> bool {
        self.basis == basis_of(run)
    }

    /// Describes the report to the model, with at most `room` bytes of its text.
    pub fn describe(&self, zone: &Zone, room: usize) -> String {
        let text = truncate_middle(&self.text, room);
        let text = match self.is_exposed {
            true => wrap_untrusted("that report, which was written after reading outside text", &text),
            false => format!("<last-report>\n{text}\n</last-report>"),
        };
        let doubt =
            |names| format!("In that run, all calls of {names} failed, so it may claim work that was not done.\n");
        let doubt = self.failed_tools.as_ref().map(doubt).unwrap_or_default();
        format!("{HEADING}{}:\n{text}\n{doubt}{ADVICE}", zone.show(self.at))
    }
}

fn basis_of(run: &OpenRun) -> String {
    let request = run.plan.turn().map(|turn| (&turn.agent, &turn.ask));
    digest(serde_json::json!([request, run.plan.route]).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        agent::tool::EffectClass,
        base::untrusted::contains_outside_text,
        fixtures::{NOW, job_turn, reply, tool_done, with},
        run::end::Reason,
    };

    /// Returns a run of a recurring job that has called `tools`, one in each reply.
    fn monitor(origin: Origin, tools: &[&str]) -> OpenRun {
        let steps = tools.iter().flat_map(|tool| [reply("", &[tool]), tool_done(tool, EffectClass::Read)]);
        with(job_turn(origin, steps.collect()), |run| run.plan.shows_last_report = true)
    }

    fn answered(text: &str) -> RunEnd {
        RunEnd::succeeded(Some(text.to_owned()))
    }

    #[test]
    fn only_a_run_that_said_something_about_the_present_leaves_a_report() {
        for (origin, run_end, has_report) in [
            (Origin::Schedule, answered("Full."), true),
            (Origin::Manual, answered("Full."), true),
            (Origin::Backfill, answered("Full."), false),
            (Origin::Schedule, RunEnd::suppressed(Reason::Quiet, "NO_REPLY".to_owned()), false),
            (Origin::Schedule, RunEnd::failed(Reason::MissingCall, "never called"), false),
        ] {
            assert_eq!(LastReport::of(&monitor(origin, &[]), &run_end, NOW).is_some(), has_report, "{run_end:?}");
        }
    }

    #[test]
    fn a_report_with_outside_text_is_marked() {
        for (tools, is_marked) in [(&["write"][..], false), (&["read", "web__get", "write"], true)] {
            let report = LastReport::of(&monitor(Origin::Schedule, tools), &answered("Full."), NOW).unwrap();
            assert_eq!(contains_outside_text(&report.describe(&Zone::utc(), 100)), is_marked, "{tools:?}");
        }
    }

    #[test]
    fn a_long_report_keeps_both_its_ends_and_is_not_for_another_route() {
        let run = monitor(Origin::Schedule, &[]);
        let report = LastReport::of(&run, &answered(&format!("First {} last", "é".repeat(99_000))), NOW).unwrap();
        assert!(report.text.len() <= MAX_BYTES && report.text.starts_with("First") && report.text.ends_with("last"));
        assert!(report.is_for(&run) && !report.is_for(&with(run, |run| run.plan.route = None)));
    }
}
