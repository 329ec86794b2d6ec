//! Runs a job's commands, which are its gate and the tries of its `run` payload. Each execution is one step.

use std::{ffi::OsString, time::Duration};

use crate::{
    agent::RunContext,
    calendar::Timestamp,
    config::Config,
    domain::{
        agent::tool::EffectClass,
        base::secret::Secret,
        run::{
            command::{Command, CommandStep},
            end::RunEnd,
            gate::{self, Gate},
            journal::{Exit, HaltReason, StepAction, StepResult},
            open_run::OpenRun,
            parking::ParkReason,
            plan::EXEC_TIMEOUT,
            start_error::StartError,
        },
    },
    process::{Launch, LaunchOptions, Program, Recorder, halted_before_start},
    store::{Journal, Stop},
    tools::{SandboxedCommand, record_output},
};

/// How much of a command's stdout its result holds, and separately of its stderr.
const OUTPUT_BYTES: usize = 1024 * 1024;

pub struct Commands<'a>(pub RunContext<'a>);

impl Commands<'_> {
    /// Runs the gate until it decides. `Ok` means that the run may continue to its payload.
    pub async fn run_gate(&self, journal: &mut Journal, gate: &Gate) -> Result<(), Stop> {
        loop {
            match gate.next(&journal.run) {
                gate::GateStep::Proceed => return Ok(()),
                gate::GateStep::End(run_end) => return Err(run_end.into()),
                gate::GateStep::RetryAfter(wait) => return Err(Stop::Parked(ParkReason::Retry(wait))),
                gate::GateStep::RunGate => {
                    let action = StepAction::Gate { arguments: gate.command.arguments.clone() };
                    self.step(journal, action, &gate.command, gate::TIMEOUT.to_std()).await?;
                }
            }
        }
    }

    /// Runs the command and its retries, and returns how the run ends.
    pub async fn run(&self, journal: &mut Journal, command: &Command) -> Result<RunEnd, Stop> {
        loop {
            match command.next(&journal.run) {
                CommandStep::End(run_end) => return Ok(run_end),
                CommandStep::RetryAfter(wait) => return Err(Stop::Parked(ParkReason::Retry(wait))),
                CommandStep::Run => {
                    let action = StepAction::Command { arguments: command.arguments.clone() };
                    self.step(journal, action, command, Duration::MAX).await?;
                }
            }
        }
    }

    async fn step(
        &self,
        journal: &mut Journal,
        action: StepAction,
        command: &Command,
        limit: Duration,
    ) -> Result<(), Stop> {
        let RunContext { config, halt, bus, .. } = self.0;
        let effect = if command.idempotent { EffectClass::Idempotent } else { EffectClass::External };
        if let Some(why) = halt.raised() {
            return Err(Stop::Halted(why));
        } else if bus.phase().parks_before(effect) {
            return Err(Stop::Parked(ParkReason::Restart));
        }
        let ended = if let Command { agent: Some(agent), cwd, arguments, .. } = command {
            journal.begin_step(action, effect).await?;
            let (limit, guards_steering) = (EXEC_TIMEOUT, journal.run.plan.guards_steering);
            let confined = SandboxedCommand { config, agent, workspace: cwd, arguments, limit, guards_steering };
            confined.run_as_step(journal, halt).await.map(|(exit, _)| exit)
        } else {
            let stored_secrets = journal.store.secrets_of_stored_jobs().await?;
            journal.begin_step(action, effect).await?;
            self.launch(journal, command, &stored_secrets, limit).await
        };
        record_command(journal, ended).await
    }

    /// Runs a command without a sandbox. The secrets that are read for it are added to the journal's redactor.
    async fn launch(
        &self,
        journal: &mut Journal,
        command: &Command,
        stored_secrets: &[Secret],
        limit: Duration,
    ) -> Result<Exit, StartError> {
        let RunContext { config, halt, .. } = self.0;
        let environment = match halt.before_spawn(config.job_environment(&command.env, stored_secrets)).await {
            Ok(environment) => environment?,
            Err(why) => return Ok(halted_before_start(why, "the files in its `env`")),
        };
        journal.redactor.extend(&environment.redactor);
        let program = Program {
            mark: journal.run.id.to_string(),
            arguments: &command.arguments,
            cwd: &command.cwd,
            env: environment.exposed().chain(RunVariables::of(&journal.run).list(config)).collect(),
            secret_variables: &config.secrets.variables,
            sandbox: None,
        };
        let output = Recorder::for_step(OUTPUT_BYTES, journal.redactor.clone());
        let (kill_after, stdin) = (command.grace(), journal.run.current_input().map(|input| input.text));
        let options =
            LaunchOptions { leaves_daemons: true, limit, kill_after, output: output.clone(), confinement: None };
        let running = Launch { program, options, stdin, merges_stderr: command.merges_stderr }
            .run(|child| journal.record_child(child), halt);
        record_output(journal, &output, running).await
    }
}

/// Finishes the step of a gate or a command. The step of a command that a shutdown has ended stays unfinished.
pub async fn record_command(journal: &mut Journal, ended: Result<Exit, StartError>) -> Result<(), Stop> {
    let result = match ended {
        Err(StartError { cause, is_shortage: true }) => StepResult::Busy { error: cause, retry_after: None },
        Err(StartError { cause, .. }) => StepResult::Error(cause),
        Ok(Exit { halt: Some(HaltReason::Shutdown), .. }) => return Err(Stop::Halted(HaltReason::Shutdown)),
        Ok(exit) => StepResult::Exit(exit),
    };
    Ok(journal.finish_step(result, Vec::new()).await?)
}

/// The facts about its run that a job's command gets in `TEND_` variables.
pub struct RunVariables<'a> {
    pub job: &'a str,
    pub due_at: Option<Timestamp>,
    pub last_success_due_at: Option<Timestamp>,
    pub idempotency_key: String,
}

impl<'a> RunVariables<'a> {
    fn of(run: &'a OpenRun) -> Self {
        Self {
            job: run.job.as_deref().unwrap_or_default(),
            due_at: run.due_at,
            last_success_due_at: run.last_success_due_at,
            idempotency_key: run.idempotency_key(),
        }
    }

    pub fn list(&self, config: &Config) -> [(&'static str, OsString); 5] {
        let time = |at: Option<Timestamp>| at.map(|at| at.to_string()).unwrap_or_default().into();
        [
            ("TEND_JOB", self.job.into()),
            ("TEND_DUE_AT", time(self.due_at)),
            ("TEND_LAST_SUCCESS_AT", time(self.last_success_due_at)),
            ("TEND_IDEMPOTENCY_KEY", self.idempotency_key.clone().into()),
            // This variable lets a script's own `tend send` find this gateway.
            ("TEND_STATE_DIR", config.paths.state.clone().into()),
        ]
    }
}
