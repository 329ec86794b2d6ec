//! Follows a goal until it stops, across restarts of the gateway.

use tokio::time::{Instant, sleep};

use super::screens;
use crate::{
    api::wire::{GoalDetail, GoalView, News},
    bus::{Change, Progress},
    cli::{
        Context, Done,
        client::{ASK_EVERY, RETURNS_WITHIN, may_pass},
    },
    clock,
    domain::{
        base::{
            id::GoalId,
            problem::{Code, Problem},
        },
        goal::{Execution, GoalEvent, GoalStatus, Happening, Hold, Part, State},
    },
};

/// How many of the goal's newest events each refresh fetches.
const EVENTS_A_LOOK: usize = 20;

struct Follower<'a> {
    context: &'a Context,
    id: &'a GoalId,
    /// The sequence number of the newest event that has been shown or is to be skipped.
    seen: i64,
    /// What the goal was doing at the last refresh, or `None` before the first.
    doing: Option<Execution>,
    answered_at: Instant,
}

/// The point from which a goal's events are shown.
pub enum Since {
    ItsStart,
    Now,
}

/// Prints a goal's progress until it stops. Fails unless the goal is completed.
pub async fn follow(context: &Context, id: &GoalId, since: Since) -> Done {
    let seen = if matches!(since, Since::ItsStart) { 0 } else { i64::MAX };
    let mut follower = Follower { context, id, seen, doing: None, answered_at: Instant::now() };
    let detail = loop {
        let watched = follower.watch().await;
        let timed_out = follower.answered_at.elapsed() > RETURNS_WITHIN;
        match watched {
            Ok(Some(detail)) => break detail,
            Err(problem) if !may_pass(&problem) || follower.doing.is_none() => return Err(problem),
            Err(problem) if problem.code == Code::StoreFailed && timed_out => return Err(problem),
            _ if timed_out => {
                let hint = format!("The next boot takes it up. Follow it then with `tend goals show {id} --wait`.");
                return Err(Problem::new(Code::NoGateway, format!("the gateway stopped before {id} ended")).hint(hint));
            }
            _ => sleep(ASK_EVERY).await,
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
            let detail = self.look().await?;
            let GoalView { goal, execution } = &detail.view;
            let has_stopped = goal.status != GoalStatus::Active || execution.waits_for == Some(Hold::FollowUp);
            if has_stopped && execution.part != Some(Part::Memo) {
                return Ok(Some(detail));
            }
            loop {
                let stream_event = stream.next().await;
                self.answered_at = Instant::now();
                match stream_event? {
                    None => return Ok(None),
                    Some(News::Progress(Progress::Tool { run, name, arguments }))
                        if Some(&run) == execution.run.as_ref() =>
                    {
                        self.context.screen.note(format!("  · {name} {arguments}"));
                    }
                    Some(News::Change(Change::Goal { id, .. })) if id == goal.id => break,
                    Some(News::Change(Change::Run { id, .. }))
                        if execution.run.as_ref().is_none_or(|run| *run == id) =>
                    {
                        break;
                    }
                    Some(News::Lag(_) | News::Change(Change::Gateway)) => break,
                    Some(_) => {}
                }
            }
        }
    }

    /// Fetches the goal, and prints any new evaluations and any change in what it is doing.
    async fn look(&mut self) -> Result<GoalDetail, Problem> {
        let (client, screen, id) = (self.context.client()?, self.context.screen, self.id.to_string());
        let detail: GoalDetail = client.get(&["goals", &id]).await?;
        let (events, _) = client.list::<GoalEvent>(&["goals", &id, "events"], &[], EVENTS_A_LOOK).await?;
        let seen = std::mem::replace(&mut self.seen, events.first().map_or(0, |event| event.seq));
        for event in events.iter().rev().filter(|event| event.seq > seen && event.kind == Happening::Evaluated) {
            screen.note(format!("  {}", event.text));
        }
        let execution = &detail.view.execution;
        let is_new = self.doing.replace(execution.clone()).is_none_or(|before| before.reason != execution.reason);
        if is_new && detail.view.goal.status == GoalStatus::Active && execution.state != State::Queued {
            let remedy = execution.cure(self.id).map(|remedy| format!(": {remedy}")).unwrap_or_default();
            screen.note(format!("{}{remedy}", execution.describe(clock::now())));
        }
        Ok(detail)
    }
}
