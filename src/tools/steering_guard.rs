//! Undoes the changes that a command or an outside agent makes to the steering files, which influence later turns, if
//! its turn may not change them.
//!
//! Landlock cannot protect one file in a writable folder, and an outside agent has no sandbox. The files are therefore
//! read beforehand and compared afterwards. The changed version is kept, because the owner may have made it.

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
        effect::Effect,
        message::notice::{Audience, Notice},
        run::start_error::StartError,
    },
    store::{Journal, Store},
};

/// Undoes the changes of interrupted guarded work in the workspaces that `is_wanted` selects. That work's children must
/// already have been terminated. After an error the changes may remain, and a later call tries again.
pub async fn undo_interrupted_work(
    store: &Store,
    config: &Config,
    is_wanted: impl Fn(&Path) -> bool,
) -> Result<(), StartError> {
    let copies = config.paths.steering_baselines();
    let roots = blocking::run(&config.paths.state, move || steering_baseline::abandoned(&copies)).await??;
    let mut outcome = Ok(());
    for root in roots.iter().filter(|root| is_wanted(root)) {
        let (label, copies) = (format!("interrupted-{}", clock::now().seconds()), config.paths.steering_baselines());
        let restore = move |workspace: &Workspace, backup_folder: &str| {
            steering_baseline::restore_abandoned(workspace, &copies, backup_folder)
        };
        match undo(root, &label, restore).await {
            Ok(None) => {}
            Ok(Some(Undone { remark, advice })) => {
                let text = format!("After an interruption: {remark}. {advice}");
                tracing::warn!("{text}");
                if let Err(error) = store.send_notice(Notice::new(Audience::Owner, text)).await {
                    tracing::warn!(%error, "cannot tell the owner of that: {error}");
                }
            }
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// Undoes interrupted work in the folders of `agent`, and must run before the agent reads or writes its steering files.
/// `chosen` is the folder that a goal has chosen, if any.
pub async fn undo_interrupted_work_for_agent(
    store: &Store,
    config: &Config,
    agent: &str,
    chosen: Option<&Path>,
) -> Result<(), StartError> {
    let folders = [config.agents.get(agent).map(|agent| agent.workspace.as_path()), chosen];
    let overlaps = |root: &Path| folders.iter().flatten().any(|own| own.starts_with(root) || root.starts_with(own));
    undo_interrupted_work(store, config, overlaps).await
}

/// A hold on a workspace's baseline that lasts while guarded work runs.
pub struct SteeringGuard {
    root: PathBuf,
    hold: Hold,
}

impl SteeringGuard {
    pub async fn begin(config: &Config, root: &Path) -> Result<Self, StartError> {
        let (own_root, copies) = (root.to_owned(), config.paths.steering_baselines());
        let take = move || {
            let workspace = Workspace::open(&own_root)?;
            let hold = steering_baseline::take(&workspace, &copies);
            let hold = hold.map_err(|error| StartError::io("cannot guard the files that steer the agent", error))?;
            Ok::<_, StartError>(UnclaimedHold(Some((workspace, hold))))
        };
        let (_, hold) = blocking::run(root, take).await??.0.take().expect("a hold is claimed once");
        Ok(Self { root: root.to_owned(), hold })
    }

    /// Resumes the guard of a command that a restart has carried over. This must come before any call of
    /// `undo_interrupted_work`, which would take the command's baseline to be abandoned and discard it.
    pub async fn resume(config: &Config, root: &Path) -> io::Result<Self> {
        let (own_root, copies) = (root.to_owned(), config.paths.steering_baselines());
        let hold =
            blocking::run(&config.paths.state, move || steering_baseline::take_again(&own_root, &copies)).await??;
        Ok(Self { root: root.to_owned(), hold })
    }

    /// Undoes the changes and notifies the owner. Returns a description of what was undone.
    pub async fn end(self, journal: &Journal) -> Option<String> {
        let (run, Self { root, hold }) = (&journal.run, self);
        let restore =
            |workspace: &Workspace, backup_folder: &str| steering_baseline::restore(workspace, hold, backup_folder);
        let undone = undo(&root, &format!("{}-{}", run.id, run.steps.len()), restore).await;
        let Undone { remark, advice } = undone.unwrap_or_else(|error| {
            let advice = format!("It tries again before the next turn in {}.", root.display());
            Some(Undone { remark: error.cause, advice })
        })?;
        let text = format!("In {}: {remark}. {advice}", run.id);
        tracing::warn!("{text}");
        let notice = Notice { job: run.job.clone(), run: Some(run.id.clone()), ..Notice::new(Audience::Owner, text) };
        if let Err(error) = journal.apply_effects(vec![Effect::Notify(notice)]).await {
            tracing::warn!(%error, "cannot tell the owner of that: {error}");
        }
        Some(remark)
    }
}

/// A hold that its caller has not received yet. It is released if the caller stops waiting, as no work begins then.
struct UnclaimedHold(Option<(Workspace, Hold)>);

impl Drop for UnclaimedHold {
    fn drop(&mut self) {
        if let Some((workspace, hold)) = self.0.take() {
            // This may run on the event loop, which must not block on the disk.
            thread::Builder::new().spawn(move || steering_baseline::release(&workspace, hold)).ok();
        }
    }
}

struct Undone {
    remark: String,
    advice: String,
}

/// Runs `restore` off the event loop and describes the result, or returns `None` if nothing had changed. The changed
/// versions are kept in a folder named `label`. An error is transient, and the baseline is then kept.
async fn undo(
    root: &Path,
    label: &str,
    restore: impl FnOnce(&Workspace, &str) -> io::Result<Vec<String>> + Send + 'static,
) -> Result<Option<Undone>, StartError> {
    const UNSURE: &str = "Tend cannot tell that the files which steer later turns are unchanged";
    let (own_root, backup_folder) = (root.to_owned(), format!("{OWN_FOLDER}/undone/{label}"));
    let kept_in = root.join(&backup_folder);
    let restore = move || {
        Workspace::open(&own_root).map(|workspace| {
            // An edit must not read a file before it is restored and write it afterwards. Guarded work can make the
            // lock fail, which must not save its changes.
            let _lock = workspace.lock();
            restore(&workspace, &backup_folder)
        })
    };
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
        Err(error) if steering_baseline::is_permanent(&error) => Undone {
            remark: format!("{UNSURE}: {error}"),
            advice: format!(
                "Look at AGENTS.md, MEMORY.md, the other steering files and the skills in {}.",
                root.display()
            ),
        },
        Err(error) => return Err(StartError::io(UNSURE, error)),
    }))
}
