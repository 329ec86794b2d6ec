//! Tries the checks of a new goal in its sandbox, so that the owner learns what they lack before the budget is spent.

use std::{path::Path, time::Duration};

use crate::{
    calendar::TimeDelta,
    clock::Stopwatch,
    config::Config,
    domain::{
        base::{
            problem::{BadKey, Problem},
            secret::Secret,
            text::one_line_excerpt,
        },
        goal::Goal,
        job::spec::CommandLine,
        run::journal::Exit,
    },
    tools::{SandboxedCommand, Workspace},
};

const PREFLIGHT_SCRIPT: &str = include_str!("trial.sh");
/// How long one check is tried. A person is waiting, and what a check lacks mostly shows at its start.
const TRIAL_TIMEOUT: TimeDelta = TimeDelta::seconds(15);
/// No further check is tried once the trial has taken this long.
const MAX_TRIAL_TIME: Duration = Duration::from_secs(45);

/// The trial of one goal's checks.
pub struct Trial<'a> {
    pub config: &'a Config,
    pub goal: &'a Goal,
    pub stored_secrets: &'a [Secret],
}

impl Trial<'_> {
    /// Rejects the goal if its folder is unusable or one of its checks could never start. With `runs_checks`, it then
    /// runs each check, and returns a warning for each thing that one lacks. A lack is read from a check's output and
    /// may be misread, so it does not reject the goal.
    pub async fn run(&self, runs_checks: bool) -> Result<Vec<String>, Problem> {
        let Goal { agent, workspace, checks, .. } = self.goal;
        let workspace = Workspace::for_agent(self.config, agent, workspace.as_deref(), None).await;
        let workspace = workspace.map_err(String::from).map_err(BadKey::at("cwd"))?;
        for check in checks {
            self.require_startable(workspace.root(), &check.command).await?;
        }
        let (mut warnings, age) = (Vec::new(), Stopwatch::start());
        for check in checks.iter().filter(|_| runs_checks) {
            let findings = match age.elapsed() < MAX_TRIAL_TIME {
                true => self.try_check(workspace.root(), &check.command).await,
                false => vec!["It was not tried, because the checks before it took too long.".to_owned()],
            };
            let check = one_line_excerpt(&check.command);
            warnings.extend(findings.iter().map(|finding| format!("the check {check:?}: {finding}")));
        }
        Ok(warnings)
    }

    async fn require_startable(&self, folder: &Path, check: &str) -> Result<(), Problem> {
        let arguments = ["/bin/sh", "-c", PREFLIGHT_SCRIPT, "sh", check, program_of(check)].map(str::to_owned);
        let cause = match self.execute(folder, &arguments).await {
            Ok(Exit { code: Some(0), .. }) => return Ok(()),
            Ok(exit) => one_line_excerpt(exit.stderr.lines().next().unwrap_or_default()),
            Err(error) => error,
        };
        let problem = Problem::invalid(format!("the check {:?} cannot be started: {cause}", one_line_excerpt(check)));
        Err(problem.with_key("checks").hint(format!(
            "It runs in {}. Under [agents.{}], `env` can set its PATH, and `readable` opens a program's folder.",
            folder.display(),
            self.goal.agent
        )))
    }

    /// Returns what the check lacks. One that simply fails lacks nothing, because the work is not done yet.
    async fn try_check(&self, folder: &Path, check: &str) -> Vec<String> {
        let exit = match self.execute(folder, &CommandLine::Shell(check.to_owned()).arguments()).await {
            Ok(Exit { code: Some(0), halt: None, .. }) => return Vec::new(),
            Ok(exit) => exit,
            Err(error) => return vec![error],
        };
        let seconds = TRIAL_TIMEOUT.to_std().as_secs();
        let cut_short = exit.halt.map(|_| format!("It was stopped after {seconds} s, so only its start was tried."));
        exit.notes().map(str::to_owned).chain(cut_short).collect()
    }

    async fn execute(&self, workspace: &Path, arguments: &[String]) -> Result<Exit, String> {
        let (config, agent, limit) = (self.config, &self.goal.agent, TRIAL_TIMEOUT);
        SandboxedCommand { config, agent, workspace, arguments, limit, guards_steering: false }
            .run(self.stored_secrets)
            .await
    }
}

/// Returns the program that `command` runs, which is its first word after any variable assignments. Returns an empty
/// string if only a shell could work that out.
fn program_of(command: &str) -> &str {
    let is_plain = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "_./+-=:".contains(c));
    let mut words = command.split([';', '|', '&', '<', '>', '\n']).next().unwrap_or_default().split_whitespace();
    let first = words.find(|word| !is_plain(word) || !word.contains('=') || word.starts_with("PATH="));
    first.filter(|word| is_plain(word) && !word.contains('=')).unwrap_or_default()
}
