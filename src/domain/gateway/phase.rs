//! The phases that a gateway passes through on its way to a restart or a stop, and what may still begin in each.

use std::time::Duration;

use crate::domain::{agent::tool::EffectClass, run::plan::Plan};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Serving,
    /// A restart is waiting for the calls that are in flight. Only work that calls a model is held back.
    Restarting,
    /// A restart is waiting for the last sends, and so begins no more of them.
    RestartImminent,
    Draining,
    /// The last fifth of the drain, in which a new step would probably be cut short.
    DrainEnding,
}

impl Phase {
    /// Returns how long after the start of a drain of this `length` its last fifth begins.
    pub fn drain_ending_after(length: Duration) -> Duration {
        length - length / 5
    }

    pub fn is_restarting(self) -> bool {
        matches!(self, Self::Restarting | Self::RestartImminent)
    }

    pub fn is_draining(self) -> bool {
        matches!(self, Self::Draining | Self::DrainEnding)
    }

    pub fn begins_sends(self) -> bool {
        self != Self::RestartImminent
    }

    /// Returns whether a turn or an evaluation is parked before its next step.
    ///
    /// A goal's turn does not go on during a drain, because it may work for an hour, and a step that is cut short would
    /// block the goal. The turn that asked for the restart always goes on, so that it has ended before its
    /// continuation begins.
    pub fn parks(self, plan: &Plan, has_requested_restart: bool) -> bool {
        match self {
            _ if has_requested_restart => false,
            Self::Serving => false,
            Self::Restarting | Self::RestartImminent => true,
            Self::Draining | Self::DrainEnding => plan.turn().is_some_and(|turn| turn.is_goal_turn()),
        }
    }

    /// Returns whether any run is parked before a step of this class. An external step that is cut short would leave
    /// its run lost.
    pub fn parks_before(self, step: EffectClass) -> bool {
        self == Self::DrainEnding && step == EffectClass::External
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        fixtures::chat_turn,
        run::plan::{Turn, TurnRequest},
    };

    #[test]
    fn a_restart_parks_every_turn_and_a_drain_only_those_of_goals() {
        let chat = chat_turn(Vec::new()).plan;
        let segment = Plan::for_turn(Turn { ask: TurnRequest::Goal, ..chat.turn().unwrap().clone() }, None);
        for (phase, parks_chat, parks_segment) in [
            (Phase::Serving, false, false),
            (Phase::Restarting, true, true),
            (Phase::RestartImminent, true, true),
            (Phase::Draining, false, true),
            (Phase::DrainEnding, false, true),
        ] {
            assert_eq!(
                [&chat, &segment].map(|plan| phase.parks(plan, false)),
                [parks_chat, parks_segment],
                "{phase:?}"
            );
            assert_eq!([&chat, &segment].map(|plan| phase.parks(plan, true)), [false; 2], "{phase:?}");
        }
    }

    #[test]
    fn only_the_last_fifth_of_a_drain_holds_back_external_steps() {
        assert_eq!(Phase::drain_ending_after(Duration::from_secs(300)), Duration::from_secs(240));
        for (phase, step, is_parked) in [
            (Phase::Draining, EffectClass::External, false),
            (Phase::Restarting, EffectClass::External, false),
            (Phase::DrainEnding, EffectClass::External, true),
            (Phase::DrainEnding, EffectClass::Idempotent, false),
            (Phase::DrainEnding, EffectClass::Read, false),
            (Phase::DrainEnding, EffectClass::Internal, false),
        ] {
            assert_eq!(phase.parks_before(step), is_parked, "{phase:?} {step:?}");
        }
    }
}
