//! The session tokens that have been revoked. Each is recorded as an empty file, named after the token's id, until the
//! token would have expired.
//!
//! The files are kept beside the control token that signed the session tokens. They are not in the database, because
//! restoring a backup would then make revoked tokens valid again.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use tokio::sync::watch;

use super::session_token;
use crate::{blocking, clock, domain::base::problem::Problem};

pub struct RevokedTokens {
    folder: PathBuf,
    ids: watch::Sender<BTreeSet<String>>,
}

impl RevokedTokens {
    pub fn load(folder: PathBuf) -> Result<Self, Problem> {
        let ids =
            read(&folder).map_err(|error| Problem::failed(format!("cannot read {}: {error}", folder.display())))?;
        Ok(Self { folder, ids: watch::Sender::new(ids) })
    }

    pub(in crate::api) fn contains(&self, token: &str) -> bool {
        self.ids.borrow().contains(session_token::id(token))
    }

    /// Waits until `token` is revoked.
    pub(in crate::api) async fn wait_until_revoked(&self, token: &str) {
        self.ids.subscribe().wait_for(|ids| ids.contains(session_token::id(token))).await.ok();
    }

    /// Revokes `token`, which the caller must have validated. If its file cannot be written, the token still stays
    /// revoked until the gateway stops.
    pub(in crate::api) async fn revoke(&self, token: &str) -> io::Result<()> {
        let (folder, id) = (self.folder.clone(), session_token::id(token).to_owned());
        self.ids.send_if_modified(|ids| ids.insert(id.clone()));
        let persist = move || {
            fs::create_dir_all(&folder)?;
            File::create(folder.join(id))?;
            folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        };
        blocking::run(&self.folder, persist).await?
    }
}

/// Reads the ids of the revoked tokens, and deletes the files of those that have expired.
fn read(folder: &Path) -> io::Result<BTreeSet<String>> {
    let (mut ids, now) = (BTreeSet::new(), clock::now());
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(ids),
        entries => entries?,
    };
    for entry in entries {
        let id = entry?.file_name().display().to_string();
        if session_token::has_expired(&id, now) {
            fs::remove_file(folder.join(id)).ok();
        } else {
            ids.insert(id);
        }
    }
    Ok(ids)
}
