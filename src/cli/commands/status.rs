//! `tend status`, which prints one screen with any trouble first, and `tend dashboard`.

use comfy_table::Color;

use crate::{
    api::wire::{GatewayStatus, GoalView, Overview, SignInLink},
    cli::{
        CliResult, Context,
        ui::screen::{cell, fields, relative},
    },
    clock,
    domain::{
        base::text::{one_line_excerpt, pluralize},
        goal::GoalStatus,
        trouble::{self, Trouble},
    },
};

pub async fn show(context: &Context) -> CliResult {
    context.screen.show(&context.client()?.get(&["status"]).await?, |status: &GatewayStatus| {
        let Overview { jobs, runs, messages, running, next, goals, .. } = &status.overview;
        let GatewayStatus { state, version, pid, started_at, config, listen, .. } = status;
        let running = running.iter().map(|run| {
            let since = run.started_at.map(relative).unwrap_or_default();
            format!("\n{} {}, started {since}", run.label(), run.id)
        });
        let next = next
            .iter()
            .filter(|_| status.scheduler_enabled)
            .map(|slot| format!("\n{} {}", slot.job, relative(slot.at)));
        let listen = listen.map(|address| format!(", on {address}")).unwrap_or_default();
        let lines = [
            (
                "gateway",
                format!("{state}, version {version}, process {pid}{listen}, started {}", relative(*started_at)),
            ),
            ("config", config.as_ref().map_or_else(|| "none".to_owned(), |path| path.display().to_string())),
            (
                "schedule",
                format!(
                    "{} scheduled, {} disabled{}",
                    pluralize(jobs.enabled, "job"),
                    jobs.disabled,
                    next.collect::<String>()
                ),
            ),
            (
                "work",
                format!(
                    "{} running, {} queued{}",
                    runs.running,
                    runs.queued + runs.waiting,
                    running.collect::<String>()
                ),
            ),
            ("delivery", format!("{} pending", pluralize(messages.pending, "message"))),
        ];
        // While the database is unreachable, only the first two lines are known.
        let lines = lines.into_iter().take(if status.database.is_some() && status.cluster.gateways.is_empty() {
            2
        } else {
            usize::MAX
        });
        let peers =
            status.cluster.gateways.iter().map(|peer| format!("\n{}", peer.describe(status.now, clock::real_now())));
        let shared = status.database.as_ref().map(|database| {
            ("gateways", format!("this is {}, on the {database}{}", status.name, peers.collect::<String>()))
        });
        let lines = lines.chain(shared);
        let trouble = trouble::shortened(&status.trouble_list).into_iter().map(|Trouble { text, next, .. }| {
            let line = next.into_iter().fold(text, |text, next| format!("{text}: {next}"));
            ("trouble", Some(cell(line).fg(Color::Red)))
        });
        let failed_restart = status.restart_error.as_ref().map(|error| format!("The last restart failed: {error}"));
        let warnings = failed_restart
            .iter()
            .chain(&status.config_warnings)
            .map(|line| ("warning", Some(cell(line).fg(Color::Yellow))));
        let goals = goals.iter().map(|GoalView { goal, execution }| {
            let line =
                format!("{} is {}: {}", goal.id, goal.status, one_line_excerpt(&execution.describe(clock::now())));
            ("goal", Some(cell(line).fg(if goal.status == GoalStatus::Paused { Color::Yellow } else { Color::Reset })))
        });
        fields(trouble.chain(warnings).chain(lines.map(|(label, text)| (label, Some(cell(text))))).chain(goals))
    })
}

pub async fn dashboard(context: &Context) -> CliResult {
    let link: SignInLink = context.client()?.post(&["sign-in-links"]).await?;
    context.screen.note(format!("Open this link. It works once, and expires {}.", relative(link.expires_at)));
    context.screen.show(&link, |link| link.url.clone())
}
