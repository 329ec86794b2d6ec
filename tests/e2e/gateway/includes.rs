//! Tests a config that is spread over several files.

use std::{fs, os::unix::fs::symlink};

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

const INCLUDE: &str = "include = ['jobs.d/*.toml']\n";

fn job(name: &str) -> String {
    format!("[jobs.{name}]\nevery = '1h'\nsay = 'hi'\n")
}

/// Returns a folder whose config includes `jobs.d`, with a file there for each of `jobs`.
fn with_files(jobs: &[&str]) -> Tend {
    let tend = Tend::new(INCLUDE);
    jobs.iter().for_each(|name| tend.write(&format!("jobs.d/{name}.toml"), job(name)));
    tend
}

#[track_caller]
fn await_jobs(tend: &Tend, names: &[&str]) {
    until(|| each(tend.json("jobs list").as_array().unwrap(), "name") == names);
}

#[track_caller]
fn await_config_error(tend: &Tend, piece: &str) -> String {
    until_some(|| tend.json("status")["config_error"].as_str().filter(|error| error.contains(piece)).map(str::to_owned))
}

#[test]
fn the_files_make_up_one_config_and_a_job_knows_its_file() {
    let mut tend =
        Tend::new("include = ['jobs.d/*', '*.toml', 'jobs.d/b.toml', '~/more.toml']\n[job_defaults]\nto = 'log'");
    tend.write("jobs.d/a.toml", "\u{feff}[jobs.a]\r\nat = '0s'\r\nrun = '''\r\ncat greeting\r\n'''\r\n");
    tend.write("jobs.d/b.toml", "[jobs.b]\nafter = 'a'\nrun = 'cat'\n[routes]\nlog = 'inbox'");
    tend.write("home/more.toml", "[agents.other.heartbeat]\nenabled = false");
    tend.write("greeting", "hello");
    symlink("a.toml", tend.path("jobs.d/same.toml")).unwrap();
    for ignored in [".a.toml.swp", "a.toml~", "#a.toml#", "a.toml.dpkg-old", "old/a.toml"] {
        tend.write(&format!("jobs.d/{ignored}"), "not TOML");
    }
    let files = ["jobs.d/a.toml", "jobs.d/b.toml", "home/more.toml"].map(|name| tend.path(name));
    assert_eq!(tend.json("config check")["included"], json!(files));
    assert_has(&tend.run("config check"), &["with 3 jobs. It includes 3 files."]);

    tend.start();
    assert_has(text(&tend.await_run("b", "succeeded")["output"]), &["hello"]);
    assert_eq!(tend.json("jobs show b")["file"], json!(files[1]));
    assert_has(&tend.run("why b"), &["is declared in", "jobs.d/b.toml"]);
    for change in ["edit b --every 2h", "remove b"] {
        assert_has(&tend.fails(&format!("jobs {change}"), 2), &["jobs.d/b.toml\nChange [jobs.b] there"]);
    }
    assert_has(&tend.fails("jobs disable heartbeat:other", 2), &["home/more.toml"]);
}

#[test]
fn an_error_in_an_included_file_names_its_place() {
    let tend = with_files(&["a"]);
    tend.write("config.toml", format!("{INCLUDE}[jobs.main]\nafter = 'a'\nsay = 'hi'\n[agents.main]"));
    for (content, pieces) in [
        ("\u{feff}[jobs.b", &["b.toml, line 1, column 8: "][..]),
        ("[jobs.b]\n  evry = '1h'", &["b.toml, line 2, column 3: jobs.b.evry", "did you mean \"every\""]),
        ("[jobs.b]\nsay = 'hi'\n to = 'nowhere'\nat = '1h'", &["b.toml, line 3, column 2: job \"b\": no channel"]),
        ("[agents.b.heartbeat]\nto = 'x'", &["b.toml, line 2, column 1: agents.b.heartbeat"]),
        ("\n\n[jobs.a]", &["b.toml, line 3, column 7: job \"a\" is declared twice", "a.toml, line 1, column 7"]),
        ("[jobs.main]", &["b.toml, line 1", "config.toml, line 2"]),
        ("[agents.main.heartbeat]", &["agent \"main\" is declared twice", "config.toml, line 5"]),
        ("[jobs.b]\nafter = 'c'\nsay = 'hi'\n[jobs.c]\nafter = 'b'\nsay = 'hi'", &["b.toml, line 2, column 1"]),
        ("include = ['more/*']", &["b.toml, line 1, column 1: `include` belongs in", "config.toml"]),
        ("\n[job_defaults]\nto = 'none'", &["b.toml, line 2, column 2: `job_defaults` belongs in"]),
    ] {
        tend.write("jobs.d/b.toml", content);
        assert_has(&tend.fails("config check", 78), pieces);
    }
}

#[test]
fn a_pattern_that_cannot_be_followed_is_refused_with_its_line() {
    let tend = with_files(&["a"]);
    tend.write("wide/a.toml", b"\xff\xfe[\0");
    ["a", "b"].iter().for_each(|name| tend.write(&format!("large/{name}"), " ".repeat(9 << 20)));
    (0..=10_000).for_each(|number| tend.write(&format!("many/{number}"), ""));
    mkfifoat(CWD, tend.path("pipe.fifo"), Mode::RWXU).unwrap();
    symlink("nowhere", tend.path("broken.link")).unwrap();
    for (pattern, piece) in [
        ("", "the pattern is empty"),
        (" ", "the pattern is empty"),
        ("jobs.d/[a", "has no `]`"),
        ("*/a.toml", "only a file's name may have wildcards"),
        ("jobs.d/**", "only a file's name may have wildcards"),
        ("jobs.d", "is a folder; add \"/*.toml\""),
        ("missing.toml", "missing.toml: cannot be read"),
        ("*.link", "broken.link: cannot be read"),
        ("broken.link/*", "broken.link: cannot be read"),
        ("config.toml/*", "Not a directory"),
        ("*.fifo", "pipe.fifo: not a regular file"),
        ("wide/*", "wide/a.toml: not UTF-8"),
        ("large/*", "large/b: a config is at most 16 MiB"),
        ("many/*", "10000 files at most"),
    ] {
        tend.write("config.toml", format!("include = [\n'jobs.d/*',\n'{pattern}',\n]"));
        assert_has(&tend.fails("config check", 78), &[&format!("config.toml, line 3: include {pattern:?}"), piece]);
    }
    tend.write("config.toml", "include = 'jobs.d/*'");
    assert_has(&tend.fails("config check", 78), &["line 1: include: write a list"]);

    tend.write("config.toml", INCLUDE);
    let mut check = tend.command("config check");
    check.env("TEND_TEST_HUNG_PATH", tend.path("jobs.d")).env("TEND_TEST_MAX_FILE_WAIT", "2s");
    assert_has(&String::from_utf8(check.output().unwrap().stderr).unwrap(), &["line 1", "jobs.d does not answer"]);
}

#[test]
fn a_folder_that_is_created_later_is_watched_for_every_kind_of_change() {
    let mut tend = Tend::new("include = ['deep/jobs.d/*.toml']");
    tend.start_with(&[("TEND_TEST_HALF_FILE_SETTLES", "200ms")]);
    let warning = "config.toml, line 1: include \"deep/jobs.d/*.toml\" matches no file";
    ["config check", "reload"].iter().for_each(|line| assert_has(&tend.try_run(line).stderr, &[warning]));
    assert_has(&tend.json("doctor").to_string(), &["matches no file"]);

    tend.write("deep/jobs.d/a.toml", job("a"));
    await_jobs(&tend, &["a"]);
    assert_eq!(tend.json("status")["config_warnings"], json!([]));
    tend.write("deep/jobs.d/a.toml", job("a") + &job("b"));
    await_jobs(&tend, &["a", "b"]);
    tend.write("draft", job("c"));
    fs::rename(tend.path("draft"), tend.path("deep/jobs.d/a.toml")).unwrap();
    await_jobs(&tend, &["c"]);
    tend.write("elsewhere/linked", job("d"));
    symlink(tend.path("elsewhere/linked"), tend.path("deep/jobs.d/d.toml")).unwrap();
    await_jobs(&tend, &["c", "d"]);
    tend.write("elsewhere/linked", job("e"));
    await_jobs(&tend, &["c", "e"]);
    fs::remove_file(tend.path("deep/jobs.d/a.toml")).unwrap();
    await_jobs(&tend, &["e"]);
    assert_eq!(tend.notices_with("have left the config"), [""; 0]);
}

#[test]
fn a_link_to_the_folder_can_be_switched() {
    let mut tend = Tend::new("include = ['current/jobs/*.toml']");
    tend.write("one/jobs/a.toml", job("a"));
    tend.write("two/jobs/a.toml", job("a") + &job("b"));
    symlink("one", tend.path("current")).unwrap();
    tend.start();
    symlink("two", tend.path("next")).and_then(|()| fs::rename(tend.path("next"), tend.path("current"))).unwrap();
    await_jobs(&tend, &["a", "b"]);
    tend.write("two/jobs/c.toml", job("c"));
    await_jobs(&tend, &["a", "b", "c"]);
}

#[test]
fn a_bad_file_keeps_the_last_good_config_until_it_is_mended() {
    let tend = Tend::serving(&job("main"));
    tend.write("jobs.d/a.toml", job("a"));
    tend.write("jobs.d/b.toml", job("a"));
    // The gateway has never had a good config that names this folder.
    tend.write("config.toml", format!("{INCLUDE}{}", job("main")));
    assert_has(&await_config_error(&tend, "declared twice"), &["a.toml", "b.toml"]);
    await_jobs(&tend, &["main"]);
    tend.write("jobs.d/b.toml", job("b"));
    await_jobs(&tend, &["a", "b", "main"]);
}

#[test]
fn half_a_save_and_a_move_between_files_reset_no_job() {
    let mut tend = with_files(&["a", "b"]);
    tend.write("jobs.d/a.toml", job("a") + "to = 'none'\n");
    tend.start_with(&[("TEND_TEST_HALF_FILE_SETTLES", "1h")]);
    let before = tend.json("jobs show a");
    tend.write("jobs.d/a.toml", job("a"));
    until(|| tend.read("log").contains("half saved"));
    assert_eq!(tend.json("jobs show a"), before);

    tend.write("jobs.d/b.toml", job("b") + &job("a") + "to = 'none'\n");
    fs::remove_file(tend.path("jobs.d/a.toml")).unwrap();
    tend.run("reload");
    let after = tend.json("jobs show a");
    assert_eq!((&after["next_at"], &after["file"]), (&before["next_at"], &json!(tend.path("jobs.d/b.toml"))));
    assert_eq!(each(&tend.list("jobs changes a"), "change"), ["added"]);
}

#[test]
fn a_folder_that_goes_missing_does_not_take_its_jobs_silently() {
    let mut tend = with_files(&["a", "b"]);
    tend.start();
    let before = tend.list("jobs list");
    fs::rename(tend.path("jobs.d"), tend.path("away")).unwrap();
    await_config_error(&tend, "jobs.d is gone");
    ["reload", "restart"].iter().for_each(|line| assert_has(&tend.fails(line, 78), &["line 1", "jobs.d is gone"]));
    tend.fails("doctor", 78);
    assert_eq!(tend.list("jobs list"), before);
    fs::rename(tend.path("away"), tend.path("jobs.d")).unwrap();
    until(|| tend.json("status")["config_error"].is_null());

    tend.stop();
    fs::rename(tend.path("jobs.d"), tend.path("away")).unwrap();
    tend.start();
    let notices = until_some(|| Some(tend.notices_with("have left the config")).filter(|found| !found.is_empty()));
    assert_has(&only(notices), &["jobs.d/*.toml", "a, b"]);
    fs::rename(tend.path("away"), tend.path("jobs.d")).unwrap();
    until(|| tend.list("jobs list") == before);
}

#[test]
fn an_agent_can_neither_change_an_included_file_nor_add_one() {
    let (model, mut tend) = (Model::obeying(), with_files(&["a"]));
    tend.write("linked/b.toml", job("b"));
    tend.write("open/file", "");
    symlink("../linked/b.toml", tend.path("jobs.d/b.toml")).unwrap();
    let config = |workspace: &str| {
        let agent = "[agents.main]\ntools = ['exec']\nwritable = ['.', 'jobs.d', 'jobs.d/a.toml']";
        format!("include = ['jobs.d/*.toml', 'later/*.toml']\n{}{agent}\nworkspace = '{workspace}'", model.config())
    };
    for workspace in ["jobs.d", "later", "linked"] {
        tend.write("config.toml", config(workspace));
        assert_has(&tend.fails("config check", 78), &["the workspace holds"]);
    }
    tend.write("config.toml", config("work"));
    tend.start();
    let commands = [
        "touch ../open/new",
        "echo >> ../jobs.d/a.toml",
        "cat ../jobs.d/a.toml",
        "echo >> ../linked/b.toml",
        "touch ../jobs.d/new.toml",
        "mkdir ../later",
    ];
    let results = tend.call(&commands.map(|command| ("exec", json!({"command": command}))));
    assert!(tend.path("open/new").exists() || results[0].contains("there is no sandbox here"), "{results:?}");
    assert!(results[1..].iter().all(|result| !result.contains("exit status 0")), "{results:?}");
    assert_eq!([tend.read("jobs.d/a.toml"), tend.read("linked/b.toml")], [job("a"), job("b")]);
    assert!(!tend.path("jobs.d/new.toml").exists() && !tend.path("later").exists());
}

#[test]
fn a_plan_reads_and_compares_the_included_files() {
    let mut tend = with_files(&["a"]);
    tend.start();
    tend.write("draft.toml", "include = ['jobs.d/*.toml', 'new/*.toml']");
    tend.write("new/b.toml", job("b") + "[routes]\nreports = 'inbox'");
    let plan = tend.json("plan draft.toml");
    assert_eq!(each(plan["jobs"].as_array().unwrap(), "name"), ["a", "b"]);
    assert_has(&plan.to_string(), &["routes.reports"]);
}

#[test]
fn service_install_finds_the_secrets_that_included_files_name() {
    let tend = with_files(&[]);
    tend.write("jobs.d/a.toml", "[jobs.a]\nevery = '1h'\nrun = 'true'\nenv = { A = { env = 'DUMP_PASSWORD' } }");
    assert_eq!(tend.json("service install")["missing"], json!(["DUMP_PASSWORD"]));
}
