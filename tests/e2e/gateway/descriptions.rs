//! Tests a job's `description`.

use crate::support::*;

#[test]
fn a_description_is_shown_and_a_new_one_resets_nothing() {
    let config =
        |text: &str| format!("[jobs.dump]\ndescription = '{text}'\nevery = '1s'\nrun = 'false'\ndisable_after = 1");
    let tend = Tend::serving(&config("Dumps the shop"));
    until(|| tend.json("jobs show dump")["disabled_reason"] == "failures");
    for line in ["jobs list", "jobs show dump", "why dump", "jobs export"] {
        assert_has(&tend.run(line), &["Dumps the shop"]);
    }
    tend.settle();
    let mut expected = tend.json("jobs show dump");
    assert_ne!(expected["failures"], 0);
    tend.write("config.toml", config("Dumps the blog"));
    tend.run("reload");
    expected["description"] = json!("Dumps the blog");
    let shown = tend.json("jobs show dump");
    assert_ne!(shown["version"], expected["version"]);
    expected["version"] = shown["version"].clone();
    assert_eq!(shown, expected);
}

#[test]
fn a_description_is_one_short_line_and_has_no_default() {
    let tend = Tend::serving("");
    let added = tend.json(&format!("jobs add tea --every 1h --say Tea. --description {}", "é".repeat(200)));
    assert_eq!((text(&added["description"]), &added["file"]), (&*"é".repeat(200), &Value::Null));
    for (description, piece) in [("é".repeat(201), "at most 200"), ("a\nb".into(), "one line"), (" ".into(), "empty")]
    {
        assert_has(&tend.fails(&format!("jobs edit tea --description '{description}'"), 2), &[piece]);
    }
    assert_eq!(tend.json("jobs edit tea --unset description")["next_at"], added["next_at"]);
    tend.write("config.toml", "[job_defaults]\ndescription = 'A job'");
    assert_has(&tend.fails("config check", 78), &["line 2", "`description` has no default"]);
}
