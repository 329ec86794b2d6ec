//! Tests of the plan that a job's keys lead to.

use super::*;
use crate::{
    calendar::TimeDelta,
    domain::{
        job::{
            JobCreator,
            fixtures::{catalog, spec},
        },
        run::plan::Pool,
    },
};

fn plan(defaults: &str, keys: &str, creator: Option<JobCreator>) -> Plan {
    let catalog = catalog(defaults);
    catalog.plan(&JobDefinition { creator, ..catalog.define("tea", JobSource::Cli, spec(keys)) })
}

fn hourly(keys: &str) -> Plan {
    plan("", &format!("every = '1h'; {keys}"), None)
}

#[test]
fn a_turn_has_an_hour_and_is_disabled_by_failures_while_a_command_has_a_day_and_is_not() {
    let hour = TimeDelta::hours(1);
    for (keys, expected) in [
        ("run = 'true'", (hour * 24, 0, None)),
        ("prompt = 'Hi.'", (hour, 10, Some(hour))),
        ("prompt_file = 'p.md'", (hour, 10, Some(hour))),
        ("prompt = 'Hi.'; disable_after = 0", (hour, 0, None)),
        ("run = 'true'; timeout = '2h'; disable_after = 3", (hour * 2, 3, None)),
    ] {
        let plan = hourly(keys);
        assert_eq!((plan.timeout, plan.disable_after, plan.disable_span), expected, "{keys}");
    }
}

#[test]
fn results_and_alerts_go_to_the_owner_unless_the_job_says_otherwise() {
    for (keys, route, alert) in [
        ("", Some("phone"), Some(Audience::Owner)),
        ("to = 'ops'; alert = true", Some("ops"), Some(Audience::Owner)),
        ("to = 'none'; alert = 'pager'", None, Some(Audience::Route("pager".into()))),
        ("alert = false", Some("phone"), None),
        ("alert = 'none'", Some("phone"), None),
    ] {
        let plan = hourly(&format!("say = 'Hi.'; {keys}"));
        assert_eq!((plan.route, plan.alert), (route.map(Route::from), alert), "{keys}");
    }
}

#[test]
fn a_turn_that_outsiders_can_trigger_is_a_guest_and_only_reads_unless_its_job_lists_more() {
    for (defaults, keys, is_guest, tools) in [
        ("", "every = '1h'; prompt = 'Hi.'", false, "exec, read"),
        ("", "every = '1h'; prompt = 'Hi.'; tools = ['schedule']", false, "schedule"),
        ("tools = ['exec']", "every = '1h'; prompt = 'Hi.'", false, "exec"),
        ("tools = ['exec']", "every = '1h'; event = 'Hi.'", false, "exec, read"),
        ("", "after = 'a'; prompt = 'Hi.'", true, "read"),
        ("", "after = 'a'; event = 'Hi.'", true, "read"),
        ("tools = ['exec']", "after = 'a'; prompt = 'Hi.'", true, ""),
        ("", "after = 'a'; prompt = 'Hi.'; tools = ['exec']", true, "exec"),
        ("", "after = 'a'; event = 'Hi.'; tools = ['exec']", true, "exec"),
    ] {
        let plan = plan(defaults, keys, None);
        let turn = plan.eventual_turn().unwrap();
        assert_eq!((turn.is_guest, &*turn.tools.to_string()), (is_guest, tools), "{keys} with {defaults}");
    }
}

#[test]
fn a_turn_runs_alone_in_a_session_or_beside_one() {
    for (keys, session, beside) in [
        ("", None, None),
        ("session = 'isolated'", None, None),
        ("session = 'main'", Some("main/main"), None),
        ("session = 'notes'; agent = 'remote'", Some("remote/notes"), None),
        ("session = 'current'", None, Some("main/main")),
    ] {
        let plan = hourly(&format!("prompt = 'Hi.'; {keys}"));
        let (turn, key) = (plan.turn().unwrap(), |text| SessionKey::named(text, MAIN));
        assert_eq!((&turn.session, &turn.beside), (&session.map(key), &beside.map(key)), "{keys}");
        assert_eq!(turn.remembers, session.is_some(), "{keys}");
    }
}

#[test]
fn a_turn_uses_its_jobs_model_before_its_agents_and_an_outside_agent_uses_none() {
    for (defaults, keys, model) in [
        ("", "", Some("priced")),
        ("model = 'free'", "", Some("free")),
        ("model = 'free'", "model = 'mixed'", Some("mixed")),
        ("model = 'free'", "agent = 'coder'", None),
    ] {
        let plan = plan(defaults, &format!("every = '1h'; prompt = 'Hi.'; {keys}"), None);
        assert_eq!(plan.turn().unwrap().model.as_deref(), model, "{keys} with {defaults}");
    }
}

#[test]
fn an_agents_job_has_the_restrictions_of_the_turn_that_created_it() {
    for (name, is_guest, is_in_a_private_chat, shared_chat) in
        [("main", false, false, None), ("ops:7", true, false, Some("ops:7")), ("ops:7", false, true, None)]
    {
        let (session, handed_down) = (Some(SessionKey::new(MAIN, name)), Some(Box::default()));
        let creator = JobCreator { agent: MAIN.into(), session, is_guest, is_in_a_private_chat, handed_down };
        let plan = plan("", "every = '1h'; prompt = 'Hi.'; session = 'current'", Some(creator.clone()));
        let turn = plan.turn().unwrap();
        assert_eq!((turn.is_guest, &turn.shared_chat), (is_guest, &shared_chat.map(Route::from)), "{creator:?}");
        assert_eq!((&turn.beside, &turn.handed_down), (&creator.session, &creator.handed_down));
    }
}

#[test]
fn a_gate_shares_its_commands_folder_but_is_always_repeatable_and_never_retried() {
    for (keys, cwd) in [("", "/config"), ("cwd = 'a'", "/config/a"), ("cwd = '~/a'", "/home/a"), ("cwd = '/a'", "/a")] {
        let plan = hourly(&format!("run = 'work'; gate = ['check']; retries = 3; {keys}"));
        let (Work::Command(command), Some(Gate { command: gate, .. })) = (plan.work, plan.gate) else {
            panic!("{keys} gives no command with a gate");
        };
        assert_eq!([command.cwd.to_str(), gate.cwd.to_str()], [Some(cwd); 2]);
        assert_eq!((&*command.arguments.join(" "), command.idempotent, command.retries), ("/bin/sh -c work", false, 3));
        assert_eq!((&*gate.arguments.join(" "), gate.idempotent, gate.retries), ("check", true, 0));
    }
}

#[test]
fn a_heartbeat_works_through_its_checklist_and_ignores_the_defaults() {
    for isolated in [false, true] {
        let mut catalog = catalog("to = 'ops'; model = 'free'; gate = 'true'");
        catalog.agents.get_mut(MAIN).unwrap().heartbeat.as_mut().unwrap().isolated = isolated;
        let plan = catalog.plan(&catalog.heartbeat_jobs().next().unwrap());
        let turn = plan.turn().unwrap();
        assert!(turn.is_checklist() && plan.gate.is_none());
        assert_eq!((&plan.route, turn.model.as_deref()), (&Some("phone".into()), Some("priced")));
        assert_eq!((&turn.session, turn.remembers), (&Some(SessionKey::new(MAIN, MAIN)), !isolated));
    }
}

#[test]
fn a_dry_plan_has_no_command_gate_lock_alert_or_lane() {
    let catalog = catalog("");
    for (payload, pool) in [
        ("run = 'rm -r old'", Pool::None),
        ("say = 'Hi.'", Pool::None),
        ("event = 'Look.'", Pool::None),
        ("prompt = 'Go.'; session = 'main'", Pool::Turns),
    ] {
        let keys = format!("every = '1h'; gate = 'true'; lock = 'disk'; disable_after = 1; {payload}");
        let plan = catalog.plan(&catalog.define("a", JobSource::Cli, spec(&keys)));
        let dry = plan.into_dry_run(Default::default()).unwrap();
        assert!(matches!(dry.work, Work::Say(_) | Work::Turn(_)), "{payload}");
        assert!(dry.gate.is_none() && dry.lock.is_none() && dry.alert.is_none() && dry.lane().is_none(), "{payload}");
        assert_eq!((dry.pool(), dry.disable_after), (pool, 0), "{payload}");
    }
}
