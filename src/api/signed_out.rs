//! The passes that have been revoked. Each is an empty file, named by the pass's id, until the pass would have expired.
//!
//! They are kept beside the token that signed them, and not in the database, where a restore would bring them back.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use tokio::sync::watch;

use crate::{
    blocking, clock,
    domain::{pass, problem::Problem},
};

pub struct SignedOut {
    folder: PathBuf,
    ids: watch::Sender<BTreeSet<String>>,
}

impl SignedOut {
    pub fn load(folder: PathBuf) -> Result<Self, Problem> {
        let ids =
            read(&folder).map_err(|error| Problem::failed(format!("cannot read {}: {error}", folder.display())))?;
        Ok(Self { folder, ids: watch::Sender::new(ids) })
    }

    pub(super) fn contains(&self, pass: &str) -> bool {
        self.ids.borrow().contains(pass::id(pass))
    }

    pub(super) async fn wait_for(&self, pass: &str) {
        self.ids.subscribe().wait_for(|ids| ids.contains(pass::id(pass))).await.ok();
    }

    /// `pass` must be a good one. If the disk refuses the note, it is still revoked until the gateway stops.
    pub(super) async fn add(&self, pass: &str) -> io::Result<()> {
        let (folder, id) = (self.folder.clone(), pass::id(pass).to_owned());
        self.ids.send_if_modified(|ids| ids.insert(id.clone()));
        let note = move || {
            fs::create_dir_all(&folder)?;
            File::create(folder.join(id))?;
            folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        };
        blocking::run(&self.folder, note).await?
    }
}

/// This also removes the notes of passes that have expired.
fn read(folder: &Path) -> io::Result<BTreeSet<String>> {
    let (mut ids, now) = (BTreeSet::new(), clock::now());
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(ids),
        entries => entries?,
    };
    for entry in entries {
        let id = entry?.file_name().display().to_string();
        if pass::has_expired(&id, now) {
            fs::remove_file(folder.join(id)).ok();
        } else {
            ids.insert(id);
        }
    }
    Ok(ids)
}
