//! An agent's heartbeat: its settings, its wakes, its last alert, and its scratch, which is the checklist that each
//! heartbeat works through.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::{CommandLine, JobSpec};
use crate::{
    calendar::{ActiveHours, At, TimeDelta, Timestamp},
    domain::{
        agent::quiet::QuietMode,
        base::session_key::MAIN,
        run::{NewRun, Origin, display::HEARTBEAT_PREFIX, gate::GateOn, plan::Plan, turn::request::Reasoning},
    },
};

/// Limits the size of a scratch, because all of it is sent in every heartbeat's request.
pub const MAX_SCRATCH_BYTES: usize = 256 * 1024;
/// How long a wake is delayed, so that events that arrive together are handled in one turn.
const WAKE_MERGE_WINDOW: TimeDelta = TimeDelta::from_millis(250);
/// The default for how much text may accompany the quiet token in a reply that still counts as quiet. Heartbeats run
/// all day, and models like to list what they checked before they write the token.
const ACK_MAX_CHARS: usize = 300;
/// How long an alert that is identical to the previous one is suppressed.
const REPEATED_ALERT_WINDOW: TimeDelta = TimeDelta::hours(24);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HeartbeatSpec {
    pub enabled: bool,
    pub every: TimeDelta,
    pub start: Option<At>,
    pub active_hours: Option<ActiveHours>,
    pub timezone: Option<String>,
    pub prompt: Option<String>,
    pub gate: Option<CommandLine>,
    pub gate_on: Option<GateOn>,
    pub model: Option<String>,
    pub reasoning: Option<Reasoning>,
    pub session: String,
    pub isolated: bool,
    pub light_context: bool,
    pub to: Option<String>,
    pub quiet: QuietMode,
    pub ack_max_chars: usize,
}

impl Default for HeartbeatSpec {
    fn default() -> Self {
        Self {
            enabled: true,
            every: TimeDelta::minutes(30),
            start: None,
            active_hours: None,
            timezone: None,
            prompt: None,
            gate: None,
            gate_on: None,
            model: None,
            reasoning: None,
            session: MAIN.to_owned(),
            isolated: false,
            light_context: false,
            to: None,
            quiet: QuietMode::default(),
            ack_max_chars: ACK_MAX_CHARS,
        }
    }
}

impl HeartbeatSpec {
    pub fn as_job(&self, agent: &str) -> JobSpec {
        JobSpec {
            enabled: Some(self.enabled),
            every: Some(self.every),
            start: self.start,
            active_hours: self.active_hours,
            timezone: self.timezone.clone(),
            prompt: self.prompt.clone(),
            gate: self.gate.clone(),
            gate_on: self.gate_on,
            agent: Some(agent.to_owned()),
            model: self.model.clone(),
            reasoning: self.reasoning,
            session: Some(self.session.clone()),
            light_context: Some(self.light_context),
            to: self.to.clone(),
            quiet: Some(self.quiet),
            ..JobSpec::default()
        }
    }
}

pub fn job_name(agent: &str) -> String {
    format!("{HEARTBEAT_PREFIX}{agent}")
}

impl NewRun {
    /// Creates a wake. It is delayed briefly so that other wakes can merge with it, and is listed in the history of its
    /// agent's heartbeat.
    pub fn wake(plan: Plan, now: Timestamp) -> Self {
        let job = plan.turn().map(|turn| job_name(&turn.agent));
        Self { job, not_before: now + WAKE_MERGE_WINDOW, ..Self::new(Origin::Wake, plan) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Scratch {
    pub text: String,
    /// A number that increases each time the scratch is replaced. It is 0 until the scratch is first written.
    pub revision: i64,
}

impl Scratch {
    pub fn check_size(text: impl AsRef<[u8]>) -> Result<(), String> {
        match text.as_ref().len() {
            0..=MAX_SCRATCH_BYTES => Ok(()),
            _ => Err(format!("a scratch holds at most {} KiB; shorten it", MAX_SCRATCH_BYTES / 1024)),
        }
    }

    /// Returns whether the scratch contains only headings, comments, empty list items and code fences.
    pub fn is_blank(&self) -> bool {
        let mut pieces = self.text.split("<!--");
        let first = pieces.next().unwrap_or_default();
        let rest = pieces.map(|piece| piece.split_once("-->").map_or(piece, |(_comment, after)| after));
        let text: String = std::iter::once(first).chain(rest).collect();
        let mut is_in_code = false;
        text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).all(|line| {
            is_in_code ^= is_code_fence(line);
            is_code_fence(line)
                || is_in_code && (line.starts_with('#') || line.starts_with("//"))
                || is_blank_line(line)
        })
    }
}

/// Returns whether `line` is a Markdown code fence, which may be followed by a one-word language name.
fn is_code_fence(line: &str) -> bool {
    let language = line.trim_start_matches(['`', '~']).trim_start();
    (line.starts_with("```") || line.starts_with("~~~")) && language.chars().all(|c| c.is_ascii_alphanumeric())
}

fn is_blank_line(line: &str) -> bool {
    let is_heading = line.starts_with('#') && line.trim_start_matches('#').starts_with(char::is_whitespace);
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let item = unnumbered.strip_prefix(['.', ')']).unwrap_or(line).replace("[x]", "").replace("[X]", "");
    is_heading || line.starts_with("[//]:") || item.chars().all(|c| c.is_whitespace() || "#-*+_=[]>".contains(c))
}

/// The most recent alert that an agent's heartbeat sent.
#[derive(Debug)]
pub struct LastAlert {
    pub text: String,
    pub at: Timestamp,
}

impl LastAlert {
    pub fn is_repeated_by(&self, text: &str, now: Timestamp) -> bool {
        self.text == text && (now - self.at).abs() < REPEATED_ALERT_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scratch_is_blank_until_it_asks_for_something() {
        for (text, blank) in [
            ("", true),
            ("\u{feff}# Checklist\r\n\r\n- [ ]\r\n* \r\n1.\r\n- [x]\r\n---\r\n", true),
            ("<!-- one\n- two -->\n## Daily <!-- three -->", true),
            ("```markdown\n# Keep this empty to skip the call.\n\n#Add tasks below.\n```\n", true),
            ("~~~\n<!-- none yet -->\n// nor here\n~~~\n>\n[//]: # (later)", true),
            ("```\n# Daily\nlook at the disk\n```", false),
            ("```df -h```", false),
            ("```\n```\n#backups are done?", false),
            ("# Checklist\n- [ ] look at the disk", false),
            ("#backups are done?", false),
            ("<!-- never closed\n- look at the disk", false),
            ("- 检查磁盘", false),
            ("112", false),
        ] {
            assert_eq!(Scratch { text: text.to_owned(), revision: 1 }.is_blank(), blank, "{text:?}");
        }
    }

    #[test]
    fn the_same_alert_is_news_again_after_a_day() {
        let last = LastAlert { text: "disk".to_owned(), at: Timestamp::default() };
        assert!(last.is_repeated_by("disk", last.at + TimeDelta::hours(23)));
        assert!(!last.is_repeated_by("disk", last.at + TimeDelta::hours(24)));
        assert!(!last.is_repeated_by("mail", last.at));
    }
}
