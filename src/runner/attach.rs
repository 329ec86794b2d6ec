//! Reads the files that a job names in `attach`, once its run has succeeded.

use std::{fs, path::Path};

use crate::{
    blocking,
    config::Config,
    domain::{
        base::redaction::Redactor,
        message::attachment::File,
        run::{end::RunEnd, plan::Plan},
    },
    tools::Workspace,
};

/// Returns `run_end` with the plan's files. A file that cannot be read is left out, and the message says so.
pub async fn with_files(mut run_end: RunEnd, plan: &Plan, config: &Config, redactor: &Redactor) -> RunEnd {
    if !run_end.is_deliverable() || plan.route.is_none() {
        return run_end;
    }
    for path in &plan.attach {
        let name = path.file_name().unwrap_or_default().display();
        let file = read(path, plan, config, redactor).await;
        run_end.files.push(file.map_err(|cause| format!("{name} is not attached: {cause}")));
    }
    run_end
}

/// An agent could have put a link in the file's place. So a turn's file must be in its workspace, and any other file
/// must be in the folder that `path` names.
async fn read(path: &Path, plan: &Plan, config: &Config, redactor: &Redactor) -> Result<File, String> {
    let folder = match plan.turn() {
        Some(turn) => Workspace::for_agent(config, &turn.agent, None, turn.shared_chat.as_ref()).await,
        None => {
            let parent = path.parent().unwrap_or(path).to_owned();
            // `open` would create a missing folder.
            let open = blocking::run(path, move || fs::metadata(&parent).map(|_| Workspace::open(&parent)));
            open.await.flatten().map_err(|error| error.to_string())?
        }
    };
    folder.map_err(|error| error.cause)?.load_file(path.to_string_lossy().into_owned(), redactor).await
}
