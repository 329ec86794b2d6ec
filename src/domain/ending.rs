//! How a run ends, and why.

use super::{journal::Halt, run::Status, words};
use crate::calendar::Span;

words! {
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
        /// Its job had brought the event about.
        Echo = "echo",
        /// GitHub was only trying the hook.
        Ping = "ping",
        /// Its message joined a turn that was going.
        Steered = "steered",
        /// By its sender's next message.
        Interrupted = "interrupted",
        /// The turn or the chat that asked for it was stopped.
        ParentEnded = "parent_ended",
        /// Its goal was paused or ended, or needs another run first.
        GoalChanged = "goal_changed",
        NothingToCheck = "nothing_to_check",
        NoModel = "no_model",
        /// Its job was disabled, removed or given another time before it began.
        Withdrawn = "withdrawn",
        /// The same, while it waited for a retry.
        RetryWithdrawn = "retry_withdrawn",
        /// It succeeded, and had nothing to say.
        Quiet = "quiet",
        /// It succeeded, with the alert that it gave last time.
        RepeatedAlert = "repeated_alert",
        /// A person said that its work had been done.
        Confirmed = "confirmed",
        ExitStatus = "exit_status",
        GateFailed = "gate_failed",
        ProviderOutage = "provider_outage",
        Tombstoned = "tombstoned",
        CannotStart = "cannot_start",
        /// The gateway was out of descriptors, memory or processes, which is no fault of the job.
        Shortage = "shortage",
        /// Tend hit a bug of its own.
        InternalError = "internal_error",
        ModelError = "model_error",
        /// An outside agent failed.
        AgentError = "agent_error",
        EmptyAnswer = "empty_answer",
        TooManyCalls = "too_many_calls",
        PromptTooLarge = "prompt_too_large",
        UncertainEffect = "uncertain_effect",
        RecoveryExhausted = "recovery_exhausted",
        TooOld = "too_old",
        /// No worker has it, and its record cannot be read to go on.
        Unrecoverable = "unrecoverable",
    }
}

impl Reason {
    /// For a skipped run, the words that follow "because".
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
            Self::Paused => "Tend was paused",
            Self::Busy => "an earlier tick was still giving way to the agent's other turns",
            Self::NothingToCheck => "there was no prompt, no event and nothing in the scratch",
            _ => "its time had passed before it could start",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub status: Status,
    pub reason: Option<Reason>,
    pub output: Option<String>,
    /// The cause of anything but success, in words.
    pub error: Option<String>,
}

impl Ending {
    pub fn succeeded(output: Option<String>) -> Self {
        Self { status: Status::Succeeded, reason: None, output, error: None }
    }

    /// A success whose output stays in the history, and is not sent.
    pub fn suppressed(reason: Reason, output: String) -> Self {
        Self { reason: Some(reason), ..Self::succeeded(Some(output)) }
    }

    pub fn failed(reason: Reason, error: impl Into<String>) -> Self {
        Self { status: Status::Failed, reason: Some(reason), output: None, error: Some(error.into()) }
    }

    pub fn lost(reason: Reason, error: impl Into<String>) -> Self {
        Self { status: Status::Lost, ..Self::failed(reason, error) }
    }

    pub fn skipped(reason: Reason, error: Option<String>) -> Self {
        Self { status: Status::Skipped, reason: Some(reason), output: None, error }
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

    /// `None` for a shutdown, which leaves the run to the next boot.
    pub fn halted(halt: Halt, timeout: Span) -> Option<Self> {
        match halt {
            Halt::Cancel => Some(Self::cancelled()),
            Halt::Timeout => {
                let error = Some(format!("it ran past its timeout of {timeout}"));
                Some(Self { status: Status::TimedOut, error, ..Self::succeeded(None) })
            }
            Halt::Shutdown => None,
        }
    }

    /// The text to deliver.
    pub fn result(&self) -> Option<&str> {
        let speaks = self.status == Status::Succeeded && self.reason.is_none();
        self.output.as_deref().filter(|output| speaks && !output.trim().is_empty())
    }
}
