//! Tests how commands find the system service, whose files are in the test's folder. `.ci/systemd` tests the real ones.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    process::Command,
};

use rustix::process::geteuid;

use crate::support::*;

const CONFIG: &str = "etc/tend/config.toml";
const STATE: &str = "var/lib/tend";
const NOBODY: u32 = 65534;

fn installed() -> Tend {
    let tend = Tend::new("");
    tend.write(CONFIG, "timezone = 'Asia/Tokyo'\n[jobs.packaged]\nevery = '1h'\nsay = 'hi'");
    fs::create_dir_all(tend.path(STATE)).unwrap();
    tend
}

/// Returns a command that names neither a config nor a state folder, unless `line` does.
fn unnamed(tend: &Tend, line: &str) -> Command {
    let mut command = tend.command(line);
    command.env_remove("TEND_CONFIG").env_remove("TEND_STATE_DIR").env_remove("TEND_TEST_DATABASE");
    command.env("TEND_TEST_SYSTEM_ROOT", tend.path(""));
    command
}

#[track_caller]
fn check(mut command: Command, code: i32, pieces: &[&str]) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    assert_has(&String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), pieces);
}

fn serve(tend: &mut Tend, line: &str) {
    let log = File::create(tend.path("log")).unwrap();
    tend.adopt(unnamed(tend, line).stderr(log).spawn().unwrap());
    until(|| tend.boots() == 1);
}

#[test]
fn a_user_with_nothing_of_their_own_reaches_the_system_service() {
    let mut tend = installed();
    check(unnamed(&tend, "config check"), 0, &[CONFIG, "1 job"]);
    check(unnamed(&tend, "next '0 7 * * *'"), 0, &["Asia/Tokyo"]);
    check(unnamed(&tend, "status"), 3, &[STATE, "sudo systemctl start tend"]);
    serve(&mut tend, &format!("serve --state-dir {STATE}"));
    for line in ["jobs list".to_owned(), format!("jobs list --config {CONFIG}")] {
        check(unnamed(&tend, &line), 0, &["packaged"]);
    }
    check(unnamed(&tend, "status --config config.toml"), 3, &["home/.local/state/tend"]);
    check(unnamed(&tend, "config check --state-dir other"), 0, &["no config at"]);
    assert!(!tend.path("home").exists());
    fs::remove_file(tend.path(CONFIG)).unwrap();
    check(unnamed(&tend, "next '0 7 * * *'"), 0, &["UTC"]);
}

#[test]
fn init_and_serve_set_up_a_gateway_of_the_users_own_which_then_comes_first() {
    let tend = installed();
    check(unnamed(&tend, "init --no-test"), 0, &["Wrote", "home/.config/tend/config.toml"]);
    for line in ["config check".to_owned(), format!("config check --state-dir {STATE}")] {
        check(unnamed(&tend, &line), 0, &["home/.config/tend/config.toml is valid"]);
    }

    for (line, jobs) in [("serve".to_owned(), "No jobs yet"), (format!("serve --config {CONFIG}"), "packaged")] {
        let mut tend = installed();
        serve(&mut tend, &line);
        check(unnamed(&tend, "jobs list"), 0, &[jobs]);
        assert_eq!(fs::read_dir(tend.path(STATE)).unwrap().count(), 0);
    }
}

#[test]
fn a_user_who_may_not_reach_the_service_is_told_what_to_type() {
    let tend = installed();
    [CONFIG, STATE].iter().for_each(|path| fs::set_permissions(tend.path(path), Permissions::from_mode(0o0)).unwrap());
    let without_rights = |line: &str| {
        let command = unnamed(&tend, line);
        if !geteuid().is_root() {
            return command;
        }
        let mut limited = Command::new("setpriv");
        limited.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(command.get_program()).args(command.get_args());
        limited.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        limited
    };
    check(without_rights("config check"), 1, &[CONFIG, "`sudo tend config check`"]);
    check(without_rights("run 'df -h'"), 1, &[STATE, "`sudo tend run 'df -h'`", "tend init"]);
    check(without_rights("next '0 7 * * *'"), 0, &["UTC"]);
    check(without_rights("plan"), 1, &["`sudo tend plan`"]);
    check(without_rights(&format!("plan {}", tend.path("config.toml").display())), 0, &[]);
    tend.write("crontab", "0 7 * * * /bin/report");
    check(without_rights(&format!("import crontab {} --dry-run", tend.path("crontab").display())), 0, &["1 added"]);
    check(without_rights("config schema"), 0, &["\"include\""]);
    fs::set_permissions(tend.path(STATE), Permissions::from_mode(0o700)).unwrap();
}

/// Only root can give the state to another user, so for anyone else the owner is the user who runs the test.
#[test]
fn every_file_in_the_state_stays_with_its_owner() {
    let mut tend = installed();
    fs::set_permissions(tend.path(""), Permissions::from_mode(0o755)).unwrap();
    let owner = if geteuid().is_root() { NOBODY } else { geteuid().as_raw() };
    chown(tend.path(STATE), Some(owner), geteuid().is_root().then_some(NOBODY)).unwrap();
    let check_owners = |tend: &Tend| {
        let strangers = Command::new("find").arg(tend.path(STATE)).args(["!", "-uid", &owner.to_string()]).output();
        assert_eq!(String::from_utf8(strangers.unwrap().stdout).unwrap(), "");
    };
    check(unnamed(&tend, "restore config.toml"), 2, &[]);
    check_owners(&tend);
    check(unnamed(&tend, "doctor --fix"), 0, &["sudo systemctl start tend"]);
    serve(&mut tend, &format!("serve --state-dir {STATE}"));
    check(unnamed(&tend, "backup copy.db"), 0, &[]);
    assert_eq!(fs::metadata(tend.path("copy.db")).unwrap().uid(), geteuid().as_raw());
    tend.stop();
    check(unnamed(&tend, "restore copy.db"), 0, &["Restored 1 job"]);
    check_owners(&tend);

    fs::set_permissions(tend.path(CONFIG), Permissions::from_mode(0o0)).unwrap();
    assert!(!unnamed(&tend, "config check").output().unwrap().status.success());
}
