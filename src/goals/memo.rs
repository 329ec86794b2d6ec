//! Appends a line about a completed goal to its agent's `MEMORY.md`, or to the day's note if that file cannot take it.

use crate::{
    calendar::Day,
    config::Config,
    domain::{
        agent::{
            prompt_files::{self, MEMORY},
            tool::EffectClass,
        },
        run::{
            end::{Reason, RunEnd},
            journal::{StepAction, StepResult},
            plan::Memo,
        },
    },
    probe,
    store::{Journal, Stop},
    tools::{Workspace, append_note, has_lines, read_tail, undo_interrupted_work_for_agent},
};

pub async fn write_memo(journal: &mut Journal, Memo { agent, text }: &Memo, config: &Config) -> Result<RunEnd, Stop> {
    if journal.run.finished_step_count() == 0 {
        let undone = undo_interrupted_work_for_agent(&journal.store, config, agent, None).await;
        undone.map_err(|error| journal.cannot_start(error))?;
        journal.begin_step(StepAction::Memo, EffectClass::Idempotent).await?;
        let line = journal.redactor.redact_text(text);
        // The first attempt decides the day, so that a later one finds the line.
        let note = prompt_files::daily_note(Day::of(journal.run.steps[0].started_at, &config.catalog.zone).date);
        let append = move |workspace: &Workspace| append(workspace, &line, &note).map(|()| line);
        let written = async { Workspace::for_agent(config, agent, None, None).await?.run(append).await? }.await;
        probe::crash_point("after", "tool");
        journal.finish_step(written.map_or_else(StepResult::Error, StepResult::Output), Vec::new()).await?;
    }
    let error = journal.run.steps.last().and_then(|step| step.result.as_ref()?.error());
    Ok(error.map_or_else(|| RunEnd::succeeded(None), |error| RunEnd::failed(Reason::CannotStart, error)))
}

fn append(workspace: &Workspace, line: &str, note: &str) -> Result<(), String> {
    let takes_line =
        |memory: String| has_lines(&memory, line) || !prompt_files::is_over_limit(&format!("{memory}\n{line}"));
    let append_to = |path| append_note(workspace, path, line, false, true);
    match read_tail(workspace, MEMORY).is_ok_and(takes_line) && append_to(MEMORY).is_ok() {
        true => Ok(()),
        false => append_to(note).map_err(|error| format!("{note}: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_line_is_written_once_and_goes_to_the_note_if_the_memory_cannot_take_it() {
        let full = "x".repeat(prompt_files::MAX_FILE_CHARS);
        for (path, text, expected) in [
            (MEMORY, "Tea.", ["Tea.\n- done\n", ""]),
            (MEMORY, &full, [&full, "- done\n"]),
            ("MEMORY.md/inside", "", ["", "- done\n"]),
        ] {
            let root = tempfile::tempdir().unwrap();
            let workspace = Workspace::open(root.path()).unwrap();
            workspace.replace(path, text.as_bytes()).unwrap();
            (0..2).for_each(|_| append(&workspace, "- done", "memory/day.md").unwrap());
            let read = |name| fs::read_to_string(root.path().join(name)).unwrap_or_default();
            assert_eq!([MEMORY, "memory/day.md"].map(read), expected);
        }
    }
}
