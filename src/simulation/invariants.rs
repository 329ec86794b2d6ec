//! Checks the invariants on what each commit changed, and checks at the end that nothing is missing. The checker
//! remembers every run that it has seen, because the store prunes them.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::successors,
    ops::RangeInclusive,
    sync::Arc,
};

use tokio::sync::broadcast::Receiver;

use super::{
    joins::JoinChecker,
    locks,
    scenario::POOL,
    world::{World, read},
};
use crate::{
    bus::{Bus, Change},
    calendar::{Day, TimeDelta, Timestamp},
    config::Config,
    domain::{
        base::{
            StringEnum,
            id::{GoalId, RunId},
        },
        budget::limits::BudgetUsage,
        goal::GoalStatus,
        job::{
            DisabledReason, Job, JobDefinition,
            occurrence::{MISSED_AFTER, OverlapPolicy},
        },
        message::outbox::MessageStatus,
        run::{Origin, Status, end::Reason, journal::Step, ledger::Run, parking::WaitsFor, turn::conversation},
    },
    store::{ListedJob, RunDetail, Store, simulated::SimulatedDisk},
};

pub struct InvariantChecker {
    world: Arc<World>,
    disk: SimulatedDisk,
    store: Store,
    config: Arc<Config>,
    /// The jobs as they were at the start.
    jobs: Vec<Job>,
    join: JoinChecker,
    changes: Receiver<Change>,
    runs: BTreeMap<RunId, Run>,
    /// The run of each slot, by job and due time. Skips are not included.
    slots: BTreeMap<(String, Timestamp), RunId>,
    latest_time: Timestamp,
    latest_boot: Timestamp,
    /// The time ranges that the clock passed twice because of a large step back. In them, a skip may cover a slot that
    /// already had a run.
    repeated_times: Vec<RangeInclusive<Timestamp>>,
    /// The number of system events that were queued, minus those that a turn consumed or that were passed to the owner.
    open_events: i64,
    /// The statuses of held messages, failed or unknown, that the owner has had a notice about.
    reported_statuses: Vec<MessageStatus>,
    minutes_not_idle: u32,
    /// The runs of the accepted hook calls, and of their replays.
    pub events: Vec<RunId>,
    pub goals: Vec<GoalId>,
    /// The idempotency key of each run that continues a lost run.
    pub inherited_keys: BTreeMap<RunId, String>,
    /// The jobs that were disabled by failures, each with its last slot before that.
    last_slots: BTreeMap<String, Option<Timestamp>>,
    /// The number of tokens that the largest model call has used.
    largest_call_tokens: i64,
}

impl InvariantChecker {
    pub fn new(world: Arc<World>, disk: SimulatedDisk, config: Arc<Config>) -> Self {
        let store = disk.direct_store();
        let jobs: Vec<_> = config.jobs.iter().map(|job| read(store.job(job.name.clone())).unwrap().job).collect();
        let (changes, latest_time) = (Bus::default().subscribe(), world.time());
        let (runs, slots) = Default::default();
        Self {
            world,
            disk,
            store,
            config,
            join: JoinChecker::new(&jobs),
            jobs,
            changes,
            runs,
            slots,
            latest_time,
            latest_boot: latest_time,
            repeated_times: Vec::new(),
            open_events: 0,
            reported_statuses: Vec::new(),
            minutes_not_idle: 0,
            events: Vec::new(),
            goals: Vec::new(),
            inherited_keys: BTreeMap::new(),
            last_slots: BTreeMap::new(),
            largest_call_tokens: 0,
        }
    }

    pub fn listen_to(&mut self, bus: &Bus) {
        self.changes = bus.subscribe();
        self.latest_boot = self.latest_boot.max(self.world.time());
    }

    /// Checks every change that has been published since the last call.
    pub fn check_changes(&mut self) {
        let violations = self.world.state().violations.clone();
        assert!(violations.is_empty(), "{violations:?}");
        self.latest_time = self.latest_time.max(self.world.time());
        let mut held = Vec::new();
        while let Ok(change) = self.changes.try_recv() {
            match change {
                Change::Run { id, status, .. } => {
                    let Some(run) = read(self.store.run(id)) else { continue };
                    self.join.record(&run, status, &self.world);
                    self.check_run(run);
                }
                Change::Message { id, status: MessageStatus::Delivered, route } if !route.is_inbox() => {
                    assert!(
                        self.world.state().deliveries_by_key[&id.to_string()] > 0,
                        "{id} has a receipt, and never arrived"
                    );
                }
                Change::Message { id, route, .. } if route.is_inbox() => {
                    self.check_notice(&read(self.store.message(id)).unwrap().text)
                }
                Change::Message { id, status, .. } => {
                    self.world.trace(format_args!("{id} is {status}"));
                    let is_held = matches!(status, MessageStatus::Failed | MessageStatus::Unknown);
                    held.extend((is_held && !read(self.store.message(id)).unwrap().notice).then_some(status));
                }
                Change::Job { name } => self.check_job(name),
                Change::Goal { id, .. } => self.check_goal(id),
                Change::Approval { .. } | Change::Gateway | Change::Restart => {}
                Change::Session { .. } | Change::Scratch { .. } | Change::Inbox => {}
            }
        }
        self.join.assert_it_fired_when_due();
        assert!(
            held.iter().all(|status| self.reported_statuses.contains(status)),
            "a message is {held:?}, with no notice"
        );
    }

    fn check_job(&mut self, name: String) {
        let Some(ListedJob { job, .. }) = read(self.store.job(name.clone())) else { return };
        if job.disabled == Some(DisabledReason::Failures) {
            let is_allowed = job.definition.spec.is_turn() || self.config.catalog.defaults.disable_after.is_some();
            assert!(is_allowed, "{name} calls no model, and was disabled");
            self.last_slots.entry(name).or_insert(job.last_due_at);
        }
    }

    fn check_goal(&self, id: GoalId) {
        let goal = read(self.store.goal(id.clone())).unwrap().view.goal;
        self.world.trace(format_args!("{id} is {}", goal.status));
        assert!(
            goal.turns_used <= goal.budget.turns && goal.calls_used <= goal.budget.calls,
            "{id} is over its budget"
        );
        let is_proven = self.world.state().passed_checks > 0 && goal.checks[0].passed == Some(true);
        assert!(goal.status != GoalStatus::Completed || is_proven, "{id} is completed, and its check has not passed");
    }

    /// Asserts that the daily budget holds. Each call that was in progress when the budget ran out may exceed it.
    fn assert_budget_holds(&mut self, steps: &[Step]) {
        let calls = steps.iter().filter_map(|step| Some(step.usage?.tokens.total()));
        self.largest_call_tokens = calls.fold(self.largest_call_tokens, i64::max);
        let today = Day::of(self.world.time(), &self.config.catalog.zone);
        for BudgetUsage { budget, used } in read(self.store.budget_usages(self.config.budgets.clone(), today)).unwrap()
        {
            let most = budget.limit.tokens.unwrap() + self.largest_call_tokens * (POOL as i64 + 1);
            assert!(used.tokens <= most, "{} tokens were used in a day, of {:?}", used.tokens, budget.limit);
        }
    }

    fn check_notice(&mut self, text: &str) {
        let mut stored_words = Reason::ALL.iter().map(|reason| reason.as_str()).chain([Status::TimedOut.as_str()]);
        assert_eq!(stored_words.find(|word| word.contains('_') && text.contains(word)), None, "{text}");
        if text.contains("stepped back") {
            self.forget_future_skips();
        }
        self.open_events -= text.matches("\nFrom job ").count() as i64;
        let is_told = |status: &MessageStatus| text.contains(&format!("outbox list --status {status}"));
        self.reported_statuses.extend([MessageStatus::Failed, MessageStatus::Unknown].into_iter().filter(is_told));
    }

    fn check_run(&mut self, RunDetail { run, messages, steps, attempts, .. }: RunDetail) {
        let before = self.runs.insert(run.id.clone(), run.clone());
        if before.as_ref().is_some_and(|before| before.status == run.status) {
            return;
        }
        let (id, job) = (&run.id, run.job.clone().unwrap_or_default());
        self.world.trace(format_args!(
            "{id} of {job} for {:?}: {} {}",
            run.due_at,
            run.status,
            run.reason.map_or("", Reason::as_str)
        ));
        assert!(before.as_ref().is_none_or(|before| before.status.is_open()), "the final status of {id} changed");
        assert!(run.due_at <= Some(self.latest_time), "{id} was admitted before its time");
        if run.status == Status::Skipped && before.is_none() {
            self.assert_reason_is_true(&run);
        }
        if run.agent.is_some() && !run.status.is_open() {
            self.assert_budget_holds(&steps);
        }
        if run.goal.is_some() {
            return;
        }
        if run.status == Status::Succeeded {
            let consumed = conversation::turn_prompt(&steps)
                .map_or(0, |opening| opening.text.matches("System event from").count());
            self.open_events += i64::from(self.definition(&run).spec.event.is_some()) - consumed as i64;
        }
        if let (Some(due_at), true, None) = (run.due_at, run.origin.is_timed() && run.status != Status::Skipped, before)
        {
            self.record_slot(job.clone(), due_at, id);
        }
        let results = messages.iter().filter(|message| !message.notice).count();
        let has_result = run.status == Status::Succeeded
            && run.reason.is_none()
            && run.output.as_ref().is_some_and(|text| !text.is_empty());
        assert_eq!(results, usize::from(has_result), "the result of {id} was not committed with its end");
        match run.status {
            Status::Lost => assert!(messages.iter().any(|message| message.notice), "{id} was lost with no notice"),
            Status::Running => {
                self.assert_it_may_run(&run);
                locks::check_claim(&run, attempts.len() == 1, &self.runs, &self.jobs, &self.world);
            }
            Status::Succeeded if format!("{steps:?}").contains("\"external\"") && run.due_at.is_some() => {
                assert!(self.world.state().effects.contains_key(&self.key_of(&run)), "{id} succeeded with no effect");
            }
            _ => {}
        }
    }

    fn record_slot(&mut self, job: String, due_at: Timestamp, id: &RunId) {
        let key = format!("{job}@{due_at}");
        let Some(earlier) = self.slots.insert((job, due_at), id.clone()) else { return };
        // A slot may run twice if the clock passed it twice and its first run was pruned. The guarantees make no other
        // exception.
        let was_pruned = self.is_in_repeated_time(due_at) && read(self.store.run(earlier.clone())).is_none();
        assert!(was_pruned, "{key} has two runs: {earlier} and {id}");
        self.runs.remove(&earlier);
        self.world.state().effects.remove(&key);
    }

    fn assert_reason_is_true(&self, skip: &Run) {
        let (definition, first) = (self.definition(skip), skip.due_at.unwrap_or_default());
        let is_true = match skip.reason {
            Some(Reason::Missed) => first < self.latest_boot || self.latest_time - first > MISSED_AFTER,
            Some(Reason::Overlap | Reason::Busy) => {
                self.runs.values().any(|run| run.job == skip.job && run.status.is_open())
            }
            Some(Reason::Backoff) => definition.calls_model(),
            Some(Reason::OutsideHours) => definition.timing.hours.is_some(),
            reason => reason == Some(Reason::Paused),
        };
        assert!(is_true, "{} was skipped for a reason that did not hold", skip.id);
    }

    fn assert_it_may_run(&self, run: &Run) {
        let others_running: Vec<_> =
            self.runs.values().filter(|other| other.status == Status::Running && other.id != run.id).collect();
        let may_overlap = self.config.catalog.policy(self.definition(run)).overlap == OverlapPolicy::Allow
            || run.origin == Origin::Wake;
        for other in &others_running {
            assert!(run.session.is_none() || run.session != other.session, "two turns run in {:?}", run.session);
            assert!(
                may_overlap || other.origin == Origin::Wake || run.job != other.job,
                "{} overlaps {}",
                run.id,
                other.id
            );
        }
        let pool = |run: &Run| (run.agent.is_some(), run.job.is_some() && self.definition(run).spec.run.is_some());
        let in_its_pool: Vec<_> =
            others_running.iter().filter(|other| pool(other) == pool(run) && pool(run) != (false, false)).collect();
        assert!(in_its_pool.len() < POOL, "a pool is overfull");
        let of_its_job = in_its_pool.iter().filter(|other| other.job == run.job && other.origin != Origin::Wake);
        assert!(of_its_job.count() < POOL.div_ceil(2), "one job has taken over half of a pool");
    }

    fn definition(&self, run: &Run) -> &JobDefinition {
        self.jobs.iter().map(|job| &job.definition).find(|job| Some(&job.name) == run.job.as_ref()).unwrap()
    }

    fn key_of(&self, run: &Run) -> String {
        match (self.inherited_keys.get(&run.id), &run.job, run.due_at) {
            (Some(key), ..) => key.clone(),
            (_, Some(job), Some(due_at)) if run.origin == Origin::Schedule => format!("{job}@{due_at}"),
            _ => run.id.to_string(),
        }
    }

    fn is_in_repeated_time(&self, slot: Timestamp) -> bool {
        self.repeated_times.iter().any(|times| times.contains(&slot))
    }

    /// Follows the store after a large step back, when it withdraws the skips of slots that are in the future again.
    fn forget_future_skips(&mut self) {
        let now = self.world.time();
        self.repeated_times.push(now..=self.latest_time);
        for (id, old) in self
            .runs
            .clone()
            .into_iter()
            .filter(|(_, run)| run.status == Status::Skipped && run.last_due_at > Some(now))
            // A disabled job does not reach those slots again.
            .filter(|(_, run)| run.job.as_ref().is_none_or(|job| !self.last_slots.contains_key(job)))
        {
            match read(self.store.run(id.clone())) {
                Some(detail) => drop(self.runs.insert(id, detail.run)),
                None if old.due_at > Some(now) => drop(self.runs.remove(&id)),
                None => {}
            }
        }
    }

    pub fn assert_rows_are_sound(&self) {
        assert_eq!(self.disk.broken_invariants(), Vec::<String>::new());
    }

    pub fn known_runs(&self) -> BTreeSet<RunId> {
        self.runs.keys().cloned().collect()
    }

    /// Returns the lost runs that are still stored and unresolved, each with its idempotency key.
    pub fn unresolved(&self) -> Vec<(String, Run)> {
        read(self.store.overview()).unwrap().lost_runs.into_iter().map(|run| (self.key_of(&run), run)).collect()
    }

    pub fn is_idle(&self) -> bool {
        let overview = read(self.store.overview()).unwrap();
        let is_nothing_due = overview.next.iter().all(|slot| slot.at > self.world.time());
        is_nothing_due && overview.messages.pending == 0 && self.open_runs().is_empty()
    }

    /// Returns the open runs, except for events that wait for a disabled job and wakes that have waited less than a day
    /// for a budget. A job may produce more events each day than the budget pays for.
    pub fn open_runs(&self) -> Vec<&Run> {
        let is_held =
            |run: &Run| run.origin.is_event() && run.job.as_ref().is_some_and(|job| self.last_slots.contains_key(job));
        let is_recent_budget_wait = |run: &Run| {
            run.origin == Origin::Wake
                && self.world.time() - run.created_at <= TimeDelta::days(1)
                && read(self.store.run(run.id.clone())).unwrap().run.waits_for == Some(WaitsFor::Budget)
        };
        self.runs.values().filter(|run| run.status.is_open() && !is_held(run) && !is_recent_budget_wait(run)).collect()
    }

    /// Returns how long to let the open runs work before the next check. Only a used-up budget may delay them for long.
    pub fn wait_for_open_runs(&mut self) -> TimeDelta {
        let waits_for_midnight =
            |run: &&Run| read(self.store.run(run.id.clone())).unwrap().run.waits_for == Some(WaitsFor::Budget);
        if self.open_runs().iter().any(waits_for_midnight) {
            self.minutes_not_idle = 0;
            return TimeDelta::hours(1);
        }
        self.minutes_not_idle += 1;
        assert!(self.minutes_not_idle < 30, "work is stuck: {:#?}", self.open_runs());
        TimeDelta::minutes(1)
    }

    pub fn assert_every_slot_and_event_is_accounted_for(&self) {
        for id in &self.events {
            let status = self.runs[id].status;
            assert!(!matches!(status, Status::Skipped | Status::Cancelled), "the event of {id} {}", status.describe());
        }
        self.assert_rows_are_sound();
        let waiting = read(self.store.count_events_waiting_for_budget()).unwrap();
        assert_eq!(self.open_events, waiting, "an event was dropped or doubled");
        for job in self.jobs.iter().filter(|job| job.definition.event_binding.is_none()) {
            let (name, schedule) = (&job.definition.name, job.schedule(self.config.catalog.find_zone).unwrap());
            let runs: Vec<_> =
                self.runs.values().filter(|run| run.job.as_ref() == Some(name) && run.origin.is_timed()).collect();
            let slots = successors(job.next_at, |&slot| schedule.next_after(slot));
            let until = self.last_slots.get(name).copied().unwrap_or(Some(self.world.time() - TimeDelta::seconds(1)));
            for slot in slots.take_while(|&slot| Some(slot) <= until) {
                let covering =
                    runs.iter().filter(|run| run.due_at <= Some(slot) && Some(slot) <= run.last_due_at).count();
                assert!(
                    covering == 1 || covering > 1 && self.is_in_repeated_time(slot),
                    "{name}@{slot} is covered {covering} times"
                );
            }
            for run in runs {
                let counted = schedule.slots(run.due_at.unwrap(), run.last_due_at.unwrap()).count;
                assert_eq!(run.count, counted, "{} miscounts its slots", run.id);
            }
        }
    }
}
