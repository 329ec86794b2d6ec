//! Tests signing in to an MCP server by OAuth, and what becomes of the tokens afterwards.

use crate::support::*;

const LOGIN: &str = "tend mcp login crm";

fn signed_in() -> (OAuthServer, Model, Tend) {
    let (crm, model) = (OAuthServer::start(), Model::obeying());
    let tend = Tend::serving_at(NEW_YEAR, &(model.config() + &crm.config()));
    sign_in(&tend, Browser::Local);
    (crm, model, tend)
}

#[track_caller]
fn sign_in(tend: &Tend, browser: Browser) {
    let outcome = log_in(tend, "crm", browser);
    assert!(outcome.code == 0 && outcome.stdout.contains("Signed in to crm."), "{outcome:?}");
}

fn call(tend: &Tend, tool: &str) -> String {
    only(tend.call(&[(&format!("crm__{tool}"), json!({}))]))
}

fn doctor(tend: &Tend, flags: &str) -> String {
    tend.try_run(&format!("--json doctor {flags}")).stdout
}

#[test]
fn a_running_gateway_asks_for_a_sign_in_uses_it_at_once_and_stops_at_a_sign_out() {
    for_each([Browser::Local, Browser::Elsewhere], |browser| {
        let (crm, model) = (OAuthServer::start(), Model::obeying());
        let tend = Tend::serving(&(model.config() + &crm.config()));
        assert_has(&call(&tend, "add"), &["nobody has signed in", LOGIN]);
        assert_has(&only(tend.notices()), &[LOGIN]);
        assert_has(&tend.run("status"), &[LOGIN]);

        sign_in(&tend, browser);
        assert!(!tend.run("status").contains(LOGIN));
        assert_eq!(call(&tend, "add"), "done");
        assert_has(&doctor(&tend, "--live"), &["is signed in to", "lists its tools"]);

        assert_has(&tend.run("mcp logout crm"), &["Signed out"]);
        assert_has(&call(&tend, "add"), &[LOGIN]);
        assert_eq!(crm.state().calls.len(), 1);
    });
}

#[test]
fn turns_that_find_the_token_expired_share_one_refresh_which_survives_a_crash() {
    let (crm, _model, mut tend) = signed_in();
    tend.jump_to("2027-01-01T02:00:00Z");
    for_each(["a", "b", "c"], |session| {
        assert_eq!(tend.call_with(&format!("--session {session}"), &[("crm__add", json!({}))]), ["done"]);
    });
    assert_eq!(crm.state().refreshes, 1);
    tend.kill();
    tend.set_clock("2027-01-01T04:00:00Z", 1);
    tend.start();
    assert_eq!(call(&tend, "add"), "done");
    assert_eq!((crm.state().refreshes, tend.notices_with("MCP").len()), (2, 0));
}

#[test]
fn a_refresh_outlives_the_turn_that_began_it() {
    let (crm, _model, tend) = signed_in();
    let latch = Latch::default();
    crm.state().refresh_latch = Some(latch.clone());
    tend.jump_to("2027-01-01T02:00:00Z");
    tend.run("jobs add slow --at 0s --prompt hello --timeout 1s");
    tend.await_run("slow", "timed_out");
    until(|| crm.state().refreshes == 1);
    latch.open();
    assert_eq!(call(&tend, "add"), "done");
    assert_eq!(crm.state().refreshes, 1);
}

#[test]
fn a_crash_that_loses_a_rotated_token_ends_in_a_request_to_sign_in() {
    let (crm, _model, mut tend) = signed_in();
    crm.state().refresh_latch = Some(Latch::default());
    tend.jump_to("2027-01-01T02:00:00Z");
    tend.run("jobs add cut --at 0s --prompt hello");
    until(|| crm.state().refreshes == 1);
    tend.kill();
    tend.set_clock("2027-01-01T02:05:00Z", 1);
    tend.start();
    tend.await_run("cut", "succeeded");
    assert_has(&only(tend.notices_with("MCP")), &["invalid_grant", LOGIN]);
}

#[test]
fn a_call_that_gets_a_401_is_made_once_with_a_new_token_or_not_at_all() {
    let (crm, _model, tend) = signed_in();
    assert_eq!(call(&tend, "add"), "done");
    crm.state().goes_stale_after_listing = true;
    assert_eq!(call(&tend, "add"), "done");
    assert_eq!(crm.state().refreshes, 1);

    crm.state().is_revoked_after_listing = true;
    assert_has(&call(&tend, "add"), &["could not be made", "invalid_grant", LOGIN]);
    assert_has(&call(&tend, "add"), &["are missing", LOGIN]);
    assert_eq!(crm.state().calls.len(), 2);
    assert_eq!(crm.state().refreshes, 2);
    assert_has(&only(tend.notices()), &["invalid_grant", LOGIN]);
    assert_has(&doctor(&tend, ""), &["cannot use its sign-in", LOGIN]);
    assert!(tend.runs_from("chat").iter().all(|run| run["status"] == "succeeded"));
    assert!(!only(tend.notices()).contains(TOKEN_PREFIX));

    sign_in(&tend, Browser::Local);
    assert_eq!(call(&tend, "add"), "done");
}

#[test]
fn a_token_endpoint_that_is_down_does_not_end_the_sign_in() {
    let (crm, _model, tend) = signed_in();
    crm.state().is_down = true;
    tend.jump_to("2027-01-01T00:56:00Z");
    assert_eq!(call(&tend, "add"), "done");
    tend.jump_to("2027-01-01T02:00:00Z");
    assert_has(&call(&tend, "add"), &["cannot be refreshed for now", "503"]);
    assert!(!only(tend.notices_with("MCP")).contains(LOGIN));
    crm.state().is_down = false;
    assert_eq!(call(&tend, "add"), "done");
}

#[test]
fn a_demand_for_more_scope_is_reported_once_and_met_by_the_next_sign_in() {
    let (crm, _model, tend) = signed_in();
    assert_has(&call(&tend, "erase"), &["more access", "admin", LOGIN]);
    assert_eq!(call(&tend, "add"), "done");
    assert_has(&only(tend.notices()), &["admin", LOGIN]);
    sign_in(&tend, Browser::Local);
    assert_eq!(crm.state().consent["scope"], "admin read");
    assert_eq!(call(&tend, "erase"), "done");
}

#[test]
fn a_token_reaches_no_other_address_and_no_model_log_or_backup() {
    let (crm, model, tend) = signed_in();
    assert_eq!(call(&tend, "whoami"), "Bearer [secret]");
    tend.run("backup copy.db");
    let other = OAuthServer::start();
    tend.write("config.toml", model.config() + &other.config());
    tend.run("reload");
    assert_has(&call(&tend, "add"), &["`url` has changed", LOGIN]);
    assert_has(&doctor(&tend, ""), &["under another `url`"]);
    let sent = format!("{:?}", (other.server.requests(), model.requests()));
    for shown in [sent, tend.read("copy.db"), tend.run("logs"), doctor(&tend, "--live")] {
        assert!(!shown.is_empty() && !shown.contains(TOKEN_PREFIX));
    }
    assert_eq!(crm.state().calls, ["whoami"]);
}

#[test]
fn a_restore_keeps_the_sign_in_of_the_database_that_it_replaces() {
    let (crm, _model, mut tend) = signed_in();
    tend.run("backup copy.db");
    tend.stop();
    tend.run("restore copy.db");
    tend.start();
    call(&tend, "add");
    assert_eq!(crm.state().calls, ["add"]);
}

#[test]
fn a_server_without_registration_takes_its_client_from_the_config() {
    let (crm, model) = (OAuthServer::start(), Model::obeying());
    crm.state().refuses_registration = true;
    let tend = Tend::serving(&(model.config() + &crm.config()));
    assert_has(&log_in(&tend, "crm", Browser::Local).stderr, &["set `client_id` in [mcp.crm]"]);

    let configure = |secret: &str| {
        let keys = "client_id = 'app'\nscopes = ['read write']\nredirect_uri = 'https://tend.invalid/back'";
        tend.write("config.toml", format!("{}{}{keys}\nclient_secret = '{secret}'", model.config(), crm.config()));
        tend.run("reload");
    };
    let secret = format!("{TOKEN_PREFIX}-client");
    configure(&secret);
    sign_in(&tend, Browser::Elsewhere);
    assert_eq!(crm.state().consent["scope"], "read write");

    crm.state().is_stale = true;
    configure("mistyped");
    assert_has(&call(&tend, "add"), &["invalid_client"]);
    configure(&secret);
    assert_eq!(call(&tend, "add"), "done");
    assert!(!tend.run("status").contains(LOGIN));
}

#[test]
fn a_sign_in_that_cannot_work_says_why_and_keeps_the_old_one() {
    let (crm, model, tend) = signed_in();
    crm.state().refuses_consent = true;
    assert_has(&log_in(&tend, "crm", Browser::Local).stderr, &["no consent", "access_denied"]);
    assert_eq!(call(&tend, "add"), "done");
    for command in ["login", "logout"] {
        assert_has(&tend.try_run(&format!("mcp {command} crn")).stderr, &["did you mean \"crm\""]);
    }
    for (keys, cause) in [
        ("token = 'a'\nclient_id = 'app'", "needs a `url` and no `token`"),
        ("client_secret = 'a'", "needs `client_id`"),
        ("redirect_uri = 'localhost:80'", "not a web address"),
    ] {
        let draft = Tend::new(&(model.config() + &crm.config() + keys));
        assert_has(&draft.try_run("config check").stderr, &[cause]);
    }
}
