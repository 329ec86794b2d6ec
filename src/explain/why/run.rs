//! Explains why a run ran, is waiting, was skipped or failed, and what happened to its result.

use futures_util::future::OptionFuture;

use super::Explainer;
use crate::{
    domain::{
        agent::quiet,
        base::text::{pluralize, start_of},
        gateway::{pause::Pause, peer::PeerState},
        job::JobChange,
        message::{failed_tool, outbox::MessageStatus},
        run::{
            Origin, Status, UpdatePolicy,
            end::Reason,
            gate,
            journal::{Step, StepAction, StepResult, with_stdout},
            ledger::{DeliveryStatus, Run, RunOutcome},
            output::how_to_read,
            parking::WaitsFor,
            resolution::{Resolution, how_to_resolve},
            turn::{
                conversation::{self, TurnStep},
                evidence,
            },
        },
    },
    store::{self, LockWait, RunDetail},
};

const QUOTED_CHARS: usize = 1200;

impl Explainer<'_> {
    pub async fn explain_run(&mut self, detail: &RunDetail) -> store::Result<()> {
        if self.explain_recorded_call(detail) {
            self.explain_undelivered_notices(detail);
            return Ok(());
        }
        let (run, subject) = (&detail.run, self.describe_run(detail));
        let ended = run.ended_at.map(|at| self.format_time(at)).unwrap_or_default();
        let error = start_of(run.error.as_deref().unwrap_or_default(), QUOTED_CHARS);
        let has_failed = matches!(run.status, Status::Failed | Status::TimedOut);
        let error = with_stdout(&error, run.output.as_deref().filter(|_| has_failed).unwrap_or_default());
        let sentence = match run.status {
            Status::Queued => format!("is queued, {}.", self.describe_queued(run).await?),
            Status::Running => format!("is running{}.", self.describe_running(detail)),
            Status::Waiting => self.describe_waiting(detail),
            Status::Succeeded => format!("succeeded {ended}."),
            Status::Failed => format!("failed {ended}: {error}"),
            Status::TimedOut => format!("was ended {ended}: {error}"),
            Status::Cancelled if run.origin == Origin::Boot && run.reason == Some(Reason::Missed) => {
                format!("was cancelled {ended}, because the host had booted again, and a new run took its place.")
            }
            Status::Cancelled => format!("was cancelled {ended}, {}.", cancel_reason(run.reason)),
            Status::Lost => format!("was given up as lost {ended}: {error}."),
            Status::Skipped if run.error.is_some() => format!("was skipped, because {error}."),
            Status::Skipped => format!("was skipped, because {}.", skip_reason(detail)),
        };
        self.say(format!("{subject} {sentence}"));
        if let Some(at) = detail.attempts.iter().find_map(|attempt| attempt.slow_at) {
            self.say(format!("It passed its `warn_after` {}, which ends nothing.", self.format_time(at)));
        }
        let resumed = detail.attempts.iter().filter(|attempt| attempt.decision.is_some()).count();
        if resumed > 0 && run.status != Status::Lost {
            self.say(format!(
                "The gateway stopped during it, and took it up again {}.",
                pluralize(resumed as i64, "time")
            ));
        }
        match run.status {
            Status::Succeeded => {
                self.explain_failed_calls(&detail.steps);
                self.explain_failed_tools(detail);
                if !run.dry_run {
                    self.explain_result(detail);
                }
            }
            Status::Failed if run.reason == Some(Reason::MissingCall) => self.explain_missing_call(&detail.steps),
            Status::Lost => self.explain_lost(detail).await?,
            _ => {}
        }
        if !detail.env.is_empty() {
            self.say(format!("The run was given {} with --env.", detail.env.join(", ")));
        }
        if run.dry_run {
            self.say("A dry run holds back every write, command and send, and leaves its job as it was.");
        }
        self.explain_undelivered_notices(detail);
        if has_failed {
            self.advise_on_failure(detail).await;
        }
        Ok(())
    }

    fn explain_undelivered_notices(&mut self, RunDetail { messages, .. }: &RunDetail) {
        for notice in messages.iter().filter(|message| message.notice && message.status != MessageStatus::Delivered) {
            self.explain_message(&format!("A notice about it, {},", notice.id), notice);
        }
    }

    async fn advise_on_failure(&mut self, RunDetail { run, input, env, .. }: &RunDetail) {
        let job = OptionFuture::from(run.job.clone().map(|job| self.store.job(job))).await.and_then(Result::ok);
        match (run.reason, &run.session, run.job.as_ref().zip(job)) {
            _ if let Some(replay) = &run.continued_by => {
                self.say(format!("Its event was replayed in {replay}."));
                self.advise(format!("tend why {replay}"));
            }
            (Some(Reason::ProviderOutage), ..) => self.advise("tend doctor --live"),
            (Some(Reason::Budget), ..) => self.advise("tend usage --by job"),
            (Some(Reason::Tombstoned), Some(session), _) => self.advise(session.reset_command()),
            // The command that is suggested here would run for real, and without the variables.
            (.., Some((name, job))) if !run.dry_run && env.is_empty() => {
                let replay = if input.is_some() { format!(" --replay {}", run.id) } else { String::new() };
                self.advise_to_run(&job.open_run, format!("tend jobs run {name}{replay} --wait"));
            }
            _ => self.advise(format!("tend tasks show {}", run.id)),
        }
    }

    fn describe_run(&self, RunDetail { run, input, .. }: &RunDetail) -> String {
        let what = match (run.origin, run.due_at, run.last_due_at) {
            (_, Some(first), Some(last)) if run.count > 1 => {
                let zone = &self.config.catalog.zone;
                format!(
                    "which stands for {} from {} to {}",
                    pluralize(run.count, run.origin.noun()),
                    zone.show(first),
                    zone.show(last)
                )
            }
            _ if run.dry_run => format!("a dry run started by {}", run.asked_by.as_deref().unwrap_or("hand")),
            (Origin::Boot, ..) => "for a boot of its host".to_owned(),
            (origin, ..) if origin.is_event() => {
                format!(
                    "fired by {} {}",
                    input.as_ref().map_or("an event", |input| &input.source),
                    self.format_time(run.created_at)
                )
            }
            (Origin::Schedule | Origin::Heartbeat, Some(due_at), _) => format!("the slot {}", self.format_time(due_at)),
            (Origin::Backfill, Some(due_at), _) => format!("the backfill of the slot {}", self.format_time(due_at)),
            (Origin::Manual | Origin::Task, ..) => format!("started by {}", run.asked_by.as_deref().unwrap_or("hand")),
            (Origin::Subagent | Origin::Background, ..) => {
                format!("a task that {} asked for", run.parent.as_ref().map(ToString::to_string).unwrap_or_default())
            }
            (Origin::Resolve, ..) => "which goes on from a lost run".to_owned(),
            (Origin::Chat, ..) => run
                .asked_by
                .as_ref()
                .map_or_else(|| "a chat turn".to_owned(), |asker| format!("a chat turn with {asker}")),
            (Origin::Restart, ..) => "the continuation of a restart".to_owned(),
            (Origin::Goal, ..) => "a segment".to_owned(),
            (Origin::Evaluation, ..) => "an evaluation".to_owned(),
            (Origin::Memo, ..) => "the note in the agent's memory".to_owned(),
            _ => "a wake".to_owned(),
        };
        let owner = run.job.clone().or_else(|| run.goal.as_ref().map(ToString::to_string));
        let of_job = owner.map(|owner| format!(" of {owner}")).unwrap_or_default();
        format!("Run {}{of_job}, {what},", run.id)
    }

    /// Returns a phrase that explains the wait if work is pinned to a gateway that is not ready.
    pub(super) async fn absent_gateway(&mut self, pin: Option<&String>) -> store::Result<Option<String>> {
        let Some(pin) = pin.filter(|_| self.store.is_shared()) else { return Ok(None) };
        let gateways = self.store.cluster().await?.gateways;
        if gateways.iter().any(|peer| peer.name == *pin && peer.state == PeerState::Ready) {
            return Ok(None);
        }
        self.advise("tend status");
        Ok(Some(format!("waits for gateway \"{pin}\", to which it is pinned, and which takes no work now")))
    }

    async fn describe_queued(&mut self, run: &Run) -> store::Result<String> {
        let is_held = |pause: &&Pause| !run.origin.is_attended() && pause.applies_to(run.agent.is_some());
        if self.overview.pause.as_ref().filter(is_held).is_some() {
            self.advise("tend resume");
            return Ok("and waits for the pause to end".to_owned());
        }
        if let Some(job) = run.job.as_ref().filter(|_| run.origin.is_event()) {
            match self.store.job(job.clone()).await.map(|listed| listed.job.disabled) {
                Ok(None) => {}
                Ok(Some(_)) => {
                    self.advise(format!("tend jobs enable {job}"));
                    return Ok("and waits for its job to be enabled".to_owned());
                }
                Err(_) => return Ok("and is cancelled unless its job is soon back in the config".to_owned()),
            }
        }
        if let Some(wait) = self.absent_gateway(self.store.pinned_gateway_of(run.id.clone()).await?.as_ref()).await? {
            return Ok(format!("and {wait}"));
        }
        if run.waits_for == Some(WaitsFor::Restart) {
            return Ok("as it was parked for a restart or a stop, and goes on from its last step after that".to_owned());
        }
        if let Some(at) = run.not_before.filter(|_| run.waits_for == Some(WaitsFor::Budget)) {
            self.advise("tend usage --by job");
            return Ok(format!(
                "and goes on {}, as a daily `budget` is used up, or at once if you raise that",
                self.format_time(at)
            ));
        }
        if let Some(at) = run.not_before.filter(|_| run.waits_for == Some(WaitsFor::Outage)) {
            self.advise("tend doctor --live");
            return Ok(format!("as no model answers, and is tried again {}", self.format_time(at)));
        }
        if let Some(at) = run.not_before {
            let why = match run.origin {
                Origin::Wake => "wakes are limited to five a minute, and wait after a failure",
                origin if origin.is_event() => "its job keeps its `min_gap`, or backs off after a failure",
                Origin::Boot => "a turn waits out `boot_delay`",
                Origin::Goal | Origin::Evaluation => "its goal waits for a time, a `cooldown` or a retry",
                _ => "turns that are behind wait out the boot delay and any backoff, and start 5s apart",
            };
            return Ok(format!("and starts {}, as {why}", self.format_time(at)));
        }
        Ok(match self.store.blocker_of(run.id.clone()).await? {
            _ if let Some(LockWait { lock, run, job, is_held }) = self.store.lock_wait_of(run.id.clone()).await? => {
                self.advise(format!("tend why {run}"));
                let has_it = if is_held { "holds" } else { "gets first" };
                format!("and waits for the lock \"{lock}\", which {run} of job \"{job}\" {has_it}")
            }
            Some(blocker) => {
                self.advise(format!("tend why {blocker}"));
                format!("behind {blocker} of the same session or job")
            }
            None => {
                self.advise("tend tasks list --all --status running");
                let (size, is_heartbeat) = (self.config.gateway.max_runs, run.origin == Origin::Heartbeat);
                let other_turns = if is_heartbeat { "its agent's other turns, or for " } else { "" };
                let share =
                    if run.origin.is_attended() { "" } else { ", of which catch-up, events and overlaps get half" };
                let holders: Vec<_> =
                    self.overview.running.iter().map(|run| format!("{} ({})", run.label(), run.id)).collect();
                let holders =
                    if holders.is_empty() { String::new() } else { format!(". Running now: {}", holders.join(", ")) };
                format!("and waits for {other_turns}a place in its pool of {size} (`max_runs`){share}{holders}")
            }
        })
    }

    fn describe_waiting(&mut self, RunDetail { run, steps, .. }: &RunDetail) -> String {
        if run.waits_for == Some(WaitsFor::Approval) {
            self.advise("tend approvals list");
            return "waits for a person to approve a tool call, or to answer its question.".to_owned();
        } else if run.waits_for == Some(WaitsFor::Children) {
            self.advise(if self.overview.pause.is_some() { "tend status" } else { "tend tasks list" });
            return "waits for the tasks that it started, and then gives its answer.".to_owned();
        }
        let has_failed = |step: &&Step| {
            matches!(step.action, StepAction::Command { .. }) || matches!(step.result, Some(StepResult::Busy { .. }))
        };
        let tries: Vec<_> = steps.iter().filter(has_failed).collect();
        let cause = match tries.last().and_then(|step| step.result.as_ref()) {
            Some(StepResult::Exit(exit)) => with_stdout(&exit.with_stderr(&exit.status()), &exit.stdout),
            result => result.and_then(StepResult::error).unwrap_or_default().to_owned(),
        };
        let (tries, next) =
            (pluralize(tries.len() as i64, "time"), self.format_time(run.not_before.unwrap_or(self.now)));
        format!("has failed {tries}, and is tried again {next}. The last failure: {cause}")
    }

    fn describe_running(&self, detail: &RunDetail) -> String {
        let Some(step) = detail.steps.last().filter(|step| step.result.is_none()) else { return String::new() };
        let doing = match &step.action {
            StepAction::Model { model, .. }
            | StepAction::Summary { model }
            | StepAction::Notes { model }
            | StepAction::Transcription { model, .. } => format!("call to the model \"{model}\""),
            StepAction::Acp { .. } | StepAction::Input => "outside agent's turn".to_owned(),
            StepAction::Tool(call) => format!("call of the tool {}", call.name),
            StepAction::Command { .. } => "command".to_owned(),
            StepAction::Gate { .. } => "gate".to_owned(),
            StepAction::Check { .. } => "check".to_owned(),
            StepAction::Memo | StepAction::SaveNotes { .. } => "write".to_owned(),
        };
        format!(": its {doing} began {}", self.format_time(step.started_at))
    }

    /// Reports the failed tool calls of a successful run, because a model may answer "Saved" after a call that was
    /// refused.
    fn explain_failed_calls(&mut self, steps: &[Step]) {
        if let Some((earlier, (tool, error))) = evidence::failed_calls(steps).into_iter().enumerate().next_back() {
            let (calls, error) = (pluralize(earlier as i64 + 1, "tool call"), start_of(&error, QUOTED_CHARS));
            self.say(format!("On the way, {calls} failed. The last, of `{tool}`: {error}"));
        }
    }

    fn explain_failed_tools(&mut self, RunDetail { run, steps, .. }: &RunDetail) {
        let line = failed_tool::line(&evidence::failed_tools_in(steps));
        if let Some(line) = line.filter(|line| run.output.as_ref().is_some_and(|output| output.starts_with(line))) {
            self.say(format!("Tend added this to its result, from the journal: {line}"));
        }
    }

    fn explain_missing_call(&mut self, steps: &[Step]) {
        if evidence::was_reminded(steps) {
            self.say("The model was reminded of that once.");
        }
        if let TurnStep::Answered(text) | TurnStep::Responded { text, .. } = conversation::next(steps)
            && !text.trim().is_empty()
        {
            let text = start_of(text.trim(), QUOTED_CHARS);
            self.say(format!("Its answer was not delivered, and may claim work that was not done: {text}"));
        }
    }

    fn explain_result(&mut self, RunDetail { run, messages, .. }: &RunDetail) {
        let results: Vec<_> = messages.iter().filter(|message| !message.notice).collect();
        match (results.last(), run.reason, &run.output) {
            (None, ..) if run.parent.is_some() => self.explain_handover(run),
            (Some(message), ..) => self.explain_message(&format!("Its result, {},", message.id), message),
            (_, Some(Reason::Quiet), Some(output))
                if let Some(remark) =
                    quiet::strip_quiet_token(output).filter(|text| text.contains(char::is_alphanumeric)) =>
            {
                self.say(format!(
                    "Nothing was sent, because its answer had the quiet token. Its `quiet` and `ack_max_chars` held \
                     back the words beside that: {}",
                    start_of(remark, QUOTED_CHARS)
                ))
            }
            (_, Some(Reason::Quiet), _) => {
                self.say("Nothing was sent, because its answer said that there is nothing to tell.")
            }
            (_, Some(Reason::RepeatedAlert), _) => {
                self.say("Nothing was sent, because it gave the same alert within 24 hours.")
            }
            (_, Some(Reason::Confirmed), _) => self.say("It did nothing itself: you said that the work had been done."),
            _ if let Some(goal) = &run.goal => {
                self.say("What came of it went to its goal, which speaks only when its status changes.");
                self.advise(format!("tend why {goal}"));
            }
            _ if run.origin == Origin::Chat => self.say("Its answer went to whoever asked."),
            _ if run.route.is_none() => self.say("Nothing was sent, because `to` is \"none\"."),
            _ if run.job.is_none() && run.notify == UpdatePolicy::Silent => {
                self.say("Nothing was sent, because it is set to be silent.")
            }
            _ => self.say("It had no output of its own to send."),
        }
    }

    fn explain_handover(&mut self, run: &Run) {
        self.say(match run.delivery {
            DeliveryStatus::SessionQueued => {
                "Its result waits for a turn of the agent that asked, which a pause or a used-up budget puts off."
            }
            DeliveryStatus::Delivered => "The agent that asked has had its result.",
            DeliveryStatus::Failed => "Its result did not reach the agent that asked, and is kept.",
            DeliveryStatus::Dismissed => "Its result was dismissed before it reached the agent that asked.",
            _ => "Nothing was sent, because it is set to be silent.",
        });
        if run.outcome == Some(RunOutcome::Blocked) {
            self.say(format!("To do without it: `tend tasks dismiss {}`.", run.id));
            self.advise(format!("tend tasks retry {}", run.id));
        }
    }

    async fn explain_lost(&mut self, RunDetail { run, steps, job_change, .. }: &RunDetail) -> store::Result<()> {
        if let Some(session) = &run.session
            && self.store.tombstoned_by(session.clone()).await?.as_ref() == Some(&run.id)
        {
            self.say(format!(
                "Its session, {session}, takes no turns until it is reset, which forgets its transcript."
            ));
            self.advise(session.reset_command());
        }
        match (run.resolution, &run.continued_by) {
            (Some(resolution), Some(next)) => {
                let word = if resolution == Resolution::Happened { "had" } else { "had not" };
                self.say(format!("You said that it {word} taken effect, and {next} went on from there."));
            }
            (Some(_), None) if run.goal.is_some() => self.say("It is let go, and its goal does without it."),
            (Some(_), None) => self.say("You abandoned it."),
            (None, _) => {
                self.sentences.extend(how_to_read(&run.id, steps));
                if let Some(JobChange { change, at, .. }) = job_change {
                    let at = self.format_time(*at);
                    self.say(format!("Its job was {change} {at}, but the run would go on as the job was before that."));
                }
                self.say(how_to_resolve(&run.id, run.reason));
                // Only a person can choose a resolution. The suggested command may be pasted unread, so it must not
                // choose one.
                self.advise(format!("tend tasks show {}", run.id));
            }
        }
        Ok(())
    }
}

fn cancel_reason(reason: Option<Reason>) -> &'static str {
    match reason {
        Some(Reason::Overlap) => "as the next slot replaced it",
        Some(Reason::Interrupted) => "as its sender wrote again",
        Some(Reason::ParentEnded) => "as the turn or the chat that asked for it was stopped",
        Some(Reason::GoalChanged) => "as its goal was paused, frozen or ended, or needed another run first",
        Some(Reason::Withdrawn) => "as its job was disabled, removed or moved before it had any effect",
        Some(Reason::RetryWithdrawn) => "as its job was disabled, removed or moved before its retry",
        _ => "on request",
    }
}

fn skip_reason(RunDetail { run, steps, .. }: &RunDetail) -> &'static str {
    let gate_said_no = steps.last().and_then(|step| step.result.as_ref()).is_some_and(gate::has_declined);
    match run.reason {
        Some(Reason::Gate) if gate_said_no => "its gate exited with 1",
        Some(Reason::Missed) if run.origin == Origin::Boot => "it was still queued when the host booted again",
        Some(Reason::Missed) | None => "it was still queued when a newer slot took its place",
        Some(reason) => reason.why_skipped(),
    }
}
