//! Runs a long-lived child with which Tend communicates over stdin and stdout.

use tokio::{net::unix::pipe, sync::watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{LongLivedChild, Program};
use crate::domain::run::{
    command::DEFAULT_KILL_AFTER,
    journal::{ChildIdentity, Exit},
    start_error::StartError,
};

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
    ) -> Result<(Self, pipe::Receiver, pipe::Sender), StartError> {
        let (mut child, stdout, stdin) = LongLivedChild::start(program, marks, DEFAULT_KILL_AFTER.to_std()).await?;
        let identity = child.identity();
        let stop = CancellationToken::new();
        let (ended, exit) = watch::channel(None);
        let stopped = stop.clone();
        tokio::spawn(async move {
            child.supervise(stopped.cancelled()).await;
            ended.send_replace(Some(child.reap()));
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
