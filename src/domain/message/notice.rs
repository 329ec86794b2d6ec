//! Notices are the messages that Tend itself sends to the owner. This module decides who receives them, and combines
//! repeated notices that have the same cause.

use serde::{Deserialize, Serialize};

use super::{
    button::Button,
    route::{Owner, Route},
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::{
        backoff,
        id::{GoalId, RunId},
        session_key::SessionKey,
        text::pluralize,
    },
};

/// How long further notices about a fault are held back after the first notice, the second, and each later one.
const SILENCE_PERIODS: [TimeDelta; 3] = [TimeDelta::hours(1), TimeDelta::hours(4), TimeDelta::hours(24)];
/// If a fault does not recur for this long after its silence ends, its next silence is the shortest one again.
const SILENCE_RESET_AFTER: TimeDelta = TimeDelta::hours(24);

/// Who receives a notice. The inbox always receives a copy as well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    Owner,
    Route(Route),
    /// The notice is about this route, so it goes to the owner by any other route.
    OwnerAvoiding(Route),
    /// The notice is about one message on this route, which may well work. It is used if the owner has no other route.
    OwnerPreferringAnother(Route),
}

impl Audience {
    fn is_inbox_only(&self) -> bool {
        matches!(self, Self::Route(route) if route.is_inbox())
    }

    /// Returns `alert`, or the inbox if alerts are off. This is for problems that only a person can resolve, which must
    /// be recorded even with `alert = false`.
    pub fn or_inbox(alert: Option<&Self>) -> Self {
        alert.cloned().unwrap_or(Self::Route(Route::inbox()))
    }

    /// Returns the routes that a notice is sent to, starting with the inbox.
    pub fn routes(&self, owner: &Owner) -> Vec<Route> {
        let chosen = match self {
            Self::Owner => [Some(&owner.route), None],
            Self::Route(route) => [Some(route), None],
            Self::OwnerPreferringAnother(route) => {
                let others = Self::OwnerAvoiding(route.clone()).routes(owner);
                return if others.iter().all(Route::is_inbox) { Self::Owner.routes(owner) } else { others };
            }
            // A failure at any address of the owner's channel may affect the whole channel, so the fallback is used.
            Self::OwnerAvoiding(broken) => {
                let fallback = owner.fallback.as_ref().filter(|_| owner.route.channel() == broken.channel());
                [Some(&owner.route), fallback].map(|route| route.filter(|route| *route != broken))
            }
        };
        let mut routes = vec![Route::inbox()];
        routes.extend(chosen.into_iter().flatten().filter(|route| !route.is_inbox()).cloned());
        routes.dedup();
        routes
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Notice {
    pub audience: Audience,
    pub text: String,
    pub job: Option<String>,
    pub run: Option<RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buttons: Vec<Button>,
    /// The goal whose question the notice asks. A reply to the notice answers that goal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asking_goal: Option<GoalId>,
    /// The goal whose status this reports, partly in the words of its models.
    pub reported_goal: Option<GoalId>,
}

impl Notice {
    pub fn new(audience: Audience, text: impl Into<String>) -> Self {
        Self {
            audience,
            text: text.into(),
            job: None,
            run: None,
            buttons: Vec::new(),
            asking_goal: None,
            reported_goal: None,
        }
    }

    pub fn about_job(audience: Audience, job: &str, text: impl Into<String>) -> Self {
        Self { job: Some(job.to_owned()), ..Self::new(audience, text) }
    }
}

/// Identifies a fault. Repeated notices with the same key are combined.
#[derive(Clone, Debug, PartialEq)]
pub enum FaultKey {
    Job(String),
    /// The turns that this agent takes for events are failing. This is tracked separately from its heartbeat.
    Wakes(String),
    /// The schedule of this heartbeat cannot be computed. Any other job with that problem is disabled instead.
    Schedule(String),
    Backlog(String),
    /// A run of this job has worked for longer than its `warn_after`.
    Slow(String),
    /// This job skipped an event that its own run had caused.
    Echo(String),
    Watch(String),
    /// The calls that this job expects have stopped, or report a failure. Its payload's failures are tracked apart.
    Calls(String),
    Model(String),
    Server(String),
    /// This MCP server needs a person to sign in.
    SignIn(String),
    Session(SessionKey),
    Listener(String),
    Gateway(String),
    /// The gateways have different configs.
    Configs,
    /// The saved config of the gateway with this name has an error. With SQLite the name is empty.
    Config(String),
    /// Work has waited too long for a place in this pool.
    Pool(String),
    /// Tend gave up on a notice to this route, so its recipient has not yet heard what needs their attention.
    NoticeLost(Route),
    RouteStuck(Route),
    SendFailed(Route),
    SendUnknown(Route),
}

impl std::fmt::Display for FaultKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Job(job) => write!(f, "job {job}"),
            Self::Wakes(agent) => write!(f, "wakes of {agent}"),
            Self::Schedule(job) => write!(f, "schedule of {job}"),
            Self::Backlog(job) => write!(f, "backlog of {job}"),
            Self::Slow(job) => write!(f, "slowness of {job}"),
            Self::Echo(job) => write!(f, "echo of {job}"),
            Self::Watch(job) => write!(f, "watch of {job}"),
            Self::Calls(job) => write!(f, "calls of {job}"),
            Self::Model(model) => write!(f, "model {model}"),
            Self::Session(session) => write!(f, "session {session}"),
            Self::Server(server) => write!(f, "server {server}"),
            Self::SignIn(server) => write!(f, "sign-in to {server}"),
            Self::Listener(channel) => write!(f, "listener {channel}"),
            Self::Gateway(name) => write!(f, "gateway {name}"),
            Self::Configs => f.write_str("configs"),
            Self::Config(gateway) => write!(f, "config of {gateway}"),
            Self::Pool(pool) => write!(f, "pool {pool}"),
            Self::NoticeLost(route) => write!(f, "lost notices to {route}"),
            Self::RouteStuck(route) => write!(f, "route {route}"),
            Self::SendFailed(route) => write!(f, "failed sends to {route}"),
            Self::SendUnknown(route) => write!(f, "unknown sends to {route}"),
        }
    }
}

/// The reporting state of one fault: what the owner has been told, and what is being held back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FaultState {
    /// Whether the latest event was a failure rather than a recovery.
    pub failing: bool,
    /// The description for the list of troubles, if no other row holds one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    pub silent_until: Timestamp,
    /// The latest notice that arrived during the silence. It is sent when the silence ends.
    pub held: Option<Notice>,
    held_count: i64,
    notices_sent: usize,
    owner_thinks_failing: bool,
    /// Whether the fault came back after a recovery during this silence. If so, its next recovery notice is held back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_flapping: bool,
    /// The audience that was last told about the fault.
    told: Option<Audience>,
}

impl FaultState {
    /// Records a failure, and returns the notice to send now, if any. A failure that follows a reported recovery is
    /// reported even during a silence, so that the owner does not believe that everything works.
    pub fn record_failure(&mut self, mut notice: Notice, now: Timestamp) -> Option<Notice> {
        if self.held.is_none() && now - self.silent_until > SILENCE_RESET_AFTER {
            self.notices_sent = 0;
        }
        self.failing = true;
        if now < self.silent_until && !self.owner_thinks_failing {
            let next = self.silent_until.relative_to(now);
            notice.text += &format!("\nIt comes and goes, so any further news of it comes {next}.");
            (self.is_flapping, self.owner_thinks_failing) = (true, true);
            self.redirect_to_last_audience(&mut notice);
            return Some(notice);
        }
        self.held = Some(notice);
        self.held_count += 1;
        self.release_held(now)
    }

    /// Records a failure that gets no notice, and discards any recovery notice that is being held.
    pub fn mark_failing(&mut self) {
        let is_recovery_held = self.is_flapping && !self.failing;
        self.held.take_if(|_| is_recovery_held);
        self.failing = true;
    }

    /// Returns the held notice once the silence is over.
    pub fn release_held(&mut self, now: Timestamp) -> Option<Notice> {
        let mut notice = self.held.take_if(|_| now >= self.silent_until)?;
        if std::mem::take(&mut self.is_flapping) && !self.failing {
            return Some(self.announce_recovery(notice));
        }
        if self.held_count > 1 {
            notice.text += &format!("\nThis happened {} since the last notice.", pluralize(self.held_count, "time"));
        }
        if !self.failing {
            notice.text += "\nIt has worked again since.";
        }
        self.silent_until = now + backoff::nth(&SILENCE_PERIODS, self.notices_sent);
        self.notices_sent += 1;
        if !self.owner_thinks_failing || !notice.audience.is_inbox_only() {
            self.told = Some(notice.audience.clone());
        }
        (self.held_count, self.owner_thinks_failing) = (0, self.failing);
        Some(notice)
    }

    /// Records a recovery. Returns `notice` if the owner last heard that the fault was active. If the fault is
    /// flapping, the notice is held until the silence ends.
    pub fn record_recovery(&mut self, notice: Notice, now: Timestamp) -> Option<Notice> {
        self.failing = false;
        if !self.owner_thinks_failing {
            None
        } else if self.is_flapping {
            self.held = Some(notice);
            self.release_held(now)
        } else {
            self.held = None;
            Some(self.announce_recovery(notice))
        }
    }

    /// Redirects an inbox-only notice to the audience that was last told. Jobs with different audiences share a model's
    /// fault, and a job with alerts turned off may be the first to hit it again.
    fn redirect_to_last_audience(&mut self, notice: &mut Notice) {
        match &self.told {
            Some(told) if notice.audience.is_inbox_only() => notice.audience = told.clone(),
            _ => self.told = Some(notice.audience.clone()),
        }
    }

    fn announce_recovery(&mut self, mut notice: Notice) -> Notice {
        self.owner_thinks_failing = false;
        // The audience that heard of the fault also hears of the recovery, whichever job observed it.
        if let Some(told @ (Audience::Owner | Audience::Route(_))) = &self.told {
            notice.audience = told.clone();
        }
        if self.held_count > 0 {
            let times = pluralize(std::mem::take(&mut self.held_count), "more time");
            let first_line_end = notice.text.find('\n').unwrap_or(notice.text.len());
            notice.text.insert_str(first_line_end, &format!(" It had failed {times} since the last notice."));
        }
        notice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice() -> Notice {
        Notice::new(Audience::Owner, "Trouble.")
    }

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_seconds(1_800_000_000) + TimeDelta::minutes(minute)
    }

    #[test]
    fn a_lasting_fault_is_repeated_after_one_hour_four_hours_then_daily() {
        let mut fault = FaultState::default();
        let told: Vec<_> = (0..3600).filter(|&at| fault.record_failure(notice(), minute(at)).is_some()).collect();
        assert_eq!(told, [0, 60, 300, 1740, 3180]);
    }

    #[test]
    fn a_flapping_fault_gives_three_notices_in_its_first_hour_and_then_its_recovery() {
        let (mut fault, recovery) = (FaultState::default(), || Notice::new(Audience::Owner, "Well."));
        let notices = (0..60)
            .flat_map(|at| [fault.record_failure(notice(), minute(at)), fault.record_recovery(recovery(), minute(at))]);
        let told: Vec<_> = notices.flatten().map(|notice| notice.text).collect();
        assert_eq!(told, ["Trouble.", "Well.", "Trouble.\nIt comes and goes, so any further news of it comes in 59m."]);
        assert_eq!(fault.release_held(minute(59)), None);
        let mut failing_again = fault.clone();
        failing_again.mark_failing();
        assert_eq!(failing_again.release_held(minute(60)), None);
        assert_eq!(
            fault.release_held(minute(60)).unwrap().text,
            "Well. It had failed 58 more times since the last notice."
        );
    }

    #[test]
    fn the_last_word_on_what_fails_is_never_its_recovery_and_notices_stay_few() {
        for seed in 0..50 {
            let (mut random, mut fault, mut told) = (fastrand::Rng::with_seed(seed), FaultState::default(), Vec::new());
            let failure_rate = random.f32();
            for at in 0..24 * 60 {
                told.extend(fault.release_held(minute(at)));
                if random.f32() < failure_rate {
                    told.extend(fault.record_failure(notice(), minute(at)));
                    assert!(told.last().unwrap().text.starts_with("Trouble."), "seed {seed}, minute {at}");
                } else if fault.failing {
                    told.extend(fault.record_recovery(Notice::new(Audience::Owner, "Well."), minute(at)));
                }
            }
            assert!(told.len() <= 4 * SILENCE_PERIODS.len(), "seed {seed}: {}", told.len());
        }
    }

    #[test]
    fn whoever_heard_of_a_fault_hears_of_its_relapse_and_its_end_though_a_silent_job_met_them() {
        let (mut fault, silent) = (FaultState::default(), || Notice::new(Audience::or_inbox(None), "News."));
        fault.record_failure(notice(), minute(0));
        assert_eq!(fault.record_recovery(silent(), minute(1)).unwrap().audience, Audience::Owner);
        assert_eq!(fault.record_failure(silent(), minute(2)).unwrap().audience, Audience::Owner);
        fault.record_failure(silent(), minute(60));
        assert_eq!(fault.record_recovery(silent(), minute(61)).unwrap().audience, Audience::Owner);
    }

    #[test]
    fn a_notice_about_the_owners_route_takes_the_fallback() {
        let route = |name: &str| name.parse::<Route>().unwrap();
        let owner = Owner { route: route("phone"), fallback: Some(route("ops")) };
        assert_eq!(Audience::OwnerAvoiding(route("phone")).routes(&owner), [Route::inbox(), route("ops")]);
        assert_eq!(Audience::OwnerAvoiding(route("ops")).routes(&owner), [Route::inbox(), route("phone")]);
        let about_phone = Audience::OwnerPreferringAnother(route("phone"));
        assert_eq!(about_phone.routes(&owner), [Route::inbox(), route("ops")]);
        assert_eq!(about_phone.routes(&Owner { fallback: None, ..owner }), [Route::inbox(), route("phone")]);
        assert_eq!(Audience::Owner.routes(&Owner::default()), [Route::inbox()]);
    }
}
