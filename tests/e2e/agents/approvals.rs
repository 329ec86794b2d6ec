//! Tests tool calls that need a person's approval.

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\napprove = ['exec']\n";

fn pay() -> (&'static str, Value) {
    ("exec", json!({"command": "echo >> paid"}))
}

/// Orders two payments in a chat, and returns once the owner has been asked to approve the first.
fn asking() -> (Tend, Chat, Model) {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::obeying());
    let tend = Tend::serving_at(NEW_YEAR, &format!("{}{}{AGENT}", model.config(), chat.listening_channel("phone")));
    chat.owner_says(&order(&[pay(), pay()]));
    assert_has(&chat.await_posts(1)[0].text, &["exec", "echo &gt;&gt; paid", "/allow"]);
    until(|| tend.json("status")["messages"]["pending"] == 0);
    (tend, chat, model)
}

#[test]
fn an_unattended_call_is_refused_at_once_naming_the_rule() {
    let model = Model::obeying();
    let calls = [pay(), ("exec", json!({"command": "echo >> paid", "background": true}))];
    let tend = Tend::serving(&format!("{}{AGENT}{}", model.config(), job_calling("pay", &calls)));
    let run = tend.await_run("pay", "succeeded");
    assert_eq!(text(&run["output"]).matches("`approve` under [agents.main]").count(), 2);
    assert!(!tend.path("work/paid").exists() && tend.list("approvals list --all").is_empty());
}

#[test]
fn a_request_outlasts_a_crash_and_its_approval_covers_one_call() {
    let (mut tend, chat, model) = asking();
    tend.kill();
    tend.start();
    assert_has(&tend.run("status"), &["1 request for approval"]);
    assert_has(&tend.run(&format!("why {}", id(&only(tend.runs_from("chat"))))), &["waits for a person"]);
    chat.hear(Said { who: Who::Friend, text: "/allow".to_owned(), ..Said::default() });
    assert_has(&chat.await_posts(2)[1].text, &["Nothing here waits"]);

    chat.owner_says("/allow");
    assert_has(&chat.await_posts(4)[3].text, &["May I call"]);
    assert_eq!(tend.lines("work/paid").len(), 1);
    let second = only(tend.list("approvals list"));
    tend.run(&format!("approvals deny {}", id(&second)));
    assert_has(&tend.fails(&format!("approvals allow {}", id(&second)), 2), &["denied already"]);
    assert_has(&chat.await_posts(5)[4].text, &["exit status 0", "the person denied it"]);
    assert_eq!((tend.lines("work/paid").len(), model.count()), (1, 3));
    assert_eq!(tend.list("approvals list --all")[0]["decided_by"], "101 on phone");
}

#[test]
fn a_new_message_denies_the_call_and_joins_the_turn() {
    let (tend, chat, _model) = asking();
    chat.owner_says("Wait, no.");
    assert_has(&chat.await_posts(2)[1].text, &["Heard: ", "Wait, no."]);
    assert!(!tend.path("work/paid").exists());
    assert_eq!(each(&tend.list("approvals list --all"), "status"), ["superseded"]);
}

#[test]
fn a_request_lapses_after_half_an_hour_or_with_its_turn() {
    let (tend, chat, model) = asking();
    tend.jump_to("2027-01-01T00:31:00Z");
    chat.await_posts(2);
    assert_has(model.asks()[1].results()[0], &["nobody approved it within 30m"]);
    chat.owner_says("/stop");
    tend.await_origin("chat", "cancelled");
    assert_eq!(each(&tend.list("approvals list --all"), "status"), ["expired", "expired"]);
    assert!(!tend.path("work/paid").exists());
}

#[test]
fn a_chat_on_the_command_line_says_what_to_type_and_goes_on() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + AGENT));
    std::thread::scope(|scope| {
        let chat = scope.spawn(|| tend.try_run(&format!("chat '{}'", order(&[pay()]))));
        let approval = until_some(|| tend.list("approvals list").pop());
        assert_has(&tend.run("chat /allow"), &["is allowed"]);
        let Outcome { stdout, stderr, .. } = chat.join().unwrap();
        assert_has(&stdout, &["exit status 0"]);
        assert_has(&stderr, &[&format!("tend approvals allow {}", id(&approval))]);
    });
    assert_eq!((tend.lines("work/paid").len(), tend.results().len()), (1, 0));
}

#[test]
fn in_a_group_only_the_asker_and_the_owner_approve_and_a_waiting_message_comes_first() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::obeying());
    let say = |who, text: &str| chat.hear(Said { who, text: text.to_owned(), in_group: true, ..Said::default() });
    say(Who::Friend, &order(&[pay()]));
    say(Who::Friend, "No, stop.");
    let tend = Tend::serving(&format!("{}{}{AGENT}", model.config(), chat.listening_channel("phone")));
    assert_has(&chat.await_posts(1)[0].text, &["No, stop."]);
    say(Who::Owner, &order(&[pay()]));
    chat.await_posts(2);
    say(Who::Friend, "/allow");
    assert_has(&chat.await_posts(3)[2].text, &["Nothing here waits"]);
    assert_eq!(each(&tend.list("approvals list --all"), "status"), ["superseded", "pending"]);
}

#[test]
fn an_answer_that_was_written_before_the_request_approves_nothing_unless_the_clock_was_wrong() {
    let (tend, chat, _model) = asking();
    let allow_in_2023 = || chat.hear(Said { text: "/allow".to_owned(), is_old: true, ..Said::default() });
    allow_in_2023();
    assert_has(&chat.await_posts(2)[1].text, &["before the latest request"]);
    assert_eq!(each(&tend.list("approvals list --all"), "status"), ["pending"]);
    tend.jump_to("2023-11-14T22:00:00Z");
    allow_in_2023();
    tend.first_line("work/paid");
}
