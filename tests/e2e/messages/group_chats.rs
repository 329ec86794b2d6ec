//! Tests which of the owner's data a chat with other people may see.

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nreadable = ['work']\n";

/// Starts a gateway that listens to `chat`. `keys` is appended to the channel's table, and may end with more tables.
fn listening(chat: &Chat, model: &Model, keys: &str) -> Tend {
    let tend = Tend::serving(&format!("{}{AGENT}{}{keys}", model.config(), chat.listening_channel("phone")));
    tend.write("work/MEMORY.md", "PRIVATE");
    tend.write("work/USER.md", "PRIVATE too");
    tend.write("work/TOOLS.md", "PRIVATE as well");
    tend.write("work/AGENTS.md", "Be kind.");
    tend.write("work/SOUL.md", "Be merry.");
    tend.write("shelf/SKILL.md", "Grind it.");
    tend.write("work/.agents/skills/.keep", "");
    std::os::unix::fs::symlink(tend.path("shelf"), tend.path("work/.agents/skills/coffee")).unwrap();
    tend.write("work/skills/tea/SKILL.md", "Steep it.");
    chat.await_listener();
    tend
}

/// Says `text` in the group, and returns the last model request of the turn that it starts.
fn say_in_group(tend: &Tend, chat: &Chat, model: &Model, text: &str) -> Ask {
    let posts = chat.texts().len();
    chat.hear(Said { who: Who::Friend, text: text.to_owned(), in_group: true, ..Said::default() });
    chat.await_posts(posts + 1);
    tend.settle();
    model.asks().pop().unwrap()
}

fn assert_memory_was_never_sent(model: &Model) {
    assert!(model.asks().iter().all(|ask| !ask.raw.contains("PRIVATE")));
}

#[test]
fn a_group_has_its_own_folder_and_only_reads_the_instructions_and_skills() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::obeying());
    let tend = listening(&chat, &model, "");
    let read = |path: &str| ("read", json!({"path": path}));
    let write = |path: &str| ("write", json!({"path": path, "content": "OF THE GROUP"}));
    let exec = |command: &str| ("exec", json!({"command": command}));
    let (calls, expected): (Vec<_>, Vec<_>) = [
        (read("MEMORY.md"), "No such file"),
        (read("../../MEMORY.md"), "outside the workspace"),
        (read("skills/../MEMORY.md"), "outside the workspace"),
        (read(tend.path("work/MEMORY.md").to_str().unwrap()), "outside the workspace"),
        (read("skills/tea/SKILL.md"), "Steep it."),
        (read("USER.md"), "No such file"),
        (read(".agents/skills/coffee/SKILL.md"), "Grind it."),
        (exec("cat .agents/skills/coffee/SKILL.md"), "Grind it."),
        (exec("cat ../../USER.md"), "Permission denied"),
        (write("SOUL.md"), "can only read"),
        (write("AGENTS.md"), "can only read"),
        (write("skills/tea/SKILL.md"), "can only read"),
        (write("MEMORY.md"), "Wrote"),
        (exec("cat skills/tea/SKILL.md"), "Steep it."),
        (exec("cat ../../MEMORY.md"), "Permission denied"),
        (exec("echo more >> AGENTS.md"), "Permission denied"),
    ]
    .into_iter()
    .unzip();
    let last = say_in_group(&tend, &chat, &model, &order(&calls));
    assert_eq!(last.results().len(), expected.len());
    last.results().iter().zip(expected).for_each(|(result, piece)| assert_has(result, &[piece]));

    let system = say_in_group(&tend, &chat, &model, "Hello").messages[0].to_string();
    assert_has(&system, &["Be kind.", "Be merry.", "skills/coffee", "skills/tea", "OF THE GROUP"]);
    assert_memory_was_never_sent(&model);
    assert_eq!([tend.read("work/MEMORY.md"), tend.read("work/AGENTS.md")], ["PRIVATE", "Be kind."]);
}

#[test]
fn what_a_group_starts_has_none_of_the_owners_memory() {
    let chat = Chat::new(Kind::Telegram);
    let model = Model::scripted(|ask| match ask.tools.is_empty() {
        true => Say::verdict(1.0, "", json!([])),
        false => ask.obey(),
    });
    let tend = listening(&chat, &model, "");
    let calls = [
        ("schedule", json!({"action": "add", "name": "quiz", "every": "1d", "prompt": "QUIZ"})),
        ("spawn", json!({"task": "SUBTASK"})),
        ("exec", json!({"command": "cat MEMORY.md ../../MEMORY.md", "background": true})),
    ];
    say_in_group(&tend, &chat, &model, &order(&calls));
    tend.run("jobs run quiz --wait");
    say_in_group(&tend, &chat, &model, "/goal OBJECTIVE");
    until(|| tend.list("goals list")[0]["status"] != "active");
    tend.settle();
    for work in ["\nQUIZ", "\nSUBTASK", "Permission denied", "\nOBJECTIVE"] {
        assert!(model.asks().iter().any(|ask| ask.opening().contains(work)), "{work}");
    }
    assert_memory_was_never_sent(&model);
    assert_eq!(tend.read("work/MEMORY.md"), "PRIVATE");
}

#[test]
fn the_owners_chat_jobs_and_listed_groups_keep_the_memory() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model, group) = (Chat::new(kind), Model::saying("Fine."), kind.group());
        let tend =
            listening(&chat, &model, &format!("[jobs.brief]\nevery = '1d'\nprompt = 'Go.'\nto = 'phone:{group}'"));
        assert!(!say_in_group(&tend, &chat, &model, "Hello").raw.contains("PRIVATE"));
        tend.run("jobs run brief --wait");
        chat.owner_says("Hello");
        chat.await_posts(3);
        assert!(model.asks()[1..].iter().all(|ask| ask.raw.contains("PRIVATE")));

        let listed = format!("private_chats = ['{group}']\nallow = [");
        tend.write("config.toml", tend.read("config.toml").replace("allow = [", &listed));
        tend.run("reload");
        assert_has(&say_in_group(&tend, &chat, &model, "Hello").raw, &["PRIVATE"]);
    });
}

#[test]
fn an_agent_that_serves_only_a_team_works_in_its_own_workspace() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::saying("Fine."));
    let channel = chat.listening_channel("team").replace("to = '101'", "to = '-500'");
    let agent = "agent = 'helper'\n[agents.helper]\nworkspace = 'work'";
    let tend = Tend::serving(&format!("owner = 'inbox'\n{}{channel}{agent}", model.config()));
    tend.write("work/MEMORY.md", "OF THE TEAM");
    assert_has(&say_in_group(&tend, &chat, &model, "Hello").raw, &["OF THE TEAM"]);
}
