//! Implements the `stream` trigger, which keeps a command running and creates events from its output lines.

use std::{
    future::{pending, ready},
    mem,
    pin::pin,
    time::Duration,
};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    carried::{CarriedWatch, WatchedProcess},
    watcher::Watcher,
};
use crate::{
    calendar::Timestamp,
    clock,
    domain::{
        base::{
            id::WatchId,
            lines::{LineBatcher, MAX_BATCH_BYTES},
            redaction::{self, Redactor},
            text::one_line_excerpt,
        },
        job::trigger::{
            source,
            watch::{self, SHORT_LIFE, STREAM_HEALTHY_AFTER, StreamBackoff},
        },
        run::command::Command,
    },
    process::{LongLivedChild, descriptor::Descriptor},
    store,
};

/// How long lines are collected before they are admitted as one event.
const BATCH_WINDOW: Duration = Duration::from_millis(250);
/// How long to keep reading after the command is stopped. The pipe stays open for longer only if a process that holds
/// it has left the process group and cleared its environment.
const LINES_DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A stream's command that has been started, with everything that is needed to go on reading it after a restart.
#[derive(Serialize, Deserialize)]
pub(super) struct RunningStream {
    child: LongLivedChild,
    output: StreamOutput,
    started_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct StreamOutput {
    pipe: Descriptor<pipe::Receiver>,
    /// The lines that have been read and are not yet admitted.
    lines: LineBatcher,
    #[serde(with = "redaction::exposed")]
    redactor: Redactor,
}

/// How one execution of a stream's command ended for this gateway.
enum StreamEnd {
    /// The command has exited or could not start. The value is the cause, if it failed.
    Exited(Option<String>),
    Suspended(Box<RunningStream>),
}

impl Watcher {
    /// Runs the command, and restarts it with backoff until the watcher is halted or the command has ended too often.
    /// `adopted` is the command that a restart has carried over.
    pub(super) async fn supervise_stream(
        &self,
        command: &Command,
        filter: Option<&str>,
        mut adopted: Option<(WatchId, Box<RunningStream>)>,
    ) -> store::Result<Option<CarriedWatch>> {
        let (job, plan, mut restarts) = (&self.watch.job, &self.watch.event_binding.plan, StreamBackoff::default());
        loop {
            let (id, running) = match adopted.take() {
                Some((id, running)) => (id, Some(running)),
                None if self.unless_halted(self.wait_for_backlog_space()).await.transpose()?.is_none() => break,
                None if let Some(id) = self.store.begin_watch(self.watch.clone()).await? => (id, None),
                None => break,
            };
            let started_at = running.as_ref().map_or_else(clock::now, |running| running.started_at);
            let result = match self.run_stream_once(&id, command, filter, running).await {
                Ok(StreamEnd::Suspended(running)) => {
                    return Ok(Some(CarriedWatch { id, process: WatchedProcess::Stream(running) }));
                }
                Ok(StreamEnd::Exited(failure)) => Ok(failure),
                Err(error) => Err(error),
            };
            self.store.end_watch(id).await?;
            if self.unless_halted(ready(())).await.is_none() {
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
                let disable = watch::disable_failing_stream(job, &error, plan);
                self.store.record_watch_status(job.clone(), Some(error), Some(disable)).await?;
                break;
            };
            if failure.is_some() || restarts.should_report() {
                let notice = (uptime >= SHORT_LIFE || restarts.should_report())
                    .then(|| watch::stream_failing(job, &error, plan));
                self.store.record_watch_status(job.clone(), Some(error), notice).await?;
            }
            self.unless_halted(self.wait(wait)).await;
        }
        Ok(None)
    }

    /// Starts the command unless it is already `running`, and admits its lines until it ends.
    async fn run_stream_once(
        &self,
        id: &WatchId,
        command: &Command,
        filter: Option<&str>,
        running: Option<Box<RunningStream>>,
    ) -> store::Result<StreamEnd> {
        let filter = match filter.map(source::compile_filter).transpose() {
            Ok(filter) => filter,
            Err(cause) => return Ok(StreamEnd::Exited(Some(cause))),
        };
        let mut running = match running {
            Some(running) => running,
            None => match self.start_stream(id, command).await? {
                Ok(running) => running,
                Err(failure) => return Ok(StreamEnd::Exited(failure)),
            },
        };
        let RunningStream { child, output, started_at } = &mut *running;
        output.lines.filter = filter;
        let is_over = CancellationToken::new();
        let reporting = async {
            let time_left = (*started_at + STREAM_HEALTHY_AFTER - clock::now()).min(STREAM_HEALTHY_AFTER);
            if self.unless_halted(self.wait(time_left)).await.is_some() {
                self.record_healthy().await.ok();
            }
        };
        let supervising = async {
            child.supervise(self.halt.wait()).await;
            self.halt.wait().await;
            is_over.cancel();
        };
        let read = tokio::select! {
            read = self.read_lines(output, &is_over) => read,
            never = async { tokio::join!(reporting, supervising) }.then(|_| pending()) => never,
        };
        if self.halt.unless_suspending(child.supervise(ready(()))).await.is_none() {
            return Ok(StreamEnd::Suspended(running));
        }
        let exit = running.child.reap();
        let failure =
            (exit.code != Some(0)).then(|| running.output.redactor.redact_text(&exit.with_stderr(&exit.status())));
        read.map(|()| StreamEnd::Exited(failure))
    }

    /// Starts the command. The inner error is the cause of a failure to start, or `None` if the watcher has to end.
    async fn start_stream(
        &self,
        id: &WatchId,
        command: &Command,
    ) -> store::Result<Result<Box<RunningStream>, Option<String>>> {
        let (config, started_at) = (self.config.borrow().clone(), clock::now());
        let stored_secrets = self.store.secrets_of_stored_jobs().await?;
        let start = || async {
            let environment = config.job_environment(&command.env, &stored_secrets).await?;
            let program = self.program(id, command, &environment, &config);
            let (child, stdout, _stdin) = LongLivedChild::start(program, vec![id.to_string()], command.grace()).await?;
            let mut redactor = config.secrets.redactor.clone();
            redactor.extend(&environment.redactor);
            let output = StreamOutput { pipe: Descriptor(stdout), lines: LineBatcher::default(), redactor };
            Ok(Box::new(RunningStream { child, output, started_at }))
        };
        let running = match self.halt.before_spawn(self.retry_on_shortage(start)).await {
            Ok(Ok(running)) => running,
            Ok(Err(error)) if !error.is_shortage => return Ok(Err(Some(error.cause))),
            _ => return Ok(Err(None)),
        };
        self.store.record_watched_child(id.clone(), running.child.identity()).await.ok();
        Ok(Ok(running))
    }

    /// Reads the command's lines and admits them in batches. While the backlog is full nothing is read, so the command
    /// blocks. Once `is_over` is cancelled, the remaining lines are admitted regardless. If a suspension is requested,
    /// this returns between two admissions, and the lines that are not yet admitted stay in `output`.
    async fn read_lines(&self, output: &mut StreamOutput, is_over: &CancellationToken) -> store::Result<()> {
        let StreamOutput { pipe, lines, redactor } = output;
        let (mut chunk, mut batch_is_due) = (Vec::with_capacity(MAX_BATCH_BYTES), pin!(sleep_until(Instant::now())));
        let mut read_deadline = pin!(is_over.cancelled().then(|()| sleep(LINES_DRAIN_TIMEOUT)));
        let mut may_be_full = true;
        loop {
            if may_be_full {
                let space = is_over.run_until_cancelled(self.wait_for_backlog_space());
                self.halt.unless_suspending(space).await.flatten().transpose()?;
            }
            let had_batch = lines.has_batch();
            let batches = tokio::select! {
                biased;
                () = self.halt.wait_for_suspension_request() => return Ok(()),
                () = &mut read_deadline => break,
                () = &mut batch_is_due, if had_batch => Vec::from_iter(lines.take_batch()),
                read = pipe.0.read_buf(&mut chunk) => match read {
                    Ok(1..) => lines.feed(&chunk),
                    _ => break,
                },
            };
            chunk.clear();
            if !had_batch {
                batch_is_due.as_mut().reset(Instant::now() + BATCH_WINDOW);
            }
            may_be_full = !batches.is_empty();
            if batches.is_empty() {
                // Yield, so that a flood of lines that do not match cannot starve the other workers.
                tokio::task::yield_now().await;
            }
            self.admit_batches(batches, redactor).await?;
        }
        self.admit_batches(mem::take(lines).finish(), redactor).await
    }

    async fn admit_batches(&self, batches: Vec<String>, redactor: &Redactor) -> store::Result<()> {
        for batch in batches {
            self.store.admit_stream_lines(self.trigger_event("the stream", &redactor.redact_text(&batch))).await?;
        }
        Ok(())
    }
}
