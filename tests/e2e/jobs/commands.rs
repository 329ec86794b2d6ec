//! Tests the `run` payload: what a command receives, and how it is terminated.

use crate::support::*;

const LEAVES_A_CHILD: &str = "sleep 600 & echo $! >> pids; echo $$ >> pids; echo so far; sleep 600";

#[test]
fn a_timeout_ends_the_whole_group_even_when_a_child_holds_the_pipe() {
    let ignores_term = format!("trap \"\" TERM; {LEAVES_A_CHILD}");
    let leaves_the_group = format!("setsid {LEAVES_A_CHILD}");
    let exits = "sleep 600 & echo $! >> pids; echo $$ >> pids; echo so far";
    for_each([LEAVES_A_CHILD, &ignores_term, &leaves_the_group, exits], |script| {
        let tend = Tend::serving(&format!("[jobs.hung]\nat = '0s'\ntimeout = '5s'\nrun = '{script}'"));
        assert_eq!(tend.await_run("hung", "timed_out")["output"], "so far\n");
        assert_eq!(tend.lines("pids").iter().map(|pid| is_alive(pid)).collect::<Vec<_>>(), [false, false]);
        assert_has(&only(tend.notices()), &["timed out", "5s"]);
    });
}

#[test]
fn a_cancel_ends_the_whole_group_and_raises_no_notice() {
    let tend = Tend::serving(&format!("[jobs.hung]\nat = '0s'\nrun = '{LEAVES_A_CHILD}'"));
    until(|| tend.lines("pids").len() == 2);
    let cancel = format!("tasks cancel {}", text(&only(tend.runs("hung"))["id"]));
    assert_eq!(tend.json(&cancel)["status"], "cancelled");
    assert!(!tend.lines("pids").iter().any(|pid| is_alive(pid)));
    assert_eq!(tend.notices().len(), 0);
    assert_has(&tend.fails(&cancel, 2), &["has ended already"]);
}

#[test]
fn a_command_is_told_its_slot_and_last_success_but_no_secret() {
    let mut tend = Tend::new(
        "[channels.ops]\nkind = 'webhook'\nurl = { env = 'HOOK_URL' }\n\
         [jobs.env]\nevery = '1s'\nenv = { OWN = 'own' }\n\
         run = 'echo $TEND_JOB $TEND_RUN $TEND_DUE_AT $TEND_IDEMPOTENCY_KEY ${TEND_LAST_SUCCESS_AT:-never} $OWN $PLAIN $HOOK_URL'",
    );
    let unused = Server::accepting();
    tend.start_with(&[("HOOK_URL", &unused.url), ("PLAIN", "plain")]);
    until(|| tend.results().len() >= 2);
    let mut last_success = "never";
    for run in tend.runs("env").iter().filter(|run| run["status"] == "succeeded") {
        let (id, due_at) = (text(&run["id"]), text(&run["due_at"]));
        assert_eq!(run["output"], format!("env {id} {due_at} env@{due_at} {last_success} own plain\n"));
        last_success = due_at;
    }
}

#[test]
fn an_argument_list_meets_no_shell() {
    let tend = Tend::serving("");
    tend.run("jobs add plain --every 1h -- printf %s '$(touch made); $HOME'");
    assert_eq!(tend.run("jobs run plain --wait"), "$(touch made); $HOME\n");
    assert!(!tend.path("made").exists());
}

#[test]
fn nothing_is_sent_for_no_output_or_to_none() {
    let tend =
        Tend::serving("[jobs.silent]\nat = '0s'\nrun = 'echo'\n[jobs.unsent]\nat = '0s'\nsay = 'hi'\nto = 'none'");
    for job in ["silent", "unsent"] {
        assert_eq!(tend.await_run(job, "succeeded")["delivery"], "none");
    }
    assert_eq!(tend.list("outbox list").len(), 0);
}

#[test]
fn a_command_that_cannot_start_fails_with_the_cause() {
    let tend = Tend::serving("");
    tend.run("jobs add program --every 1h -- no-such-program");
    tend.run("jobs add folder --every 1h --run true --cwd gone");
    assert_has(&tend.fails("jobs run program --wait", 1), &["cannot start \"no-such-program\""]);
    assert_has(&tend.fails("jobs run folder --wait", 1), &["gone does not exist"]);
}
