//! Tests of which specs are refused, and of the key that each refusal blames.

use super::*;
use crate::domain::job::fixtures::{catalog, spec};

fn blamed_key(result: Result<(), BadKey>) -> Option<String> {
    result.err().map(|bad| bad.key)
}

#[track_caller]
fn check(defaults: &str, keys: &str, expected: Option<&str>) {
    assert_eq!(blamed_key(catalog(defaults).check_job(&spec(keys))).as_deref(), expected, "{keys:.200}");
}

#[test]
fn a_job_has_one_trigger_one_payload_and_no_key_without_effect() {
    for (keys, expected) in [
        ("every = '1h'; say = 'Hi.'", None),
        ("say = 'Hi.'", Some("at")),
        ("every = '1h'", Some("run")),
        ("every = '1h'; cron = '0 * * * *'; say = 'Hi.'", Some("cron")),
        ("every = '1h'; run = 'true'; say = 'Hi.'", Some("say")),
        ("at = '1h'; say = 'Hi.'; missed = 'skip'", None),
        ("after = 'tea'; say = 'Hi.'; missed = 'skip'", Some("missed")),
        ("at = '1h'; say = 'Hi.'; lock = 'disk'", Some("lock")),
        ("at = '1h'; say = 'Hi.'; overlap = 'queue'", Some("overlap")),
        ("every = '1h'; say = 'Hi.'; exact = true", Some("exact")),
        ("every = '1h'; prompt_file = 'p.md'; model = 'free'", None),
        ("every = '1h'; run = 'true'; model = 'free'", Some("model")),
        ("every = '1h'; prompt = 'Hi.'; retries = 1", Some("retries")),
        ("every = '1h'; say = 'Hi.'; gate = 'true'; cwd = 'here'", None),
        ("every = '1h'; say = 'Hi.'; cwd = 'here'", Some("cwd")),
        ("after = 'tea'; event = 'Hi.'; tools = ['read']", None),
        ("hook = { secret = 's' }; expect = '1d'; grace = '1h'; alert = 'ops'", None),
        ("hook = { secret = 's' }; expect = '0 2 * * *'; timezone = 'Europe/Berlin'; run = 'true'; to = 'ops'", None),
        ("hook = { secret = 's' }", Some("run")),
        ("hook = { secret = 's' }; expect = '1d'; to = 'ops'", Some("to")),
        ("hook = { secret = 's' }; expect = '0s'", Some("expect")),
        ("hook = { secret = 's' }; say = 'Hi.'; grace = '1h'", Some("grace")),
        ("every = '1h'; say = 'Hi.'; expect = '1d'", Some("expect")),
        ("every = '1h'; event = 'Hi.'; tools = ['read']", Some("tools")),
    ] {
        check("", keys, expected);
    }
}

#[test]
fn warn_after_must_be_below_the_timeout_unless_the_job_only_inherits_it() {
    for (defaults, keys, expected) in [
        ("", "run = 'true'; warn_after = '2h'", None),
        ("", "run = 'true'; warn_after = '24h'", Some("warn_after")),
        ("", "run = 'true'; warn_after = '0s'", Some("warn_after")),
        ("", "prompt = 'Hi.'; warn_after = '2h'", Some("warn_after")),
        ("", "prompt = 'Hi.'; warn_after = '2h'; timeout = '3h'", None),
        ("timeout = '1h'", "run = 'true'; warn_after = '2h'", Some("warn_after")),
        ("warn_after = '2h'", "prompt = 'Hi.'", None),
        ("", "say = 'Hi.'; warn_after = '1m'", Some("warn_after")),
        ("", "prompt = 'Hi.'; output = 'all'", Some("output")),
    ] {
        check(defaults, &format!("every = '1h'; {keys}"), expected);
    }
    let defaults = catalog("warn_after = '1h'; timeout = '1h'");
    assert_eq!(blamed_key(defaults.check_defaults()).as_deref(), Some("warn_after"));
}

#[test]
fn a_key_without_effect_is_refused_with_the_keys_that_it_needs() {
    for (keys, message) in [
        (
            "after = 'tea'; say = 'Hi.'; max_late = '1h'",
            "`max_late` applies only with `at` or `every` or `cron`; take it out",
        ),
        (
            "at = '1h'; say = 'Hi.'; session = 'main'",
            "`session` applies only with `prompt` or `prompt_file`; take it out",
        ),
    ] {
        assert_eq!(catalog("").check_job(&spec(keys)).err().map(|bad| bad.message).as_deref(), Some(message));
    }
}

#[test]
fn values_are_held_to_their_limits_and_names_must_exist() {
    let command_of = |bytes| format!("run = '{}'", "x".repeat(bytes));
    for (keys, expected) in [
        ("every = '1s'; max_late = '1s'; retries = 100", None),
        ("every = '0s'", Some("every")),
        ("max_late = '0s'", Some("max_late")),
        ("timeout = '0s'", Some("timeout")),
        ("retries = 101", Some("retries")),
        ("exact = false; stagger = '1m'", None),
        ("exact = true; stagger = '1m'", Some("stagger")),
        ("offset = '1m'; stagger = '1m'", Some("offset")),
        ("cron = '61 * * * *'", Some("cron")),
        ("match = '('", Some("match")),
        ("after = ['a', 'b']; lock = 'disk'", None),
        ("after = []", Some("after")),
        ("after = ['a', 'b', 'a']", Some("after")),
        ("lock = ''", Some("lock")),
        ("timezone = 'Mars/Olympus'", Some("timezone")),
        ("to = 'none'; alert = 'none'", None),
        ("to = 'phoen'", Some("to")),
        ("alert = 'last'", Some("alert")),
        ("agent = 'nobody'", Some("agent")),
        ("model = 'unknown'", Some("model")),
        ("session = 'a/b'", Some("session")),
        ("tools = ['raed']", Some("tools")),
        ("prompt = ' '", Some("prompt")),
        ("run = ' '", Some("run")),
        ("gate = []", Some("gate")),
        (r#"stream = "a\u0000""#, Some("stream")),
        (&command_of(128 * 1024 - 1), None),
        (&command_of(128 * 1024), Some("run")),
        ("env = { 'A=B' = 'c' }", Some("env")),
    ] {
        assert_eq!(blamed_key(catalog("").check_values(&spec(keys))).as_deref(), expected, "{keys:.80}");
    }
}

#[test]
fn a_job_asks_nothing_of_its_agent_that_the_agent_cannot_do() {
    for (keys, expected) in [
        ("prompt = 'Hi.'; tools = ['exec']", None),
        ("prompt = 'Hi.'; tools = ['write']", Some("tools")),
        ("prompt = 'Hi.'; agent = 'coder'", None),
        ("prompt = 'Hi.'; agent = 'coder'; model = 'priced'", Some("model")),
        ("prompt = 'Hi.'; agent = 'coder'; reasoning = 'low'", Some("reasoning")),
        ("prompt = 'Hi.'; agent = 'coder'; quiet = 'structured'", Some("quiet")),
        ("prompt = 'Hi.'; budget = { cost = 1.0 }", None),
        ("prompt = 'Hi.'; budget = { tokens = 1000 }; model = 'free'", None),
        ("prompt = 'Hi.'; budget = { cost = 1.0 }; model = 'free'", Some("budget")),
        ("prompt = 'Hi.'; budget = { cost = 1.0 }; model = 'mixed'", Some("budget")),
        ("prompt = 'Hi.'; agent = 'remote'; gateway = 'attic'", None),
        ("prompt = 'Hi.'; agent = 'remote'; gateway = 'cellar'", Some("gateway")),
        ("event = 'Hi.'; wake = 'next-heartbeat'", None),
        ("event = 'Hi.'; wake = 'next-heartbeat'; agent = 'remote'", Some("wake")),
    ] {
        check("", &format!("every = '1h'; {keys}"), expected);
    }
}

#[test]
fn a_default_may_be_of_no_use_to_a_job_and_a_default_gate_counts_as_the_jobs_own() {
    for (defaults, keys, expected) in [
        ("model = 'free'; retries = 1", "say = 'Hi.'", None),
        ("model = 'free'", "prompt = 'Hi.'; agent = 'coder'", None),
        ("agent = 'coder'", "prompt = 'Hi.'; model = 'free'", Some("model")),
        ("gate = 'true'", "say = 'Hi.'; gate_on = 'change'", None),
        ("", "say = 'Hi.'; gate_on = 'change'", Some("gate_on")),
    ] {
        check(defaults, &format!("every = '1h'; {keys}"), expected);
    }
}

#[test]
fn defaults_hold_no_trigger_payload_or_pin() {
    for (defaults, expected) in [
        ("to = 'ops'", None),
        ("every = '1h'", Some("every")),
        ("say = 'Hi.'", Some("say")),
        ("gateway = 'attic'", Some("gateway")),
        ("to = 'phoen'", Some("to")),
    ] {
        assert_eq!(blamed_key(catalog(defaults).check_defaults()).as_deref(), expected, "{defaults}");
    }
}

#[test]
fn a_heartbeat_is_held_to_the_same_values_as_a_job() {
    for (keys, expected) in [
        ("gate = 'true'; gate_on = 'change'", None),
        ("gate_on = 'change'", Some("gate_on")),
        ("every = '0s'", Some("every")),
        ("agent = 'coder'; model = 'priced'", Some("model")),
    ] {
        assert_eq!(blamed_key(catalog("").check_heartbeat(&spec(keys))).as_deref(), expected, "{keys}");
    }
}
