//! Reads the files that a job names in `attach`, once its run has succeeded.

use std::{fs, io::Read, path::Path};

use crate::{
    blocking,
    config::Config,
    domain::{
        message::attachment::{self, File, MAX_FILE_BYTES},
        run::{end::RunEnd, plan::Plan},
    },
    tools::Workspace,
};

/// Returns `run_end` with the plan's files. A file that cannot be read is left out, and the message says so.
pub async fn with_files(mut run_end: RunEnd, plan: &Plan, config: &Config) -> RunEnd {
    if !run_end.is_deliverable() || plan.route.is_none() {
        return run_end;
    }
    for path in &plan.attach {
        let file = match plan.turn() {
            // The agent could have put a link there, so its file is read as the agent itself would read it.
            Some(turn) => match Workspace::for_agent(config, &turn.agent, None, turn.shared_chat.as_ref()).await {
                Ok(workspace) => {
                    workspace.load_file(path.to_string_lossy().into_owned(), &config.secrets.redactor).await
                }
                Err(error) => Err(error.cause),
            },
            None => {
                let owned = path.clone();
                blocking::run(path, move || read(&owned)).await.unwrap_or_else(|error| Err(error.to_string()))
            }
        };
        let name = path.file_name().unwrap_or_default().display();
        run_end.files.push(file.map_err(|cause| format!("{name} is not attached: {cause}")));
    }
    run_end
}

/// Reads a file that is to be sent. It blocks on the disk.
pub fn read(path: &Path) -> Result<File, String> {
    let metadata = fs::metadata(path).map_err(|error| error.to_string())?;
    // Opening a named pipe would block for ever.
    if !metadata.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    attachment::check_size(metadata.len().try_into().unwrap_or(usize::MAX))?;
    let mut content = Vec::new();
    let file = fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content));
    file.map_err(|error| error.to_string())?;
    File::new(&path.file_name().unwrap_or_default().to_string_lossy(), content.into())
}
