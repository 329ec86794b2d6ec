//! Tests a job's turn that asks for an approval or an answer, and waits for it.

use super::*;

/// Starts the job `pay`, and returns once it has asked. `keys` are added to the job.
fn asking(keys: &str) -> (Phone, usize) {
    let job = job_calling("pay", &[pay()]).replace("at = '0s'", "cron = '0 1-3 1 1 *'\nexact = true\nmissed = 'skip'");
    let phone = Phone::serving(Model::obeying(), &format!("approve = ['exec']\napprovals = 'ask'\n{job}{keys}"));
    phone.tend.jump_to("2027-01-01T01:00:00Z");
    let request = phone.await_post("echo &gt;&gt; paid");
    (phone, request)
}

fn question(options: &[&str]) -> String {
    job_calling("shop", &[("ask", json!({"question": "Which colour?", "options": options}))]) + "tools = ['ask']\n"
}

#[test]
fn a_waiting_job_holds_neither_a_worker_nor_its_session_and_asks_only_once() {
    let (phone, request) =
        asking("session = 'main'\n[gateway]\nmax_runs = 1\n[jobs.other]\nmanual = true\nprompt = 'OTHER'");
    phone.says("/run other", "OTHER");
    phone.says("Good morning.", "Heard");
    phone.says("/stop", "Nothing is running");
    phone.tend.jump_to("2027-01-01T02:00:00Z");
    phone.tend.await_run("pay", "queued");
    phone.tend.jump_to("2027-01-01T03:00:00Z");
    assert_eq!(phone.tend.await_run("pay", "skipped")["reason"], "overlap");
    assert_has(&phone.says("/why pay", "Next:"), &["waits for a person"]);
    only(phone.tend.list("approvals list --all"));

    phone.hears(reply_to(request, "Yes"), "exit status 0");
    assert_eq!(phone.tend.lines("work/paid").len(), 1);
}

#[test]
fn a_request_expires_after_its_timeout_and_its_button_then_does_nothing() {
    for_each(
        [
            ("", "2027-01-02T00:59:00Z", "2027-01-02T01:01:00Z"),
            ("approval_timeout = '10m'", "2027-01-01T01:09:00Z", "2027-01-01T01:11:00Z"),
        ],
        |(keys, before, after)| {
            let (mut phone, request) = asking(keys);
            phone.tend.come_back_at(before);
            assert_eq!(phone.tend.list("approvals list").len(), 1);
            phone.tend.jump_to(after);
            phone.await_post("nobody approved it");
            phone.chat.press(Who::Owner, request, "Allow");
            phone.await_post("expired already");
            assert!(!phone.tend.path("work/paid").exists());
        },
    );
}

#[test]
fn only_the_owner_decides_and_a_denied_call_is_not_made() {
    let (phone, request) = asking("");
    let allow = format!("/allow {}", id(&only(phone.tend.list("approvals list"))));
    for said in [from(Who::Friend, &allow), in_group(Who::Friend, &allow), in_group(Who::Friend, "/allow")] {
        phone.hears(said, "Nothing here waits");
    }
    phone.chat.press(Who::Owner, request, "Deny");
    phone.await_post("the person denied it");
    assert!(!phone.tend.path("work/paid").exists());
}

#[test]
fn pausing_the_job_withdraws_its_request() {
    let (phone, request) = asking("");
    phone.says("/pause pay", "is cancelled");
    phone.chat.press(Who::Owner, request, "Allow");
    phone.await_post("expired already");
    assert!(!phone.tend.path("work/paid").exists());
}

#[test]
fn a_job_that_refuses_overrides_its_agent() {
    let job = job_calling("pay", &[pay()]) + "approvals = 'refuse'";
    let phone = Phone::serving(Model::obeying(), &format!("approve = ['exec']\napprovals = 'ask'\n{job}"));
    phone.await_post("nobody attends this turn");
    assert!(phone.tend.list("approvals list --all").is_empty());
}

#[test]
fn a_question_is_answered_by_a_button_a_reply_a_command_or_the_shell() {
    for_each(["button", "reply", "command", "shell"], |way| {
        let mut phone = Phone::serving(Model::obeying(), &question(&["Red", "Blue"]));
        let asked = phone.await_post("Which colour?");
        phone.tend.kill();
        phone.tend.start();
        match way {
            "button" => phone.chat.press(Who::Owner, asked, "Blue"),
            "reply" => phone.chat.hear(reply_to(asked, "blue")),
            "command" => phone.chat.owner_says("/answer 2"),
            _ => {
                drop(phone.tend.run(&format!("approvals answer {} Blue", id(&only(phone.tend.list("approvals list"))))))
            }
        }
        phone.await_post("The answer: Blue");
        phone.chat.press(Who::Owner, asked, "Red");
        phone.await_post("answered already");
        assert_eq!(phone.model.count(), 2);
        assert!(!phone.model.asks()[0].opening().contains("Nobody is here"));
    });
}

#[test]
fn a_job_that_does_not_name_the_tool_cannot_ask() {
    let phone = Phone::serving(Model::obeying(), &question(&[]).replace("tools = ['ask']", ""));
    phone.await_post("no tool");
    assert!(phone.tend.list("approvals list --all").is_empty());
}

#[test]
fn a_channel_without_buttons_is_given_a_short_command() {
    let (room, model) = (Chat::new(Kind::Matrix), Model::obeying());
    let agent = "[agents.main]\ntools = ['*']\n";
    let _tend = Tend::serving(&format!(
        "owner = 'room'\n{}{}{agent}{}",
        model.config(),
        room.listening_channel("room"),
        question(&["Red"])
    ));
    let asked = room.await_posts(1).remove(0).text;
    let command = asked.split_once("/answer ").unwrap().1.split_once(" TEXT").unwrap().0;
    room.owner_says(&format!("!answer {command} Green, please"));
    until(|| room.texts().iter().any(|text| text.contains("The answer: Green, please")));
}

#[test]
fn a_late_allow_for_the_chats_own_request_does_not_decide_the_jobs() {
    let (phone, _) = asking("");
    phone.says(&order(&[("exec", json!({"command": "true"}))]), "Any other message denies it");
    phone.says("Never mind.", "Heard");
    phone.says("/allow", "To answer an earlier one");
    only(phone.tend.list("approvals list"));
}

#[test]
fn a_reply_to_the_copy_that_resolve_sends_answers_the_question() {
    let phone = Phone::serving(Model::obeying(), &question(&[]));
    let asked = phone.await_post("Which colour?");
    phone.says("/resolve", "That is all");
    phone.hears(reply_to(asked + 1, "Green"), "The answer: Green");
}

#[test]
fn a_reply_that_decides_nothing_is_told_so() {
    let (phone, request) = asking("");
    phone.hears(reply_to(request, "Fine, but only half."), "That request still waits");
    phone.await_post("Heard");
    phone.says("/resolve", "Job \"pay\" asks");
    phone.hears(reply_to(request, "👍"), "exit status 0");
}

#[test]
fn a_call_that_is_allowed_during_a_pause_waits_for_its_end_and_says_so() {
    let (phone, _) = asking("");
    phone.says("/pause all", "is paused");
    assert_has(&phone.says("/allow", "is allowed"), &["/resume"]);
    phone.tend.await_run("pay", "queued");
    phone.says("/resume all", "exit status 0");
    assert_eq!(phone.tend.lines("work/paid").len(), 1);
}
