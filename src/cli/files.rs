//! Uploads the files that `--file` names, and saves the files of a message.

use std::{
    fs,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use super::client::Client;
use crate::{
    api::wire::UploadedFile,
    domain::{
        base::problem::Problem,
        message::attachment::{self, Attachment, File, MAX_FILE_BYTES},
    },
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
            let file = read(path);
            let file = file.map_err(|cause| Problem::invalid(format!("cannot attach {}: {cause}", path.display())))?;
            let Attachment { name, hash, .. } =
                client.upload(&["files"], &[("name", &file.attachment.name)], file.content).await?;
            uploaded.push(UploadedFile { name, hash });
        }
        Ok(uploaded)
    }
}

/// Saves the files in `folder`, and returns their paths. A file that has the name of an earlier one gets its number as
/// a prefix. An existing file is never replaced.
pub async fn save_all(client: &Client, files: &[Attachment], folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let mut paths = Vec::new();
    for (file, number) in files.iter().zip(1..) {
        let path = folder.join(&file.name);
        let path = if paths.contains(&path) { folder.join(format!("{number}-{}", file.name)) } else { path };
        paths.push(save(client, file, path).await?);
    }
    Ok(paths)
}

async fn save(client: &Client, file: &Attachment, path: PathBuf) -> Result<PathBuf, Problem> {
    let mut content = Vec::new();
    client
        .download(&["files", &file.hash], |chunk| {
            content.extend(chunk);
            Ok(())
        })
        .await?;
    let created = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::File::create_new(&path));
    let written = created.and_then(|mut saved| saved.write_all(&content));
    written.map_err(|error| Problem::failed(format!("cannot save {}: {error}", path.display())))?;
    Ok(path)
}

fn read(path: &Path) -> Result<File, String> {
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
