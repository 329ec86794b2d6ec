//! Follows a goal until it stops, across restarts of the gateway.

use tokio::time::{Instant, sleep};

use super::screens;
use crate::{
    api::wire::{GoalDetail, GoalView, StreamEvent},
    bus::{Change, Progress},
    cli::{
        CliResult, Context,
        client::{GATEWAY_POLL_INTERVAL, RESTART_TIMEOUT, is_transient},
    },
    clock,
    domain::{
        base::{
            id::GoalId,
            problem::{Problem, ProblemCode},
        },
        goal::{Execution, ExecutionState, GoalEvent, GoalEventKind, GoalRunRole, GoalStatus, GoalWaitReason},
    },
};

/// How many of the goal's newest events each refresh fetches.
const EVENTS_PER_REFRESH: usize = 20;

struct Follower<'a> {
    context: &'a Context,
    id: &'a GoalId,
    /// The sequence number of the newest event that has been shown or is to be skipped.
    last_seen_seq: i64,
    /// What the goal was doing at the last refresh, or `None` before the first.
    last_execution: Option<Execution>,
    answered_at: Instant,
}

/// The point from which a goal's events are shown.
pub enum Since {
    Start,
    Now,
}

/// Prints a goal's progress until it stops. Fails unless the goal is completed.
pub async fn follow(context: &Context, id: &GoalId, since: Since) -> CliResult {
    let last_seen_seq = if matches!(since, Since::Start) { 0 } else { i64::MAX };
    let mut follower = Follower { context, id, last_seen_seq, last_execution: None, answered_at: Instant::now() };
    let detail = loop {
        let watched = follower.watch().await;
        let timed_out = follower.answered_at.elapsed() > RESTART_TIMEOUT;
        match watched {
            Ok(Some(detail)) => break detail,
            Err(problem) if !is_transient(&problem) || follower.last_execution.is_none() => return Err(problem),
            Err(problem) if problem.code == ProblemCode::StoreFailed && timed_out => return Err(problem),
            _ if timed_out => {
                let hint = format!("The next boot takes it up. Follow it then with `tend goals show {id} --wait`.");
                return Err(
                    Problem::new(ProblemCode::NoGateway, format!("the gateway stopped before {id} ended")).hint(hint)
                );
            }
            _ => sleep(GATEWAY_POLL_INTERVAL).await,
        }
    };
    context.screen.show(&detail, screens::describe)?;
    let GoalView { goal, execution } = &detail.view;
    match goal.status {
        GoalStatus::Completed => Ok(()),
        status => {
            Err(Problem::failed(format!("{id} is {status}: {}", execution.reason))
                .hint(format!("See `tend why {id}`.")))
        }
    }
}

impl Follower<'_> {
    /// Prints progress until the goal stops, and returns the goal. Returns `None` if the gateway closes the stream
    /// first.
    async fn watch(&mut self) -> Result<Option<GoalDetail>, Problem> {
        let mut stream = self.context.client()?.events(&["events"], &[("progress", true)]).await?;
        loop {
            let detail = self.refresh().await?;
            let GoalView { goal, execution } = &detail.view;
            let has_stopped =
                goal.status != GoalStatus::Active || execution.waits_for == Some(GoalWaitReason::FollowUp);
            if has_stopped && execution.part != Some(GoalRunRole::Memo) {
                return Ok(Some(detail));
            }
            loop {
                let stream_event = stream.next().await;
                self.answered_at = Instant::now();
                match stream_event? {
                    None => return Ok(None),
                    Some(StreamEvent::Progress(Progress::Tool { run, name, arguments }))
                        if Some(&run) == execution.run.as_ref() =>
                    {
                        self.context.screen.note(format!("  · {name} {arguments}"));
                    }
                    Some(StreamEvent::Change(Change::Goal { id, .. })) if id == goal.id => break,
                    Some(StreamEvent::Change(Change::Run { id, .. }))
                        if execution.run.as_ref().is_none_or(|run| *run == id) =>
                    {
                        break;
                    }
                    Some(StreamEvent::Lag(_) | StreamEvent::Change(Change::Gateway)) => break,
                    Some(_) => {}
                }
            }
        }
    }

    /// Fetches the goal, and prints any new evaluations and any change in what it is doing.
    async fn refresh(&mut self) -> Result<GoalDetail, Problem> {
        let (client, screen, id) = (self.context.client()?, self.context.screen, self.id.to_string());
        let detail: GoalDetail = client.get(&["goals", &id]).await?;
        let (events, _) = client.list::<GoalEvent>(&["goals", &id, "events"], &[], EVENTS_PER_REFRESH).await?;
        let seen = std::mem::replace(&mut self.last_seen_seq, events.first().map_or(0, |event| event.seq));
        for event in events.iter().rev().filter(|event| event.seq > seen && event.kind == GoalEventKind::Evaluated) {
            screen.note(format!("  {}", event.text));
        }
        let execution = &detail.view.execution;
        let is_new =
            self.last_execution.replace(execution.clone()).is_none_or(|before| before.reason != execution.reason);
        if is_new && detail.view.goal.status == GoalStatus::Active && execution.state != ExecutionState::Queued {
            let remedy = execution.suggested_command(self.id).map(|remedy| format!(": {remedy}")).unwrap_or_default();
            screen.note(format!("{}{remedy}", execution.describe(clock::now())));
        }
        Ok(detail)
    }
}
