//! Tests of which queued runs may take a free place.

use super::*;

const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);
const LATER: Timestamp = Timestamp::from_seconds(1_800_000_001);

const OFFER: Offer = Offer {
    is_restarting: false,
    pool: Pool::Turns,
    vacancy: PoolVacancy::OPEN_TO_ALL,
    paused: Paused::Nothing,
    gateway_name: None,
    pinned_only: false,
    ready_gateways: &["ready"],
};

/// A scheduled run that is queued and ready.
const RUN: RunFacts = RunFacts {
    seq: 0,
    status: Status::Queued,
    waits_for: None,
    attempt: 0,
    origin: Origin::Schedule,
    pool: Pool::Turns,
    rank: Rank::OnTime,
    job: Some("brief"),
    agent: None,
    session: None,
    is_attended: false,
    waits_for_earlier_runs: false,
    not_before: NOW,
    is_backing_off: false,
    yields_until: NOW,
    pin: None,
    agent_pin: None,
    lock: None,
    due_at: NOW,
};
const TURN: RunFacts = RunFacts { job: None, agent: Some("main"), session: Some("main/main"), ..RUN };
const CHAT: RunFacts = RunFacts { origin: Origin::Chat, pool: Pool::None, is_attended: true, ..TURN };
const TICK: RunFacts = RunFacts { origin: Origin::Heartbeat, rank: Rank::Tick, ..TURN };

fn running(run: RunFacts) -> RunFacts {
    RunFacts { status: Status::Running, attempt: 1, ..run }
}

fn parked(run: RunFacts, status: Status, waits_for: WaitsFor) -> RunFacts {
    RunFacts { status, waits_for: Some(waits_for), attempt: 1, not_before: LATER, ..run }
}

/// Admits `runs` in order, and returns the indexes of those that may start.
fn starting(runs: &[RunFacts], offer: Offer) -> Vec<i64> {
    let runs: Vec<_> = (0..).zip(runs).map(|(seq, run)| RunFacts { seq, ..*run }).collect();
    candidates(&runs, &offer, NOW)
}

#[test]
fn ready_runs_start_by_rank_and_then_by_age_as_far_as_the_vacancy_allows() {
    let ranked = [Rank::Held, Rank::Backlog, Rank::Behind, Rank::OnTime, Rank::OnTime, Rank::Tick]
        .map(|rank| RunFacts { rank, ..RUN });
    let (open, wake) = (PoolVacancy::OPEN_TO_ALL, RunFacts { origin: Origin::Wake, ..RUN });
    let on_time_only = PoolVacancy { lowest_rank: Rank::OnTime, ..open };
    let no_overlaps = PoolVacancy { takes_overlaps: false, ..open };
    for (runs, vacancy, expected) in [
        (&ranked[..], open, &[5, 3, 4, 2, 1][..]),
        (&ranked, on_time_only, &[5, 3, 4]),
        (&[RunFacts { not_before: LATER, ..RUN }, RunFacts { pool: Pool::Commands, ..RUN }], open, &[]),
        (&[running(RUN), RUN], open, &[1]),
        (&[running(RUN), RUN, wake, RunFacts { job: Some("other"), ..RUN }], no_overlaps, &[2, 3]),
        (&[running(wake), RUN], no_overlaps, &[1]),
    ] {
        assert_eq!(starting(runs, Offer { vacancy, ..OFFER }), expected, "{vacancy:?} for {runs:#?}");
    }
}

#[test]
fn a_pause_holds_back_only_unattended_work() {
    let runs = [RUN, TURN, RunFacts { is_attended: true, ..TURN }];
    for (paused, expected) in
        [(Paused::Nothing, &[0, 1, 2][..]), (Paused::ModelCalls, &[0, 2]), (Paused::Everything, &[2])]
    {
        assert_eq!(starting(&runs, Offer { paused, ..OFFER }), expected, "{paused:?}");
    }
}

#[test]
fn a_pinned_run_starts_only_on_its_gateway() {
    let pinned = RunFacts { pin: Some("one"), ..RUN };
    let runs = [RUN, pinned, RunFacts { agent_pin: Some("two"), ..pinned }];
    for (gateway_name, pinned_only, expected) in [
        (None, false, &[0, 1, 2][..]),
        (Some("one"), false, &[0, 1]),
        (Some("two"), false, &[0, 2]),
        (Some("one"), true, &[1]),
    ] {
        let offer = Offer { gateway_name, pinned_only, ..OFFER };
        assert_eq!(starting(&runs, offer), expected, "{offer:?}");
    }
}

#[test]
fn a_session_runs_one_turn_at_a_time_and_a_chat_keeps_its_place() {
    for (runs, expected) in [
        ([running(CHAT), TICK], &[][..]),
        ([running(RunFacts { session: Some("main/other"), ..CHAT }), TURN], &[1]),
        ([parked(CHAT, Status::Waiting, WaitsFor::Approval), TURN], &[]),
        ([parked(TURN, Status::Waiting, WaitsFor::Approval), TURN], &[1]),
        ([parked(TURN, Status::Waiting, WaitsFor::Children), TURN], &[1]),
        ([parked(TURN, Status::Queued, WaitsFor::Budget), TURN], &[1]),
        ([CHAT, TURN], &[]),
        ([CHAT, TICK], &[1]),
        ([TURN, CHAT], &[0]),
        ([RunFacts { origin: Origin::Goal, ..TURN }, CHAT], &[]),
    ] {
        assert_eq!(starting(&runs, OFFER), expected, "{runs:#?}");
    }
}

#[test]
fn a_tick_gives_way_to_its_agents_other_turns_for_a_while() {
    let elsewhere = RunFacts { session: None, ..TURN };
    for (other, yields_until, expected) in [
        (running(elsewhere), LATER, false),
        (running(elsewhere), NOW, true),
        (running(RunFacts { agent: Some("other"), ..elsewhere }), LATER, true),
        (elsewhere, LATER, true),
        (TURN, LATER, false),
        (RunFacts { not_before: LATER, ..TURN }, LATER, true),
        (RunFacts { rank: Rank::Held, ..TURN }, LATER, true),
    ] {
        let starts = starting(&[RunFacts { yields_until, ..TICK }, other], OFFER).contains(&0);
        assert_eq!(starts, expected, "until {yields_until}, beside {other:#?}");
    }
}

#[test]
fn a_jobs_runs_go_in_order_but_a_backfill_lets_others_pass_and_a_continuation_goes_first() {
    let [slot, backfill, resolve] = [Origin::Schedule, Origin::Backfill, Origin::Resolve].map(|origin| RunFacts {
        origin,
        waits_for_earlier_runs: true,
        ..RUN
    });
    for (runs, expected) in [
        ([slot, slot], &[0][..]),
        ([slot, RUN], &[0, 1]),
        ([RUN, slot], &[0, 1]),
        ([RunFacts { origin: Origin::Manual, ..RUN }, slot], &[0]),
        ([RunFacts { status: Status::Failed, ..running(slot) }, slot], &[1]),
        ([slot, parked(slot, Status::Waiting, WaitsFor::Retry)], &[]),
        ([slot, RunFacts { attempt: 1, ..slot }], &[1]),
        ([backfill, slot], &[0, 1]),
        ([backfill, backfill], &[0]),
        ([running(backfill), slot], &[]),
        ([slot, resolve], &[0, 1]),
        ([running(slot), resolve], &[]),
    ] {
        assert_eq!(starting(&runs, OFFER), expected, "{runs:#?}");
    }
}

const LOCKED: RunFacts = RunFacts { job: None, lock: Some("disk"), ..RUN };

#[test]
fn a_lock_is_held_by_a_run_that_is_running_or_waiting() {
    for (other, expected) in [
        (running(LOCKED), &[][..]),
        (running(RunFacts { pool: Pool::Commands, ..LOCKED }), &[]),
        (parked(LOCKED, Status::Waiting, WaitsFor::Retry), &[]),
        (parked(LOCKED, Status::Waiting, WaitsFor::Children), &[]),
        (parked(LOCKED, Status::Queued, WaitsFor::Budget), &[1]),
        (running(RunFacts { lock: Some("net"), ..LOCKED }), &[1]),
        (RunFacts { status: Status::Failed, ..LOCKED }, &[1]),
    ] {
        assert_eq!(starting(&[other, LOCKED], OFFER), expected, "{other:#?}");
    }
}

#[test]
fn a_free_lock_goes_to_the_run_that_was_due_first_unless_that_one_cannot_start() {
    let earlier = RunFacts { due_at: Timestamp::from_seconds(0), ..LOCKED };
    let manual = RunFacts { origin: Origin::Manual, is_attended: true, job: Some("brief"), ..LOCKED };
    let offer = Offer { gateway_name: Some("here"), paused: Paused::ModelCalls, ..OFFER };
    for (other, expected) in [
        (LOCKED, &[0][..]),
        (earlier, &[1]),
        (RunFacts { rank: Rank::Backlog, ..earlier }, &[1]),
        (RunFacts { attempt: 1, due_at: LATER, ..LOCKED }, &[1]),
        // These keep their place, although this offer is not for them.
        (RunFacts { pool: Pool::Commands, ..earlier }, &[]),
        (RunFacts { not_before: LATER, ..earlier }, &[]),
        (RunFacts { pin: Some("ready"), ..earlier }, &[]),
        // These let the other run pass.
        (RunFacts { origin: Origin::Backfill, ..earlier }, &[0]),
        (RunFacts { not_before: LATER, is_backing_off: true, ..earlier }, &[0]),
        (RunFacts { pin: Some("gone"), ..earlier }, &[0]),
        (RunFacts { agent: Some("main"), ..earlier }, &[0]),
        (RunFacts { origin: Origin::Hook, rank: Rank::Held, ..earlier }, &[0]),
        (RunFacts { origin: Origin::Hook, not_before: LATER, ..earlier }, &[0]),
        (RunFacts { job: Some("brief"), waits_for_earlier_runs: true, ..earlier }, &[0]),
    ] {
        assert_eq!(starting(&[manual, other], offer), expected, "{other:#?}");
    }
}

#[test]
fn a_run_that_is_behind_takes_any_place_if_a_run_that_is_on_time_waits_for_its_lock() {
    let behind = RunFacts { rank: Rank::Behind, due_at: Timestamp::from_seconds(0), ..LOCKED };
    let offer = Offer { vacancy: PoolVacancy { lowest_rank: Rank::OnTime, takes_overlaps: true }, ..OFFER };
    for (other, expected) in [
        (LOCKED, &[0][..]),
        (RunFacts { rank: Rank::Behind, ..LOCKED }, &[]),
        (RunFacts { lock: None, ..LOCKED }, &[1]),
    ] {
        assert_eq!(starting(&[behind, other], offer), expected, "{other:#?}");
    }
}
