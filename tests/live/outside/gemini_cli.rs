//! Tests Gemini CLI as an outside agent.

use super::{model_of_a_turn, start};
use crate::{node, support::*};

fn model(script: impl Fn(usize) -> Say + Send + Sync + 'static) -> Model {
    model_of_a_turn(|ask| ask.tools.is_empty(), script)
}

fn start_gemini(model: &Model, keys: &str) -> Tend {
    let mut tend = Tend::new("");
    let settings = json!({
        "privacy": {"usageStatisticsEnabled": false},
        "general": {"enableAutoUpdate": false},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    });
    tend.write("home/.gemini/settings.json", settings.to_string());
    let env = format!(
        "env = {{ GOOGLE_GEMINI_BASE_URL = '{}', GEMINI_API_KEY = 'none', GEMINI_CLI_TRUST_WORKSPACE = 'true' }}",
        model.url
    );
    let program = [&node("gemini")[..], &["--acp", "--model", "gemini-2.5-pro"].map(str::to_owned)].concat();
    start(&mut tend, &program, &format!("{env}\n{keys}"));
    tend
}

#[test]
fn its_answer_leaves_out_a_reply_that_broke_off_and_its_reasoning_is_counted() {
    let model = model(|number| if number == 0 { Say::Cut } else { Say::text("All is well.") });
    let run = start_gemini(&model, "").json("jobs run work --wait");
    assert_eq!([&run["output"], &run["steps"][0]["usage"]["tokens"]["output"]], [&json!("All is well."), &json!(7)]);
}

#[test]
fn half_a_report_is_not_delivered() {
    let scripts: [fn(usize) -> Say; 4] = [
        |_| Say::Cut,
        |_| Say::text("The disk is fi").ending(End::Failed),
        |number| if number == 0 { Say::call("list_directory", json!({"dir_path": "."})) } else { Say::Cut },
        |number| match number {
            0 => {
                Say::Call { narration: "Looking.", tool: "list_directory".into(), arguments: json!({"dir_path": "."}) }
            }
            _ => Say::Raw(data(json!({"candidates": []}))),
        },
    ];
    for_each(scripts, |script| {
        let model = model(script);
        let tend = start_gemini(&model, "");
        assert_has(&tend.fails("jobs run work --wait", 1), &["known to be whole"]);
        assert_eq!(tend.results().len(), 0);
    });
}

#[test]
fn one_that_may_only_read_writes_nothing_and_still_sets_a_reminder() {
    let model = model(|number| match number {
        0 => Say::call("write_file", json!({"file_path": "written", "content": "text"})),
        1 => Say::call("run_shell_command", json!({"command": "touch touched"})),
        2 => Say::call("mcp_tend_schedule", json!({"action": "add", "name": "tea", "at": "20m", "say": "Tea."})),
        _ => Say::text("Set."),
    });
    let tend = start_gemini(&model, "tools = ['read', 'schedule']");
    let run = tend.json("chat Go.");
    assert_eq!(tend.run(&format!("tasks show {}", id(&run))).matches("was refused").count(), 2);
    assert!(!tend.path("work/written").exists() && !tend.path("work/touched").exists());
    assert_eq!(each(&tend.list("jobs list"), "name"), ["work", "tea"]);
}
