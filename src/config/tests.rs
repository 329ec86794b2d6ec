//! Tests how the config file is read and checked.

use std::fs;

use super::*;
use crate::{
    calendar::TimeDelta,
    domain::{base::problem::Problem, run::plan::Work},
};

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, Problem> {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.toml");
    fs::write(&config, bytes).unwrap();
    Config::load(&Paths { config, config_required: true, state: folder.path().join("state") })
}

#[test]
fn an_error_names_the_line_the_thing_and_the_remedy() {
    let job = "[jobs.brief]\nevery = '1h'\nsay = 'hi'\n";
    let hook = "[channels.phone]\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\n";
    let bot = "[channels.phone]\nkind = 'telegram'\ntoken = '1:a'\n";
    for (text, expected) in [
        ("[jobs.a]\nevry = '1h'".to_owned(), "line 2: jobs.a.evry: no key \"evry\"; did you mean \"every\"?"),
        ("[job.a]".to_owned(), "line 1: job: no key \"job\"; did you mean \"jobs\"?"),
        ("[jobs.a]\nevery = 30".to_owned(), "line 2: jobs.a.every: invalid type: integer `30`, expected a duration"),
        ("[jobs.a]\nevery = '5M'".to_owned(), "write minutes as \"m\""),
        ("[jobs.a]\nevery = 5m".to_owned(), "line 2: "),
        ("\n[jobs.a]\nsay = 'hi'".to_owned(), "line 2: job \"a\": it has no trigger"),
        ("[jobs.'a b']\nat = '1s'\nsay = 'hi'".to_owned(), "line 1: job \"a b\": \"a b\" cannot name a job"),
        (
            "[jobs.a]\nsay = 'hi'\ncron = '*/90 * * * *'".to_owned(),
            "line 3: job \"a\": cron \"*/90 * * * *\": the step",
        ),
        ("[jobs.a]\nsay = 'hi'\nevery = '500ms'".to_owned(), "line 3: job \"a\": `every` must be 1s or more"),
        ("[jobs.a]\nat = '1h'\nevent = 'hi'\nwake = 'next-heartbeat'".to_owned(), "has no heartbeat to wait for"),
        ("[jobs.a]\nat = '1h'\nprompt = 'hi'\ntools = ['exec']".to_owned(), "line 4: job \"a\": its agent has no tool"),
        (format!("{job}run = 'true'"), "it has both `run` and `say`; keep one"),
        (format!("{job}model = 'x'"), "line 4: job \"brief\": `model` applies only with `prompt` or `prompt_file`"),
        (format!("{job}timezone = 'Europe/Berln'"), "did you mean \"Europe/Berlin\"?"),
        (format!("{hook}{job}to = 'phoen'"), "line 7: job \"brief\": no channel \"phoen\"; did you mean \"phone\"?"),
        (format!("{hook}{job}to = 'phone:42'"), "takes no address"),
        (format!("{hook}secret = ''"), "line 4: channel \"phone\": the secret is empty"),
        (format!("{hook}secret = {{ env = 'TEND_NO_SUCH' }}"), "the variable TEND_NO_SUCH is not set"),
        (format!("{hook}allow = []"), "line 4: channel \"phone\": a channel of kind \"webhook\" only sends"),
        (
            hook.replace("webhook", "telegarm"),
            "line 2: channel \"phone\": no kind \"telegarm\"; did you mean \"telegram\"?",
        ),
        (format!("{bot}tokn = 'x'"), "line 4: channel \"phone\": no key \"tokn\"; did you mean \"token\"?"),
        (bot.replace("token = '1:a'", ""), "it needs `token`: the token that @BotFather gave you"),
        (bot.replace("1:a", "Bot 1:a"), "line 3: channel \"phone\": `token` has a space"),
        (
            format!("{bot}to = 'alice'"),
            "line 4: channel \"phone\": \"alice\" is no address of channel \"phone\"; give a chat id",
        ),
        (format!("owner = 'phone'\n{bot}"), "line 1: owner: channel \"phone\" has no `to`"),
        (format!("{bot}allow = ['*']"), "\"*\" in `allow` is no sender's id"),
        (format!("{bot}owner = 'phone'"), "line 4: channel \"phone\": `owner` belongs at the top"),
        (bot.replace("'1:a'", "{ env = '1:a' }"), "`env` takes the name of a variable"),
        (format!("{bot}allow = [1]\nagent = 'mian'"), "did you mean \"main\"?"),
        (bot.replace("telegram", "slack") + "allow = []", "it needs `app_token`"),
        (bot.replace("telegram", "matrix"), "it needs `base_url`"),
        ("[channels.mail]\nkind = 'email'\nbase_url = 'mail.example.org'".to_owned(), "like \"smtp://"),
        ("owner = 'last'".to_owned(), "\"last\" is no route here"),
        (hook.replace("phone", "inbox"), "that name already has a meaning"),
        (hook.replace("http://", ""), "line 3: channel \"phone\": that is not a web address"),
        ("owner = 'phone'".to_owned(), "line 1: owner: no channel \"phone\""),
        ("[job_defaults]\nevery = '1h'".to_owned(), "line 2: job_defaults: `every` has no default"),
        ("[gateway]\nmax_runs = 0".to_owned(), "line 2: gateway.max_runs"),
        ("[models.m]\napi = 'opnai'\nname = 'x'".to_owned(), "did you mean \"openai\"?"),
        (
            "[agents.main]\ntools = ['web_search']".to_owned(),
            "line 2: agent \"main\": the tool web_search needs a [search]",
        ),
        ("[jobs.a]\nat = '1h'\nprompt = 'hi'\ntools = ['web_search']".to_owned(), "web_search needs a [search] table"),
        ("[search]\nkind = 'searx'".to_owned(), "did you mean \"searxng\"?"),
        ("[search]\nkind = 'searxng'".to_owned(), "line 2: search: SearXNG needs `url`"),
        ("[search]\nkind = 'brave'\nurl = 'https://proxy.example'".to_owned(), "needs `api_key` too"),
        ("[agents.main.hosts.'a.example/v1']\ntoken = 'x'".to_owned(), "without a path"),
        ("[agents.main.hosts.'a.example']".to_owned(), "host \"a.example\": give it `token` or `headers`"),
        ("[agents.main.hosts.'a.example']\ntoken = 'Bearer x'".to_owned(), "`token` has a space"),
        ("[agents.main]\nmodel = 'm'".to_owned(), "line 2: agent \"main\": no model \"m\""),
        ("[agents.main]\nworkspace = '.'".to_owned(), "which an agent must not reach"),
        ("[agents.main.heartbeat]\nto = 'x'".to_owned(), "line 2: agents.main.heartbeat: no channel \"x\""),
    ] {
        let error = load(&text).unwrap_err().message;
        assert!(error.contains(expected), "{text}\ngave: {error}");
    }
}

#[test]
fn a_secret_that_is_written_in_place_of_a_table_is_not_repeated() {
    for start in ["[jobs.a]\nhook", "[jobs.a]\nenv", "[models.m]\nheaders", "[mcp.m]\nenv", "[channels]\nphone"] {
        let error = load(format!("{start} = 'hunter2\", expected hunter2'")).unwrap_err().message;
        assert!(error.contains("invalid type: string, expected") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_top_level_key_at_the_end_of_the_file_is_sent_to_the_top() {
    let problem = load("[retention]\ndays = 30\ninclude = ['jobs.d/*.toml']").unwrap_err();
    assert_eq!(problem.hint.as_deref(), Some("Put `include` in the main file, above the first [table]."));
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = "[jobs.'größe']\n\tat = 2031-01-01T09:00:00\nrun = '''\necho one\necho two\n'''\n";
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(load(saved).unwrap().jobs, load(clean).unwrap().jobs);
    assert!(load(b"\xff\xfe[\0j\0").unwrap_err().message.contains("save it as UTF-8"));
}

#[test]
fn what_is_probably_not_meant_is_a_warning() {
    for (keys, expected) in [
        ("cron = '0 9 13 * FRI'\nsay = 'hi'", "when either matches"),
        ("every = '1h'\nactive_hours = '09:00-09:00'\nsay = 'hi'", "never runs"),
        ("cron = '0 3 * * *'\nactive_hours = '09:00-22:00'\nsay = 'hi'", "never runs"),
        ("every = '1h'\nprompt = 'hi'", "has no model"),
    ] {
        let warnings = load(format!("[jobs.a]\n{keys}")).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{keys}: {warnings:?}");
    }
}

#[test]
fn job_defaults_fill_only_what_a_job_leaves_out() {
    let defaults = "[job_defaults]\ntimeout = '5s'\nto = 'none'\nenv = { A = '1', B = '1' }";
    let config =
        load(format!("{defaults}\n[jobs.a]\nat = '1h'\nrun = 'true'\nto = 'inbox'\nenv = {{ B = '2' }}")).unwrap();
    let plan = config.catalog.plan(&config.definitions().next().unwrap().unwrap());
    assert_eq!((plan.timeout, plan.route.unwrap().is_inbox()), (TimeDelta::seconds(5), true));
    assert!(matches!(plan.work, Work::Command(command) if command.env.values().eq(&["1".into(), "2".into()])));
}

#[test]
fn a_base_url_needs_no_path_or_slash_and_gets_no_providers_key() {
    for written in ["http://127.0.0.1:1", "http://127.0.0.1:1/v1", "http://127.0.0.1:1/v1/"] {
        let config = load(format!("[models.m]\napi = 'openai'\nname = 'x'\nbase_url = '{written}'")).unwrap();
        assert_eq!(config.models["m"].base_url.as_str(), "http://127.0.0.1:1/v1/");
        assert!(config.secrets.variables.is_empty());
    }
}

#[test]
fn the_hosts_zone_files_win_only_when_they_are_newer() {
    let folder = tempfile::tempdir().unwrap();
    // A TZif file with one type and no transitions: seven hours behind UTC all year.
    let counts = [0, 0, 0, 0, 1, 4_u32].map(u32::to_be_bytes).concat();
    let zone_file = [b"TZif", &[0; 16][..], &counts, &(-7 * 3600_i32).to_be_bytes(), b"\0\0MST\0"].concat();
    fs::create_dir(folder.path().join("America")).unwrap();
    fs::write(folder.path().join("America/Vancouver"), zone_file).unwrap();
    for (version, hours) in [("2024a", -8), ("2099a", -7)] {
        fs::write(folder.path().join("tzdata.zi"), format!("# version {version}\n")).unwrap();
        let zone = zones::load("America/Vancouver", folder.path()).unwrap();
        assert_eq!(zone.offset("2025-01-15T00:00:00Z".parse().unwrap()), TimeDelta::hours(hours), "{version}");
    }
}

#[test]
fn a_save_looks_whole_only_if_it_keeps_every_job_and_gets_to_the_end() {
    let (a, b) = ("[jobs.a]\nevery = '1h'\nsay = 'hi'\n", "[jobs.b]\nevery = '2h'\nsay = 'hi'\nto = 'none'\n");
    let (old, long_comment) = (load(format!("{a}{b}")).unwrap(), "#".repeat(200));
    for (text, is_whole) in [
        (format!("{a}{b}[jobs.c]\nat = '1h'\nsay = 'hi'"), true),
        (format!("{a}{b}").replace("1h", "5m"), true),
        (format!("{long_comment}\n{a}"), false),
        (format!("{long_comment}\n{a}{}", b.replace("to = 'none'", "")), false),
    ] {
        assert_eq!(load(&text).unwrap().looks_fully_saved(&old), is_whole, "{text}");
    }
}

#[test]
fn openai_is_spoken_to_through_responses_at_its_own_address_alone() {
    for (base_url, api) in [
        ("", Api::OpenAiResponses),
        ("base_url = 'https://eu.api.openai.com/v1'", Api::OpenAiResponses),
        ("base_url = 'https://notapi.openai.com/v1'", Api::OpenAi),
        ("base_url = 'http://localhost:8000'", Api::OpenAi),
    ] {
        let config = load(format!("[models.m]\napi = 'openai'\nname = 'm'\n{base_url}")).unwrap();
        assert_eq!(config.models["m"].api, api, "{base_url}");
    }
}

#[test]
fn the_digest_covers_what_included_files_declare_but_not_how_it_is_divided() {
    let digest = |main: &str, included: &str| {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("config.toml");
        fs::write(&config, format!("{main}[gateway]\ndatabase = 'postgres://example.org'")).unwrap();
        fs::write(folder.path().join("more.toml"), included).unwrap();
        Config::load(&Paths { config, config_required: true, state: folder.path().join("state") }).unwrap().digest
    };
    let (a, b) = ("[jobs.a]\nevery = '1h'\nsay = 'hi'\n", "[jobs.b]\nevery = '2h'\nsay = 'hi'\n");
    let (in_one_file, main) = (digest(&format!("{a}{b}"), ""), format!("include = ['more.toml']\n{a}"));
    assert_eq!(digest(&main, b), in_one_file);
    assert_ne!(digest(&main, &b.replace("2h", "3h")), in_one_file);
}
