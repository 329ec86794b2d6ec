//! Runs the config of the guide for servers, with stubs for the programs that it names. A live test uses the real ones.

use crate::support::*;

/// A Saturday evening, after the day's last slot.
const SATURDAY: &str = "2027-05-01T20:00:00Z";

fn start(instant: &str, stubs: &[(&str, &str)]) -> GuideServer {
    let usual = ["restic", "pg_dump", "rsync", "openssl", "curl", "srv/shop/send-invoices"].map(|name| (name, "true"));
    GuideServer::start(instant, "site:443", &[&usual, stubs].concat())
}

#[test]
fn the_config_has_no_warning_and_its_week_can_be_planned() {
    let GuideServer { tend, .. } = start(SATURDAY, &[]);
    assert_eq!(tend.try_run("config check").stderr, "");
    let plan = tend.json("plan --for 7d");
    let slots =
        |name: &str| plan["jobs"].as_array().unwrap().iter().find(|job| job["name"] == name).unwrap()["slots"].clone();
    assert_eq!(["backup", "prune", "invoices", "upload", "nas-backup"].map(slots), [7, 1, 5, 0, 0]);
    let shown = tend.run("jobs run backup --dry-run");
    assert_has(&shown, &["restic backup", "restic.password"]);
    assert!(!shown.contains(RESTIC_PASSWORD));
}

#[test]
fn the_prune_waits_for_a_slow_backup() {
    let restic = format!("echo $1 $RESTIC_PASSWORD >> calls; {UNTIL_GO}");
    let GuideServer { tend, .. } = start(SATURDAY, &[("restic", &restic)]);
    tend.jump_to("2027-05-02T00:00:00Z");
    assert_eq!(tend.first_line("calls"), format!("backup {RESTIC_PASSWORD}"));
    tend.jump_to("2027-05-02T01:00:00Z");
    tend.await_run("prune", "queued");
    assert_has(&tend.run("why prune"), &["waits for the lock \"restic\"", "of job \"backup\" holds"]);
    tend.write("go", "");
    tend.await_run("prune", "succeeded");
    assert_eq!(tend.lines("calls"), ["backup", "forget", "check"].map(|call| format!("{call} {RESTIC_PASSWORD}")));
}

#[test]
fn a_failed_dump_reaches_the_phone_and_holds_the_upload_back_until_it_is_run_again() {
    let stubs =
        [("pg_dump", "test -e mended || { echo 'connection refused' >&2; exit 1; }"), ("rsync", "echo $@ >> sent")];
    let GuideServer { tend, phone, .. } = start(SATURDAY, &stubs);
    tend.jump_to("2027-05-01T23:00:00Z");
    tend.await_run("dump-shop", "failed");
    tend.await_run("dump-wiki", "succeeded");
    until(|| phone.requests().iter().any(|request| request.raw.contains("connection refused")));
    assert_eq!(tend.runs("upload").len(), 0);
    tend.write("mended", "");
    tend.run("jobs run dump-shop --wait");
    tend.await_run("upload", "succeeded");
    assert_has(&only(tend.lines("sent")), &["shop.sql wiki.tar.gz"]);
}

#[test]
fn the_silence_of_the_outside_job_is_reported_and_so_is_its_return() {
    let GuideServer { tend, endpoint, .. } = start(SATURDAY, &[]);
    let call = || endpoint.open(&format!("GET /hooks/nas-backup/{SECRET}/0"), &[]).map(HttpEndpoint::answer);
    call();
    tend.await_run("nas-backup", "succeeded");
    // A jump of the clock would count as downtime, so the clock runs fast instead.
    tend.run("jobs disable alive");
    tend.set_clock(SATURDAY, 20_000);
    tend.run("reload");
    until(|| !tend.notices_with("nas-backup").is_empty());
    call();
    until(|| tend.notices_with("nas-backup").len() > 1);
}

#[test]
fn a_holiday_is_skipped_and_a_missing_list_is_a_failure() {
    let GuideServer { tend, phone: _phone, .. } = start("2027-05-04T20:00:00Z", &[]);
    let run_day = |day: usize| {
        tend.jump_to(&format!("2027-05-{day:02}T05:00:00Z"));
        until(|| tend.runs("invoices").len() == day - 4);
        tend.settle();
    };
    run_day(5);
    run_day(6);
    std::fs::remove_file(tend.path("holidays.txt")).unwrap();
    run_day(7);
    assert_eq!(each(&tend.runs("invoices"), "status"), ["succeeded", "skipped", "failed"]);
}
