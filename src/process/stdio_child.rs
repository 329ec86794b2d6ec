//! Runs a long-lived child with which Tend communicates over stdin and stdout.

use std::{future::pending, process::Stdio, time::Duration};

use futures_util::FutureExt;
use tokio::{
    process::{ChildStdin, ChildStdout},
    sync::watch,
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Program, output::Output};
use crate::domain::run::{
    journal::{ChildIdentity, Exit},
    start_error::StartError,
};

const STDERR_BYTES: usize = 4096;
/// How long to wait for remaining output on stderr before the child's group is terminated.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// A handle to a long-lived child. Dropping it terminates the child's process group.
pub struct StdioChild {
    pub identity: Option<ChildIdentity>,
    stop: CancellationToken,
    exit: watch::Receiver<Option<Exit>>,
    _stop_on_drop: DropGuard,
}

impl StdioChild {
    pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

    /// Starts the child. When it exits or is stopped, its group and every process with one of `marks` are terminated.
    pub async fn start(
        program: Program<'_>,
        marks: Vec<String>,
    ) -> Result<(Self, ChildStdout, ChildStdin), StartError> {
        program.check_paths().await?;
        let mut leader = program.spawn(Stdio::piped()).await?;
        let pipes = (leader.child.stdout.take(), leader.child.stdin.take(), leader.child.stderr.take());
        let (Some(stdout), Some(stdin), Some(mut stderr)) = pipes else { unreachable!("all three are piped") };
        let identity = leader.identity.clone();
        let stop = CancellationToken::new();
        let (ended, exit) = watch::channel(None);
        let stopped = stop.clone();
        tokio::spawn(async move {
            let mut printed = Output::with_limit(STDERR_BYTES);
            tokio::select! {
                () = stopped.cancelled() => {}
                () = leader.exited() => {}
                never = printed.read(&mut stderr).then(|()| pending()) => never,
            }
            timeout(STDERR_DRAIN_TIMEOUT, printed.read(&mut stderr)).await.ok();
            leader.terminate(&marks).await;
            ended.send_replace(Some(Exit { stderr: printed.into_text(), ..leader.status() }));
        });
        Ok((Self { identity, exit, _stop_on_drop: stop.clone().drop_guard(), stop }, stdout, stdin))
    }

    /// Terminates the child if it is still running, and returns how it exited.
    pub async fn terminate(&self) -> Exit {
        self.stop.cancel();
        self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone()).unwrap_or_default()
    }

    /// Terminates the child, and returns `cause` extended with any failing exit status and the child's stderr.
    pub async fn terminate_and_explain(&self, cause: &str) -> String {
        let exit = self.terminate().await;
        exit.with_stderr(
            &exit
                .code
                .filter(|&code| code != 0)
                .map_or_else(|| cause.to_owned(), |_| format!("{cause} ({})", exit.status())),
        )
    }
}
