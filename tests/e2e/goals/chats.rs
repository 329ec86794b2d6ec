//! Tests goals that are set and steered in a conversation.

use crate::support::*;

/// Returns a model that hangs in a goal's segments, which keeps the goal active. In a chat it makes the ordered calls.
fn stuck() -> Model {
    Model::scripted(|ask| if ask.turn() > 0 { Say::Hang } else { ask.obey() })
}

#[test]
fn every_kind_of_chat_sets_a_goal_and_hears_only_of_its_end() {
    for_each(Kind::LISTENING, |kind| {
        let chat = Chat::new(kind);
        let GoalFixture { tend, .. } =
            &GoalFixture::serving(Model::busy(), Model::satisfied(), &chat.listening_channel("phone"));
        chat.await_listener();
        chat.hear(Said { who: Who::Friend, text: "/goal Write a file".to_owned(), ..Said::default() });
        let posts = chat.await_posts(2);
        assert_has(&posts[0].text, &["Write a file", "is set"]);
        assert_has(&posts[1].text, &["is completed", "1 of 20 turns"]);
        tend.settle();
        assert!(chat.texts().len() == 2 && posts.iter().all(|post| post.address == kind.direct(Who::Friend)));
    });
}

#[test]
fn commands_steer_a_goal_with_one_reply_each_and_only_the_owner_extends_it() {
    let chat = Chat::new(Kind::Telegram);
    let GoalFixture { tend, .. } = &GoalFixture::serving(stuck(), Model::satisfied(), &chat.listening_channel("phone"));
    let exchanges = [
        (Who::Friend, "/goal", "no goal here"),
        (Who::Friend, "/goal help", "The commands are"),
        (Who::Friend, "/goal FIRST", "is set"),
        (Who::Friend, "/goal SECOND", "FIRST"),
        (Who::Friend, "/goal", "is active"),
        (Who::Friend, "/goal extend", "only the owner"),
        (Who::Owner, "/goal extend", "of 40 turns"),
        (Who::Friend, "/goal pause", "is paused"),
        (Who::Friend, "/goal resume", "is active"),
        (Who::Friend, "/stop", "paused"),
        (Who::Friend, "/goal clear", "is abandoned"),
    ];
    for (place, (who, command, reply)) in exchanges.into_iter().enumerate() {
        chat.hear(Said { who, text: command.to_owned(), in_group: true, ..Said::default() });
        assert_has(&chat.await_posts(place + 1)[place].text, &[reply]);
    }
    tend.settle();
    assert_eq!(chat.texts().len(), exchanges.len());
    assert_eq!(
        tend.goal_events(id(&only(tend.list("goals list")))),
        "created extended paused resumed paused abandoned"
    );
}

#[test]
fn a_goal_is_hidden_from_other_chats_but_the_owners() {
    let chat = Chat::new(Kind::Telegram);
    let GoalFixture { tend, .. } = &GoalFixture::serving(stuck(), Model::satisfied(), &chat.listening_channel("phone"));
    let goal = tend.set_goal("PRIVATE --to none");
    chat.hear(Said { who: Who::Friend, text: format!("/goal clear {goal}"), ..Said::default() });
    assert_has(&chat.await_posts(1)[0].text, &["no goal here"]);
    chat.owner_says(&format!("/goal {goal}"));
    assert_has(&chat.await_posts(2)[1].text, &["PRIVATE", "is active"]);
}

#[test]
fn the_owner_of_another_agents_channel_has_no_say_in_this_ones_goals() {
    let chat = Chat::new(Kind::Telegram);
    let family = chat.listening_channel("home") + "agent = 'family'\n[agents.family]\nmodel = 'scripted'";
    let GoalFixture { tend, .. } = &GoalFixture::serving(stuck(), Model::satisfied(), &family);
    let [private, shared] = ["PRIVATE", "SHARED --agent family"].map(|goal| tend.set_goal(goal));
    for (place, command) in
        [format!("/goal clear {private}"), format!("/goal {shared}"), "/status".into()].iter().enumerate()
    {
        chat.owner_says(command);
        let reply = &chat.await_posts(place + 1)[place].text;
        assert_eq!([reply.contains("PRIVATE"), reply.contains("SHARED")], [false, place > 0], "{reply}");
    }
    assert_eq!(tend.goal(&private)["status"], "active");
}

#[test]
fn an_agent_sets_a_goal_within_the_usual_budget_and_its_answer_does_not_wait_for_the_evaluation() {
    let GoalFixture { tend, judge, .. } = &GoalFixture::serving(stuck(), Model::scripted(|_| Say::Hang), "turns = 5");
    let results = tend.call(&[
        ("complete_goal", json!({})),
        ("set_goal", json!({"objective": "TIDY", "criteria": ["ONE"], "checks": ["true"]})),
        ("set_goal", json!({"objective": "TIDY", "criteria": ["ONE"], "turns": 1000})),
        ("set_goal", json!({"objective": "AGAIN"})),
        ("add_goal_criterion", json!({"criterion": "TWO"})),
        ("get_goal_status", json!({})),
    ]);
    for (result, piece) in
        results.iter().zip(["Error", "no argument \"checks\"", "with 5 turns", "Error", "Added", "2: TWO"])
    {
        assert_has(result, &[piece]);
    }
    until(|| judge.count() == 1);
    let goal = only(tend.list("goals list"));
    assert_eq!([&goal["checks"], &goal["turns_used"], &goal["creator"]], [&json!([]), &json!(1), &json!("agent main")]);
}

#[test]
fn a_job_sets_a_goal_only_if_it_names_the_tool_and_the_goal_gets_no_more_tools_than_the_job() {
    let set = [("set_goal", json!({"objective": "Work."}))];
    let jobs = job_calling("plain", &set) + "session = 'a'\n" + &job_calling("named", &set);
    let more = jobs + "session = 'b'\ntools = ['read', 'set_goal']\n[scheduler]\nboot_delay = '0s'";
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(stuck(), Model::never_satisfied(), &more);
    assert_has(text(&tend.await_run("plain", "succeeded")["output"]), &["no tool"]);
    let segment = until_some(|| agent.asks().into_iter().find(|ask| ask.turn() == 2));
    assert_eq!(
        segment.tools.iter().filter(|tool| !tool.contains("goal") && *tool != "wait").collect::<Vec<_>>(),
        ["read"]
    );
    assert_eq!(only(tend.list("goals list"))["session"], "main/b");
}

#[test]
fn a_persons_message_goes_before_the_next_segment() {
    let agent = Model::scripted(|ask| match (ask.turn(), ask.results().len()) {
        (1, 0) => Say::call("exec", json!({"command": format!("echo > began; {UNTIL_GO}")})),
        (0, _) => ask.obey(),
        _ => ask.write_a_file(),
    });
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal("Work. --session main --check 'ls 2'");
    tend.first_line("work/began");
    std::thread::scope(|scope| {
        let chat = scope.spawn(|| tend.run("chat HELLO"));
        until(|| tend.runs_from("chat").len() == 1);
        tend.write("work/go", "");
        assert_has(&chat.join().unwrap(), &["Heard: ", "HELLO"]);
    });
    tend.await_goal(&goal, "completed verified");
    assert_eq!(agent.asks().iter().map(Ask::turn).collect::<Vec<_>>(), [1, 1, 0, 2, 2]);
}

#[test]
fn a_reply_in_the_chat_answers_a_question() {
    let agent = Model::scripted(|ask| match ask.turn() {
        0 => Say::text("Blue it is."),
        1 => Say::call("wait", json!({"question": "Which colour?"})),
        _ => ask.write_a_file(),
    });
    let GoalFixture { tend, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal("Paint. --session main --check 'ls 2'");
    tend.await_hold(&goal, "reply");
    tend.run("chat Blue.");
    tend.await_goal(&goal, "completed verified");
}

#[test]
fn the_status_shows_an_objective_only_to_the_owner_and_in_its_own_chat() {
    let chat = Chat::new(Kind::Telegram);
    let GoalFixture { tend, .. } = &GoalFixture::serving(stuck(), Model::satisfied(), &chat.listening_channel("phone"));
    tend.set_goal("PRIVATE");
    for (posts, who) in [(1, Who::Friend), (2, Who::Owner)] {
        chat.hear(Said { who, text: "/status".to_owned(), ..Said::default() });
        assert_eq!(chat.await_posts(posts)[posts - 1].text.contains("PRIVATE"), who == Who::Owner);
    }
}

#[test]
fn a_goal_that_cannot_be_read_is_given_up_by_any_command_and_the_chat_goes_on() {
    let commands = [("/goal", "cannot be read"), ("/goal pause", "cannot be read"), ("/stop", "cannot be read")];
    for_each(commands.into_iter().chain([("/goal ANOTHER", "is set")]), |(command, reply)| {
        let chat = Chat::new(Kind::Telegram);
        let GoalFixture { tend, agent, .. } =
            &GoalFixture::serving(stuck(), Model::satisfied(), &chat.listening_channel("phone"));
        chat.owner_says("/goal FIRST");
        until(|| agent.count() == 1);
        tend.tamper("UPDATE goals SET goal = '{'");
        chat.owner_says(command);
        chat.owner_says("/help");
        let posts = chat.await_posts(3);
        assert_has(&posts[1].text, &[reply]);
        assert_has(&posts[2].text, &["Write to me"]);
        assert_has(&only(tend.notices()), &["is given up"]);
    });
}
