//! Undoes what a command or an outside agent has changed in the files that steer later turns, where its turn may not
//! change them.
//!
//! Landlock cannot close one file in a folder that is open for writing, and an outside agent has no sandbox. So the
//! files are read before and compared afterwards. The changed version is kept, since the owner may have made it.

use std::{
    io,
    path::{Path, PathBuf},
    thread,
};

use super::{
    Workspace,
    steering_baseline::{self, Hold},
    workspace::OWN_FOLDER,
};
use crate::{
    blocking, clock,
    config::Config,
    domain::{
        base::start_error::StartError,
        effect::Effect,
        notice::{Audience, Notice},
    },
    store::{Journal, Store},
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

/// Undoes the changes of guarded work that was cut short, in the workspaces that `is_wanted`. That work's children must
/// have been ended. After an error the changes may still stand, and a later call tries again.
pub async fn undo_interrupted_work(
    store: &Store,
    config: &Config,
    is_wanted: impl Fn(&Path) -> bool,
) -> Result<(), StartError> {
    let copies = config.places.steering_baselines();
    let roots = blocking::run(&config.places.state, move || steering_baseline::abandoned(&copies)).await??;
    let mut outcome = Ok(());
    for root in roots.iter().filter(|root| is_wanted(root)) {
        let (label, copies) = (format!("interrupted-{}", clock::now().seconds()), config.places.steering_baselines());
        let restore =
            move |workspace: &Workspace, aside: &str| steering_baseline::restore_abandoned(workspace, &copies, aside);
        match undo(root, &label, restore).await {
            Ok(None) => {}
            Ok(Some(Undone { remark, advice })) => {
                let text = format!("After an interruption: {remark}. {advice}");
                tracing::warn!("{text}");
                if let Err(error) = store.send_notice(Notice::new(Audience::Owner, text)).await {
                    tracing::warn!("cannot tell the owner of that: {error}");
                }
            }
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// As `undo_interrupted_work`, before `agent` reads or writes the files that steer it. `chosen` is a goal's own folder.
pub async fn undo_interrupted_work_of(
    store: &Store,
    config: &Config,
    agent: &str,
    chosen: Option<&Path>,
) -> Result<(), StartError> {
    let folders = [config.agents.get(agent).map(|agent| agent.workspace.as_path()), chosen];
    let overlaps = |root: &Path| folders.iter().flatten().any(|own| own.starts_with(root) || root.starts_with(own));
    undo_interrupted_work(store, config, overlaps).await
}

pub struct SteeringGuard {
    root: PathBuf,
    hold: Hold,
}

impl SteeringGuard {
    pub async fn begin(config: &Config, root: &Path) -> Result<Self, StartError> {
        let (own_root, copies) = (root.to_owned(), config.places.steering_baselines());
        let take = move || {
            let workspace = Workspace::open(&own_root)?;
            let hold = steering_baseline::take(&workspace, &copies);
            let hold = hold.map_err(|error| StartError::io("cannot guard the files that steer the agent", error))?;
            Ok::<_, StartError>(Unclaimed(Some((workspace, hold))))
        };
        let (_, hold) = blocking::run(root, take).await??.0.take().expect("a hold is claimed once");
        Ok(Self { root: root.to_owned(), hold })
    }

    /// Undoes the changes and tells the owner. The text says what was undone.
    pub async fn end(self, journal: &Journal) -> Option<String> {
        let (run, Self { root, hold }) = (&journal.run, self);
        let restore = |workspace: &Workspace, aside: &str| steering_baseline::restore(workspace, hold, aside);
        let undone = undo(&root, &format!("{}-{}", run.id, run.steps.len()), restore).await;
        let Undone { remark, advice } = undone.unwrap_or_else(|error| {
            let advice = format!("It tries again before the next turn in {}.", root.display());
            Some(Undone { remark: error.cause, advice })
        })?;
        let text = format!("In {}: {remark}. {advice}", run.id);
        tracing::warn!("{text}");
        let notice = Notice { job: run.job.clone(), run: Some(run.id.clone()), ..Notice::new(Audience::Owner, text) };
        if let Err(error) = journal.note(vec![Effect::Notify(notice)]).await {
            tracing::warn!("cannot tell the owner of that: {error}");
        }
        Some(remark)
    }
}

/// A hold on its way to its caller. It is released if the caller has stopped waiting, since no work then begins.
struct Unclaimed(Option<(Workspace, Hold)>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some((workspace, hold)) = self.0.take() {
            // This may be the event loop, which must not wait on the disk.
            thread::Builder::new().spawn(move || steering_baseline::release(&workspace, hold)).ok();
        }
    }
}

struct Undone {
    remark: String,
    advice: String,
}

/// `None` where nothing had been changed. The changed versions are kept under the name `label`. An error is one that
/// may pass, and the baseline is then kept.
async fn undo(
    root: &Path,
    label: &str,
    restore: impl FnOnce(&Workspace, &str) -> io::Result<Vec<String>> + Send + 'static,
) -> Result<Option<Undone>, StartError> {
    const UNSURE: &str = "Tend cannot tell that the files which steer later turns are unchanged";
    let (own_root, aside) = (root.to_owned(), format!("{OWN_FOLDER}/undone/{label}"));
    let kept_in = root.join(&aside);
    let restore = move || Workspace::open(&own_root).map(|workspace| restore(&workspace, &aside));
    let restored = blocking::run(root, restore).await.map_err(|error| StartError::io(UNSURE, error))??;
    Ok(Some(match restored {
        Ok(names) if names.is_empty() => return Ok(None),
        Ok(names) => Undone {
            remark: format!(
                "Tend has undone a change to {}, since this work may not steer later turns",
                names.join(", ")
            ),
            advice: format!("If you want that change, take it from {}.", kept_in.display()),
        },
        Err(error) if steering_baseline::is_lasting(&error) => Undone {
            remark: format!("{UNSURE}: {error}"),
            advice: format!("Look at AGENTS.md, MEMORY.md and the skills in {}.", root.display()),
        },
        Err(error) => return Err(StartError::io(UNSURE, error)),
    }))
}
