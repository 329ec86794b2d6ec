//! Lets a command reach the system service: finds its files, says when that takes `sudo`, and keeps root from leaving
//! files in its state.

use std::{
    env, fs, io,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
    process,
};

use rustix::{
    fs::{Access, Gid, Uid, access},
    io::Errno,
    process::geteuid,
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use super::{Command, commands::offline::ConfigCommand, ui::screen::Screen};
use crate::{
    config::Paths,
    domain::base::problem::{Problem, ProblemCode},
};

/// Returns the paths for `command`. `paths` are those that the user has named, or else their own defaults. This
/// must be called before any thread is started, because it may change the process's user.
pub fn choose_paths(command: &Command, paths: Paths, is_state_named: bool, screen: Screen) -> Result<Paths, Problem> {
    let system = paths.system_service_instead(is_state_named);
    let paths = match (command, system) {
        (Command::Completions { .. } | Command::Man { .. } | Command::Config(ConfigCommand::Schema), _) => {
            return Ok(paths);
        }
        // This command takes only the time zone from the config, and prints which zone it has used.
        (Command::Next(_), system) => return Ok(system.filter(|system| !is_denied(&system.config)).unwrap_or(paths)),
        (Command::Import(import), Some(system)) if import.is_dry_run() && is_denied(&system.token()) => {
            return Ok(paths);
        }
        (Command::Init(_) | Command::Service(_) | Command::Serve { .. }, Some(system)) if !is_state_named => {
            // These commands set up a gateway of the user's own, but root may have meant the service.
            if geteuid().is_root() && !paths.config_required {
                let config = system.config.display();
                screen.note(format!("This is for a gateway of root's own. The system service reads {config}."));
            }
            paths
        }
        (_, system) => system.unwrap_or(paths),
    };
    // A draft can be planned without the gateway, and the plan then says that it has compared nothing.
    if !paths.is_system_service()
        || matches!(command, Command::Plan(plan) if plan.file.is_some() && plan.in_place_of.is_none())
    {
        return Ok(paths);
    }
    let is_check = matches!(command, Command::Config(ConfigCommand::Check));
    // The user's own config is checked with the user's own rights, whichever state is named.
    if is_check && !paths.config_required {
        return Ok(paths);
    }
    let needed = if is_check { paths.config.clone() } else { paths.token() };
    if is_denied(&needed) {
        let message = format!("cannot read {}, which belongs to the system service", needed.display());
        let hint = format!("Type `sudo tend {}`. For a gateway of your own, begin with `tend init`.", arguments());
        return Err(Problem::new(ProblemCode::Forbidden, message).hint(hint));
    }
    // These commands do a gateway's work in their own process. The others need root's rights for the user's files.
    if is_check || matches!(command, Command::Serve { .. } | Command::Doctor(_) | Command::Move) {
        become_owner(&paths).map_err(|error| {
            Problem::failed(format!("cannot act as the owner of {}: {error}", paths.state.display()))
                .hint("Run this as that user.")
        })?;
    }
    Ok(paths)
}

fn is_denied(path: &Path) -> bool {
    access(path, Access::READ_OK) == Err(Errno::ACCESS)
}

/// Returns this command's arguments, quoted for a shell.
fn arguments() -> String {
    let is_plain = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,".contains(c));
    let quote = |word: String| if is_plain(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) };
    env::args_os().skip(1).map(|word| quote(word.to_string_lossy().into_owned())).collect::<Vec<_>>().join(" ")
}

/// If this is root and the state belongs to another user, runs the same command again as that user, and does not
/// return. The command then sees the files that the service sees, and what it creates belongs to the service.
fn become_owner(paths: &Paths) -> io::Result<()> {
    let Some(state) = fs::metadata(&paths.state).ok().filter(|state| geteuid().is_root() && state.uid() != 0) else {
        return Ok(());
    };
    let (user, group) = (Uid::from_raw(state.uid()), Gid::from_raw(state.gid()));
    set_thread_groups(&groups_of(state.uid()))?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)?;
    let mut arguments = env::args_os();
    // This path works even if the binary is in a folder that the user cannot enter.
    let mut again = process::Command::new("/proc/self/exe");
    again.arg0(arguments.next().unwrap_or_default()).args(arguments);
    again.env("HOME", &paths.state).env("TEND_STATE_DIR", &paths.state);
    again.envs(paths.config_required.then_some(("TEND_CONFIG", &paths.config)));
    Err(again.exec())
}

/// Returns the groups of a user, or none if the system does not know them.
fn groups_of(user: u32) -> Vec<Gid> {
    let printed = process::Command::new("id").args(["-G", &user.to_string()]).output().map(|output| output.stdout);
    String::from_utf8_lossy(&printed.unwrap_or_default())
        .split_whitespace()
        .flat_map(str::parse)
        .map(Gid::from_raw)
        .collect()
}
