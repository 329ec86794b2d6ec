//! Uploads the files that `--file` names, and saves the files of a message.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use super::client::Client;
use crate::{
    api::wire::UploadedFile,
    domain::{
        base::problem::Problem,
        message::attachment::{self, Attachment},
    },
    runner,
};

#[derive(clap::Args)]
pub struct FileArgs {
    /// Attach this file, of up to 20 MiB; repeat it for up to 10
    #[arg(long = "file", value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl FileArgs {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub async fn upload(&self, client: &Client) -> Result<Vec<UploadedFile>, Problem> {
        attachment::check_count(self.paths.len()).map_err(Problem::invalid)?;
        let mut uploaded = Vec::new();
        for path in &self.paths {
            let file = runner::read_attachment(path);
            let file = file.map_err(|cause| Problem::invalid(format!("cannot attach {}: {cause}", path.display())))?;
            let Attachment { name, hash, .. } =
                client.upload(&["files"], &[("name", &file.attachment.name)], file.content).await?;
            uploaded.push(UploadedFile { name, hash });
        }
        Ok(uploaded)
    }
}

/// Saves a file in `folder` under its own name, and returns its path. An existing file is never replaced.
pub async fn save(client: &Client, file: &Attachment, folder: &Path) -> Result<PathBuf, Problem> {
    let mut content = Vec::new();
    client
        .download(&["files", &file.hash], |chunk| {
            content.extend(chunk);
            Ok(())
        })
        .await?;
    let path = folder.join(&file.name);
    let written = fs::File::create_new(&path).and_then(|mut saved| saved.write_all(&content));
    written.map_err(|error| Problem::failed(format!("cannot save {}: {error}", path.display())))?;
    Ok(path)
}
