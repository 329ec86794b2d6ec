//! The `after` trigger: which jobs a job follows, and which of their ends count.

pub mod join;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::{
    base::{
        id::RunId,
        string_enum,
        text::{list_first, truncate_middle, unknown_name_message},
    },
    run::{Status, end::RunEnd, input::Input},
};

/// Limits how many jobs one job can follow, because their outputs share the room of one input.
const MAX_UPSTREAMS: usize = 100;
/// The room that the outputs of a join share, which is about what a single upstream job can pass on.
const MAX_JOINED_BYTES: usize = 1024 * 1024;
/// Limits how many runs the source of a join's input names.
const MAX_RUNS_NAMED: usize = 10;

/// The upstream jobs that a job follows, in the form in which they were written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the name of a job, or a list of names")]
pub enum JobNames {
    One(String),
    List(Vec<String>),
}

impl JobNames {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::List(names) => names,
        }
    }

    /// Returns `job "a"`, or `each of the jobs "a", "b"`.
    pub fn describe(&self) -> String {
        match self.names() {
            [name] => format!("job \"{name}\""),
            names => format!("each of the jobs \"{}\"", names.join("\", \"")),
        }
    }

    /// Validates the list itself. `check_upstreams` checks the jobs that it names.
    pub fn check(&self) -> Result<(), String> {
        let (names, mut seen) = (self.names(), BTreeSet::new());
        if names.is_empty() {
            return Err("`after` is empty; name the jobs that this one waits for".to_owned());
        }
        if names.len() > MAX_UPSTREAMS {
            return Err(format!("`after` names {MAX_UPSTREAMS} jobs at most"));
        }
        match names.iter().find(|name| !seen.insert(*name)) {
            Some(name) => Err(format!("`after` names {name:?} twice; keep one")),
            None => Ok(()),
        }
    }
}

/// The command-line flag separates names with commas.
impl From<String> for JobNames {
    fn from(text: String) -> Self {
        match text.contains(',') {
            true => Self::List(text.split(',').map(|name| name.trim().to_owned()).collect()),
            false => Self::One(text),
        }
    }
}

string_enum! {
    /// The outcome of an upstream job that counts for a job with `after`.
    #[derive(Default)]
    pub enum AfterOn {
        #[default]
        Success = "success",
        /// The upstream run succeeded and had a result to deliver.
        Output = "output",
        Failure = "failure",
        /// The upstream run began its work, and ended in any way.
        Always = "always",
    }
}

/// What the end of an upstream run means for a job that follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpstreamEnd {
    /// The run ended as `after_on` asks.
    Counts,
    /// The run ended in the opposite way, so an earlier end of its job no longer counts.
    Revokes,
    Ignored,
}

impl AfterOn {
    /// Judges the end of an upstream run. A run that was skipped, or cancelled before it began, did no work and so
    /// changes nothing.
    pub fn judge(self, run_end: &RunEnd, has_started: bool) -> UpstreamEnd {
        let has_failed = matches!(run_end.status, Status::Failed | Status::TimedOut | Status::Lost);
        let was_cut_short = run_end.status == Status::Cancelled && has_started;
        match self {
            Self::Success | Self::Always if run_end.status == Status::Succeeded => UpstreamEnd::Counts,
            Self::Output if run_end.deliverable_output().is_some() => UpstreamEnd::Counts,
            Self::Failure | Self::Always if has_failed => UpstreamEnd::Counts,
            Self::Always if was_cut_short => UpstreamEnd::Counts,
            Self::Success | Self::Output if has_failed || was_cut_short => UpstreamEnd::Revokes,
            Self::Failure if run_end.status == Status::Succeeded => UpstreamEnd::Revokes,
            _ => UpstreamEnd::Ignored,
        }
    }

    /// Returns the text that an upstream run passes on: its output, after its error if it did not succeed.
    fn text_from(self, run_end: &RunEnd) -> String {
        let output = run_end.output.as_deref().unwrap_or_default();
        match (self, run_end.status) {
            (Self::Output, _) => run_end.deliverable_output().unwrap_or_default().to_owned(),
            (_, Status::Succeeded) => output.to_owned(),
            (_, status) => format!("{}\n{output}", run_end.error.as_deref().unwrap_or(status.as_str())),
        }
    }

    /// Returns the words that come before the upstream jobs in "waits for a success of job …".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Success => "a success of",
            Self::Output => "a result from",
            Self::Failure => "a failure of",
            Self::Always => "the end of",
        }
    }
}

/// An upstream run whose end counts.
pub struct EndedRun<'a> {
    pub job: &'a str,
    pub run: &'a RunId,
    /// This is `None` if the run is no longer kept.
    pub end: Option<RunEnd>,
    /// The chain of jobs that led to the run.
    pub via: Vec<String>,
}

/// Builds the input of the job that follows `ended`. A single run passes its text on as it is. The texts of several
/// each stand under the name of their job, as `tail` prints several files.
pub fn input_for(on: AfterOn, ended: &[EndedRun]) -> Input {
    let text_of = |ended: &EndedRun| match &ended.end {
        Some(end) => on.text_from(end),
        None => format!("[the output of {} is no longer kept]", ended.run),
    };
    let sources: Vec<_> = ended.iter().map(|ended| format!("run {} of job {}", ended.run, ended.job)).collect();
    let source = list_first(&sources, MAX_RUNS_NAMED);
    if let [only] = ended {
        return Input { source, text: text_of(only), via: only.via.clone(), result_of: Some(only.run.clone()) };
    }
    let section = |one: &EndedRun| {
        let text = truncate_middle(&text_of(one), MAX_JOINED_BYTES / ended.len());
        let line_end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        format!("==> {} <==\n{text}{line_end}", one.job)
    };
    // Chains that part and join again would otherwise double the list at each join.
    let mut seen = BTreeSet::new();
    let via = ended.iter().flat_map(|ended| &ended.via).filter(|job| seen.insert(*job)).cloned().collect();
    Input { source, text: ended.iter().map(section).collect(), via, result_of: None }
}

/// Checks that the jobs which `job` follows exist, and that none of them leads back to it. `upstreams_of` returns `None`
/// for a job that does not exist, and `known` lists those that do.
pub fn check_upstreams<'a>(
    job: &str,
    upstreams_of: impl Fn(&str) -> Option<&'a [String]>,
    known: impl Fn() -> Vec<String>,
) -> Result<(), String> {
    let own = upstreams_of(job).unwrap_or_default();
    if let Some(unknown) = own.iter().find(|name| upstreams_of(name).is_none()) {
        return Err(unknown_name_message("job", unknown, known().iter().filter(|name| *name != job)));
    }
    // The search keeps its own stack, because a long chain of jobs would overflow that of the thread.
    let (mut path, mut seen) = (vec![(job, own.iter())], BTreeSet::new());
    while let Some((_, upstreams)) = path.last_mut() {
        match upstreams.next() {
            Some(next) if next == job => {
                let circle: Vec<_> = path.iter().map(|(name, _)| *name).collect();
                return Err(format!("`after` goes round in a circle: {} after {job}", circle.join(" after ")));
            }
            Some(next) if seen.insert(next) => path.push((next, upstreams_of(next).unwrap_or_default().iter())),
            Some(_) => {}
            None => drop(path.pop()),
        }
    }
    Ok(())
}
