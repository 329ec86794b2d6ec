//! Lists the types that are stored as JSON or as text, whose shapes are part of the database format.
//!
//! An older gateway cannot read a key, a variant or an enum string that it does not know. A change to any of these
//! types therefore needs a new format number, which makes that gateway refuse the database. The store's format test
//! checks this.

use std::collections::BTreeMap;

use super::value::{Column, Stored, Value};
use crate::{
    calendar::Timestamp,
    domain::{
        agent::{
            approval::{ApprovalRequest, ApprovalStatus},
            sign_in::SignIn,
            tool::EffectClass,
        },
        base::{
            id::{ApprovalId, GatewayId, GoalId, MessageId, RunId, WatchId},
            session_key::SessionKey,
        },
        budget::{counters::Counter, limits::Payer, spend::Spend},
        chat::{ListenerSwitch, RefusedSender},
        gateway::{
            cluster::ConfigHistory, crash_loop::BootHistory, pause::Pause, peer::PeerState, restart::RestartRecord,
            retention::RememberedRetention,
        },
        goal::{Goal, GoalEventKind, GoalRunRole, GoalState, GoalStatus},
        job::{
            DisabledReason, JobChangeKind, JobCreator, JobSource,
            catalog::GoalConfig,
            health::Health,
            spec::JobSpec,
            timing::Timing,
            trigger::{expect::state::CallState, source::EventBinding},
        },
        message::{
            attachment::Attachment,
            button::Button,
            failed_tool::{FailedTool, ReportedFailures},
            notice::FaultState,
            outbox::MessageStatus,
            route::{Owner, Route},
        },
        run::{
            Origin, Status, UpdatePolicy,
            attempt::{AttemptEnd, Checkpoint, Decision},
            end::Reason,
            handover::Handover,
            input::Input,
            journal::{ChildIdentity, StepAction, StepResult},
            output::Stream,
            parking::WaitsFor,
            plan::{Plan, Pool},
            resolution::Resolution,
            turn::{
                conversation::{Entry, Omission},
                last_report::LastReport,
                request::{Preamble, Reasoning},
            },
        },
    },
};

/// A type that may be stored as JSON. To implement this trait, add the type to the `stored_types!` list.
#[diagnostic::on_unimplemented(note = "add `{Self}` to the list in src/store/db/stored_types.rs")]
pub trait StoredAsJson: sealed::Listed {}

impl<T: StoredAsJson> StoredAsJson for &T {}

/// No other module can name the trait in this one, so a type cannot implement `StoredAsJson` without being listed.
mod sealed {
    pub trait Listed {}

    impl<T: Listed> Listed for &T {}
}

/// Implements the storage traits for the listed types. Each label identifies its type in
/// `tests/data/format-N.types.json`, and stays the same when the type is renamed.
macro_rules! stored_types {
    (json { $($json_label:literal: $json:ty,)+ } text { $($text_label:literal: $text:ty,)+ }) => {
        $(
            impl sealed::Listed for $json {}
            impl StoredAsJson for $json {}
        )+

        $(
            impl Stored for $text {
                fn stored(&self) -> Value<'_> {
                    Value::Text(self.to_string().into())
                }
            }

            impl Column for $text {
                fn read(value: Value) -> Result<Self, String> {
                    serde_json::from_value(value.text()?.into()).map_err(|error| error.to_string())
                }
            }
        )+

        /// Returns the label and the JSON Schema of each listed type.
        #[cfg(test)]
        pub fn schemas(generator: &mut schemars::SchemaGenerator) -> Vec<(&'static str, schemars::Schema)> {
            vec![
                $(($json_label, generator.subschema_for::<$json>()),)+
                $(($text_label, generator.subschema_for::<$text>()),)+
            ]
        }
    };
}

stored_types! {
    json {
        "action": StepAction,
        "boots": BTreeMap<String, BootHistory>,
        "buttons": Vec<Button>,
        "bytes": usize,
        "calls": CallState,
        "channel kinds": BTreeMap<String, String>,
        "child": ChildIdentity,
        "configs": ConfigHistory,
        "course": GoalState,
        "creator": JobCreator,
        "entries": Vec<Entry>,
        "failed tools": Vec<FailedTool>,
        "fault": FaultState,
        "files": Vec<Attachment>,
        "goal": Goal,
        "goal keys": GoalConfig,
        "health": Health,
        "input": Input,
        "intake": EventBinding,
        "job basis": JobBasis,
        "last report": LastReport,
        "moved from": Fingerprint,
        "omitted": BTreeMap<String, Omission>,
        "owner": Owner,
        "pause": Pause,
        "payer": Payer,
        "plan": Plan,
        "preamble": Preamble,
        "question": ApprovalRequest,
        "refused": Vec<RefusedSender>,
        "reported failures": ReportedFailures,
        "result": StepResult,
        "retention": RememberedRetention,
        "sentinels": RestartRecords,
        "sign-in": SignIn,
        "spec": JobSpec,
        "time": Timestamp,
        "times": Vec<Timestamp>,
        "timing": Timing,
        "usage": Spend,
        "via": Vec<String>,
    }
    text {
        "approval id": ApprovalId,
        "approval status": ApprovalStatus,
        "attempt end": AttemptEnd,
        "channel switch": ListenerSwitch,
        "checkpoint": Checkpoint,
        "decision": Decision,
        "disabled": DisabledReason,
        "effect": EffectClass,
        "gateway id": GatewayId,
        "gateway state": PeerState,
        "goal event": GoalEventKind,
        "goal id": GoalId,
        "goal part": GoalRunRole,
        "goal status": GoalStatus,
        "handover": Handover,
        "job change": JobChangeKind,
        "job source": JobSource,
        "message id": MessageId,
        "message status": MessageStatus,
        "origin": Origin,
        "pool": Pool,
        "reason": Reason,
        "reasoning": Reasoning,
        "resolution": Resolution,
        "route": Route,
        "run id": RunId,
        "run status": Status,
        "session": SessionKey,
        "stream": Stream,
        "tally": Counter,
        "updates": UpdatePolicy,
        "waits for": WaitsFor,
        "watch id": WatchId,
    }
}

/// The parts of the config that the definitions of jobs added by command depend on: the time zone, the job defaults,
/// and the gateway of each pinned agent.
pub type JobBasis = (String, JobSpec, Vec<(String, String)>);

/// Distinguishes a SQLite database from any other, and from itself after further work. It holds the ids of the latest
/// gateways, the time of the last write, and the time of a restore.
pub type Fingerprint = (Vec<String>, Option<Timestamp>, Option<Timestamp>);

/// The pending restart records, keyed by gateway name. With SQLite the name is empty.
pub type RestartRecords = BTreeMap<String, RestartRecord>;
