//! What a list shows of a run: one word for how it went, and one line about it.

use pulldown_cmark::{Event, Parser, TagEnd};

use super::{Status, end::Reason, ledger::Run, parking::WaitsFor};
use crate::domain::{
    base::{
        string_enum,
        text::{one_line_excerpt, pluralize, start_of},
    },
    message::outbox::{TERMINAL_CODE, without_terminal_codes},
};

/// The start of the name under which an agent's heartbeat is stored as a job.
pub const HEARTBEAT_PREFIX: &str = "heartbeat:";
const MAX_LINE_CHARS: usize = 200;
/// How much of a Markdown text is parsed to find its first line.
const MAX_PARSED_CHARS: usize = 1000;

string_enum! {
    /// A run's status, refined where the status alone would mislead.
    #[derive(Default)]
    pub enum ShownAs {
        #[default]
        Queued = "queued",
        Running = "running",
        Waiting = "waiting",
        Succeeded = "succeeded",
        /// The run succeeded, and had nothing new to report.
        Quiet = "quiet",
        /// A heartbeat found something to report.
        Alert = "alert",
        Failed = "failed",
        /// A call that a job with `expect` was waiting for did not come.
        Silent = "silent",
        TimedOut = "timed_out",
        Cancelled = "cancelled",
        Lost = "lost",
        Skipped = "skipped",
    }
}

impl ShownAs {
    pub fn of(status: Status, reason: Option<Reason>, job: Option<&str>) -> Self {
        match (status, reason) {
            (Status::Succeeded, Some(Reason::Quiet | Reason::RepeatedAlert)) => Self::Quiet,
            (Status::Succeeded, None) if job.is_some_and(|job| job.starts_with(HEARTBEAT_PREFIX)) => Self::Alert,
            (Status::Succeeded, _) => Self::Succeeded,
            (Status::Failed, Some(Reason::Silence)) => Self::Silent,
            (Status::Failed, _) => Self::Failed,
            (Status::Queued, _) => Self::Queued,
            (Status::Running, _) => Self::Running,
            (Status::Waiting, _) => Self::Waiting,
            (Status::TimedOut, _) => Self::TimedOut,
            (Status::Cancelled, _) => Self::Cancelled,
            (Status::Lost, _) => Self::Lost,
            (Status::Skipped, _) => Self::Skipped,
        }
    }
}

string_enum! {
    /// The runs that a person thinks of as one kind.
    pub enum RunGroup {
        /// Failed, timed out or lost.
        Failures = "failures",
        /// Queued or waiting.
        Pending = "pending",
        /// Lost, and in need of a person's decision.
        Unresolved = "unresolved",
    }
}

impl RunGroup {
    /// Returns the group's statuses. One is repeated where there are fewer than three, to fit one statement.
    pub fn statuses(self) -> [Status; 3] {
        match self {
            Self::Failures => [Status::Failed, Status::TimedOut, Status::Lost],
            Self::Pending => [Status::Queued, Status::Waiting, Status::Waiting],
            Self::Unresolved => [Status::Lost; 3],
        }
    }
}

/// Returns one line on what came of a run, or on what it waits for. `is_markdown` describes the run's output.
pub fn summary(run: &Run, is_markdown: bool) -> String {
    let output = run.output.as_deref().unwrap_or_default();
    match (&run.error, run.reason, run.waits_for) {
        (Some(error), ..) => {
            let (cause, stderr) = error.split_once('\n').unwrap_or((error, ""));
            // A traceback names its cause in its last line. Many checks report theirs on stdout.
            let printed = lines(stderr).next_back().or_else(|| lines(output).next_back());
            one_line_excerpt(cause) + &printed.map(|line| format!(": {line}")).unwrap_or_default()
        }
        (_, Some(reason), _) if run.status == Status::Skipped => {
            let count = (run.count > 1).then(|| format!("{}: ", pluralize(run.count, run.origin.noun())));
            let why = if reason == Reason::Gate { "its gate found nothing to do" } else { reason.why_skipped() };
            count.unwrap_or_default() + why
        }
        (_, Some(Reason::Quiet), _) => "nothing to report".to_owned(),
        (_, Some(Reason::RepeatedAlert), _) => "the same alert as before, which was not sent again".to_owned(),
        (.., Some(wait)) => format!("waits for {}", describe_wait(wait)),
        _ if is_markdown => lines(&without_markup(&start_of(output, MAX_PARSED_CHARS))).next().unwrap_or_default(),
        _ => lines(output).next().unwrap_or_default(),
    }
}

fn without_markup(markdown: &str) -> String {
    let text = |event| match event {
        Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => text,
        Event::End(TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::Item) | Event::HardBreak => "\n".into(),
        Event::SoftBreak => " ".into(),
        _ => "".into(),
    };
    Parser::new(markdown).map(text).fold(String::new(), |all, text| all + &text)
}

/// Returns the lines of `text` that have words, each in a form that fits a list.
fn lines(text: &str) -> impl DoubleEndedIterator<Item = String> {
    let shown = |line| start_of(&one_line_excerpt(&without_terminal_codes(line)), MAX_LINE_CHARS);
    text.split(['\n', '\r']).filter(|line| has_words(line)).map(shown)
}

fn has_words(line: &str) -> bool {
    TERMINAL_CODE.replace_all(line, "").contains(char::is_alphanumeric)
}

fn describe_wait(wait: WaitsFor) -> &'static str {
    match wait {
        WaitsFor::Approval => "your approval or answer",
        WaitsFor::Children => "the tasks that it started",
        WaitsFor::Budget => "the next day's budget",
        WaitsFor::Outage => "a model that is down",
        WaitsFor::Restart => "the restart",
        WaitsFor::Retry => "its next try",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_quiet_run_an_alert_and_a_silence_are_told_from_other_runs() {
        for (status, reason, job, expected) in [
            (Status::Succeeded, None, Some("backup"), ShownAs::Succeeded),
            (Status::Succeeded, None, Some("heartbeat:main"), ShownAs::Alert),
            (Status::Succeeded, Some(Reason::Quiet), Some("heartbeat:main"), ShownAs::Quiet),
            (Status::Succeeded, Some(Reason::RepeatedAlert), Some("heartbeat:main"), ShownAs::Quiet),
            (Status::Succeeded, Some(Reason::Confirmed), Some("heartbeat:main"), ShownAs::Succeeded),
            (Status::Failed, Some(Reason::Silence), Some("nas"), ShownAs::Silent),
            (Status::Failed, Some(Reason::ModelError), Some("heartbeat:main"), ShownAs::Failed),
            (Status::Running, None, None, ShownAs::Running),
        ] {
            assert_eq!(ShownAs::of(status, reason, job), expected);
        }
    }

    #[test]
    fn a_summary_has_the_line_that_says_most() {
        let traceback =
            "exit status 1\nTraceback (most recent call last):\n  File \"a.py\"\n\x1b[31mKeyError: 'x'\x1b[0m\n";
        for (fields, expected) in [
            (json!({"status": "failed", "error": traceback}), "exit status 1: KeyError: 'x'"),
            (
                json!({"status": "failed", "error": "exit status 2", "output": "a\nDISK FULL\n"}),
                "exit status 2: DISK FULL",
            ),
            (json!({"status": "succeeded", "output": "\n\x1b[0m\n---\nAll  copied\nin 3s"}), "All copied"),
            (json!({"status": "succeeded", "reason": "quiet", "output": "HEARTBEAT_OK"}), "nothing to report"),
            (json!({"status": "skipped", "reason": "paused", "count": 3}), "3 slots: Tend was paused"),
            (json!({"status": "queued", "waits_for": "budget"}), "waits for the next day's budget"),
            (json!({"status": "succeeded", "output": "2 * 3 **"}), "2 * 3 **"),
            (json!({"status": "succeeded", "agent": "main", "output": "# All **fine**\nReally"}), "All fine"),
            (json!({"status": "running"}), ""),
        ] {
            let mut run = json!({
                "id": "run_1", "origin": "schedule", "count": 1, "tokens": 0,
                "created_at": "2027-01-01T00:00:00Z", "delivery": "none", "notify": "silent",
            });
            for (key, value) in fields.as_object().unwrap() {
                run[key] = Value::clone(value);
            }
            assert_eq!(summary(&serde_json::from_value(run).unwrap(), fields["agent"].is_string()), expected);
        }
    }
}
