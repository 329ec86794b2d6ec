//! A recurring prompt job's last report, which its next turns are shown so that a monitor does not repeat itself.

use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    conversation::{self, Entry},
    evidence,
    exposure::{has_read_outside_text, is_outside_text},
    repetition::sent_messages,
};
use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        agent::tool::Tool,
        base::{
            id::RunId,
            text::{digest, truncate_middle},
            untrusted::wrap_untrusted,
        },
        run::{
            Origin,
            end::RunEnd,
            journal::{Step, StepAction, StepResult, ToolCall},
            open_run::OpenRun,
        },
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
    /// Whether the turn that wrote the report had read outside text.
    is_exposed: bool,
    /// Whether that turn wrote a file or ran a command before a tool gave it outside text.
    writes_first: bool,
    /// The origins of the addresses that it fetched until then.
    first_origins: Vec<String>,
}

/// Returns whether the run is shown its job's last report, and replaces it. A backfill is about another time.
pub fn applies_to(run: &OpenRun) -> bool {
    run.plan.shows_last_report && run.origin != Origin::Backfill
}

/// Returns whether the turn has been shown the report already.
pub fn is_shown(steps: &[Step]) -> bool {
    let is_report = |step: &Step| {
        matches!((&step.action, &step.result), (StepAction::Input, Some(StepResult::Output(note)))
            if note.starts_with(HEADING))
    };
    conversation::turn_prompt(steps).is_some_and(|prompt| prompt.text.contains(HEADING)) || steps.iter().any(is_report)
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
        let first_calls = calls_before_outside_text(&run.steps);
        let writes =
            |call: &ToolCall| matches!(call.name.parse(), Ok(Tool::Write | Tool::Edit | Tool::Exec | Tool::Spawn));
        let fetches = first_calls.iter().filter(|call| call.name == Tool::Fetch.as_str());
        let urls = fetches.filter_map(|call| Url::parse(call.arguments["url"].as_str()?).ok());
        (!texts.is_empty()).then(|| Self {
            run: run.id.clone(),
            text: truncate_middle(&texts.join("\n\n"), MAX_BYTES),
            at: now,
            basis: basis_of(run),
            is_exposed: has_read_outside_text(&run.steps),
            writes_first: first_calls.iter().any(writes),
            first_origins: urls.map(|url| url.origin().ascii_serialization()).collect(),
        })
    }

    pub fn is_for(&self, run: &OpenRun) -> bool {
        self.basis == basis_of(run)
    }

    /// Returns whether the report can be in the turn's first message. One that holds outside text takes rights from the
    /// turn, so it waits for the turn's own outside text if the job has used those rights. `is_named` says whether the
    /// owner has chosen an address's host.
    pub fn can_open_turn(&self, is_named: impl Fn(&Url) -> bool) -> bool {
        let can_be_fetched = |origin: &String| Url::parse(origin).is_ok_and(|url| is_named(&url));
        !self.is_exposed || !self.writes_first && self.first_origins.iter().all(can_be_fetched)
    }

    /// Describes the report to the model, with at most `room` bytes of its text.
    pub fn describe(&self, zone: &Zone, room: usize) -> String {
        let text = truncate_middle(&self.text, room);
        let text = match self.is_exposed {
            true => wrap_untrusted("that report, which was written after reading outside text", &text),
            false => format!("<last-report>\n{text}\n</last-report>"),
        };
        format!("{HEADING}{}:\n{text}\n{ADVICE}", zone.show(self.at))
    }
}

fn basis_of(run: &OpenRun) -> String {
    let request = run.plan.turn().map(|turn| (&turn.agent, &turn.ask));
    digest(serde_json::json!([request, run.plan.route]).to_string())
}

/// Returns the calls that the model wrote before any tool had given it outside text.
fn calls_before_outside_text(steps: &[Step]) -> Vec<ToolCall> {
    let entries = conversation::entries_after_prompt(steps).into_iter().take_while(|entry| !is_outside_text(entry));
    entries.flat_map(|entry| if let Entry::Assistant(reply) = entry { reply.calls } else { Vec::new() }).collect()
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
    fn a_report_with_outside_text_is_marked_and_waits_if_the_job_writes_first() {
        for (tools, is_marked, opens) in [
            (&["write"][..], false, true),
            (&["read", "web__get", "write"], true, true),
            (&["write", "web__get"], true, false),
        ] {
            let report = LastReport::of(&monitor(Origin::Schedule, tools), &answered("Full."), NOW).unwrap();
            assert_eq!(contains_outside_text(&report.describe(&Zone::utc(), 100)), is_marked, "{tools:?}");
            assert_eq!(report.can_open_turn(|_| true), opens, "{tools:?}");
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
