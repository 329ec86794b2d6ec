//! Undoes what a command or an outside agent has changed in the files that steer later turns, where its turn may not
//! change them.
//!
//! Landlock cannot close one file in a folder that is open for writing, and an outside agent has no sandbox. So the
//! files are read before and compared afterwards. The changed version is kept, since the owner may have made it.

use std::{path::Path, sync::Arc};

use super::{Workspace, steering_baseline, workspace::OWN_FOLDER};
use crate::{
    blocking, clock,
    config::Config,
    domain::{
        base::start_error::StartError,
        effect::Effect,
        notice::{Audience, Notice},
    },
    store::{self, Journal, Store},
};

/// Does `work`, and then undoes its changes and tells the owner of them. The text says what was undone.
pub async fn guard_steering<T>(
    journal: &Journal,
    config: &Config,
    root: &Path,
    work: impl Future<Output = T>,
) -> Result<(T, Option<String>), StartError> {
    let guard = SteeringGuard::begin(config, root).await?;
    let done = work.await;
    Ok((done, guard.end(journal).await))
}

/// Undoes the changes of guarded work that was cut short. Its children must have been ended.
pub async fn undo_interrupted_work(store: &Store, config: &Config) -> store::Result<()> {
    let copies = config.places.steering_baselines();
    let abandoned = blocking::run(&config.places.state, move || steering_baseline::abandoned(&copies)).await;
    for baseline in abandoned.unwrap_or_default() {
        let root = baseline.root.clone();
        let aside = format!("interrupted-{}", clock::now().seconds());
        if let Some(Undone { remark, advice }) = undo(&root, Arc::new(baseline.into()), &aside).await {
            store
                .send_notice(Notice::new(Audience::Owner, format!("After an interruption: {remark}. {advice}")))
                .await?;
        }
    }
    Ok(())
}

pub struct SteeringGuard {
    root: Arc<Path>,
    baseline: steering_baseline::Shared,
}

impl SteeringGuard {
    pub async fn begin(config: &Config, root: &Path) -> Result<Self, StartError> {
        let (own_root, copies) = (Arc::from(root), config.places.steering_baselines());
        let begin = move || {
            let baseline = steering_baseline::take(&Workspace::open(&own_root)?, &copies);
            let baseline =
                baseline.map_err(|error| StartError::io("cannot guard the files that steer the agent", error))?;
            Ok(Self { root: own_root, baseline })
        };
        blocking::run(root, begin).await?
    }

    /// Undoes the changes and tells the owner. The text says what was undone.
    pub async fn end(self, journal: &Journal) -> Option<String> {
        let run = &journal.run;
        let Undone { remark, advice } =
            undo(&self.root, self.baseline, &format!("{}-{}", run.id, run.steps.len())).await?;
        let text = format!("In {}: {remark}. {advice}", run.id);
        tracing::warn!("{text}");
        let notice = Notice { job: run.job.clone(), run: Some(run.id.clone()), ..Notice::new(Audience::Owner, text) };
        if let Err(error) = journal.note(vec![Effect::Notify(notice)]).await {
            tracing::warn!("cannot tell the owner of that: {error}");
        }
        Some(remark)
    }
}

struct Undone {
    remark: String,
    advice: String,
}

/// `None` where nothing had been changed. The changed versions are kept under the name `label`.
async fn undo(root: &Path, baseline: steering_baseline::Shared, label: &str) -> Option<Undone> {
    let (own_root, aside) = (root.to_owned(), format!("{OWN_FOLDER}/undone/{label}"));
    let kept_in = root.join(&aside);
    let restore = move || Ok(steering_baseline::restore(&Workspace::open(&own_root)?, baseline, &aside)?);
    let restored: Result<_, StartError> = async { blocking::run(root, restore).await? }.await;
    Some(match restored {
        Ok(names) if names.is_empty() => return None,
        Ok(names) => Undone {
            remark: format!(
                "Tend has undone a change to {}, since this work may not steer later turns",
                names.join(", ")
            ),
            advice: format!("If you want that change, take it from {}.", kept_in.display()),
        },
        Err(error) => Undone {
            remark: format!("Tend cannot tell that the files which steer later turns are unchanged: {}", error.cause),
            advice: format!("Look at AGENTS.md, MEMORY.md and the skills in {}.", root.display()),
        },
    })
}
