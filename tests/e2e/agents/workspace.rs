//! Tests what an agent is shown of its workspace: the files of the prompt, and skills.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\n";

fn link(tend: &Tend, path: &str, target: &str) {
    fs::create_dir_all(tend.path(path).parent().unwrap()).unwrap();
    symlink(tend.path(target), tend.path(path)).unwrap();
}

fn system_prompt(tend: &Tend, model: &Model) -> String {
    tend.run("chat Hello");
    text(&model.asks().pop().unwrap().messages[0]["content"]).to_owned()
}

fn doctor(tend: &Tend) -> String {
    each(tend.json("doctor")["checks"].as_array().unwrap(), "text").join("\n")
}

fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({"path": path}))
}

fn exec(command: &str) -> (&'static str, Value) {
    ("exec", json!({"command": command}))
}

#[track_caller]
fn assert_results<const N: usize>(tend: &Tend, cases: [((&str, Value), &str); N]) {
    let (calls, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    tend.call(&calls).iter().zip(expected).for_each(|(result, piece)| assert_has(result, &[piece]));
}

#[test]
fn a_workspace_of_openclaw_works_as_it_is_and_doctor_names_what_is_not_used() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + AGENT));
    let shown = ["AGENTS.md", "SOUL.md", "IDENTITY.md", "TOOLS.md", "USER.md", "MEMORY.md", "memory.md"];
    for name in shown.iter().chain(&["HEARTBEAT.md", "BOOT.md", "soul.md", "memory/2020-01-01.md"]) {
        tend.write(&format!("work/{name}"), format!("\u{feff}In {name}\r\nEnd\r\n"));
    }
    tend.write("work/skills/home/lights/SKILL.md", "---\nname: lamp\ndescription: Dims.\n---\nRun {baseDir}/dim.");
    tend.write("work/skills/home/lights/examples/SKILL.md", "An example.");
    tend.write("work/.agents/skills/tax/SKILL.md", "Files.");
    tend.write("work/.agents/skills/lamp/SKILL.md", "Older.");
    tend.write("work/skills/mac/SKILL.md", "---\nmetadata: {\"openclaw\": {\"os\": [\"darwin\"]}}\n---");
    tend.write("work/skills/typo/skill.md", "Lost.");
    link(&tend, "work/skills/gone", "nowhere");
    link(&tend, "work/skills/home/circle", "work/skills");

    let prompt = system_prompt(&tend, &model);
    shown.iter().for_each(|name| assert_has(&prompt, &[&format!("<{name}>\nIn {name}\nEnd\n</{name}>")]));
    assert_eq!(prompt.matches("End\n").count(), shown.len());
    assert_has(&prompt, &["memory/YYYY-MM-DD.md", "{baseDir} means its folder"]);
    assert!(
        prompt
            .ends_with(".\n- lamp (skills/home/lights/SKILL.md): Dims.\n- tax (.agents/skills/tax/SKILL.md): Files.\n")
    );
    assert_results(
        &tend,
        [(read("memory/2020-01-02.md"), "(nothing to read"), (read("BOOTSTRAP.md"), "(nothing to read")],
    );
    assert_has(
        &doctor(&tend),
        &[
            &format!("agent \"main\" sees {}", shown.join(", ")),
            "sees the skills lamp, tax",
            "not see HEARTBEAT.md: a heartbeat goes through its scratch",
            "not see soul.md: it must be named SOUL.md",
            "not see .agents/skills/lamp: skills/home/lights has the same name",
            "not see skills/mac: its `os` does not list linux",
            "not see skills/typo: its skill.md must be named SKILL.md",
            "not see skills/gone: it is a link to",
        ],
    );
}

#[test]
fn no_kind_of_file_fails_a_turn_and_one_past_the_limit_is_to_be_merged() {
    let model = Model::obeying();
    let tend = Tend::serving(&format!("{}context_tokens = 200000\n{AGENT}", model.config()));
    tend.write("work/MEMORY.md", format!("OLDEST\n{}NEWEST", "A fact.\n".repeat(500_000)));
    tend.write("work/AGENTS.md/inside", "");
    tend.write("work/SOUL.md", b"\xff\xfeH\0i\0");
    tend.write("work/memory.md", "日".repeat(20_000));
    tend.write("private", "PRIVATE");
    link(&tend, "work/USER.md", "private");
    symlink("TOOLS.md", tend.path("work/TOOLS.md")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(tend.path("work/IDENTITY.md")).status().unwrap().success());

    let prompt = system_prompt(&tend, &model);
    assert_has(&prompt, &["OLDEST", "NEWEST", "under 20000 characters:\nmerge", &"日".repeat(20_000)]);
    assert!(prompt.chars().count() < 43_000 && !prompt.contains("PRIVATE"));
    let report = doctor(&tend);
    for (name, reason) in [
        ("AGENTS.md", "it cannot be read: it is not a regular file"),
        ("IDENTITY.md", "it cannot be read: it is not a regular file"),
        ("SOUL.md", "it is not text"),
        ("USER.md", "it is a link that leaves the workspace"),
        ("TOOLS.md", "it cannot be read"),
    ] {
        assert_has(&prompt, &[&format!("{name} is left out: {reason}")]);
        assert_has(&report, &[&format!("not see {name}: {reason}")]);
    }
    assert_has(&report, &["not see the middle of MEMORY.md: it has more than 20000 characters"]);
    let append = ("write", json!({"path": "memory.md", "content": "More.", "append": true}));
    let replace = ("write", json!({"path": "MEMORY.md", "content": "OLDEST\nNEWEST"}));
    assert_results(&tend, [(append, "merge entries"), (replace, "nothing was written")]);
}

#[test]
fn a_linked_skill_can_be_read_and_run_and_a_link_opens_nothing_else() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + AGENT));
    for skill in ["shelf/one", "shelf/team/two", "shelf/three", "work/lib/four", "."] {
        tend.write(&format!("{skill}/SKILL.md"), format!("About {skill}."));
    }
    tend.write("shelf/one/run.sh", "echo RAN");
    for private in ["shelf/one/.env", "shelf/team/payroll", "private/key"] {
        tend.write(private, "PRIVATE");
    }
    for (path, target) in [
        ("work/skills/one", "shelf/one"),
        ("work/skills/team", "shelf/team"),
        ("work/skills/three/SKILL.md", "shelf/three/SKILL.md"),
        ("work/skills/four", "work/lib/four"),
        ("work/skills/keys", "private"),
        ("work/skills/key/SKILL.md", "private/key"),
        ("work/skills/all", "."),
        ("shelf/one/out", "private"),
    ] {
        link(&tend, path, target);
    }
    let listed = ["(skills/one/SKILL.md): About", "(skills/team/two/", "(skills/three/", "(skills/four/"];
    assert_has(&system_prompt(&tend, &model), &listed);
    assert_results(
        &tend,
        [
            (read("skills/one"), "run.sh"),
            (read("skills/one/run.sh"), "echo RAN"),
            (read("skills/team/two/SKILL.md"), "About shelf/team/two."),
            (exec("sh skills/one/run.sh"), "RAN"),
            (("write", json!({"path": "skills/one/run.sh", "content": "x"})), "outside the workspace"),
            (exec("echo > skills/one/run.sh"), "Permission denied"),
            (read("skills/one/.env"), "hidden files"),
            (read("skills/one/out/key"), "outside the workspace"),
            (read("skills/one/../team/payroll"), "outside the workspace"),
            (read("skills/team/payroll"), "outside the workspace"),
            (read("skills/keys/key"), "outside the workspace"),
            (read("skills/key/SKILL.md"), "has no SKILL.md of its own"),
            (read("skills/all/private/key"), "a folder of its own"),
            (exec("cat skills/one/.env skills/team/payroll skills/keys/key skills/all/private/key"), "denied"),
        ],
    );
    assert!(model.asks().iter().all(|ask| !ask.raw.contains("PRIVATE")));
    assert_has(&doctor(&tend), &["not see skills/keys: it has no SKILL.md", "not see skills/all: its link leads to"]);
}

#[test]
fn an_event_changes_neither_the_persona_nor_a_nested_or_linked_skill() {
    let model = Model::obeying();
    let files = ["SOUL.md", "IDENTITY.md", "USER.md", "TOOLS.md", "memory.md", "skills/a/b/SKILL.md", "lib/SKILL.md"];
    let mut calls = Vec::from(files.map(|path| ("write", json!({"path": path, "content": "X", "append": true}))));
    calls.push(exec(&format!("echo X | tee -a {}; ln -s ../../shelf skills/new; rm skills/lib", files.join(" "))));
    let job = format!("{}prompt = {}\ntools = ['write', 'exec']", hook("triage"), json!(order(&calls)));
    let (tend, endpoint) = HttpEndpoint::serving(&format!("{}{AGENT}{job}", model.config()));
    files.iter().for_each(|name| tend.write(&format!("work/{name}"), "Mine."));
    tend.write("shelf/SKILL.md", "Another's.");
    link(&tend, "work/skills/lib", "work/lib");
    endpoint.call("triage", "1", "News");
    tend.await_run("triage", "succeeded");
    model.asks().pop().unwrap().results()[..files.len()]
        .iter()
        .for_each(|result| assert_has(result, &["steers later"]));
    files.iter().for_each(|name| assert_eq!(tend.read(&format!("work/{name}")), "Mine.", "{name}"));
    assert!(tend.path("work/skills/lib").is_symlink() && !tend.path("work/skills/new").is_symlink());
    assert_has(&only(tend.notices()), &["SOUL.md", "skills/new"]);
}
