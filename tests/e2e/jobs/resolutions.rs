//! Tests lost runs: the limits of recovery, tombstones, and `tend resolve`.

use crate::support::*;

fn lost(tend: &mut Tend, point: &str, job: &str) -> Value {
    tend.try_start(&[("TEND_TEST_CRASH", point)]);
    tend.crash();
    tend.start();
    tend.await_run(job, "lost")
}

#[test]
fn a_command_is_repeated_only_if_its_owner_says_that_it_did_not_happen() {
    for (word, starts, job_is) in [("happened", 1, "done"), ("not-happened", 2, "done"), ("abandon", 1, "failed")] {
        let mut tend = Tend::new("[jobs.pay]\nat = '0s'\nrun = 'echo $TEND_IDEMPOTENCY_KEY >> keys'");
        let run = lost(&mut tend, "before finish_step 1", "pay");
        assert_has(&only(tend.notices()), &[&format!("tend resolve {} --{word}", id(&run))]);
        assert_eq!(tend.json("jobs backfill pay --from 1h")["uncertain"], json!([id(&run)]));
        let next = tend.json(&format!("resolve {} --{word}", id(&run)));
        assert_has(&tend.run("jobs backfill pay --from 1h"), &["Queued 0 slots"]);
        tend.settle();
        assert_eq!(tend.lines("keys"), vec![format!("pay@{}", text(&run["due_at"])); starts], "{word}");
        assert_eq!(tend.json("jobs show pay")["disabled_reason"], job_is);
        let run = tend.show(&run);
        assert_eq!((&run["status"], run["continued_by"] == next["id"]), (&json!("lost"), word != "abandon"));
        assert_has(&tend.fails(&format!("resolve {} --not-happened", id(&run)), 2), &["resolved already"]);
        assert_eq!(tend.list("tasks audit").len(), 0);
    }
}

#[test]
fn a_lost_one_shot_that_fails_when_it_is_repeated_still_needs_attention() {
    let mut tend = Tend::new("[jobs.pay]\nat = '0s'\nrun = 'false'");
    let run = lost(&mut tend, "before finish_step 1", "pay");
    tend.run(&format!("resolve {} --not-happened", id(&run)));
    tend.await_run("pay", "failed");
    assert_eq!(tend.json("status")["failing_jobs"], json!(["pay"]));
}

#[test]
fn a_turn_goes_on_from_its_journal_and_until_then_its_sessions_external_tools_need_approval() {
    for (word, payments) in [("happened", 1), ("not-happened", 2)] {
        let model = Model::scripted(|ask| match ask.results()[..] {
            [] => Say::call("exec", json!({"command": "echo >> paid"})),
            [result, ..] => Say::text(result),
        });
        let agent = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";
        let mut tend =
            Tend::new(&format!("{}{agent}[jobs.pay]\nat = '0s'\nprompt = 'PAY'\nsession = 'main'", model.config()));
        let run = lost(&mut tend, "after tool 1", "pay");
        std::thread::scope(|scope| {
            let chat = scope.spawn(|| tend.run("chat 'Try again.'"));
            let approval = until_some(|| tend.list("approvals list").pop());
            assert_has(text(&approval["rule"]), &[id(&run), "unknown"]);
            tend.run(&format!("approvals deny {}", id(&approval)));
            assert_has(&chat.join().unwrap(), &["denied"]);
        });
        assert_has(&model.asks()[1].raw, &["outcome is unknown"]);

        let answer = tend.run(&format!("resolve {} --{word} --wait", id(&run)));
        assert_has(&answer, &[if word == "happened" { "owner confirms" } else { "exit status 0" }]);
        assert_eq!((tend.lines("work/paid").len(), model.count(), tend.results().len()), (payments, 4, 1));
        assert_eq!(model.asks()[3].raw.matches("PAY").count(), 1);
        assert_has(&tend.run("chat 'And again.'"), &["exit status 0"]);
    }
}

#[test]
fn work_that_was_interrupted_sixteen_days_ago_is_lost_and_only_its_notice_is_sent() {
    let (model, owner) = (Model::scripted(|_| Say::Hang), Server::accepting());
    let config =
        format!("owner = 'ops'\n{}{}[jobs.brief]\nat = '0s'\nprompt = 'Go.'", model.config(), owner.channel("ops"));
    let mut tend = Tend::serving_at(NEW_YEAR, &config);
    model.await_count(1);
    tend.kill();
    tend.set_clock("2027-01-17T00:00:00Z", 1);
    tend.start();
    tend.settle();
    assert_eq!((run_outcomes(&tend.runs("brief")), model.count()), (vec!["lost too_old".to_owned()], 1));
    let texts = owner.texts().into_iter().filter(|text| text.starts_with("Job"));
    assert_has(&only(texts.collect()), &["is lost", "16d ago"]);
    assert_eq!(tend.outbox(), [Value::Null; 0]);
    assert_eq!(
        tend.json("jobs backfill brief --from 17d --force")["uncertain"],
        json!(each(&tend.runs("brief"), "id"))
    );
}

#[test]
fn three_fruitless_resumes_tombstone_a_session_until_it_is_reset() {
    let model = Model::scripted(|ask| if ask.opening().contains("POISON") { Say::Hang } else { Say::text("Fine.") });
    let mut tend = Tend::serving(&(model.config() + "[jobs.poison]\nat = '0s'\nprompt = 'POISON'\nsession = 'main'"));
    for calls in 1..=4 {
        model.await_count(calls);
        tend.kill();
        tend.start();
    }
    assert_eq!(run_outcomes(&tend.runs("poison")), ["lost recovery_exhausted"]);
    assert_has(&tend.try_run("doctor --fix").stdout, &["tend sessions reset main"]);
    assert_has(&tend.fails("chat hello", 1), &["takes no turns", "tend sessions reset main"]);
    assert_eq!(tend.run("chat hello --session other"), "Fine.\n");
    tend.run("chat /new");
    assert_eq!((tend.run("chat hello").as_str(), model.count()), ("Fine.\n", 6));
}

#[test]
fn a_run_that_makes_progress_is_resumed_ten_times_and_no_more() {
    let model =
        Model::scripted(|ask| if ask.number % 2 == 0 { Say::call("read", json!({"path": "."})) } else { Say::Hang });
    let mut tend = Tend::serving(&(model.config() + "[jobs.long]\nat = '0s'\nprompt = 'Go.'"));
    for attempt in 1..=11 {
        model.await_count(2 * attempt);
        tend.kill();
        tend.start();
    }
    assert_eq!((run_outcomes(&tend.runs("long")), model.count()), (vec!["lost recovery_exhausted".to_owned()], 22));
}

#[test]
fn the_age_limit_holds_for_a_run_that_recovery_had_already_queued_again() {
    let mut tend = Tend::new("[jobs.once]\nat = '0s'\nidempotent = true\nrun = 'echo >> starts'");
    tend.set_clock(NEW_YEAR, 1);
    for point in ["before finish_step 1", "after recover_run 1"] {
        tend.try_start(&[("TEND_TEST_CRASH", point)]);
        tend.crash();
    }
    tend.set_clock("2027-01-17T00:00:00Z", 1);
    tend.start();
    assert_eq!((&tend.await_run("once", "lost")["reason"], tend.lines("starts").len()), (&json!("too_old"), 1));
}

#[test]
fn a_slot_that_replaces_runs_spares_the_one_that_goes_on_from_a_resolution() {
    let job = format!("[jobs.pay]\ncron = '* * * * *'\noverlap = 'replace'\nrun = 'echo >> starts; {UNTIL_GO}'");
    let mut tend = Tend::serving_at(NEW_YEAR, &job);
    tend.jump_to("2027-01-01T00:01:00Z");
    tend.first_line("starts");
    tend.kill();
    tend.start();
    tend.run(&format!("resolve {} --not-happened", id(&tend.await_run("pay", "lost"))));
    tend.jump_to("2027-01-01T00:02:00Z");
    until(|| tend.runs("pay").len() == 3);
    tend.write("go", "");
    tend.await_origin("resolve", "succeeded");
}

#[test]
fn a_denial_holds_though_the_unknown_outcome_that_it_was_asked_for_is_resolved_first() {
    let (model, pay) = (Model::obeying(), [("exec", json!({"command": "echo >> paid"}))]);
    let agent = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";
    let mut tend = Tend::new(&format!("{}{agent}{}session = 'main'", model.config(), job_calling("pay", &pay)));
    let run = lost(&mut tend, "after tool 1", "pay");
    std::thread::scope(|scope| {
        let chat = scope.spawn(|| tend.call(&pay));
        let approval = until_some(|| tend.list("approvals list").pop());
        tend.run(&format!("resolve {} --abandon", id(&run)));
        tend.run(&format!("approvals deny {}", id(&approval)));
        assert_has(&only(chat.join().unwrap()), &["denied"]);
    });
    assert_eq!(tend.lines("work/paid").len(), 1);
}

#[test]
fn a_turn_that_hears_of_a_lost_task_cannot_do_its_work_again_unasked() {
    for_each(["main", "isolated"], |session| {
        let deploy = "echo $TMPDIR >> began; sleep 600";
        let model = Model::scripted(move |ask| match (ask.opening().contains("is lost"), &ask.results()[..]) {
            (is_lost, []) => Say::call("exec", json!({"command": deploy, "background": !is_lost})),
            (_, [result, ..]) => Say::text(*result),
        });
        let agent = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";
        let job = format!("[jobs.deploy]\nat = '0s'\nprompt = 'Go.'\nsession = '{session}'");
        let mut tend = Tend::serving(&format!("{}{agent}{job}", model.config()));
        let temporary = tend.first_line("work/began");
        tend.await_run("deploy", if session == "main" { "succeeded" } else { "waiting" });
        tend.kill();
        assert!(std::fs::exists(&temporary).unwrap());
        tend.start();
        let task = tend.await_origin("background", "lost");
        until(|| tend.results().concat().contains(&format!("the outcome of {} is unknown", id(&task))));
        assert_eq!((tend.lines("work/began").len(), std::fs::exists(&temporary).unwrap()), (1, false));
    });
}
