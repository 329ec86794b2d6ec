//! Lists the types that are stored as JSON or as text, whose shapes are part of the database format.
//!
//! An older gateway cannot read a key, a variant or an enum string that it does not know. A change to any of these
//! types therefore needs a new format number, which makes that gateway refuse the database. The store's format test
//! checks this.

use std::collections::BTreeMap;

use super::value::{Column, Stored, Value};
use crate::{
    calendar::Moment,
    domain::{
        agent::{
            approval::{Question, Verdict},
            tool::EffectClass,
        },
        base::{
            id::{ApprovalId, GatewayId, GoalId, MessageId, RunId, WatchId},
            session_key::SessionKey,
        },
        budget::{counters::Tally, limits::Payer, spend::Spend},
        chat::{Refused, Switch},
        gateway::{cluster::Reigns, crash_loop::Boots, pause::Pause, peer::PeerState, restart::Sentinel},
        goal::{Course, Goal, GoalStatus, Happening, Part},
        job::{
            Creator, Disabled, Source, Verb, catalog::GoalKeys, health::Health, spec::JobSpec, timing::Timing,
            trigger::source::Intake,
        },
        message::{
            notice::Fault,
            outbox::MessageStatus,
            route::{Owner, Route},
        },
        run::{
            Origin, Status, Updates,
            attempt::{AttemptEnd, Checkpoint, Decision},
            delegation::Handover,
            end::Reason,
            input::Input,
            journal::{Action, Child, StepResult},
            parking::WaitsFor,
            plan::{Plan, Pool},
            resolution::Resolution,
            turn::{
                conversation::{Entry, Omission},
                request::Preamble,
            },
        },
    },
};

/// A type that may be stored as JSON. To implement this trait, add the type to the `stored_types!` list.
#[diagnostic::on_unimplemented(note = "add `{Self}` to the list in src/store/pinned.rs")]
pub trait Pinned: sealed::Listed {}

impl<T: Pinned> Pinned for &T {}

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
            impl Pinned for $json {}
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
        "action": Action,
        "boots": BTreeMap<String, Boots>,
        "channel kinds": BTreeMap<String, String>,
        "child": Child,
        "configs": Reigns,
        "course": Course,
        "creator": Creator,
        "entries": Vec<Entry>,
        "fault": Fault,
        "goal": Goal,
        "goal keys": GoalKeys,
        "health": Health,
        "input": Input,
        "intake": Intake,
        "job basis": JobBasis,
        "moved from": Fingerprint,
        "omitted": BTreeMap<String, Omission>,
        "owner": Owner,
        "pause": Pause,
        "payer": Payer,
        "plan": Plan,
        "preamble": Preamble,
        "question": Question,
        "refused": Vec<Refused>,
        "result": StepResult,
        "sentinels": Sentinels,
        "spec": JobSpec,
        "time": Moment,
        "times": Vec<Moment>,
        "timing": Timing,
        "usage": Spend,
        "via": Vec<String>,
    }
    text {
        "approval id": ApprovalId,
        "approval status": Verdict,
        "attempt end": AttemptEnd,
        "channel switch": Switch,
        "checkpoint": Checkpoint,
        "decision": Decision,
        "disabled": Disabled,
        "effect": EffectClass,
        "gateway id": GatewayId,
        "gateway state": PeerState,
        "goal event": Happening,
        "goal id": GoalId,
        "goal part": Part,
        "goal status": GoalStatus,
        "handover": Handover,
        "job change": Verb,
        "job source": Source,
        "message id": MessageId,
        "message status": MessageStatus,
        "origin": Origin,
        "pool": Pool,
        "reason": Reason,
        "resolution": Resolution,
        "route": Route,
        "run id": RunId,
        "run status": Status,
        "session": SessionKey,
        "tally": Tally,
        "updates": Updates,
        "waits for": WaitsFor,
        "watch id": WatchId,
    }
}

/// The parts of the config that the definitions of jobs added by command depend on: the time zone, the job defaults,
/// and the gateway of each pinned agent.
pub type JobBasis = (String, JobSpec, Vec<(String, String)>);

/// Distinguishes a SQLite database from any other, and from itself after further work. It holds the ids of the latest
/// gateways, the time of the last write, and the time of a restore.
pub type Fingerprint = (Vec<String>, Option<Moment>, Option<Moment>);

/// The pending restart records, keyed by gateway name. With SQLite the name is empty.
pub type Sentinels = BTreeMap<String, Sentinel>;
