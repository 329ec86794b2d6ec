//! Counts unclean boots, and starts safe mode when they come too fast.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::text::pluralize,
        message::notice::{Audience, Notice},
    },
};

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { boots = 3, within = \"5m\" }")]
pub struct CrashLoop {
    boots: NonZeroU16,
    within: TimeDelta,
}

impl Default for CrashLoop {
    fn default() -> Self {
        Self { boots: const { NonZeroU16::new(3).unwrap() }, within: TimeDelta::minutes(5) }
    }
}

/// The recent unclean boots of one gateway, and whether it is in safe mode.
#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BootHistory {
    unclean: Vec<Timestamp>,
    pub safe_mode_since: Option<Timestamp>,
}

impl BootHistory {
    /// Records an unclean boot, and returns the alert to send if this boot starts safe mode. `gateway` is the gateway's
    /// name, which is passed only if there may be other gateways.
    pub fn record_unclean_boot(
        &mut self,
        gateway: Option<&String>,
        CrashLoop { boots, within }: CrashLoop,
        now: Timestamp,
    ) -> Option<Notice> {
        if self.safe_mode_since.is_some() {
            return None;
        }
        self.unclean.retain(|&at| (now - at).abs() <= within);
        self.unclean.push(now);
        (self.unclean.len() >= boots.get().into()).then(|| {
            self.safe_mode_since = Some(now);
            self.unclean.clear();
            let (subject, there) = gateway.map_or(("Tend".to_owned(), ""), |name| (format!("Gateway \"{name}\""), " there"));
            let text = format!(
                "{subject} is in safe mode, after {} within {within}. Timed jobs and deliveries go on, but{there} no chat is \
                 heard, no hook is taken, and no stream, command or mailbox is watched.\n\
                 Look for the cause with `tend logs` and `tend doctor`, and then type `tend resume`.",
                pluralize(boots.get(), "unclean boot"),
            );
            Notice::new(Audience::Owner, text)
        })
    }
}
