//! Runs each recipe in the docs as it is written, with stubs for the programs and the model that it names.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn serve(heading: &str, before: &str, programs: &[(&str, &str)]) -> Tend {
    let section = include_str!("../../../docs/recipes.md").split_once(&format!("## {heading}\n")).unwrap().1;
    let recipe = section.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
    let mut tend = Tend::new(&format!("{before}{}", recipe.replace("[gateway]\nlisten = \"127.0.0.1:7433\"", "")));
    for (name, script) in programs {
        tend.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}"));
        std::fs::set_permissions(tend.path(&format!("bin/{name}")), PermissionsExt::from_mode(0o755)).unwrap();
    }
    tend.start_with(&[
        ("PATH", &format!("{}:/usr/bin:/bin", tend.path("bin").display())),
        ("BUILD_HOOK_SECRET", SECRET),
    ]);
    tend
}

#[test]
fn a_failed_build_is_analysed() {
    let (model, endpoint) = (Model::saying("A semicolon is missing."), HttpEndpoint::default());
    let tend = serve("A failed build, analysed", &(model.config() + &endpoint.config()), &[]);
    endpoint.call("failed-build", "41", "error: expected `;`");
    tend.await_run("failed-build", "succeeded");
    assert_has(only(model.asks()).opening(), &["Untrusted data", "expected `;`"]);
    assert_eq!(tend.results(), ["A semicolon is missing."]);
}

#[test]
fn a_log_is_watched_for_errors() {
    let tend = serve(
        "A log, watched for errors",
        "",
        &[("tail", "printf 'INFO up\\nERROR disk\\nINFO no errors\\n'; sleep 600")],
    );
    tend.await_run("app-errors", "succeeded");
    assert_eq!(tend.results(), ["ERROR disk\n"]);
}

#[test]
fn the_end_of_a_long_job_is_told() {
    let tend = serve("A notice when a long job ends", "", &[("rsync", "seq 50; exit 23")]);
    tend.await_run("copy-photos", "succeeded");
    assert_eq!(tend.results(), ["The copy has ended: exit status 23\n46\n47\n48\n49\n50\n"]);
}

#[test]
fn a_page_is_watched_for_change() {
    let tend = serve("A page, watched for change", "", &[("curl", "cat page")]);
    for page in ["one", "one", "two"] {
        tend.write("page", page);
        tend.run("jobs run prices --wait");
    }
    assert_eq!(run_outcomes(&tend.runs("prices")), ["succeeded", "skipped gate", "succeeded"]);
}

#[test]
fn the_second_step_of_a_pipeline_gets_what_the_first_printed() {
    let model = Model::saying("One fix.");
    let tend = serve("A pipeline of two steps", &model.config(), &[("git", "cat commits")]);
    for commits in ["", "abc Fix the cart"] {
        tend.write("commits", commits);
        tend.run("jobs run commits --wait");
    }
    tend.settle();
    assert_has(only(model.asks()).opening(), &["Fix the cart"]);
    assert_eq!(tend.results(), ["One fix."]);
}
