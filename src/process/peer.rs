//! A child that is spoken to over its stdin and stdout, for as long as it is needed.

use std::{future::pending, process::Stdio, time::Duration};

use futures_util::FutureExt;
use tokio::{
    process::{ChildStdin, ChildStdout},
    sync::watch,
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Program, output::Output};
use crate::domain::{
    base::start_error::StartError,
    journal::{Child, Exit},
};

const STDERR_BYTES: usize = 4096;
const LAST_WORDS_WITHIN: Duration = Duration::from_millis(200);

/// Dropping it ends the child's group.
pub struct Peer {
    pub identity: Option<Child>,
    stop: CancellationToken,
    exit: watch::Receiver<Option<Exit>>,
    _stop_on_drop: DropGuard,
}

impl Peer {
    pub const LARGEST_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

    /// When it exits or is ended, so is its group, and whatever has one of `marks`.
    pub async fn start(
        program: Program<'_>,
        marks: Vec<String>,
    ) -> Result<(Self, ChildStdout, ChildStdin), StartError> {
        program.check_paths().await?;
        let mut leader = program.spawn(Stdio::piped()).await?;
        let pipes = (leader.child.stdout.take(), leader.child.stdin.take(), leader.child.stderr.take());
        let (Some(stdout), Some(stdin), Some(mut stderr)) = pipes else { unreachable!("all three are piped") };
        let (identity, stop, (ended, exit)) = (leader.identity.clone(), CancellationToken::new(), watch::channel(None));
        let stopped = stop.clone();
        tokio::spawn(async move {
            let mut printed = Output::keeping(STDERR_BYTES);
            tokio::select! {
                () = stopped.cancelled() => {}
                () = leader.exited() => {}
                never = printed.read(&mut stderr).then(|()| pending()) => never,
            }
            timeout(LAST_WORDS_WITHIN, printed.read(&mut stderr)).await.ok();
            leader.end(&marks).await;
            ended.send_replace(Some(Exit { stderr: printed.into_text(), ..leader.status() }));
        });
        Ok((Self { identity, exit, _stop_on_drop: stop.clone().drop_guard(), stop }, stdout, stdin))
    }

    pub async fn end(&self) -> Exit {
        self.stop.cancel();
        self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone()).unwrap_or_default()
    }

    /// Ends it, and adds to `cause` how it ended and what it last printed.
    pub async fn post_mortem(&self, cause: &str) -> String {
        let exit = self.end().await;
        exit.with_stderr(
            &exit
                .code
                .filter(|&code| code != 0)
                .map_or_else(|| cause.to_owned(), |_| format!("{cause} ({})", exit.status())),
        )
    }
}
