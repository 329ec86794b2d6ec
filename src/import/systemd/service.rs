//! Turns a service into the keys that say what a job does. A single plain command stays a list of arguments, and
//! anything more becomes a shell script.

use std::path::PathBuf;

use super::{
    commands::{Command, quote},
    conditions::{take_assertions, take_conditions},
    environment::Environment,
    specifiers::Manager,
    syntax,
    unit::Unit,
};
use crate::{
    calendar::TimeDelta,
    domain::{
        job::spec::{CommandLine, JobSpec},
        run::{command::MAX_KILL_AFTER, gate},
    },
};

const SERVICE: &str = "Service";
/// Without these settings, the command would run another program, or get other input.
const ESSENTIAL_KEYS: [&str; 5] =
    ["RootDirectory", "RootImage", "ExecSearchPath", "StandardInputText", "StandardInputData"];
/// The names that `SuccessExitStatus=` has for the exit statuses from 64 on, as in sysexits.h.
const STATUS_NAMES: &str = "USAGE DATAERR NOINPUT NOUSER NOHOST UNAVAILABLE SOFTWARE OSERR \
    OSFILE CANTCREAT IOERR TEMPFAIL PROTOCOL NOPERM CONFIG";
/// Keeps the shell from treating the value of a variable as a wildcard.
const NO_WILDCARDS: &str = "set -f";
/// Tells the commands of `ExecStopPost=` how the others ended, as systemd does.
const EXPORT_RESULT: &str = r#"_result=$?
export EXIT_CODE=exited EXIT_STATUS=$_result SERVICE_RESULT=success
[ "$_result" = 0 ] || SERVICE_RESULT=exit-code"#;
/// Follows a command of `ExecCondition=`. From 126 on, a status means that the command could not run or was killed.
const SKIP_ON_FAILURE: &str =
    r#">/dev/null 2>&1 || { _status=$?; [ "$_status" -lt 126 ] || exit "$_status"; exit 1; }"#;

pub fn take(service: &mut Unit, timer: &mut Unit, manager: &Manager) -> Result<JobSpec, String> {
    if let Some(key) = ESSENTIAL_KEYS.into_iter().find(|key| service.take(SERVICE, key).is_some()) {
        return Err(format!(
            "{} sets {key}, which a job cannot; put that in a script, and add a job for it",
            service.name
        ));
    }
    let is_oneshot = match service.take(SERVICE, "Type").as_deref() {
        Some("oneshot") => true,
        None | Some("simple" | "exec" | "idle") => false,
        Some(other @ ("forking" | "notify" | "notify-reload" | "dbus")) => {
            return Err(format!(
                "{} has Type={other}, and a job is a command that ends; leave it to systemd",
                service.name
            ));
        }
        Some(other) => return Err(format!("systemd has no Type={other}; write it like Type=oneshot")),
    };
    note_user(service, manager)?;
    let environment = Environment::take(service, manager)?;
    let (cwd, change_folder) = working_folder(service, manager)?;
    let setup = [change_folder, environment.script.clone()].concat();

    let mut gate = [take_conditions(timer, manager)?, take_conditions(service, manager)?].concat();
    let checks = Command::take(service, "ExecCondition", manager, &environment)?;
    if checks.iter().any(|check| !check.may_fail) {
        service.notes.push(format!("ExecCondition becomes its gate, which may take up to {}", gate::TIMEOUT));
    }
    if !checks.is_empty() {
        gate.extend([NO_WILDCARDS.to_owned()].into_iter().chain(setup.clone()));
        let line = |check: &Command| match check.may_fail {
            true => format!("{} >/dev/null 2>&1 || true", check.to_shell()),
            false => format!("{} {SKIP_ON_FAILURE}", check.to_shell()),
        };
        gate.extend(checks.iter().map(line));
    }

    let mut assertions = [take_assertions(timer, manager)?, take_assertions(service, manager)?].concat();
    // A timer often repeats the assertion of its service.
    assertions.dedup();
    let setup = [assertions, setup, umask(service)?, redirections(service, manager)?].concat();
    let run = command_line(service, manager, &environment, setup, is_oneshot)?;
    let (timeout, kill_after) = timeouts(service, is_oneshot)?;
    let variables = environment.variables.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
    Ok(JobSpec {
        run: Some(run),
        gate: (!gate.is_empty()).then(|| CommandLine::Shell(gate.join("\n"))),
        cwd: Some(cwd),
        env: (!environment.variables.is_empty()).then(|| variables.collect()),
        timeout,
        kill_after,
        // systemd only logs a service's output, and never turns a timer off for failing.
        to: Some("none".to_owned()),
        disable_after: Some(0),
        ..JobSpec::default()
    })
}

fn note_user(service: &mut Unit, manager: &Manager) -> Result<(), String> {
    let [user, group] = ["User", "Group"].map(|key| service.take(SERVICE, key));
    let is_dynamic = service.take_flag(SERVICE, "DynamicUser")?;
    let user = match user {
        Some(user) => manager.expand(service, &user)?,
        None if is_dynamic => "a temporary user".to_owned(),
        None => manager.user().unwrap_or("the owner of its folder").to_owned(),
    };
    let group =
        group.map_or_else(|| Ok(String::new()), |group| manager.expand(service, &format!(" in group {group}")))?;
    service.notes.push(format!("systemd ran it as {user}{group}, and Tend runs it as the gateway's user"));
    service.notes.extend(is_dynamic.then(|| "dropped, so it runs with fewer restrictions: DynamicUser".to_owned()));
    Ok(())
}

/// Returns the job's `cwd`, and the line of shell that changes to a folder which may be missing.
fn working_folder(service: &mut Unit, manager: &Manager) -> Result<(PathBuf, Vec<String>), String> {
    let default = manager.home.clone().unwrap_or_else(|| "/".into());
    let Some(written) = service.take(SERVICE, "WorkingDirectory") else { return Ok((default, Vec::new())) };
    let folder = manager.expand(service, &written)?;
    match folder.strip_prefix('-') {
        _ if folder == "~" || folder == "-~" => {
            let note = "WorkingDirectory=~ now means the home folder of the gateway's user";
            service.notes.extend(manager.home.is_none().then(|| note.to_owned()));
            Ok((manager.home.clone().unwrap_or_else(|| "~".into()), Vec::new()))
        }
        Some(folder) if folder.starts_with('/') => Ok(("/".into(), vec![format!("cd {} 2>/dev/null", quote(folder))])),
        None if folder.starts_with('/') => Ok((folder.as_str().into(), Vec::new())),
        _ => Err(format!("WorkingDirectory={written} is not an absolute path; correct it")),
    }
}

fn umask(service: &mut Unit) -> Result<Vec<String>, String> {
    let Some(mask) = service.take(SERVICE, "UMask") else { return Ok(Vec::new()) };
    let mask = u16::from_str_radix(&mask, 8).map_err(|_| format!("UMask={mask} is not an octal number; correct it"))?;
    Ok(vec![format!("umask {:03o}", mask & 0o777)])
}

/// Returns the lines of shell that connect the standard streams to the files that the service names.
fn redirections(service: &mut Unit, manager: &Manager) -> Result<Vec<String>, String> {
    let (mut lines, mut output) = (Vec::new(), None);
    for (key, stream) in [("StandardInput", 0), ("StandardOutput", 1), ("StandardError", 2)] {
        let written = service.take(SERVICE, key);
        let value = manager.expand(service, written.as_deref().unwrap_or("inherit"))?;
        let (kind, path) = value.split_once(':').unwrap_or((&value, ""));
        let redirection = match (stream, kind) {
            (2, _) if output.as_ref().is_some_and(|output| kind == "inherit" || *output == value) => "2>&1".to_owned(),
            (0, "file") => format!("<{}", quote(path)),
            (1.., "file") => format!("{stream}<>{}", quote(path)),
            (1.., "append") => format!("{stream}>>{}", quote(path)),
            (1.., "truncate") => format!("{stream}>{}", quote(path)),
            (_, "inherit") | (0, "null") => continue,
            (1.., "null") => format!("{stream}>/dev/null"),
            (1.., _) if ["journal", "syslog", "kmsg"].contains(&kind.trim_end_matches("+console")) => continue,
            _ => return Err(format!("a job has nothing like {key}={value}; use a file, or take it out")),
        };
        lines.push(format!("exec {redirection}"));
        if stream == 1 {
            output = Some(value.clone());
        }
    }
    Ok(lines)
}

/// Returns what the job runs: the lines of `setup`, and then the service's commands in systemd's order.
fn command_line(
    service: &mut Unit,
    manager: &Manager,
    environment: &Environment,
    setup: Vec<String>,
    is_oneshot: bool,
) -> Result<CommandLine, String> {
    let [before, main, after, stop, cleanup] =
        ["ExecStartPre", "ExecStart", "ExecStartPost", "ExecStop", "ExecStopPost"]
            .map(|key| Command::take(service, key, manager, environment));
    let (before, main, after, mut stop, mut cleanup) = (before?, main?, after?, stop?, cleanup?);
    if main.is_empty() {
        return Err(format!("{} has no ExecStart", service.name));
    } else if main.len() > 1 && !is_oneshot {
        return Err(format!(
            "{} has several ExecStart commands, which systemd refuses without Type=oneshot",
            service.name
        ));
    }
    if service.take_flag(SERVICE, "RemainAfterExit")? {
        let dropped = "dropped: RemainAfterExit, with any ExecStop and ExecStopPost";
        service.notes.push(format!("{dropped}; systemd did not run it again until it was stopped, and Tend does"));
        (stop, cleanup) = (Vec::new(), Vec::new());
    }
    if !is_oneshot && !after.is_empty() {
        service.notes.push("ExecStartPost now runs when ExecStart has ended, and not when it has started".to_owned());
    }
    let successes = success_statuses(service);
    let is_alone = [&before, &after, &stop, &cleanup].iter().all(|others| others.is_empty());
    if let [only] = &main[..]
        && let Some(arguments) = only.arguments()
        && is_alone
        && !only.may_fail
        && setup.is_empty()
        && successes.is_empty()
    {
        return Ok(CommandLine::Arguments(arguments));
    }

    let lines = |commands: &[Command], successes: &str| {
        let line = |command: &Command| match (command.may_fail, successes) {
            (true, _) => format!("{} || true", command.to_shell()),
            (false, "") => format!("{} || exit", command.to_shell()),
            _ => format!(
                "{} || {{ _status=$?; case $_status in {successes}) ;; *) exit $_status;; esac; }}",
                command.to_shell()
            ),
        };
        commands.iter().map(line).collect::<Vec<_>>()
    };
    let mut body =
        [lines(&before, ""), lines(&main, &successes), lines(&after, ""), lines(&stop, "")].concat().join("\n");
    if !cleanup.is_empty() {
        service.notes.push("ExecStopPost does not run after a timeout or a cancel".to_owned());
        body = format!("(\n{body}\n)\n{EXPORT_RESULT}\n{}\nexit $_result", lines(&cleanup, "").join("\n"));
    }
    Ok(CommandLine::Shell([vec![NO_WILDCARDS.to_owned()], setup, vec![body]].concat().join("\n")))
}

/// Returns the other exit statuses that count as a success, as the pattern of a shell's `case`.
fn success_statuses(service: &mut Unit) -> String {
    let mut statuses = Vec::new();
    for word in service.take_list(SERVICE, "SuccessExitStatus").join(" ").split_whitespace() {
        let named =
            (64..).zip(STATUS_NAMES.split(' ')).chain([(0, "SUCCESS"), (1, "FAILURE")]).find(|(_, name)| *name == word);
        match word.parse::<u8>().ok().or(named.map(|(status, _)| status)) {
            Some(status) => statuses.push(status.to_string()),
            None => service.notes.push(format!("dropped: SuccessExitStatus={word}")),
        }
    }
    statuses.join("|")
}

/// Returns the job's `timeout` and `kill_after`.
fn timeouts(service: &mut Unit, is_oneshot: bool) -> Result<(Option<TimeDelta>, Option<TimeDelta>), String> {
    let (mut timeout, mut kill_after) = (None, None);
    let keys = ["TimeoutSec", "TimeoutStartSec", "TimeoutStopSec", "RuntimeMaxSec"];
    // systemd ignores an empty timeout, so it resets nothing.
    for setting in service.take_all(SERVICE, |key| keys.contains(&key)).iter().filter(|it| !it.value.is_empty()) {
        let limit = syntax::time_span(&setting.key, &setting.value)?.filter(|&limit| limit > TimeDelta::ZERO);
        // A oneshot counts as starting for as long as it runs, and any other service has started at once.
        let limits_run =
            if is_oneshot { keys[..2].contains(&setting.key.as_str()) } else { setting.key == "RuntimeMaxSec" };
        if limits_run {
            timeout = Some(limit);
        }
        if setting.key == "TimeoutSec" || setting.key == "TimeoutStopSec" {
            kill_after = Some(limit);
        }
    }
    if timeout == Some(None) {
        service.notes.push("it had no time limit, and now has Tend's default `timeout`".to_owned());
    }
    if kill_after.is_some_and(|limit| limit.is_none_or(|limit| limit > MAX_KILL_AFTER)) {
        service.notes.push(format!("it now has at most {MAX_KILL_AFTER} between TERM and KILL"));
        kill_after = Some(Some(MAX_KILL_AFTER));
    }
    Ok((timeout.flatten(), kill_after.flatten()))
}
