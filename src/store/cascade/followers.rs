//! Fires the jobs that follow another job with `after`.

use std::collections::BTreeMap;

use super::admit_event;
use crate::{
    domain::{
        base::id::RunId,
        job::{
            Job,
            trigger::{
                after::{self, EndedRun, UpstreamEnd},
                event::TriggerEvent,
            },
        },
        run::{Origin, end::RunEnd},
    },
    store::{
        Result, StoreError,
        db::tx::Tx,
        tables::{
            jobs, runs,
            triggers::{
                inputs,
                upstreams::{self, CountedEnd},
            },
        },
    },
};

/// Tells each job that follows `job` of this end, and admits a run of those that now have all the ends that they wait
/// for. A follower that was only just removed from the config still counts, because the file may have been read while
/// it was half saved.
pub fn trigger_followers(tx: &Tx, job: &str, run: &RunId, run_end: &RunEnd, has_started: bool) -> Result<()> {
    for name in upstreams::followers_of(tx, job)? {
        let Some(follower) = jobs::find_readable(tx, &name)? else { continue };
        let Some(on) = follower.definition.after_on() else { continue };
        let is_listening = follower.accepts_events() && !follower.is_past_removal_grace(tx.now);
        match on.judge(run_end, has_started) {
            UpstreamEnd::Counts if is_listening => upstreams::set_counted_end(tx, &name, job, Some(run))?,
            UpstreamEnd::Revokes => upstreams::set_counted_end(tx, &name, job, None)?,
            UpstreamEnd::Counts | UpstreamEnd::Ignored => continue,
        }
        let counted = upstreams::counted_ends(tx, &name)?;
        if follower.definition.spec.upstreams().iter().all(|upstream| counted.contains_key(upstream)) {
            upstreams::clear_counted_ends(tx, &name)?;
            let input = Some(after::input_for(on, &load_ends(tx, &follower, &counted, (run, run_end))?));
            let event =
                TriggerEvent { job: name, origin: Origin::After, key: None, message: None, input, is_ping: false };
            admit_event(tx, &follower, &event)?;
        }
    }
    Ok(())
}

/// Loads the counted end of each job that `follower` follows, in the order of its list. `latest` is the run that has
/// just ended, which need not be read again.
fn load_ends<'a>(
    tx: &Tx,
    follower: &'a Job,
    counted: &'a BTreeMap<String, CountedEnd>,
    latest: (&RunId, &RunEnd),
) -> Result<Vec<EndedRun<'a>>> {
    let load = |job: &'a String| {
        let run = &counted[job].run;
        let end = match if run == latest.0 { Ok(latest.1.clone()) } else { runs::load_end(tx, run) } {
            Ok(end) => Some(end),
            // A run that was pruned or is damaged must not fail the end of another run.
            Err(StoreError::Refused(_) | StoreError::Broken(_)) => None,
            Err(error) => return Err(error),
        };
        Ok(EndedRun { job, run, end, via: inputs::job_chain_of(tx, run)? })
    };
    follower.definition.spec.upstreams().iter().map(load).collect()
}
