//! Appends a line about a completed goal to its agent's `MEMORY.md`.

use std::io::{self, ErrorKind};

use crate::{
    config::Config,
    domain::{
        agent::tool::EffectClass,
        run::{
            end::{Reason, RunEnd},
            journal::{StepAction, StepResult},
            plan::Memo,
        },
    },
    probe,
    store::{Journal, Stop},
    tools::{Workspace, undo_interrupted_work_for_agent},
};

const MEMORY: &str = "MEMORY.md";
/// How much of the end of the file is searched for the line, in case an earlier attempt has already written it.
const TAIL_BYTES: u64 = 64 * 1024;

pub async fn write_memo(journal: &mut Journal, Memo { agent, text }: &Memo, config: &Config) -> Result<RunEnd, Stop> {
    if journal.run.finished_step_count() == 0 {
        let undone = undo_interrupted_work_for_agent(&journal.store, config, agent, None).await;
        undone.map_err(|error| journal.cannot_start(error))?;
        journal.begin_step(StepAction::Memo, EffectClass::Idempotent).await?;
        let line = journal.redactor.redact_text(text);
        let append = move |workspace: &Workspace| {
            append(workspace, &line).map(|()| line).map_err(|error| format!("{MEMORY}: {error}"))
        };
        let written = async { Workspace::for_agent(config, agent, None, None).await?.run(append).await? }.await;
        probe::crash_point("after", "tool");
        journal.finish_step(written.map_or_else(StepResult::Error, StepResult::Output), Vec::new()).await?;
    }
    let error = journal.run.steps.last().and_then(|step| step.result.as_ref()?.error());
    Ok(error.map_or_else(|| RunEnd::succeeded(None), |error| RunEnd::failed(Reason::CannotStart, error)))
}

fn append(workspace: &Workspace, line: &str) -> io::Result<()> {
    let tail = match workspace.read(MEMORY, 0, 0) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        found => workspace.read(MEMORY, found?.1.saturating_sub(TAIL_BYTES), usize::MAX)?.0,
    };
    match String::from_utf8_lossy(&tail) {
        tail if tail.contains(line) => Ok(()),
        tail if tail.is_empty() || tail.ends_with('\n') => workspace.append(MEMORY, &format!("{line}\n")),
        _ => workspace.append(MEMORY, &format!("\n{line}\n")),
    }
}
