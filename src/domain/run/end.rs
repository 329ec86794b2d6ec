//! How a run ends, and why.

use super::{Status, journal::HaltReason};
use crate::{
    calendar::TimeDelta,
    domain::{base::string_enum, message::attachment::File},
};

string_enum! {
    /// The reason for a run's final status.
    pub enum Reason {
        Missed = "missed",
        Overlap = "overlap",
        OutsideHours = "outside_hours",
        Gate = "gate",
        Backoff = "backoff",
        Paused = "paused",
        Budget = "budget",
        Busy = "busy",
        BacklogFull = "backlog_full",
        /// The run's own job had caused the event.
        Echo = "echo",
        /// The event was only GitHub's test of the hook.
        Ping = "ping",
        /// The call to a job with `expect` only brought text for the history.
        Logged = "logged",
        /// The caller of a job with `expect` reported a failure.
        Reported = "reported",
        /// A call that a job with `expect` was waiting for did not come.
        Silence = "silence",
        /// The run's message was added to a turn that was already running.
        Steered = "steered",
        /// The turn was interrupted by its sender's next message.
        Interrupted = "interrupted",
        /// The turn or chat that started this task was stopped.
        ParentEnded = "parent_ended",
        /// The run's goal was paused or ended, or needs another run first.
        GoalChanged = "goal_changed",
        NothingToCheck = "nothing_to_check",
        NoModel = "no_model",
        /// The job was disabled, removed or rescheduled before the run began.
        Withdrawn = "withdrawn",
        /// The job was disabled, removed or rescheduled while the run was waiting for a retry.
        RetryWithdrawn = "retry_withdrawn",
        /// The run succeeded and had nothing to report.
        Quiet = "quiet",
        /// The run succeeded, but its alert was the same as the previous one.
        RepeatedAlert = "repeated_alert",
        /// A person confirmed that the run's work had been done.
        Confirmed = "confirmed",
        ExitStatus = "exit_status",
        GateFailed = "gate_failed",
        ProviderOutage = "provider_outage",
        Tombstoned = "tombstoned",
        CannotStart = "cannot_start",
        /// The gateway ran out of file descriptors, memory or processes, which is not the job's fault.
        Shortage = "shortage",
        /// Tend hit a bug of its own.
        InternalError = "internal_error",
        ModelError = "model_error",
        /// An outside agent failed.
        AgentError = "agent_error",
        EmptyAnswer = "empty_answer",
        /// The turn ended without a successful call of a tool in its job's `must_call`.
        MissingCall = "missing_call",
        /// The MCP server of a tool in `must_call` was down, which is not the job's fault.
        ServerDown = "server_down",
        TooManyCalls = "too_many_calls",
        PromptTooLarge = "prompt_too_large",
        UncertainEffect = "uncertain_effect",
        RecoveryExhausted = "recovery_exhausted",
        TooOld = "too_old",
        /// No worker owns the run, and it cannot be resumed because its record is unreadable.
        Unrecoverable = "unrecoverable",
    }
}

impl Reason {
    /// Returns the clause that completes the sentence "it was skipped because …".
    pub fn why_skipped(self) -> &'static str {
        match self {
            Self::Overlap => "an earlier run of the job had not ended",
            Self::OutsideHours => "it could not run within the active hours",
            Self::Gate => "its gate printed the same as before the last success",
            Self::Backoff => "the job was backing off after a failure",
            Self::Steered => "its message joined the turn that was going, which answers both",
            Self::BacklogFull => "the backlog of its job was full",
            Self::Echo => "it came from a message that the job itself had brought about",
            Self::Ping => "it was only the ping with which GitHub tries a hook",
            Self::Logged => "its call only brought text",
            Self::Paused => "Tend was paused",
            Self::Busy => "an earlier tick was still giving way to the agent's other turns",
            Self::NothingToCheck => "there was no prompt, no event and nothing in the scratch",
            _ => "its time had passed before it could start",
        }
    }
}

/// The outcome of a run: its final status, the reason for it, and its output or error.
#[derive(Clone, Debug, PartialEq)]
pub struct RunEnd {
    pub status: Status,
    pub reason: Option<Reason>,
    pub output: Option<String>,
    /// A description of why the run did not succeed.
    pub error: Option<String>,
    /// Each file that goes with the result, or a sentence on why it does not.
    pub files: Vec<Result<File, String>>,
}

impl RunEnd {
    pub fn succeeded(output: Option<String>) -> Self {
        Self { status: Status::Succeeded, reason: None, output, error: None, files: Vec::new() }
    }

    /// Returns a success whose output is kept in the history but is not sent.
    pub fn suppressed(reason: Reason, output: String) -> Self {
        Self { reason: Some(reason), ..Self::succeeded(Some(output)) }
    }

    pub fn failed(reason: Reason, error: impl Into<String>) -> Self {
        Self {
            status: Status::Failed,
            reason: Some(reason),
            output: None,
            error: Some(error.into()),
            files: Vec::new(),
        }
    }

    pub fn lost(reason: Reason, error: impl Into<String>) -> Self {
        Self { status: Status::Lost, ..Self::failed(reason, error) }
    }

    pub fn skipped(reason: Reason, error: Option<String>) -> Self {
        Self { status: Status::Skipped, reason: Some(reason), output: None, error, files: Vec::new() }
    }

    pub fn cancelled() -> Self {
        Self { status: Status::Cancelled, ..Self::succeeded(None) }
    }

    pub fn withdrawn() -> Self {
        Self { reason: Some(Reason::Withdrawn), ..Self::cancelled() }
    }

    pub fn goal_changed() -> Self {
        Self { reason: Some(Reason::GoalChanged), ..Self::cancelled() }
    }

    pub fn retry_withdrawn() -> Self {
        Self { reason: Some(Reason::RetryWithdrawn), ..Self::cancelled() }
    }

    /// Returns the end of a run that was halted. Returns `None` for a shutdown, which leaves the run to the next boot.
    pub fn halted(halt: HaltReason, timeout: TimeDelta) -> Option<Self> {
        match halt {
            HaltReason::Cancel => Some(Self::cancelled()),
            HaltReason::Timeout => {
                let error = Some(format!("it ran past its timeout of {timeout}"));
                Some(Self { status: Status::TimedOut, error, ..Self::succeeded(None) })
            }
            HaltReason::Shutdown => None,
        }
    }

    /// Returns the text to deliver, which is the output of a success unless it is blank or suppressed.
    pub fn deliverable_output(&self) -> Option<&str> {
        self.output.as_deref().filter(|output| self.is_deliverable() && !output.trim().is_empty())
    }

    /// Returns whether the run succeeded, and its result is not suppressed.
    pub fn is_deliverable(&self) -> bool {
        self.status == Status::Succeeded && self.reason.is_none()
    }
}
