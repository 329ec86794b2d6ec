//! Carries a run through a restart in the middle of a command, and finishes that command's step afterwards.

use std::{convert::Infallible, time::Duration};

use futures_util::{FutureExt, future::OptionFuture};
use serde::{Deserialize, Serialize};

use super::command::record_command;
use crate::{
    config::Config,
    domain::{
        base::id::RunId,
        run::{journal::StepAction, open_run::OpenRun},
    },
    goals,
    process::{HaltSignal, RunningCommand},
    store::{Journal, Stop},
    tools::{self, SteeringGuard},
};

/// What the next binary needs, apart from the journal, to go on with a run's attempt.
#[derive(Serialize, Deserialize)]
pub struct CarriedRun {
    pub id: RunId,
    pub attempt: i64,
    /// How much of the run's timeout is used up.
    pub worked: Duration,
    pub(super) command: Box<RunningCommand>,
}

/// A carried run whose attempt now belongs to this gateway.
pub struct AdoptedRun {
    pub run: OpenRun,
    pub(super) worked: Duration,
    pub(super) step: AdoptedStep,
}

/// The last step of an adopted run, whose command is still running or has exited during the restart.
pub(super) struct AdoptedStep {
    command: Box<RunningCommand>,
    guard: Option<SteeringGuard>,
}

impl CarriedRun {
    /// Joins the command to its stored `run`, and resumes its guard on the steering files if it had one.
    pub async fn adopt(self, run: OpenRun, config: &Config) -> AdoptedRun {
        let workspace = self.command.options.confinement.as_ref().and_then(|it| it.guarded_workspace.as_ref());
        let guard = OptionFuture::from(workspace.map(|workspace| SteeringGuard::resume(config, workspace))).await;
        // After an error the baseline stays on the disk, so the next turn in that workspace undoes the changes.
        let warn = |error: &_| tracing::warn!(%error, "cannot go on guarding the workspace of {}: {error}", run.id);
        let guard = guard.and_then(|guard| guard.inspect_err(warn).ok());
        AdoptedRun { run, worked: self.worked, step: AdoptedStep { command: self.command, guard } }
    }
}

impl AdoptedStep {
    /// Waits for the command, and records its exit as the code that began the step would have. Nothing here depends on
    /// the config, which may no longer have the run's job or agent.
    pub async fn finish(self, journal: &mut Journal, halt: &HaltSignal) -> Result<(), Stop> {
        let Self { command, guard } = self;
        let (output, confinement) = (command.options.output.clone(), command.options.confinement.clone());
        journal.redactor.extend(output.redactor());
        let Ok(mut exit) = tools::record_output(journal, &output, command.finish(halt).map(Ok::<_, Infallible>)).await;
        if let Some(confinement) = confinement {
            tools::clean_up_after(confinement, Some(&mut exit)).await;
        }
        let undone = OptionFuture::from(guard.map(|guard| guard.end(journal))).await.flatten();
        match journal.run.steps.last().map(|step| step.action.clone()) {
            Some(StepAction::Tool(_)) => tools::record_exec(journal, &exit, undone).await,
            Some(StepAction::Check { command }) => goals::record_check(journal, &command, Ok(exit)).await,
            _ => record_command(journal, Ok(exit)).await,
        }
    }
}
