//! Tests of which ends count for a job with `after`, what it is given, and which lists are refused.

use std::collections::BTreeMap;

use super::*;

fn end(status: Status, output: &str) -> RunEnd {
    RunEnd { status, ..RunEnd::succeeded(Some(output.to_owned())) }
}

#[test]
fn an_end_counts_revokes_an_earlier_one_or_is_ignored() {
    use UpstreamEnd::{Counts, Ignored, Revokes};
    // The last column is for `success`, `output`, `failure` and `always`.
    for (status, output, has_started, expected) in [
        (Status::Succeeded, "news", true, [Counts, Counts, Revokes, Counts]),
        (Status::Succeeded, "", true, [Counts, Ignored, Revokes, Counts]),
        (Status::Failed, "half", true, [Revokes, Revokes, Counts, Counts]),
        (Status::TimedOut, "", true, [Revokes, Revokes, Counts, Counts]),
        (Status::Lost, "", true, [Revokes, Revokes, Counts, Counts]),
        (Status::Cancelled, "", true, [Revokes, Revokes, Ignored, Counts]),
        (Status::Cancelled, "", false, [Ignored, Ignored, Ignored, Ignored]),
        (Status::Skipped, "", true, [Ignored, Ignored, Ignored, Ignored]),
    ] {
        let all = [AfterOn::Success, AfterOn::Output, AfterOn::Failure, AfterOn::Always];
        assert_eq!(all.map(|on| on.judge(&end(status, output), has_started)), expected, "{status} {has_started}");
    }
}

#[test]
fn a_join_gets_each_text_under_the_name_of_its_job() {
    let run = RunId::random();
    let ended = |job, end| EndedRun { job, run: &run, end, via: vec!["root".to_owned(), job.to_owned()] };
    let failed = RunEnd { error: Some("exit status 3".to_owned()), ..end(Status::Failed, "half") };
    let all = [ended("a", Some(end(Status::Succeeded, "one\n"))), ended("b", Some(failed)), ended("c", None)];
    let input = input_for(AfterOn::Always, &all);
    let gone = format!("[the output of {run} is no longer kept]");
    assert_eq!(input.text, format!("==> a <==\none\n==> b <==\nexit status 3\nhalf\n==> c <==\n{gone}\n"));
    assert_eq!(input.via, ["root", "a", "b", "c"]);
    assert_eq!(input_for(AfterOn::Always, &all[..1]).text, "one\n");

    let long = || ended("a", Some(end(Status::Succeeded, &"x".repeat(MAX_JOINED_BYTES))));
    assert!(input_for(AfterOn::Success, &[long(), long(), long()]).text.len() < MAX_JOINED_BYTES + 1000);
}

#[test]
fn a_circle_is_found_through_any_name_in_a_list() {
    // Each job is written as its name, followed by the names that it follows.
    for (jobs, expected) in [
        ("a b c, b d, c d, d", Ok(())),
        ("a b, b c, c b", Ok(())),
        ("a b, b gone", Ok(())),
        ("a b a, b", Err("a after a")),
        ("a b c, b, c d, d b a", Err("a after c after d after a")),
        ("a b gone, b", Err("no job \"gone\"")),
    ] {
        let names = |job: &str| job.split(' ').map(str::to_owned).collect::<Vec<_>>();
        let all: BTreeMap<_, _> = jobs.split(", ").map(names).map(|mut names| (names.remove(0), names)).collect();
        let outcome = check_upstreams("a", |job| all.get(job).map(Vec::as_slice), Vec::new);
        match expected {
            Ok(()) => assert_eq!(outcome, Ok(()), "{jobs}"),
            Err(part) => assert!(outcome.as_ref().is_err_and(|cause| cause.contains(part)), "{jobs}: {outcome:?}"),
        }
    }
}
