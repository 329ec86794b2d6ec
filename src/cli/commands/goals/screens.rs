//! Formats goals, their events and their attempts.

use comfy_table::{Cell, Color};

use crate::{
    api::wire::{Goal, GoalDetail, GoalView},
    cli::{
        CliResult, Context,
        commands::runs::paragraphs,
        ui::screen::{cell, excerpt, fields, or_dash, relative, table},
    },
    clock,
    domain::{
        base::{StringEnum, text::printable},
        goal::{self, GoalAttempt, GoalEvent, GoalStatus},
    },
};

pub fn list(context: &Context, goals: &Vec<GoalView>) -> CliResult {
    context.screen.list(
        goals,
        "No goals.",
        ["ID", "STATUS", "SCORE", "TURNS", "OBJECTIVE", "NOW"],
        |GoalView { goal, execution }| {
            [
                cell(&goal.id),
                status(goal),
                or_dash(goal.score.map(|score| format!("{score:.2}"))),
                cell(format!("{}/{}", goal.turns_used, goal.budget.turns)),
                cell(excerpt(&goal.objective)),
                cell(excerpt(&execution.describe(clock::now()))),
            ]
        },
    )
}

pub fn describe(GoalDetail { view: GoalView { goal, execution }, answer, evidence }: &GoalDetail) -> String {
    let domain_goal = goal::Goal::from(goal.clone());
    let head = fields([
        ("goal", Some(cell(&goal.id))),
        ("objective", Some(cell(&goal.objective))),
        ("status", Some(status(goal))),
        (if goal.status == GoalStatus::Active { "now" } else { "why" }, Some(cell(execution.describe(clock::now())))),
        ("run", execution.run.as_ref().map(cell)),
        ("session", Some(cell(&goal.session))),
        ("folder", goal.workspace.as_ref().map(|path| cell(path.display()))),
        ("route", goal.route.as_ref().map(cell)),
        ("set", Some(cell(format!("{} by {}", relative(goal.created_at), goal.creator)))),
        ("deadline", goal.budget.until.map(|at| cell(format!("{at} ({})", relative(at))))),
        ("score", goal.score.map(|score| cell(format!("{score:.2}")))),
        ("used", Some(cell(domain_goal.usage_summary()))),
    ]);
    let part =
        |title: &str, text: &str| if text.is_empty() { String::new() } else { printable(&format!("{title}\n{text}")) };
    let steps = evidence.iter().map(|seen| {
        [cell(seen.step), cell(&seen.run), cell(excerpt(&seen.record.call)), cell(excerpt(&seen.record.result))]
    });
    paragraphs([
        head,
        part("Checklist:", &domain_goal.checklist().join("\n")),
        part("Gap:", goal.gap.as_deref().unwrap_or_default()),
        part("The agent's last answer:", answer),
        table(Some(["STEP", "RUN", "EVIDENCE", "RESULT"]), steps),
    ])
}

pub fn events(context: &Context, events: &Vec<GoalEvent>) -> CliResult {
    let row = |event: &GoalEvent| [cell(relative(event.at)), cell(event.kind), cell(&event.text)];
    context.screen.list(events, "No events.", ["WHEN", "EVENT", "WHAT"], row)
}

pub fn attempts(context: &Context, attempts: &Vec<GoalAttempt>) -> CliResult {
    let header = ["RUN", "PART", "ATTEMPT", "STARTED", "END", "CHECKPOINT", "REPLAY", "DECISION"];
    context.screen.list(attempts, "No attempts.", header, |GoalAttempt { run, part, attempt, replay_safety }| {
        [
            cell(run),
            cell(part),
            cell(attempt.number),
            cell(relative(attempt.started_at)),
            or_dash(attempt.finish_reason),
            or_dash(attempt.checkpoint),
            cell(replay_safety),
            or_dash(attempt.decision),
        ]
    })
}

fn status(Goal { status, reason, .. }: &Goal) -> Cell {
    cell(reason.map_or_else(|| status.to_string(), |reason| format!("{status} ({})", reason.spaced()))).fg(match status
    {
        GoalStatus::Completed => Color::Green,
        GoalStatus::Active => Color::Cyan,
        GoalStatus::Paused | GoalStatus::Abandoned => Color::Yellow,
        GoalStatus::Exhausted => Color::Red,
    })
}
