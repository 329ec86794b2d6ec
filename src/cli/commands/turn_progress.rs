//! Follows a chat turn to its end, printing its text and its tool calls as they arrive.

use std::{
    future::pending,
    io::{Write, stdout},
    pin::pin,
    time::Duration,
};

use tokio::time::sleep;

use super::{approvals, runs};
use crate::{
    api::wire::{Approval, Lag, RunDetail, StepAction, StepResult, StreamEvent},
    bus::{Change, Progress},
    cli::{
        CliResult, Context,
        client::{Client, Events, is_transient},
        ui::terminal::Terminal,
    },
    domain::{
        agent::{
            approval::{ApprovalRequest, ApprovalStatus},
            tool::Tool,
        },
        base::{
            id::{ApprovalId, RunId},
            problem::Problem,
            text::printable,
        },
        run::{Status, journal::ToolCall},
    },
};

/// How long to wait before each try to open the event stream again.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);

pub struct TurnFollower<'a> {
    context: &'a Context,
    /// The event stream, or `None` while the gateway restarts.
    events: Option<Events>,
    is_live: bool,
    terminal: Option<&'a mut Terminal>,
    /// The text that has been printed since the last tool call or other note.
    shown: String,
    /// The approval requests that have been shown.
    asked: Vec<ApprovalId>,
}

impl<'a> TurnFollower<'a> {
    pub async fn begin(
        context: &'a Context,
        is_live: bool,
        terminal: Option<&'a mut Terminal>,
    ) -> Result<Self, Problem> {
        let events = Some(open_events(&context.client()?).await?);
        Ok(Self { context, events, is_live, terminal, shown: String::new(), asked: Vec::new() })
    }

    pub async fn follow(mut self, mut detail: RunDetail) -> CliResult {
        let client = self.context.client()?;
        // If the message was merged into another turn, that turn has the answer.
        while let Some(run) =
            detail.run.continued_by.clone().or_else(|| detail.run.status.is_open().then(|| detail.run.id.clone()))
        {
            let mut ended = pin!(client.wait_for(&run));
            detail = loop {
                tokio::select! {
                    biased;
                    event = next(&client, &mut self.events) => match self.show(&run, event).await {
                        // Reconnecting looks again for whatever could not be fetched.
                        Err(problem) if is_transient(&problem) => self.events = None,
                        shown => shown?,
                    },
                    () = interrupt(&mut self.terminal) => drop(client.post::<RunDetail>(&["tasks", &run.to_string(), "cancel"]).await),
                    detail = &mut ended => break detail?,
                }
            };
        }
        let answer =
            detail.run.output.as_deref().filter(|_| detail.run.status == Status::Succeeded && !self.shown.is_empty());
        // The run's end may arrive before the last of its streamed text, so the rest of the answer is printed here.
        let rest = answer.and_then(|answer| {
            answer.strip_prefix(self.shown.trim_start()).or(self.shown.trim().ends_with(answer).then_some(""))
        });
        self.write(rest.unwrap_or_default());
        self.end_line();
        if rest.is_none() {
            runs::report(self.context, &detail)?;
        }
        let has_delegated = detail.steps.iter().any(|step| match (&step.action, &step.result) {
            (StepAction::Tool(call), Some(StepResult::Output(_))) => {
                call.name == Tool::Spawn.as_str() || ToolCall::from(call.clone()).is_background_exec()
            }
            _ => false,
        });
        if has_delegated && detail.run.session.is_some() {
            self.note("What comes of its tasks goes to the owner's route, or else to `tend inbox`.");
        }
        Ok(())
    }

    async fn show(&mut self, own_run: &RunId, event: StreamEvent) -> CliResult {
        match event {
            StreamEvent::Progress(Progress::Text { run, text }) if run == *own_run && self.is_live => self.write(&text),
            StreamEvent::Progress(Progress::Tool { run, name, arguments }) if run == *own_run && self.is_live => {
                self.note(&format!("· {name} {arguments}"))
            }
            StreamEvent::Progress(Progress::Trouble { run, error }) if run == *own_run => {
                self.note(&format!("· {error}"))
            }
            StreamEvent::Change(Change::Approval { run, status: ApprovalStatus::Pending, .. }) if run == *own_run => {
                self.ask_for_approvals(own_run).await?
            }
            StreamEvent::Lag(_) => self.ask_for_approvals(own_run).await?,
            _ => {}
        }
        Ok(())
    }

    /// Shows each of the run's pending approval requests that has not been shown yet.
    async fn ask_for_approvals(&mut self, run: &RunId) -> CliResult {
        let (pending, _) = self.context.client()?.list::<Approval>(&["approvals"], &[], usize::MAX).await?;
        for approval in pending.into_iter().rev().filter(|approval| approval.run == *run) {
            if !self.asked.contains(&approval.id) {
                self.asked.push(approval.id.clone());
                self.ask(approval).await;
            }
        }
        Ok(())
    }

    async fn ask(&mut self, approval: Approval) {
        let id = &approval.id;
        self.note(&ApprovalRequest::from(approval.question).prompt());
        match self.terminal.as_mut().map(|terminal| terminal.confirm("Allow it?")) {
            Some(allow) => approvals::decide(self.context, id, allow)
                .await
                .map_or_else(|problem| self.note(&problem.message), drop),
            None => self.note(&format!("Type `tend approvals allow {id}` or `tend approvals deny {id}`.")),
        }
    }

    fn write(&mut self, text: &str) {
        self.shown += text;
        write!(stdout(), "{}", printable(text)).and_then(|()| stdout().flush()).ok();
    }

    fn note(&mut self, text: &str) {
        self.end_line();
        self.context.screen.note(text.trim_end());
    }

    fn end_line(&mut self) {
        if !self.shown.is_empty() && !self.shown.ends_with('\n') {
            self.write("\n");
        }
        self.shown.clear();
    }
}

async fn open_events(client: &Client) -> Result<Events, Problem> {
    client.events(&["events"], &[("progress", true)]).await
}

/// Returns the next event. If the stream has ended, opens it again and reports that events may have been missed. It
/// never gives up, because the wait for the turn's end does that. The future is cancel safe.
async fn next(client: &Client, events: &mut Option<Events>) -> StreamEvent {
    if let Some(stream) = events
        && let Ok(Some(event)) = stream.next().await
    {
        return event;
    }
    *events = None;
    while events.is_none() {
        sleep(RECONNECT_INTERVAL).await;
        *events = open_events(client).await.ok();
    }
    StreamEvent::Lag(Lag::Missed { count: 0 })
}

/// Waits for Ctrl-C. Without a terminal, never returns.
async fn interrupt(terminal: &mut Option<&mut Terminal>) {
    match terminal {
        Some(terminal) => terminal.interrupt().await,
        None => pending().await,
    }
}
