//! From events to runs. An event's key, its run and the position of its source are committed together.

use super::{
    Result, Store, backlog, boots, effects, inputs, jobs, runs,
    skips::{self, Why},
    tx::Tx,
    watches,
};
use crate::{
    calendar::Slots,
    domain::{
        arrival::{self, Admitted, Arrival, BACKLOG},
        ending::{Ending, Reason},
        id::RunId,
        input::Input,
        intake::Feed,
        job::Job,
        lines::BATCH_BYTES,
        plan::Plan,
        problem::Problem,
        run::{NewRun, Origin, Rank},
        watch::{self, Position, Watch},
    },
};

impl Store {
    pub async fn hook_job(&self, name: String) -> Result<Option<Job>> {
        let job = "SELECT * FROM jobs WHERE name = $1 AND fed_by = 'hook' AND removed_at IS NULL";
        self.read(move |tx: &Tx| tx.first(job, &[&name], jobs::read)).await
    }

    pub async fn admit_call(&self, arrival: Arrival) -> Result<Admitted> {
        self.write("admit_call", move |tx: &Tx| {
            if boots::is_safe_mode(tx)? { Err(Problem::safe_mode().into()) } else { admit(tx, &arrival) }
        })
        .await
    }

    /// They join the job's last run, if that has not begun and has room for them.
    pub async fn admit_lines(&self, arrival: Arrival) -> Result<()> {
        self.insist("admit_lines", move |tx: &Tx| {
            let join = "UPDATE inputs SET text = text || $2 WHERE octet_length(text) + octet_length($2) <= $3
                          AND run = (SELECT id FROM runs WHERE origin = 'stream' AND attempt = 0
                                       AND seq = (SELECT max(seq) FROM backlog WHERE job = $1))";
            let lines = arrival.input.as_ref().map(|input| &input.text);
            if tx.execute(join, &[&arrival.job, &lines, &BATCH_BYTES])? {
                Ok(())
            } else {
                admit(tx, &arrival).map(drop)
            }
        })
        .await
    }

    pub async fn admit_mail(&self, watch: Watch, mail: Option<Arrival>, position: Position) -> Result<()> {
        self.write("admit_mail", move |tx: &Tx| {
            watches::set_position(tx, &watch, &position)?;
            mail.iter().try_for_each(|mail| admit(tx, mail).map(drop))
        })
        .await
    }

    pub async fn has_admitted(&self, job: String, key: String) -> Result<bool> {
        self.read(move |tx: &Tx| Ok(run_with_key(tx, &job, Some(&key))?.is_some())).await
    }
}

pub(super) fn admit(tx: &Tx, arrival: &Arrival) -> Result<Admitted> {
    match run_with_key(tx, &arrival.job, arrival.key.as_ref())? {
        Some(first) => Ok(Admitted::Repeat(first)),
        None => admit_to(tx, &jobs::require(tx, &arrival.job)?, arrival),
    }
}

fn admit_to(tx: &Tx, job: &Job, arrival: &Arrival) -> Result<Admitted> {
    let Arrival { job: name, origin, key, .. } = arrival;
    // What a watcher has already read has no other place to go, and waits for the job.
    let is_open = job.takes_events() || !matches!(origin, Origin::Hook | Origin::After);
    let Some(intake) = job.definition.intake.as_ref().filter(|intake| is_open && intake.feed.origin() == *origin)
    else {
        let problem = Problem::conflict(format!("job {name:?} is disabled, and takes no events"));
        return Err(problem.hint(format!("See `tend why {name}`.")).into());
    };
    if *origin == Origin::Hook {
        effects::apply(tx, [&watch::mended(name, &intake.plan)])?;
    }
    let Some(run) = run_for(tx, job, &intake.plan, arrival)? else { return Ok(Admitted::NoRoom) };
    if key.is_some() {
        tx.fenced("INSERT INTO event_keys (job, key, run, at) VALUES ($1, $2, $3, $4)", &[name, key, &run, &tx.now])?;
    }
    Ok(Admitted::Run(run))
}

/// Admits a run of each job that waits for this end of `job`. One that has just left the config may be half a save
/// away.
pub(super) fn follow(tx: &Tx, job: &str, run: &RunId, ending: &Ending) -> Result<()> {
    let followers = "SELECT * FROM jobs WHERE follows = $1 ORDER BY name";
    let followers = tx.all(followers, &[&job], |row| Ok(jobs::read(row).ok()))?;
    for follower in followers.iter().flatten().filter(|job| job.takes_events() && !job.was_away(tx.now)) {
        if let Some(Feed::After { on, .. }) = follower.definition.feed()
            && let Some(text) = on.input_from(ending)
        {
            let input =
                Some(Input { source: format!("run {run} of job {job}"), text, via: inputs::trail_of(tx, run)? });
            let job = follower.definition.name.clone();
            admit_to(
                tx,
                follower,
                &Arrival { job, origin: Origin::After, key: None, message: None, input, is_ping: false },
            )?;
        }
    }
    Ok(())
}

fn run_for(tx: &Tx, job: &Job, plan: &Plan, arrival: &Arrival) -> Result<Option<RunId>> {
    let Arrival { job: name, origin, message, input, .. } = arrival;
    let skip = |why| skips::record(tx, name, *origin, why, Slots::one(tx.now)).map(Some);
    if arrival.is_ping {
        return skip(Why::plain(Reason::Ping));
    }
    let Some(mut input) = input.clone() else {
        return skip(Why::missed("it was deleted before it could be read, or could not be read"));
    };
    if let Some(sender) = tx.scalar("SELECT run FROM messages WHERE id = $1", &[message])? {
        input.via = inputs::trail_of(tx, &sender)?;
    }
    if input.via.contains(name) {
        effects::apply(tx, [&arrival::echoed(name, plan)])?;
        return skip(Why::plain(Reason::Echo));
    }
    // A watcher waits for room after it has handed over what it holds, so it has to be heard of one event earlier.
    let is_watched = !matches!(origin, Origin::Hook | Origin::After);
    if backlog::length(tx, name)? + i64::from(is_watched) >= BACKLOG {
        effects::apply(tx, [&arrival::backlog_full(name, *origin, plan)])?;
        match origin {
            Origin::Hook => return Ok(None),
            Origin::After => return skip(Why::plain(Reason::BacklogFull)),
            _ => {}
        }
    }
    let once = job.definition.timing.is_once();
    let run = NewRun {
        job: Some(name.clone()),
        due_at: Some(if once { job.anchor } else { tx.now }),
        once,
        rank: Rank::Held,
        in_line: true,
        input: Some(input),
        ..NewRun::new(*origin, plan.clone())
    };
    skips::end_stretch(tx, name)?;
    let id = runs::admit(tx, &run)?;
    backlog::move_up(tx, job).map(|()| Some(id))
}

fn run_with_key(tx: &Tx, job: &str, key: Option<&String>) -> Result<Option<RunId>> {
    tx.scalar("SELECT run FROM event_keys WHERE job = $1 AND key = $2", &[&job, &key])
}
