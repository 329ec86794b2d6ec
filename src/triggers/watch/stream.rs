//! Implements the `stream` trigger, which keeps a command running and creates events from its output lines.

use std::{future::pending, pin::pin, time::Duration};

use futures_util::FutureExt;
use tokio::{
    io::AsyncReadExt,
    process::ChildStdout,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::watcher::Watcher;
use crate::{
    clock,
    domain::{
        base::{
            id::WatchId,
            lines::{LineBatcher, MAX_BATCH_BYTES},
            redaction::Redactor,
            text::one_line_excerpt,
        },
        job::trigger::{
            source,
            watch::{self, SHORT_LIFE, STREAM_HEALTHY_AFTER, StreamBackoff},
        },
        run::command::Command,
    },
    process::StdioChild,
    store,
};

/// How long lines are collected before they are admitted as one event.
const BATCH_WINDOW: Duration = Duration::from_millis(250);
/// How long to keep reading after the command is stopped. The pipe stays open for longer only if a process that holds
/// it has left the process group and cleared its environment.
const LINES_DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

impl Watcher {
    /// Runs the command, and restarts it with backoff until the watcher is halted or the command has ended too often.
    pub(super) async fn supervise_stream(&self, command: &Command, filter: Option<&str>) -> store::Result<()> {
        let (job, plan, mut restarts) = (&self.watch.job, &self.watch.event_binding.plan, StreamBackoff::default());
        while self.unless_halted(self.wait_for_backlog_space()).await.transpose()?.is_some()
            && let Some(id) = self.store.begin_watch(self.watch.clone()).await?
        {
            let started_at = clock::now();
            let result = self.run_stream_once(&id, command, filter).await;
            self.store.end_watch(id).await?;
            if self.halt.raised().is_some() {
                break;
            }
            let (uptime, failure) = ((clock::now() - started_at).abs(), result?);
            let error =
                self.config.borrow().secrets.redactor.redact_text(failure.as_deref().unwrap_or("exit status 0"));
            let excerpt = one_line_excerpt(&error);
            tracing::warn!(%job, error = excerpt, "the stream of job {job} has ended: {excerpt}");
            // A job that calls a model has a default failure limit because turns cost money. It does not cover the
            // stream.
            let limit = if plan.disable_span.is_none() { plan.disable_after } else { 0 };
            let Some(wait) = restarts.record_exit(uptime, limit) else {
                return self
                    .store
                    .record_watch_status(
                        job.clone(),
                        Some(error.clone()),
                        Some(watch::disable_failing_stream(job, &error, plan)),
                    )
                    .await;
            };
            if failure.is_some() || restarts.should_report() {
                let notice = (uptime >= SHORT_LIFE || restarts.should_report())
                    .then(|| watch::stream_failing(job, &error, plan));
                self.store.record_watch_status(job.clone(), Some(error), notice).await?;
            }
            self.unless_halted(self.wait(wait)).await;
        }
        Ok(())
    }

    /// Runs the command once and admits its lines. Returns the cause if the command failed.
    async fn run_stream_once(
        &self,
        id: &WatchId,
        command: &Command,
        filter: Option<&str>,
    ) -> store::Result<Option<String>> {
        let config = self.config.borrow().clone();
        let lines = match filter.map(source::compile_filter).transpose() {
            Ok(filter) => LineBatcher::with_filter(filter),
            Err(cause) => return Ok(Some(cause)),
        };
        let stored_secrets = self.store.secrets_of_stored_jobs().await?;
        let start = || async {
            let environment = config.job_environment(&command.env, &stored_secrets).await?;
            let started =
                StdioChild::start(self.program(id, command, &environment, &config), vec![id.to_string()]).await?;
            Ok((started, environment.redactor))
        };
        let ((peer, stdout, stdin), redactor) = match self.unless_halted(self.retry_on_shortage(start)).await {
            Some(Ok(started)) => started,
            Some(Err(error)) => return Ok(Some(error.cause)),
            None => return Ok(None),
        };
        drop(stdin);
        self.store.record_watched_child(id.clone(), peer.identity.clone()).await.ok();
        let is_over = CancellationToken::new();
        let supervising = async {
            if self.unless_halted(self.wait(STREAM_HEALTHY_AFTER)).await.is_some() {
                self.record_healthy().await.ok();
            }
            self.halt.wait().await;
            peer.terminate().await;
            is_over.cancel();
            pending().await
        };
        let read = tokio::select! {
            read = self.read_lines(stdout, lines, &redactor, &is_over) => read,
            never = supervising => never,
        };
        let exit = peer.terminate().await;
        read.map(|()| (exit.code != Some(0)).then(|| redactor.redact_text(&exit.with_stderr(&exit.status()))))
    }

    /// Reads the command's lines and admits them in batches. While the backlog is full nothing is read, so the command
    /// blocks. Once `is_over` is cancelled, the remaining lines are admitted regardless.
    async fn read_lines(
        &self,
        mut stdout: ChildStdout,
        mut lines: LineBatcher,
        redactor: &Redactor,
        is_over: &CancellationToken,
    ) -> store::Result<()> {
        let (mut chunk, mut batch_is_due) = (Vec::with_capacity(MAX_BATCH_BYTES), pin!(sleep_until(Instant::now())));
        let mut read_deadline = pin!(is_over.cancelled().then(|()| sleep(LINES_DRAIN_TIMEOUT)));
        loop {
            let had_batch = lines.has_batch();
            let batches = tokio::select! {
                biased;
                () = &mut read_deadline => break,
                () = &mut batch_is_due, if had_batch => Vec::from_iter(lines.take_batch()),
                read = stdout.read_buf(&mut chunk) => match read {
                    Ok(1..) => lines.feed(&chunk),
                    _ => break,
                },
            };
            chunk.clear();
            if !had_batch {
                batch_is_due.as_mut().reset(Instant::now() + BATCH_WINDOW);
            }
            if batches.is_empty() {
                // Yield, so that a flood of lines that do not match cannot starve the other workers.
                tokio::task::yield_now().await;
            } else {
                self.admit_batches(batches, redactor).await?;
                is_over.run_until_cancelled(self.wait_for_backlog_space()).await.transpose()?;
            }
        }
        self.admit_batches(lines.finish(), redactor).await
    }

    async fn admit_batches(&self, batches: Vec<String>, redactor: &Redactor) -> store::Result<()> {
        for batch in batches {
            self.store.admit_stream_lines(self.trigger_event("the stream", &redactor.redact_text(&batch))).await?;
        }
        Ok(())
    }
}
