//! Tests of which jobs a turn may see, and of what it may give them.

use super::*;
use crate::domain::{
    job::fixtures::{at, catalog, spec},
    run::plan::TurnRequest,
};

/// Returns a chat turn in the session `AGENT/NAME`.
fn chat(session: &str) -> Turn {
    let (agent, name) = session.split_once('/').unwrap();
    catalog("").session_turn(agent, name, TurnRequest::Chat("Hi.".into()))
}

fn guest() -> Turn {
    Turn { is_guest: true, ..chat("main/main") }
}

/// Returns the turn of a job in `session`, which has been given the `schedule` tool.
fn unattended(session: &str) -> Turn {
    let turn = catalog("").session_turn(MAIN, session, TurnRequest::Prompt("Hi.".into()));
    Turn { tools: chat("main/main").tools, ..turn }
}

/// Calls `act` with the editor of a turn whose route is `ops`. The defaults would widen a job if they applied to it.
fn with_editor<T>(turn: &Turn, act: impl FnOnce(AgentJobEditor) -> T) -> T {
    let catalog = catalog("to = 'pager'; session = 'main'; agent = 'remote'; tools = ['schedule']");
    act(AgentJobEditor { turn, route: Some(&"ops".into()), catalog: &catalog, now: at("09:00:00") })
}

fn define(turn: &Turn, keys: &str, old: Option<&Job>) -> Result<Job, String> {
    with_editor(turn, |editor| editor.define("tea", spec(keys).keys(), old, None))
}

#[test]
fn a_turn_sees_its_agents_jobs_and_in_a_shared_chat_only_those_of_that_chat() {
    for (creator, viewer, is_visible) in [
        ("main/main", "main/notes", true),
        ("main/ops:7", "main/main", true),
        ("main/ops:7", "main/ops:7", true),
        ("main/ops:7", "main/ops:8", false),
        ("main/main", "main/ops:7", false),
        ("main/main", "remote/main", false),
    ] {
        let job = define(&chat(creator), "at = '1h'; say = 'Tea.'", None).unwrap().definition;
        assert_eq!(with_editor(&chat(viewer), |editor| editor.can_see(&job)), is_visible, "{creator} {viewer}");
        assert!(!with_editor(&chat(viewer), |editor| editor.can_see(&JobDefinition { creator: None, ..job })));
    }
}

#[test]
fn an_agent_sets_only_its_own_keys_and_fires_once_a_minute_at_most() {
    for (keys, refusal) in [
        ("every = '1m'; say = 'Tea.'", None),
        ("cron = '* * * * *'; say = 'Tea.'", None),
        ("every = '59s'; say = 'Tea.'", Some("once a minute")),
        ("cron = '0,30 0 9 * * *'; say = 'Tea.'", Some("once a minute")),
        ("every = '1h'; run = 'true'", Some("the operator's to set")),
        ("every = '1h'; prompt = 'Hi.'; agent = 'remote'", Some("the operator's to set")),
        ("every = '1h'; say = 'Tea.'; tools = ['none']; session = 'isolated'", None),
        ("every = '1h'; say = 'Tea.'; tools = ['read']", Some("`tools` goes only with `prompt`")),
        ("every = '1h'; say = 'Tea.'; session = 'main'", Some("`session` goes only with `prompt`")),
    ] {
        match (define(&chat("main/main"), keys, None), refusal) {
            (Ok(job), None) => assert_eq!(job.definition.source, JobSource::Agent),
            (Err(error), Some(refusal)) => assert!(error.contains(refusal), "{keys}: {error}"),
            (outcome, _) => panic!("{keys}: {outcome:?}"),
        }
    }
}

#[test]
fn a_job_gets_no_route_session_or_tool_beyond_those_of_its_turn() {
    let owner = || chat("main/main");
    // The last column has the job's route, session and tools, or `None` if the job is refused.
    for (turn, keys, expected) in [
        (owner(), "", Some("ops isolated exec,read")),
        (owner(), "to = 'owner'", Some("owner isolated exec,read")),
        (owner(), "to = 'pager'", None),
        (owner(), "to = 'none'", None),
        (owner(), "tools = ['schedule']", Some("ops isolated schedule")),
        (owner(), "tools = ['*']", Some("ops isolated exec,read")),
        (Turn { tools: owner().tools.without(Tool::Exec), ..owner() }, "tools = ['exec']", None),
        (guest(), "tools = ['schedule']", None),
        (chat("main/ops:7"), "tools = ['schedule']", None),
        (unattended(MAIN), "tools = ['schedule']", None),
        (owner(), "session = 'notes'", Some("ops notes exec,read")),
        (unattended("notes"), "session = 'notes'", Some("ops notes exec,read")),
        (unattended(MAIN), "session = 'notes'", None),
        (chat("main/ops:7"), "session = 'main'", None),
        (chat("main/ops:7"), "session = 'current'", Some("ops current exec,read")),
        (unattended(ISOLATED), "session = 'current'", None),
    ] {
        let rights = define(&turn, &format!("every = '1h'; prompt = 'Hi.'; {keys}"), None).map(|job| {
            let JobSpec { agent, to, session, tools, .. } = job.definition.spec;
            assert_eq!(agent.as_deref(), Some(MAIN));
            format!("{} {} {}", to.unwrap(), session.unwrap(), tools.unwrap().join(","))
        });
        assert_eq!(rights.as_deref().ok(), expected, "{keys} in {:?}: {rights:?}", turn.session);
    }
}

#[test]
fn a_job_that_a_guest_has_created_or_edited_stays_a_guest() {
    let turn = |is_guest| if is_guest { guest() } else { chat("main/main") };
    for (by_guest, edited_by_guest, expected) in [(false, false, false), (true, false, true), (false, true, true)] {
        let old = define(&turn(by_guest), "every = '1h'; prompt = 'Hi.'", None).unwrap();
        let job = define(&turn(edited_by_guest), "every = '2h'", Some(&old)).unwrap();
        assert_eq!(job.definition.is_created_by_guest(), expected, "{by_guest} {edited_by_guest}");
    }
}

#[test]
fn the_sites_that_a_job_may_fetch_change_only_with_its_prompt() {
    let sites = |host: &str| Sites { hosts: [host.to_owned()].into(), ..Sites::default() };
    let define = |keys, old: Option<&Job>, host: Option<&str>| {
        with_editor(&chat("main/main"), |editor| editor.define("tea", spec(keys).keys(), old, host.map(sites))).unwrap()
    };
    let old = define("every = '1h'; prompt = 'Hi.'", None, Some("old.example"));
    for (keys, host, expected) in [
        ("every = '2h'", None, Some("old.example")),
        ("prompt = 'Hi.'", Some("new.example"), Some("old.example")),
        ("prompt = 'Bye.'", Some("new.example"), Some("new.example")),
        ("prompt = 'Bye.'", None, None),
    ] {
        let creator = define(keys, Some(&old), host).definition.creator.unwrap();
        assert_eq!(creator.handed_down, expected.map(sites).map(Box::new), "{keys} {host:?}");
    }
}

#[test]
fn an_agent_cannot_change_a_job_once_the_operator_has_set_another_key() {
    let job = define(&chat("main/main"), "every = '1h'; prompt = 'Hi.'", None).unwrap().definition;
    for (keys, is_editable) in
        [("every = '2h'", true), ("description = 'Tea.'", true), ("model = 'free'", false), ("gate = 'true'", false)]
    {
        let job = JobDefinition { spec: job.spec.edited(spec(keys).keys()).unwrap(), ..job.clone() };
        assert_eq!(AgentJobEditor::check_editable_by_agent(&job).is_ok(), is_editable, "{keys}");
    }
}
