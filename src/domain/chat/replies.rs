//! The replies, in Markdown, that Tend gives in a chat without a model.

use std::fmt::Display;

use super::{CommandContext, Speaker, shell_advice::with_chat_commands};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{
            problem::Problem,
            text::{code_block, end_of, pluralize},
        },
        budget::spend::Cost,
        goal::Goal,
        message::{
            attachment::quote_name,
            notice::{Audience, Notice},
            outbox::without_terminal_codes,
            route::Route,
        },
        run::ledger::Run,
        trouble,
    },
};

pub const QUEUE_FULL: &str = "Too many messages are waiting, so your latest get no answer. `/stop` clears the queue.";
pub const NOT_HANDLED: &str = "Tend could not deal with that message, and did nothing for it. The owner is told why.";
pub const SESSION_RESET: &str = "This conversation starts afresh.";
pub const SESSION_BUSY: &str = "A turn is still running here. `/stop` ends it.";

/// Limits how many tasks `/tasks` lists, to keep the reply short.
pub const MAX_TASKS_SHOWN: usize = 10;
/// Limits the output that `/logs` shows, so that it fits one message on any channel.
const LOG_CHARS: usize = 1500;

/// The facts that `/status` reports, including those that the speaker may not see.
#[derive(Debug, Default)]
pub struct StatusFacts {
    pub troubles: trouble::Facts,
    pub enabled_jobs: i64,
    pub running_runs: i64,
    /// The number of runs that are queued or parked.
    pub queued_runs: i64,
    pub goals: Vec<Goal>,
    /// The job that is due next, and its due time.
    pub next_slot: Option<(String, Timestamp)>,
}

/// Returns the reply to `/status`. Private causes are shown only to an owner, in a session that is not a shared chat's.
pub fn status(mut facts: StatusFacts, CommandContext { session, by, catalog, now }: CommandContext) -> String {
    if !by.is_owner || session.is_chat() {
        facts.troubles.redact_private_text();
    }
    let mut lines = vec![match &trouble::list(&facts.troubles, now)[..] {
        [] => "All is well.".to_owned(),
        troubles => format!("This needs you:\n{}\n", trouble::as_markdown(troubles)),
    }];
    let jobs = pluralize(facts.enabled_jobs, "job");
    lines.push(format!("{jobs} scheduled, {} running, {} queued.", facts.running_runs, facts.queued_runs));
    // A goal's objective is private, so the speaker sees only the goals that they may control.
    let goals = facts.goals.iter().filter(|goal| by.can_control_goal(goal, session, catalog));
    lines.extend(goals.map(|goal| format!("{} is {}.", goal.subject(), goal.status)));
    lines.extend(facts.next_slot.map(|(job, at)| format!("Next: `{job}`, {}.", at.relative_to(now))));
    lines.join("\n")
}

/// Returns the reply to `/tasks`.
pub fn tasks(open: &[Run], now: Timestamp) -> String {
    let line = |run: &Run| {
        format!("- `{}` is {}, from {} (`{}`)", run.label(), run.status, run.created_at.relative_to(now), run.id)
    };
    if open.is_empty() { "No task is open.".to_owned() } else { open.iter().map(line).collect::<Vec<_>>().join("\n") }
}

/// Returns the reply to `/jobs`, from a line for each job whose name contains `word`.
pub fn jobs(lines: Vec<String>, has_more: bool, word: &str) -> String {
    match (lines.is_empty(), has_more) {
        (true, _) if word.is_empty() => "There are no jobs.".to_owned(),
        (true, _) => format!("No job has {} in its name.", quote_name(word)),
        (false, true) => lines.join("\n") + "\n\nThere are more. Add a part of a name to narrow the list.",
        (false, false) => lines.join("\n"),
    }
}

/// Returns the reply to `/logs`. A run that has printed nothing, such as a turn, shows its answer or its error.
pub fn logs(run: &Run, printed: &str, now: Timestamp) -> String {
    let started = run.started_at.unwrap_or(run.created_at).relative_to(now);
    let head = format!("`{}` {}, from {started} (`{}`).", run.label(), run.status.describe(), run.id);
    let texts = [Some(printed), run.output.as_deref(), run.error.as_deref()];
    match texts.into_iter().flatten().find(|text| !text.trim().is_empty()) {
        Some(text) => format!("{head}\n{}", code_block(&end_of(without_terminal_codes(text).trim_end(), LOG_CHARS))),
        None => format!("{head} It has printed nothing."),
    }
}

/// What one job, or one day, has used.
pub struct UsageLine {
    pub name: String,
    pub tokens: i64,
    pub cost: Option<Cost>,
}

/// Returns the reply to `/usage`, which names the first `max_jobs` of those that have used the most today.
pub fn usage(
    today: &[UsageLine],
    max_jobs: usize,
    month: &[UsageLine],
    budgets: impl Iterator<Item = String>,
) -> String {
    let total = |lines: &[UsageLine]| {
        let tokens: i64 = lines.iter().map(|line| line.tokens).sum();
        let cost = lines.iter().filter_map(|line| line.cost).reduce(|sum, cost| Cost(sum.0 + cost.0));
        format!("{tokens} tokens{}", cost.map(|cost| format!(", cost {cost}")).unwrap_or_default())
    };
    let by_job = today.chunks(1).take(max_jobs).map(|job| format!("- `{}`: {}\n", job[0].name, total(job)));
    let budgets: String = budgets.map(|budget| format!("\nNow {budget}.")).collect();
    format!("Today: {}.\n{}\nThe last 30 days: {}.{budgets}", total(today), by_job.collect::<String>(), total(month))
}

/// Turns a refusal into the reply if the command came from a chat. On the command line, it stays an error.
pub fn refusal(problem: Problem, by: &Speaker) -> Result<String, Problem> {
    if by.chat.is_none() {
        return Err(problem);
    }
    Ok(with_chat_commands(&format!("That cannot be done: {problem}"), by))
}

/// Returns the reply to `/stop`, from how many turns and tasks it cancelled and the report on the goal that it paused.
pub fn stopped(turns: usize, tasks: usize, goal_report: Option<String>) -> String {
    let counts = [(turns, "turn"), (tasks, "task")].into_iter().filter(|&(count, _)| count > 0);
    let counts: Vec<_> = counts.map(|(count, noun)| pluralize(count as i64, noun)).collect();
    let stopped = (!counts.is_empty()).then(|| format!("Stopped {}.", counts.join(" and ")));
    let lines: Vec<_> = stopped.into_iter().chain(goal_report).collect();
    if lines.is_empty() { "Nothing is running here.".to_owned() } else { lines.join("\n") }
}

/// Returns the notice that tells the owner why a message was answered with `NOT_HANDLED`.
pub fn not_handled_notice(chat: &Route, error: &impl Display) -> Notice {
    Notice::new(Audience::Owner, format!("A message from {chat} was passed over: {error}.\nSee `tend doctor`."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        calendar::TimeDelta,
        domain::{
            chat::Speaker,
            fixtures::{self, NOW, OWNER_CHAT, guest_in, owner_in, session},
        },
    };

    fn status_for(facts: StatusFacts, by: &Speaker, from: &str) -> String {
        status(facts, CommandContext { session: &session(from), by, catalog: &fixtures::catalog(), now: NOW })
    }

    #[test]
    fn status_lists_the_counts_the_goals_and_the_next_slot() {
        let busy = StatusFacts {
            enabled_jobs: 1,
            running_runs: 2,
            queued_runs: 3,
            goals: vec![fixtures::goal().goal],
            next_slot: Some(("brief".to_owned(), NOW + TimeDelta::minutes(5))),
            ..StatusFacts::default()
        };
        for (facts, expected) in [
            (StatusFacts::default(), "All is well.\n0 jobs scheduled, 0 running, 0 queued."),
            (
                busy,
                "All is well.\n1 job scheduled, 2 running, 3 queued.\nGoal goal_1 (\"Ship it\") is active.\n\
                 Next: `brief`, in 5m.",
            ),
        ] {
            assert_eq!(status_for(facts, &Speaker::operator(), "main/main"), expected);
        }
    }

    #[test]
    fn status_keeps_private_causes_and_objectives_from_those_who_may_not_see_them() {
        for (by, from, sees_cause, sees_goal) in [
            (Speaker::operator(), "main/main", true, true),
            (owner_in(OWNER_CHAT), "main/main", true, true),
            (owner_in("team:7"), "main/team:7", false, true),
            (owner_in("team:7"), "other/main", true, false),
            (guest_in("team:7"), "main/team:7", false, false),
            (guest_in("team:7"), "other/main", false, false),
        ] {
            let troubles = trouble::Facts { config_errors: vec!["a bad token".to_owned()], ..Default::default() };
            let facts = StatusFacts { troubles, goals: vec![fixtures::goal().goal], ..StatusFacts::default() };
            let reply = status_for(facts, &by, from);
            assert!(reply.starts_with("This needs you:\n- The saved config is refused"), "{reply}");
            assert_eq!(
                (reply.contains("a bad token"), reply.contains("Ship it")),
                (sees_cause, sees_goal),
                "{by:?} in {from}"
            );
        }
    }

    #[test]
    fn tasks_names_each_open_run_by_its_job_or_its_origin() {
        let run = |job: Option<&str>| -> Run {
            let run = json!({
                "id": "run_1", "origin": "task", "job": job, "status": "running", "count": 1, "tokens": 0,
                "created_at": NOW - TimeDelta::minutes(5), "delivery": "none", "notify": "silent",
            });
            serde_json::from_value(run).unwrap()
        };
        for (open, expected) in [
            (vec![], "No task is open."),
            (
                vec![run(Some("brief")), run(None)],
                "- `brief` is running, from 5m ago (`run_1`)\n- `task` is running, from 5m ago (`run_1`)",
            ),
        ] {
            assert_eq!(tasks(&open, NOW), expected);
        }
    }

    #[test]
    fn stop_reports_only_what_it_stopped() {
        for (turns, tasks, goal_report, expected) in [
            (0, 0, None, "Nothing is running here."),
            (1, 0, None, "Stopped 1 turn."),
            (2, 1, None, "Stopped 2 turns and 1 task."),
            (0, 0, Some("The goal is paused."), "The goal is paused."),
            (0, 2, Some("The goal is paused."), "Stopped 2 tasks.\nThe goal is paused."),
        ] {
            assert_eq!(stopped(turns, tasks, goal_report.map(str::to_owned)), expected);
        }
    }

    #[test]
    fn a_refusal_is_a_reply_in_a_chat_and_an_error_on_the_command_line() {
        for (by, expected) in
            [(guest_in("team:7"), Some("That cannot be done: it has ended")), (Speaker::operator(), None)]
        {
            assert_eq!(refusal(Problem::conflict("it has ended"), &by).ok().as_deref(), expected);
        }
    }
}
