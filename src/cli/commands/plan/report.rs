//! Lays out a forecast for the terminal, with what needs attention first.

use std::path::Path;

use super::timeline;
use crate::{
    calendar::Zone,
    cli::ui::screen::{cell, or_dash, table},
    domain::{
        base::text::{pluralize, printable, start_of},
        forecast::{
            Forecast, JobForecast,
            findings::{self, local_time},
            timeline::Grid,
        },
    },
};

/// Without `--all`, each list is cut after this many entries.
const MAX_ROWS: usize = 25;
const TRIGGER_CHARS: usize = 30;

pub struct Report<'a> {
    pub forecast: &'a Forecast,
    pub file: &'a Path,
    pub zone: &'a Zone,
    pub grid: Grid,
    pub width: usize,
    pub shows_all: bool,
}

impl Report<'_> {
    pub fn render(&self) -> String {
        let Self { forecast, zone, .. } = *self;
        let jobs = forecast.jobs_by_urgency();
        let summary = format!(
            "{} has {} and {} from {} to {} ({}).",
            self.file.display(),
            pluralize(jobs.len() as i64, "job"),
            pluralize(jobs.iter().map(|job| job.slots).sum::<i64>(), "slot"),
            local_time(forecast.from, zone),
            local_time(forecast.until, zone),
            forecast.zone,
        );
        let changes =
            forecast.changes.as_ref().map(|changes| match findings::changes(forecast, changes, self.shows_all) {
                lines if lines.is_empty() => vec!["None.".to_owned()],
                lines => lines,
            });
        let sections = [
            self.wrap(&summary, ""),
            self.section("Changes from the running config", &changes.unwrap_or_default()),
            self.section("Needs attention", &forecast.findings(zone)),
            self.timeline(&jobs),
            self.job_table(&jobs),
            self.section("Spend", &forecast.spend_in_words(zone)),
            self.section("Notes", &forecast.notes),
        ];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn timeline(&self, jobs: &[&JobForecast]) -> String {
        let working: Vec<_> = jobs.iter().copied().filter(|job| job.has_work()).collect();
        if working.is_empty() {
            return String::new();
        }
        let (shown, more) = self.first_of(&working);
        let chart = timeline::draw(self.forecast, shown, self.grid, self.zone, self.width);
        format!("Timeline\n{chart}{more}{}", self.wrap(&timeline::legend(self.grid), "  "))
    }

    fn job_table(&self, jobs: &[&JobForecast]) -> String {
        let row = |job: &&JobForecast| {
            let spend = |amount: Option<String>| match job.tokens {
                _ if !job.calls_model => cell("-"),
                None => cell("unknown"),
                Some(_) => or_dash(amount),
            };
            let trigger = match job.disabled_reason {
                Some(reason) => format!("disabled ({reason})"),
                None => start_of(&job.trigger, TRIGGER_CHARS),
            };
            [
                cell(&job.name),
                cell(trigger),
                cell(job.slots),
                or_dash(job.runs),
                or_dash(job.duration.map(|duration| duration.rounded())),
                spend(job.tokens.map(|tokens| tokens.to_string())),
                spend(job.cost.map(|cost| cost.to_string())),
                cell(job.based_on_runs),
            ]
        };
        let header = ["JOB", "TRIGGER", "SLOTS", "RUNS", "TAKES", "TOKENS", "COST", "PAST RUNS"];
        let (shown, more) = self.first_of(jobs);
        if shown.is_empty() { String::new() } else { format!("{}\n{more}", table(Some(header), shown.iter().map(row))) }
    }

    fn section(&self, title: &str, lines: &[String]) -> String {
        if lines.is_empty() {
            return String::new();
        }
        let (shown, more) = self.first_of(lines);
        format!("{title}\n{}{more}", shown.iter().map(|line| self.wrap(line, "  ")).collect::<String>())
    }

    /// Returns the entries to show, and a line about the others if there are any.
    fn first_of<'t, T>(&self, entries: &'t [T]) -> (&'t [T], String) {
        match entries.split_at_checked(MAX_ROWS) {
            Some((shown, others)) if !self.shows_all && !others.is_empty() => {
                (shown, format!("  … and {} more; see --all\n", others.len()))
            }
            _ => (entries, String::new()),
        }
    }

    /// Breaks a text into lines that fit the width. The lines after the first are indented twice as far.
    fn wrap(&self, text: &str, indent: &str) -> String {
        let (mut wrapped, mut line) = (String::new(), indent.to_owned());
        for word in printable(text).split_whitespace() {
            if line.trim().is_empty() {
                line += word;
            } else if line.chars().count() + 1 + word.chars().count() > self.width {
                wrapped += &format!("{line}\n");
                line = format!("{indent}{indent}{word}");
            } else {
                line += &format!(" {word}");
            }
        }
        format!("{wrapped}{line}\n")
    }
}
