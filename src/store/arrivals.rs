//! Turns trigger events into runs. An event's key, its run and the read position of its source are committed together.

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

    /// Admits the event of a webhook call. Calls are refused in safe mode.
    pub async fn admit_call(&self, event: Arrival) -> Result<Admitted> {
        self.write("admit_call", move |tx: &Tx| {
            if boots::is_safe_mode(tx)? { Err(Problem::safe_mode().into()) } else { admit(tx, &event) }
        })
        .await
    }

    /// Admits a batch of lines from a stream. The lines are appended to the input of the job's latest run if that run
    /// has not started and has room for them. Otherwise they get a new run.
    pub async fn admit_lines(&self, event: Arrival) -> Result<()> {
        self.insist("admit_lines", move |tx: &Tx| {
            let join = "UPDATE inputs SET text = text || $2 WHERE octet_length(text) + octet_length($2) <= $3
                          AND run = (SELECT id FROM runs WHERE origin = 'stream' AND attempt = 0
                                       AND seq = (SELECT max(seq) FROM backlog WHERE job = $1))";
            let lines = event.input.as_ref().map(|input| &input.text);
            if tx.execute(join, &[&event.job, &lines, &BATCH_BYTES])? { Ok(()) } else { admit(tx, &event).map(drop) }
        })
        .await
    }

    /// Stores the mailbox position and, in the same transaction, admits the mail if there is one.
    pub async fn admit_mail(&self, watch: Watch, mail: Option<Arrival>, position: Position) -> Result<()> {
        self.write("admit_mail", move |tx: &Tx| {
            watches::set_position(tx, &watch, &position)?;
            mail.iter().try_for_each(|mail| admit(tx, mail).map(drop))
        })
        .await
    }

    /// Returns whether the job has already admitted an event with this key.
    pub async fn has_admitted(&self, job: String, key: String) -> Result<bool> {
        self.read(move |tx: &Tx| Ok(run_with_key(tx, &job, Some(&key))?.is_some())).await
    }
}

/// Admits an event, unless its job has already admitted one with the same key.
pub(super) fn admit(tx: &Tx, event: &Arrival) -> Result<Admitted> {
    match run_with_key(tx, &event.job, event.key.as_ref())? {
        Some(first) => Ok(Admitted::Repeat(first)),
        None => admit_to(tx, &jobs::require(tx, &event.job)?, event),
    }
}

/// Admits an event to `job` and records its key. Refuses the event if the job does not accept it.
fn admit_to(tx: &Tx, job: &Job, event: &Arrival) -> Result<Admitted> {
    let Arrival { job: name, origin, key, .. } = event;
    // An event that a watcher has already read cannot be returned to its source, so it is queued even for a disabled
    // job.
    let is_accepted = job.takes_events() || !matches!(origin, Origin::Hook | Origin::After);
    let Some(binding) =
        job.definition.intake.as_ref().filter(|binding| is_accepted && binding.feed.origin() == *origin)
    else {
        let problem = Problem::conflict(format!("job {name:?} is disabled, and takes no events"));
        return Err(problem.hint(format!("See `tend why {name}`.")).into());
    };
    if *origin == Origin::Hook {
        effects::apply(tx, [&watch::mended(name, &binding.plan)])?;
    }
    let Some(run) = run_for(tx, job, &binding.plan, event)? else { return Ok(Admitted::NoRoom) };
    if key.is_some() {
        tx.fenced("INSERT INTO event_keys (job, key, run, at) VALUES ($1, $2, $3, $4)", &[name, key, &run, &tx.now])?;
    }
    Ok(Admitted::Run(run))
}

/// Admits a run of each job whose `after` trigger matches this end of `job`. A follower that was only just removed from
/// the config still counts, because the file may have been read while it was half saved.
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

/// Creates the event's run, or records a skip, and returns its id. Returns `None` for a webhook call that finds the
/// backlog full.
fn run_for(tx: &Tx, job: &Job, plan: &Plan, event: &Arrival) -> Result<Option<RunId>> {
    let Arrival { job: name, origin, message, input, .. } = event;
    let skip = |why| skips::record(tx, name, *origin, why, Slots::one(tx.now)).map(Some);
    if event.is_ping {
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
    // A watcher hands over the event that it holds and only then waits for room. It never offers an event to a full
    // backlog, so the backlog is reported as full one event earlier.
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
