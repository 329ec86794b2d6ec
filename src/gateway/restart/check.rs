//! Has the new binary prove that it could take over, before the old one gives anything up.
//!
//! The old binary runs `tend serve --restart-check QUESTION`, and reads the answer from its stdout. The two are of
//! different versions, so a field may be added to either message only with a default.

use std::{
    collections::BTreeSet,
    env,
    net::SocketAddr,
    path::{self, Path},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{carryover, exec};
use crate::{
    api::RevokedTokens,
    config::{Config, Paths},
    domain::{
        base::{
            id::{GatewayId, RunId},
            problem::Problem,
            redaction::Redactor,
        },
        run::{command::DEFAULT_KILL_AFTER, journal::Exit},
    },
    gateway::{logging, server, storage},
    process::{HaltSignal, Launch, LaunchOptions, Program, Recorder},
    store::Store,
};

/// The limit on the check. It is longer than the timeouts of a path that hangs and of a database that does not answer.
const CHECK_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: usize = 256 * 1024;
const REFUSED: &str = "The restart is refused: the gateway would not come back.";

/// What the new binary needs to know about the running gateway.
#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    /// The version of the record that would be handed over, or `None` if the gateway drains first.
    pub record_version: Option<u32>,
    pub gateway: GatewayId,
    pub listen: Option<SocketAddr>,
    /// The patterns of `include` from which the running gateway has files.
    #[serde(default)]
    pub matched_patterns: Vec<String>,
}

/// The new binary's answer if it could take over.
#[derive(Serialize, Deserialize)]
pub struct Approval {
    /// The name that the new config gives the gateway.
    pub name: String,
}

/// Asks the binary at this program's path whether it could take over.
pub async fn ask(config: &Config, question: &Question) -> Result<Approval, Problem> {
    // The check runs in the root folder, because the gateway's user may be unable to enter the current one.
    let program = exec::program();
    let full_path = path::absolute(&program).ok().filter(|_| program.as_encoded_bytes().contains(&b'/'));
    let binary = full_path.unwrap_or_else(|| program.into()).to_string_lossy().into_owned();
    let question = serde_json::to_string(question).expect("a question is plain data");
    let from_env_file = BTreeSet::from_iter(exec::names_from_env_file());
    let own: Vec<_> = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect();
    let own = own.iter().filter(|(name, _)| !from_env_file.contains(name));
    let mut env: Vec<_> = own.map(|(name, value)| (name.as_str(), value.clone())).collect();
    env.push(("TEND_STATE_DIR", config.paths.state.clone().into()));
    // If the file existed and is now missing, it must not be read as an empty config.
    if config.has_file() || config.paths.config_required {
        env.push(("TEND_CONFIG", config.paths.config.clone().into()));
    }
    let launch = Launch {
        program: Program {
            mark: RunId::random().to_string(),
            arguments: &[binary.clone(), "serve".to_owned(), "--restart-check".to_owned(), question],
            cwd: Path::new("/"),
            env,
            secret_variables: &from_env_file,
            sandbox: None,
        },
        options: LaunchOptions {
            leaves_daemons: true,
            limit: CHECK_TIMEOUT,
            kill_after: DEFAULT_KILL_AFTER.to_std(),
            output: Recorder::for_result(MAX_ANSWER_BYTES, Redactor::default()),
            confinement: None,
        },
        stdin: None,
        merges_stderr: false,
    };
    let exit = launch.run(|_| async {}, &HaltSignal::default()).await;
    let exit = exit.map_err(|error| Problem::failed(error.cause).hint(REFUSED))?;
    let answer = serde_json::from_str(&exit.stdout).unwrap_or_else(|_| Err(no_answer(&binary, &exit)));
    answer.map_err(|problem| config.secrets.redactor.redact_data(problem))
}

fn no_answer(binary: &str, exit: &Exit) -> Problem {
    let how = exit.halt.map_or_else(|| exit.status(), |_| "it did not end in time".to_owned());
    Problem::failed(exit.with_stderr(&format!("{binary} does not say that it could take over ({how})"))).hint(REFUSED)
}

/// Answers the running gateway's `question` on stdout. Changes nothing.
pub async fn answer(paths: &Paths, question: &str) -> Result<(), Problem> {
    let question =
        serde_json::from_str(question).map_err(|error| Problem::invalid(format!("bad question: {error}")))?;
    println!("{}", serde_json::json!(examine(paths, question).await));
    Ok(())
}

/// Tries each step of a boot that can fail, as far as that is possible beside the running gateway.
async fn examine(paths: &Paths, question: Question) -> Result<Approval, Problem> {
    let Question { record_version, gateway, listen, matched_patterns } = question;
    record_version.map_or(Ok(()), carryover::check_version)?;
    let refused = |problem: Problem| problem.hint(REFUSED);
    logging::settings().map_err(refused)?;
    let mut config = Config::load(paths).map_err(refused)?;
    config.includes.check_against(&matched_patterns).map_err(refused)?;
    RevokedTokens::load(paths.revoked_tokens())?;
    // The running gateway still holds its own port, so only another one can be tried.
    if let Some(address) = config.gateway.listen {
        let is_own_port = listen.is_some_and(|own| own.port() == address.port());
        server::bind(if is_own_port { SocketAddr::new(address.ip(), 0) } else { address }).await?;
    }
    let (database, name) = (config.database.as_ref(), config.gateway.name());
    storage::check(paths, database).await?;
    Store::check_takeover(paths, database, gateway, name.clone()).await?;
    Ok(Approval { name })
}
