//! Tests of how `[defaults]` fill in a spec.

use std::collections::BTreeSet;

use super::*;
use crate::domain::job::fixtures::{catalog, spec};

/// A valid value for each key that is neither a trigger nor a payload.
const SAMPLES: &str = "description = 'Tea.'; \
    timezone = 'Europe/Berlin'; active_hours = '09:00-17:00'; start = '1h'; offset = '1m'; \
    exact = true; stagger = '1m'; missed = 'all'; max_late = '1h'; overlap = 'queue'; match = 'x'; min_gap = '1m'; \
    after_on = 'failure'; keep = true; enabled = false; gate = 'true'; gate_on = 'change'; retries = 1; \
    kill_after = '1m'; lock = 'disk'; warn_after = '1s'; output = 'all'; \
    timeout = '1m'; idempotent = true; cwd = 'here'; env = { A = 'b' }; gateway = 'attic'; agent = 'main'; \
    model = 'priced'; reasoning = 'low'; session = 'notes'; tools = ['read']; light_context = true; \
    budget = { tokens = 1000 }; wake = 'now'; to = 'ops'; quiet = 'structured'; ack_max_chars = 1; alert = false; \
    expect = '1d'; grace = '1h'; disable_after = 1; approvals = 'ask'; approval_timeout = '1h'; attach = ['a.txt']; \
    must_call = ['read']";

/// `or_defaults` lists its keys by hand, so a new key could be accepted under `[defaults]` and then be ignored.
#[test]
fn every_key_that_defaults_accept_is_filled_in() {
    let (schema, samples) = (schemars::schema_for!(JobSpec), spec(SAMPLES).keys());
    let all_keys = schema.get("properties").and_then(Value::as_object).unwrap().keys().map(String::as_str);
    let sampled = samples.keys().map(String::as_str).chain(TRIGGERS).chain(PAYLOADS);
    assert_eq!(BTreeSet::from_iter(sampled), BTreeSet::from_iter(all_keys), "give each new key a value in SAMPLES");

    for sample in SAMPLES.split("; ") {
        let (catalog, key) = (catalog(sample), sample.split(' ').next().unwrap());
        let is_accepted = catalog.check_defaults().is_ok();
        assert_eq!(
            is_accepted,
            !["gateway", "description", "expect", "attach", "must_call"].contains(&key),
            "{sample}"
        );
        let filled = spec("every = '1h'").or_defaults(&catalog.defaults).keys();
        assert_eq!(filled.get(key), is_accepted.then(|| &samples[key]), "{sample}");
    }
}

#[test]
fn a_default_yields_to_the_jobs_own_keys_and_applies_only_where_it_fits() {
    for (own, defaults, expected) in [
        ("to = 'ops'", "to = 'pager'; retries = 1", "to = 'ops'; retries = 1"),
        ("env = { A = 'own' }", "env = { A = 'a', B = 'b' }", "env = { A = 'own', B = 'b' }"),
        ("exact = true", "stagger = '1m'", "exact = true"),
        ("offset = '1m'", "exact = true", "offset = '1m'"),
        ("at = '1h'", "active_hours = '09:00-17:00'; start = '1h'", "at = '1h'"),
        (
            "cron = '0 * * * *'",
            "active_hours = '09:00-17:00'; start = '1h'",
            "cron = '0 * * * *'; active_hours = '09:00-17:00'",
        ),
    ] {
        assert_eq!(spec(own).or_defaults(&spec(defaults)), spec(expected), "{own} with {defaults}");
    }
}
