//! Tests what several gateways share, and what each keeps to itself.

use std::io::{BufRead, BufReader};

use crate::support::*;

const WHERE: &str = "run = 'echo $TEND_STATE_DIR'";

fn place_of(fleet: &Fleet, job: &str) -> usize {
    fleet.index_of(fleet[0].run(&format!("jobs run {job} --wait")).trim())
}

/// Runs thirty turns at once, ten pinned to each of three gateways, and returns when they have ended.
fn thirty_turns(config: &str, session: &str) -> Fleet {
    let turn = |n: usize| {
        format!(
            "[jobs.turn-{n}]\nevery = '1d'\ngateway = '{}'\nsession = '{session}'\nprompt = 'Go.'\n",
            ["a", "b", "c"][n % 3]
        )
    };
    let mut fleet = Fleet::new(3, &format!("{config}{}", (0..30).map(turn).collect::<String>()));
    // The clock is set far from midnight, when budgets reset.
    fleet[0].set_clock("2027-01-01T12:00:00Z", 1);
    (1..3).for_each(|index| fleet[index].write("clock", fleet[0].read("clock")));
    fleet.gateways.iter_mut().for_each(Tend::start);
    for_each(0..3, |index| (index..30).step_by(3).for_each(|n| drop(fleet[index].run(&format!("jobs run turn-{n}")))));
    fleet[0].settle();
    fleet
}

#[test]
fn a_pinned_job_runs_only_on_its_gateway_and_says_so_while_that_is_away() {
    let mut fleet = Fleet::serving(3, &format!("[jobs.local]\nevery = '1d'\ngateway = 'c'\n{WHERE}"));
    assert_eq!([0; 5].map(|_| place_of(&fleet, "local")), [2; 5]);
    fleet[2].stop();
    fleet[0].run("jobs add added --every 1d --gateway c --run 'echo $TEND_STATE_DIR'");
    let [waiting, moved] = ["local", "added"].map(|job| fleet[0].json(&format!("jobs run {job}")));
    assert_has(&fleet[1].run(&format!("why {}", id(&waiting))), &["waits for gateway \"c\""]);
    assert_has(&fleet[1].run("status"), &["pinned to gateway \"c\"", "a is ready", "b is ready"]);
    assert_eq!(fleet[1].try_run("doctor").code, 1);
    until(|| fleet[0].read("log").contains("pinned to gateway"));

    fleet[0].run("jobs edit added --gateway b");
    assert_eq!(fleet.index_of(text(&fleet[0].await_run("added", "succeeded")["output"]).trim()), 1, "{moved}");
    let in_two_minutes = instant(millis(&fleet[0].json("status")["now"]) + 120_000);
    (0..2).for_each(|index| fleet[index].set_clock(&in_two_minutes, 1));
    until(|| !fleet[0].notices().is_empty());
    assert_has(&only(fleet[0].notices()), &["pinned to gateway \"c\""]);
    fleet[2].set_clock(&in_two_minutes, 1);
    fleet[2].start();
    until(|| fleet[0].show(&waiting)["status"] == "succeeded");
}

#[test]
fn a_chat_with_a_pinned_agent_works_in_its_workspace_and_is_shown_where_it_was_typed() {
    let model = Model::obeying();
    let fleet = Fleet::serving(2, &format!("{}[agents.main]\ngateway = 'b'\nworkspace = 'work'", model.config()));
    let events = fleet[0].open("GET /api/v1/events?progress=true", &fleet[0].read("state/control.token"), "");
    let mut events = BufReader::new(events).lines().map(Result::unwrap);
    events.find(|line| line.contains("listening"));
    fleet[0].call(&[("write", json!({"path": "note", "content": "here"}))]);
    assert_eq!([0, 1].map(|index| fleet[index].read("work/note")), ["", "here"]);
    assert!(events.take(200).any(|line| line.contains(r#""name":"write""#)));
    assert_has(&fleet[0].fails("jobs add other --every 1d --gateway a --prompt Go.", 2), &["pinned to gateway \"b\""]);
}

#[test]
fn waiting_events_follow_their_job_to_an_agent_on_another_gateway() {
    let model = Model::saying("Done.");
    let config =
        "[agents.away]\ngateway = 'b'\n[agents.main]\ngateway = 'a'\n[jobs.first]\nevery = '1d'\nsay = 'News.'";
    let mut fleet = Fleet::new(2, &(model.config() + config));
    fleet[0].start();
    fleet[0].run("jobs add second --after first --prompt Go. --agent away");
    fleet[0].run("jobs run first --wait");
    fleet[0].await_run("second", "queued");
    fleet[0].run("jobs edit second --agent main");
    assert_eq!(fleet[0].await_run("second", "succeeded")["agent"], "main");
}

#[test]
fn a_new_config_takes_effect_with_the_last_gateway_and_an_old_one_cannot_undo_it() {
    let [old, new] = ["old", "new"].map(|name| format!("[jobs.{name}]\nevery = '1d'\nsay = 'x'"));
    let mut fleet = Fleet::serving(2, &old);
    let address = fleet.database.address();
    let jobs = |fleet: &Fleet| each(&fleet[0].list("jobs list"), "name").join(" ");

    fleet.configure(1, &address, "max_runs = 2\n# The same.\n[jobs.old]\nsay = \"x\"\r\nevery = '1d'");
    assert_eq!(fleet[1].json("reload")["warnings"], json!([]));

    fleet.configure(0, &address, &new);
    assert_has(&fleet[0].try_run("reload").stderr, &["the config of a differs", "that of b"]);
    assert_has(&fleet[1].run("status"), &["the config of a differs"]);
    assert_has(&fleet[1].try_run("doctor").stdout, &["the config of a differs"]);
    assert_eq!(jobs(&fleet), "old");

    fleet.configure(1, &address, &new);
    fleet[1].run("reload");
    assert_eq!((&*jobs(&fleet), &fleet[0].json("status")["troubles"]), ("new", &json!(0)));

    fleet[1].stop();
    fleet.configure(1, &address, &old);
    fleet[1].start();
    fleet[1].try_run("doctor --fix");
    assert_eq!((&*jobs(&fleet), fleet[0].list("jobs changes").len()), ("new", 3));
}

#[test]
fn a_gateway_with_another_config_takes_only_pinned_work_until_the_last_with_the_old_has_left() {
    let old = format!("[jobs.any]\nevery = '1d'\n{WHERE}\n[jobs.own]\nevery = '1d'\ngateway = 'b'\n{WHERE}\n");
    let mut fleet = Fleet::new(3, &old);
    fleet.configure(1, &fleet.database.address(), &format!("{old}[jobs.new]\nevery = '1d'\n{WHERE}"));
    (0..2).for_each(|index| fleet[index].start());
    assert!((0..5).all(|_| fleet.index_of(fleet[1].run("jobs run any --wait").trim()) == 0));
    assert_eq!(place_of(&fleet, "own"), 1);
    fleet[0].stop();
    until(|| fleet[1].list("jobs list").len() == 3);
    fleet[1].stop();

    // The third gateway still has the old config file, and boots with no peer running.
    fleet[2].start();
    assert_has(&fleet[2].run("status"), &["the config of c differs"]);
    assert_eq!(fleet[2].list("jobs list").len(), 3);
    fleet[2].run("reload");
    assert_eq!(fleet[2].list("jobs list").len(), 2);
}

#[test]
fn the_slots_of_a_pinned_job_are_missed_while_its_gateway_is_away() {
    let model = Model::saying("Done.");
    let jobs = "[agents.main]\ngateway = 'b'\n[job_defaults]\nmissed = 'skip'\n[jobs.turn]\ncron = '30 * * * *'\nprompt = 'Go.'\n\
                [jobs.script]\ncron = '30 * * * *'\ngateway = 'b'\nrun = 'true'";
    let mut fleet = Fleet::new(2, &(model.config() + jobs));
    fleet[0].set_clock(NEW_YEAR, 1);
    fleet[0].start();
    for now in ["00:30:01", "03:00:00"] {
        fleet[0].jump_to(&format!("2027-01-01T{now}Z"));
        assert_has(&fleet[0].run("why turn"), &["waits for gateway \"b\""]);
    }
    assert_eq!(fleet[0].json("status")["awaited_gateways"], json!(["b"]));
    fleet[1].set_clock("2027-01-01T03:00:00Z", 1);
    fleet[1].start();
    fleet[1].settle();
    assert_eq!(["turn", "script"].map(|job| run_outcomes(&fleet[1].runs(job))), [["skipped missed 3"]; 2]);
}

#[test]
fn safe_mode_holds_only_the_gateway_that_kept_crashing() {
    let mut fleet = Fleet::serving(2, "");
    for _ in 0..3 {
        fleet[0].kill();
        fleet[0].start();
    }
    let states = |fleet: &Fleet| [0, 1].map(|index| fleet[index].json("status")["state"].clone());
    assert_eq!(states(&fleet), ["safe_mode", "ready"]);
    assert_has(&only(fleet[1].notices()), &["Gateway \"a\" is in safe mode"]);
    fleet[1].run("resume");
    assert_eq!(states(&fleet), ["ready"; 2]);
}

#[test]
fn a_subagent_has_the_pin_of_its_parent_and_follows_a_change_of_it() {
    let model = Model::scripted(|ask| match ask.opening() {
        asked if asked.contains("Delegate.") && ask.results().is_empty() => Say::call("spawn", json!({"task": "HANG"})),
        asked if asked.contains("HANG") => Say::Hang,
        _ => Say::text("Done."),
    });
    let fleet = Fleet::serving(2, &model.config());
    fleet[0].run("jobs add work --every 1d --gateway b --prompt Delegate.");
    fleet[0].run("jobs run work");
    fleet[0].await_origin("subagent", "running");
    let place = "SELECT name, pin FROM runs JOIN attempts ON run = runs.id JOIN gateways ON gateways.id = owner WHERE origin = 'subagent'";
    assert_eq!(fleet.database.query(place), ["b|b"]);
    fleet[0].run("jobs edit work --gateway a");
    assert_eq!(fleet.database.query(place), ["b|a"]);
}

#[test]
fn hosts_in_different_zones_are_told_to_name_one() {
    let mut fleet = Fleet::new(2, "");
    fleet[0].start();
    fleet[1].start_with(&[("TZ", "Asia/Tokyo")]);
    assert_has(&fleet[0].run("status"), &["the config of b differs", "set `timezone`"]);
}

#[test]
fn a_budget_holds_for_all_gateways_together_but_for_the_calls_in_flight() {
    let model = Model::saying("Done.");
    let fleet =
        thirty_turns(&format!("max_runs = 1\nbudget = {{ daily_tokens = 180 }}\n{}", model.config()), "isolated");
    assert!((10..=12).contains(&model.count()), "{} calls, of 18 tokens each", model.count());
    assert_eq!(fleet[0].notices().iter().filter(|notice| notice.contains("used up")).count(), 1);
}

#[test]
fn a_session_has_one_turn_at_a_time_whichever_gateways_run_them() {
    let model = Model::saying("Done.");
    let fleet = thirty_turns(&model.config(), "one");
    let together = "SELECT count(*) FROM attempts AS one JOIN attempts AS other
                    ON one.started_at < other.started_at AND other.started_at < one.ended_at";
    assert_eq!(fleet.database.query(together), ["0"]);
    assert_eq!(fleet.database.query("SELECT count(DISTINCT owner), count(*) FROM attempts"), ["3|30"]);
}

#[test]
fn a_hooks_key_gives_one_run_whichever_gateways_are_called() {
    let (mut fleet, endpoints) = (Fleet::new(3, ""), [(); 3].map(|()| HttpEndpoint::default()));
    for (index, endpoint) in endpoints.iter().enumerate() {
        let config = format!("listen = '{}'{}run = 'cat >> SHARED/bodies'", endpoint.0, hook("deploy"));
        fleet.configure(index, &fleet.database.address(), &config);
        fleet[index].start();
    }
    for_each(0..3, |index| {
        for key in 0..40 {
            assert!(endpoints[index].try_call("deploy", &key.to_string(), format!("{key}\n")).unwrap().0 < 300);
        }
    });
    fleet[0].settle();
    assert_eq!(fleet.shared.lines("bodies"), (0..40).map(|key| key.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_name_is_refused_while_its_gateway_lives_and_free_once_its_lease_has_run_out() {
    let mut fleet = Fleet::new(2, "lease = '20s'");
    fleet[1].write("config.toml", fleet[0].read("config.toml"));
    fleet[0].start();
    assert_has(&fleet[1].fails("serve", 1), &["a gateway named \"a\" is running", "its own `name`"]);
    fleet[0].kill();
    fleet[1].start();
    assert_eq!(fleet.seen_by(1), ["a"]);
}

#[test]
fn a_commands_output_is_followed_through_another_gateway() {
    let job = format!(
        "[jobs.slow]\nevery = '1d'\ngateway = 'b'\ncwd = 'SHARED/'\nrun = 'echo one; {UNTIL_GO}; echo two; sleep 600'"
    );
    let fleet = Fleet::serving(2, &job);
    fleet[0].run("jobs run slow");
    let file = std::fs::File::create(fleet[0].path("followed")).unwrap();
    let mut follower = fleet[0].command("jobs logs slow --follow").stdout(file).spawn().unwrap();
    until(|| fleet[0].read("followed") == "one\n");
    fleet.shared.write("go", "");
    until(|| fleet[0].read("followed") == "one\ntwo\n");
    fleet[0].run("tasks cancel slow");
    assert!(until_some(|| follower.try_wait().unwrap()).success());
}

#[test]
fn a_file_that_one_gateway_took_reaches_the_workspace_and_the_client_of_another() {
    let model = Model::saying("Seen.");
    let fleet = Fleet::serving(2, &format!("{}[agents.main]\ngateway = 'b'\n", model.config()));
    fleet[0].write("notes.txt", "SHOE SIZE 42");
    fleet[0].run("chat Look --file notes.txt");
    assert_has(&only(model.asks()).raw, &["SHOE SIZE 42"]);
    assert!(fleet[1].path("state/workspaces/main/attachments").exists());

    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    fleet[0].write("data.bin", &bytes);
    let message = fleet[0].json("send Data --file data.bin");
    fleet[1].run(&format!("outbox save {}", id(&message)));
    assert!(std::fs::read(fleet[1].path("data.bin")).unwrap() == bytes);
}

#[test]
fn jobs_with_one_lock_never_run_together_on_different_gateways_and_a_join_hears_from_all() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("cd {} && mkdir busy && sleep 0.05 && rmdir busy", folder.path().display());
    let job = |n: usize| {
        format!(
            "[jobs.job-{n}]\nevery = '1d'\ngateway = '{}'\nlock = 'disk'\nrun = '{script}'\n",
            ["a", "b", "c"][n % 3]
        )
    };
    let names: Vec<_> = (0..12).map(|n| format!("job-{n}")).collect();
    let join = format!("[jobs.all]\nafter = {names:?}\nafter_on = 'always'\nrun = 'true'");
    let fleet = Fleet::serving(3, &((0..12).map(job).collect::<String>() + &join));
    for_each(0..3, |index| (index..12).step_by(3).for_each(|n| drop(fleet[index].run(&format!("jobs run job-{n}")))));
    fleet[0].await_run("all", "succeeded");
    fleet[0].settle();
    assert!(names.iter().all(|name| each(&fleet[0].runs(name), "status") == ["succeeded"]));
    assert_eq!(fleet[0].runs("all").len(), 1);
}

#[test]
fn a_run_that_waits_for_its_gateway_does_not_keep_the_lock_from_others() {
    let job = |name| format!("[jobs.on-{name}]\nevery = '1d'\ngateway = '{name}'\nlock = 'disk'\nrun = 'true'\n");
    let mut fleet = Fleet::serving(2, &(job("a") + &job("b")));
    fleet[1].stop();
    fleet[0].run("jobs run on-b");
    fleet[0].run("jobs run on-a --wait");
    fleet[1].start();
    fleet[0].await_run("on-b", "succeeded");
}

#[test]
fn a_boot_job_runs_once_on_each_host_that_has_booted_unless_it_is_pinned() {
    let job = |name: &str| format!("[jobs.{name}]\nat = 'boot'\nrun = 'echo $TEND_STATE_DIR >>SHARED/{name}'\n");
    let mut fleet = Fleet::new(3, &format!("{}{}gateway = 'c'", job("each"), job("pinned")));
    let places = |fleet: &Fleet, job| Vec::from_iter(fleet.shared.lines(job).iter().map(|state| fleet.index_of(state)));
    // Gateways "a" and "b" share a host.
    for (index, boot) in [(0, "one 5s"), (1, "one 5s"), (2, "two 5s")] {
        fleet[index].start_with(&[("TEND_TEST_BOOT", boot)]);
        fleet[index].settle();
    }
    assert_eq!((places(&fleet, "each"), places(&fleet, "pinned")), (vec![0, 2], vec![2]));
    fleet[2].stop();
    fleet[2].start_with(&[("TEND_TEST_BOOT", "three 5s")]);
    fleet[2].settle();
    assert_eq!((places(&fleet, "each"), places(&fleet, "pinned")), (vec![0, 2, 2], vec![2, 2]));
}

#[test]
fn recall_finds_the_same_on_every_gateway_as_with_sqlite_and_a_reset_forgets_on_all() {
    let model = Model::scripted(|ask| Say::text(format!("Noted: {}", ask.opening().lines().nth(1).unwrap())));
    let config = format!("{}[jobs.zoo]\nevery = '1d'\nrun = 'echo The okapi is fed.'", model.config());
    let (alone, fleet) = (Tend::serving(&config), Fleet::serving(2, &config));
    for tend in [&alone, &fleet[0]] {
        for line in ["chat 'Okapis eat leaves.'", "chat 'So do giraffes.'", "jobs run zoo --wait"] {
            tend.run(line);
        }
    }
    let found = |tend: &Tend| each(&tend.list("recall 'What does an okapi eat?'"), "text").join("|");
    assert_has(&found(&alone), &["Noted: Okapis eat leaves.", "So do giraffes.", "The okapi is fed."]);
    assert_eq!([found(&fleet[0]), found(&fleet[1])], [found(&alone), found(&alone)]);
    fleet[0].run("sessions reset");
    assert_eq!(found(&fleet[1]), "The okapi is fed.");
}

#[test]
fn gateways_share_a_sign_in_and_only_one_of_them_refreshes_its_token() {
    let (crm, model, latch) = (OAuthServer::start(), Model::obeying(), Latch::default());
    let job = |name| job_calling(name, &[("crm__add", json!({}))]).replace("at = '0s'", "manual = true");
    let jobs = ["a", "b", "c"].map(|name| format!("{}\ngateway = '{name}'\n", job(name))).concat();
    let fleet = Fleet::serving(3, &format!("{}{}{jobs}", model.config(), crm.config()));
    assert_eq!(log_in(&fleet[0], "crm", Browser::Local).code, 0);
    crm.state().is_stale = true;
    crm.state().refresh_latch = Some(latch.clone());
    // The answer to the refresh is held back until every gateway has been refused with the old token.
    let before = crm.server.count();
    for_each(["a", "b", "c"], |name| drop(fleet[0].run(&format!("jobs run {name}"))));
    until(|| crm.server.requests()[before..].iter().filter(|request| request.path == "/").count() >= 3);
    latch.open();
    for_each(["a", "b", "c"], |name| drop(fleet[0].await_run(name, "succeeded")));
    let state = crm.state();
    assert_eq!((state.refreshes, state.calls.len(), state.is_revoked), (1, 3, false));
}
