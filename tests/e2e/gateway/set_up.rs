//! Tests `init`, `service install`, and the files that are generated for shells, man and editors.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

fn with_no_config() -> Tend {
    let tend = Tend::new("");
    fs::remove_file(tend.path("config.toml")).unwrap();
    tend
}

#[test]
fn init_on_a_terminal_ends_in_a_chat_that_answers() {
    let model = Model::scripted(|ask| if ask.number == 0 { Say::Status(401) } else { Say::text("Hello.") });
    let (mut tend, chat) = (with_no_config(), Chat::new(Kind::Telegram));
    let mut person = Person::at(tend.command("init"));
    person.answers(&[("API", "gpt")]);
    for key in ["the-wrong-key", "the-right-key"] {
        person.answers(&[
            ("API", "open"),
            ("name for the model", "scripted"),
            ("Its address", &model.url),
            ("not shown): ", key),
        ]);
        if key.contains("wrong") {
            person.answers(&[("Answer again", "")]);
        }
    }
    person.answers(&[("The channel", "telegram"), ("Its server", &chat.url), ("not shown): ", TOKEN)]);
    person.sees("write anything to your bot");
    chat.owner_says("Are you there?");
    person.answers(&[("Is that you", "y"), ("dashboard", "no")]);
    assert_eq!(person.exit_code(), Some(0));
    assert_has(&only(chat.texts()), &["This is Tend"]);

    let shown = person.screen() + &tend.read("config.toml");
    assert!(!shown.contains("the-right-key") && !shown.contains(TOKEN), "{shown}");
    let files: Vec<_> = fs::read_dir(tend.path("")).unwrap().map(|file| file.unwrap().metadata().unwrap()).collect();
    assert_eq!(files.iter().map(|file| file.permissions().mode() & 0o777).collect::<Vec<_>>(), [0o600; 3]);
    tend.start();
    assert_has(&chat.await_posts(2)[1].text, &["Hello"]);
    assert_eq!(model.requests().last().unwrap().headers["authorization"], "Bearer the-right-key");
}

#[test]
fn init_by_flags_writes_a_config_only_once_all_of_it_works() {
    let (mut tend, model, chat) = (with_no_config(), Model::saying("OK"), Chat::new(Kind::Ntfy));
    let init = |token: &str| {
        let (model, chat) = (&model.url, &chat.url);
        format!(
            "init --api openai --model scripted --base-url {model} --channel ntfy --set base_url={chat} --set token={token}"
        )
    };
    assert_has(&tend.fails(&init("wrong"), 1), &["did not take a message", "--no-test"]);
    assert_has(&tend.fails("init --channel telegram --to 1", 2), &["@BotFather"]);
    assert_has(&tend.fails("init --timezone Berlin", 2), &["Europe/Berlin"]);
    assert_eq!(fs::read_dir(tend.path("")).unwrap().count(), 0);

    assert_has(&tend.run(&init(TOKEN)), &["subscribe to the topic tend-"]);
    assert_has(&tend.fails("init", 2), &["exists already"]);
    tend.start();
    tend.send_until("second", "delivered");
    assert_eq!((chat.texts().len(), tend.run("chat hi").trim()), (2, "OK"));
}

#[test]
fn the_user_unit_names_this_binary_and_its_file_of_secrets_only_ever_grows() {
    let config = "[models.a]\napi = 'anthropic'\nname = 'x'\n[channels.b]\nkind = 'telegram'\ntoken = { env = 'BOT' }";
    let tend = Tend::new(config);
    tend.write("env", "# mine\n");
    let install = |name: &str, value: &str| {
        let done =
            tend.command("service install").env("PATH", "/my 100%/bin:.:/bin").env(name, value).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    };
    assert_has(&install("BOT", "a\"$b"), &["this shell: BOT", "Fill in there: ANTHROPIC_API_KEY", "enable-linger"]);
    install("ANTHROPIC_API_KEY", "key");
    install("BOT", "other");
    assert_eq!(tend.lines("env")[1..], ["# ANTHROPIC_API_KEY=", r#"BOT="a\"\$b""#, r#"ANTHROPIC_API_KEY="key""#]);
    assert_eq!(fs::metadata(tend.path("env")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(tend.json("config check")["warnings"], json!([]));

    let unit = "home/.config/systemd/user/tend.service";
    let lines = [
        format!("ExecStart=\"{}\" serve\n", fs::canonicalize(env!("CARGO_BIN_EXE_tend")).unwrap().display()),
        "Environment=\"PATH=/my 100%%/bin:/bin\"\n".to_owned(),
        format!("Environment=\"TEND_CONFIG={}\"\n", tend.path("config.toml").display()),
    ];
    assert_has(&tend.read(unit), &lines.each_ref().map(String::as_str));
    assert!(!tend.read(unit).contains("EnvironmentFile"), "a copy that systemd has read would outlast a reload");
    tend.write(unit, "mine");
    assert_has(&tend.fails("service install", 2), &["--force"]);
    assert_eq!(tend.read(unit), "mine");
}

#[test]
fn the_user_units_stop_timeout_follows_the_drain() {
    for (config, line) in [("", "\nTimeoutStopSec=360\n"), ("[gateway]\ndrain = '1h'", "\nTimeoutStopSec=3660\n")] {
        let tend = Tend::new(config);
        tend.run("service install");
        assert_has(&tend.read("home/.config/systemd/user/tend.service"), &[line]);
    }
}

#[test]
fn completions_man_pages_and_the_schema_know_the_commands_and_keys() {
    let tend = Tend::new("");
    ["bash", "zsh", "fish"]
        .iter()
        .for_each(|shell| assert_has(&tend.run(&format!("completions {shell}")), &["backfill"]));
    tend.run("man pages");
    assert_has(&tend.read("pages/tend-jobs-add.1"), &["crontab schedule"]);
    let schema = tend.json("config schema");
    assert_eq!(
        (&schema["additionalProperties"], schema["definitions"]["JobSpec"]["properties"]["cron"].is_object()),
        (&json!(false), true)
    );
}
