//! Tests of the rules of `/goal`.

use super::*;
use crate::domain::{
    fixtures::{self, NOW, OWNER_CHAT, guest_in, owner_in, session},
    goal::ExecutionState,
    message::notice::{Audience, Notice},
};

const HERE: &str = "main/team:7";

/// Calls `rule` for a command that `by` gave in the session `HERE`.
fn ask<T>(by: &Speaker, rule: impl FnOnce(CommandContext) -> T) -> T {
    rule(CommandContext { session: &session(HERE), by, catalog: &fixtures::catalog(), now: NOW })
}

fn candidate(id: &str, of: &str, route: Option<&str>, is_open: bool) -> GoalCandidate {
    GoalCandidate { id: id.parse().unwrap(), session: session(of), route: route.map(Route::from), is_open }
}

#[test]
fn anyone_may_set_and_steer_a_goal_but_only_the_owner_extends_one() {
    let (guest, owner, operator) = (guest_in("team:7"), owner_in("team:7"), Speaker::operator());
    for (text, by, expected) in [
        ("tidy the docs", &guest, "set by bob on team, reporting to team:7"),
        ("tidy the docs", &operator, "set by the operator, reporting to phone:1"),
        ("", &guest, "None on None"),
        ("pause goal_1", &guest, r#"Some(Pause) on Some("goal_1")"#),
        ("resume use main", &guest, r#"Some(Resume { note: Some("use main") }) on None"#),
        ("clear", &guest, "Some(Abandon) on None"),
        ("extend", &guest, "only the owner raises a budget"),
        ("extend", &owner, "20 more turns and 200 more calls"),
        ("help", &guest, USAGE),
    ] {
        let outcome = match ask(by, |context| interpret(&GoalCommand::parse(text), context)) {
            Ok(GoalRequest::Set(update)) => {
                format!("set by {}, reporting to {}", update.goal.creator, update.goal.route.unwrap())
            }
            Ok(GoalRequest::Act { action: Some(GoalAction::Extend(more)), .. }) => {
                format!("{} more turns and {} more calls", more.turns, more.calls)
            }
            Ok(GoalRequest::Act { named, action }) => format!("{action:?} on {:?}", named.map(|id| id.to_string())),
            Ok(GoalRequest::Reply(reply)) => reply.to_owned(),
            Err(problem) => problem.message,
        };
        assert_eq!(outcome, expected, "/goal {text}");
    }
}

#[test]
fn a_command_means_the_sessions_open_goal_then_one_that_reports_here_then_the_newest() {
    let (guest, owner, operator) = (guest_in("team:7"), owner_in("team:7"), Speaker::operator());
    let own = |is_open| candidate("goal_own", HERE, None, is_open);
    let reporting = |id, is_open| candidate(id, "main/work", Some("team:7"), is_open);
    let several = "more than one goal reports here, such as goal_b and goal_a\nName one, as in `/goal pause goal_b`.";
    for (candidates, named, by, expected) in [
        (vec![], None, &owner, Ok(None)),
        (vec![reporting("goal_b", true), reporting("goal_a", true), own(true)], None, &owner, Ok(Some("goal_own"))),
        (vec![own(false), reporting("goal_a", true)], None, &owner, Ok(Some("goal_a"))),
        (vec![reporting("goal_a", true), own(false)], None, &guest, Ok(Some("goal_own"))),
        (vec![reporting("goal_a", false), own(false)], None, &owner, Ok(Some("goal_a"))),
        (vec![reporting("goal_b", true), own(false), reporting("goal_a", true)], None, &owner, Err(several)),
        (vec![reporting("goal_b", true), reporting("goal_a", true)], Some("goal_a"), &owner, Ok(Some("goal_a"))),
        (vec![own(true)], Some("goal_a"), &owner, Ok(None)),
        // A goal without a route does not report to the command line.
        (vec![candidate("goal_a", "main/work", None, true)], None, &operator, Ok(None)),
    ] {
        let named = named.map(|id| id.parse::<GoalId>().unwrap());
        let found = ask(by, |context| find_target(&candidates, named.as_ref(), context));
        let found = found.map(|goal| goal.map(|goal| goal.id.to_string())).map_err(|problem| problem.to_string());
        assert_eq!(found, expected.map(|id| id.map(str::to_owned)).map_err(str::to_owned), "{candidates:?}");
    }
}

#[test]
fn an_unreadable_goal_is_controlled_from_its_session_or_by_any_owner() {
    for (of, is_readable, by, expected) in [
        (HERE, false, guest_in("team:7"), true),
        ("other/main", false, guest_in("team:7"), false),
        ("other/main", false, owner_in("team:7"), true),
        ("other/main", true, owner_in("team:7"), false),
    ] {
        let goal = is_readable.then(|| Goal { session: session(of), ..fixtures::goal().goal });
        let target = candidate("goal_1", of, Some(OWNER_CHAT), true);
        assert_eq!(ask(&by, |context| can_control(&target, goal.as_ref(), context)), expected, "{by:?} on {of}");
    }
}

#[test]
fn the_chat_that_gave_the_command_gets_no_notice_besides_the_reply() {
    for (route, by, expected) in [
        (Some("team:7"), guest_in("team:7"), vec!["Wake"]),
        (Some("team:8"), owner_in("team:7"), vec!["Notify", "Wake"]),
        (None, Speaker::operator(), vec!["Notify", "Wake"]),
    ] {
        let mut update = fixtures::goal();
        update.goal.route = route.map(Route::from);
        update.effects = vec![
            Effect::Notify(Notice::new(Audience::Owner, "Paused.".to_owned())),
            Effect::Wake { agent: "main".to_owned() },
        ];
        drop_own_notices(&mut update, &by);
        assert_eq!(fixtures::kinds(&update.effects), expected, "{route:?}");
    }
}

#[test]
fn only_the_report_on_an_active_goal_says_what_it_is_doing() {
    let execution = Execution {
        state: ExecutionState::Running,
        waits_for: None,
        reason: "at work".to_owned(),
        run: None,
        part: None,
        until: None,
        failures: 0,
        stalls: 0,
    };
    for (status, expected) in [(GoalStatus::Active, "active. Now at work."), (GoalStatus::Abandoned, "abandoned.")] {
        assert_eq!(
            report(&Goal { status, ..fixtures::goal().goal }, &execution, NOW),
            format!("Goal goal_1 (\"Ship it\") is {expected}\n\nUsed: 0 of 20 turns, 0 of 200 calls, 0 tokens.")
        );
    }
}
