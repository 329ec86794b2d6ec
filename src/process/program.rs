//! Starting a child: in a group of its own, marked as ours, and without the gateway's secrets.

use std::{collections::BTreeSet, ffi::OsString, future::pending, path::Path, process::Stdio};

use futures_util::StreamExt;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use signal_hook::consts::SIGCHLD;
use signal_hook_tokio::Signals;
use tokio::process::{Child, Command};

use super::{
    RUN_VARIABLE, Sandbox,
    orphans::{SEAT, SEAT_VARIABLE},
};
use crate::probe;

/// With these, a child could speak to systemd as the gateway.
const SERVICE_VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

pub struct Program<'a> {
    /// The id of its run, or whatever else a later gateway is to know it by.
    pub mark: String,
    pub arguments: &'a [String],
    pub cwd: &'a Path,
    pub env: Vec<(&'a str, OsString)>,
    /// Variables that the child does not inherit.
    pub secret_variables: &'a BTreeSet<String>,
    pub sandbox: Option<Sandbox>,
}

impl Program<'_> {
    /// Its stdout and stderr are pipes. Returns it with its group.
    pub(super) fn spawn(self, stdin: Stdio) -> Result<(Child, Pid), String> {
        let (program, arguments) = self.arguments.split_first().ok_or("the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.cwd).process_group(0);
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        for name in self.secret_variables.iter().map(String::as_str).chain(SERVICE_VARIABLES) {
            command.env_remove(name);
        }
        command.envs(self.env).env(RUN_VARIABLE, self.mark).envs(SEAT.get().map(|seat| (SEAT_VARIABLE, seat)));
        if let Some(sandbox) = self.sandbox {
            sandbox.confine(&mut command);
        }
        let child = command.spawn().map_err(|error| match self.cwd.is_dir() {
            true => format!("cannot start {program:?}: {error}"),
            false => format!("its folder {} does not exist", self.cwd.display()),
        })?;
        probe::crash_point("after", "spawn");
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("a new child has an id");
        Ok((child, group))
    }
}

/// It leaves the child unreaped. The end of its output would not do, since a child of its own may hold that open.
pub(super) async fn exit_of(child: Pid) {
    let Ok(mut exits) = Signals::new([SIGCHLD]) else { return pending().await };
    let only_a_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while matches!(waitid(WaitId::Pid(child), only_a_look), Ok(None)) {
        exits.next().await;
    }
}
