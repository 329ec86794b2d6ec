//! The commands for diagnosis: `why`, `doctor`, `tasks audit` and `logs`.

use comfy_table::Color;
use reqwest::Method;

use super::log_follower;
use crate::{
    api::wire::Page,
    cli::{
        CliResult, Context,
        ui::screen::{cell, or_dash, relative, table},
    },
    diagnose::{DoctorOptions, Finding, Level, Report},
    domain::base::{
        problem::{Problem, ProblemCode},
        text::printable,
    },
    explain::Explanation,
    gateway,
    log_buffer::Line,
};

#[derive(clap::Args)]
pub struct Logs {
    /// Keep printing new lines, across restarts, until the gateway stops
    #[arg(long, short)]
    follow: bool,
    /// Start this many lines back
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
}

pub async fn why(context: &Context, subject: &str) -> CliResult {
    let mut explanation: Explanation = context.client()?.get(&["why", subject]).await?;
    if context.has_state_dir_flag {
        explanation.next +=
            &format!(" --state-dir '{}'", context.paths.state.display().to_string().replace('\'', r"'\''"));
    }
    context.screen.show(&explanation, |Explanation { sentences, next, .. }| {
        printable(&format!("{}\n\nNext: {next}", sentences.join("\n")))
    })
}

pub async fn audit(context: &Context) -> CliResult {
    let Page { items, .. } = context.client()?.get(&["tasks", "audit"]).await?;
    context.screen.list(
        &items,
        "Nothing needs a look.",
        ["ID", "JOB", "SINCE", "FINDING", "NEXT"],
        |finding: &Finding| {
            [
                cell(&finding.id),
                or_dash(finding.job.as_ref()),
                cell(relative(finding.since)),
                cell(&finding.text),
                cell(&finding.next),
            ]
        },
    )
}

/// Runs the doctor's checks, in this process if no gateway is running. A running gateway does the checks itself,
/// because it may be the only process that has the config's secrets.
pub async fn doctor(context: &Context, options: DoctorOptions) -> CliResult {
    let report: Report = match async { context.client()?.send(Method::POST, &["doctor"], &options).await }.await {
        Err(problem) if problem.code == ProblemCode::NoGateway => gateway::run_doctor(&context.paths, options).await?,
        report => report?,
    };
    context.screen.show(&report, |report| {
        let rows = report.checks.iter().map(|check| {
            let colour = match check.level {
                Level::Problem => Color::Red,
                Level::Warning => Color::Yellow,
                Level::Fixed | Level::Ok => Color::Green,
            };
            let next = check.next.as_ref().map(|next| format!("\nNext: {next}")).unwrap_or_default();
            [cell(check.level).fg(colour), cell(&check.area), cell(format!("{}{next}", check.text))]
        });
        table(None, rows)
    })?;
    match report {
        Report { ok: true, .. } => Ok(()),
        Report { config_error: Some(_), .. } => Err(Problem::new(ProblemCode::BadConfig, "the config is invalid")),
        _ => Err(Problem::failed("there are problems to see to")),
    }
}

impl Logs {
    pub async fn run(self, context: &Context) -> CliResult {
        let shown = self.show(context).await;
        let (file, start) = (context.paths.log(), context.paths.start_command());
        shown.map_err(|problem| match problem.code {
            ProblemCode::NoGateway if file.exists() => {
                problem.hint(format!("Start one with `{start}`. The last one's log is in {}.", file.display()))
            }
            _ => problem,
        })
    }

    async fn show(&self, context: &Context) -> CliResult {
        let (client, screen, query) = (context.client()?, context.screen, [("limit", self.limit)]);
        let render = |Line { at, level, text }: &Line| printable(&format!("{at} {level:>5} {text}\n"));
        if !self.follow {
            let Page { items, .. } = client.get_with(&["logs"], &query).await?;
            return screen.show(&items, |lines| lines.iter().map(render).collect());
        }
        log_follower::follow(context, self.limit, render).await
    }
}
