//! Supervises a child that runs until it exits or is told to stop, and keeps the end of its stderr.

use std::{future::pending, process::Stdio, time::Duration};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::{net::unix::pipe, time::timeout};

use super::{
    Program,
    descriptor::Descriptor,
    leader::{ChildPipes, GroupLeader},
    orphans::Grace,
    output::Output,
};
use crate::domain::run::{
    journal::{ChildIdentity, Exit},
    start_error::StartError,
};

const STDERR_BYTES: usize = 4096;
/// How long to wait for remaining output on stderr before the child's group is terminated.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// A child whose stdin and stdout belong to the caller. Dropping it kills the child's group.
#[derive(Serialize, Deserialize)]
pub struct LongLivedChild {
    leader: GroupLeader,
    marks: Vec<String>,
    stderr: Descriptor<pipe::Receiver>,
    printed: Output,
    grace: Grace,
}

impl LongLivedChild {
    /// Starts the child. When it exits or is stopped, its group and every process with one of `marks` are terminated.
    pub async fn start(
        program: Program<'_>,
        marks: Vec<String>,
        kill_after: Duration,
    ) -> Result<(Self, pipe::Receiver, pipe::Sender), StartError> {
        program.check_paths().await?;
        let (leader, ChildPipes { stdin, stdout, stderr }) = program.spawn(Stdio::piped(), false).await?;
        let (printed, grace) = (Output::with_limit(STDERR_BYTES), Grace::new(kill_after));
        Ok((Self { leader, marks, stderr: Descriptor(stderr), printed, grace }, stdout, stdin.expect("stdin is piped")))
    }

    pub fn identity(&self) -> Option<ChildIdentity> {
        self.leader.identity.clone()
    }

    /// Waits until the child exits or `stop` completes, and then terminates its processes. If the future is dropped,
    /// another call continues from the same point.
    pub async fn supervise(&mut self, stop: impl Future) {
        if !self.grace.has_begun() {
            tokio::select! {
                _ = stop => {}
                () = self.leader.exited() => {}
                never = self.printed.read(&mut self.stderr.0).then(|()| pending()) => never,
            }
            timeout(STDERR_DRAIN_TIMEOUT, self.printed.read(&mut self.stderr.0)).await.ok();
        }
        self.leader.terminate(&self.marks, &mut self.grace).await;
    }

    /// Returns how the child exited. Call this after `supervise`.
    pub fn reap(self) -> Exit {
        Exit { stderr: self.printed.into_text(), ..self.leader.reap() }
    }
}
