//! Finds and reads the files that `include` names, and remembers what each pattern has matched.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use toml::Spanned;

use super::{
    document::{Document, MAX_CONFIG_BYTES, bad_config, unreadable},
    location::{BeforeRead, Location, MAX_INCLUDED_FILES},
};
use crate::{
    blocking,
    domain::{base::problem::Problem, job::catalog::Folders},
};

/// Limits the entries of `include`, because each takes a thread whenever an agent's sandbox is built.
const MAX_PATTERNS: usize = 100;

#[derive(Debug, Default)]
pub struct Includes {
    /// The included files, in the order in which they were read.
    pub files: Vec<PathBuf>,
    pub(super) locations: Vec<Location>,
    /// The index in `files` of each included job and heartbeat, by the job's name.
    pub(super) job_files: HashMap<String, usize>,
    /// The full form of each pattern that matches a file.
    pub matched: Vec<String>,
    /// The patterns that match no file. After a reload, these are only the ones that matched a file before it.
    pub unmatched: Vec<Unmatched>,
}

#[derive(Debug)]
pub struct Unmatched {
    pub pattern: String,
    /// The pattern as it is written, after its file and line.
    place: String,
    missing_folder: Option<PathBuf>,
}

/// A draft that is read in the place of an included file.
pub struct StandIn<'a> {
    pub draft: &'a Path,
    /// The included file, which starts from the config's folder if it is relative.
    pub included: &'a Path,
}

impl Includes {
    /// Reads the files that the `patterns` of the file `main` match. A file is read only once, even under two names.
    pub(super) fn read(
        main: &Document,
        patterns: &[Spanned<String>],
        folders: &Folders,
        before_read: Option<&BeforeRead>,
    ) -> Result<(Self, Vec<Document>), Problem> {
        let mut includes = Self::default();
        let mut reader = Reader {
            documents: Vec::new(),
            seen: patterns.first().and_then(|_| fs::metadata(&main.path).ok()).iter().map(file_id).collect(),
            bytes_left: MAX_CONFIG_BYTES - main.text.len(),
            before_read: before_read.cloned(),
        };
        for (index, written) in patterns.iter().enumerate() {
            let place = format!("{}: include {:?}", main.place(Some(written.span().start)), written.get_ref());
            if index == MAX_PATTERNS {
                return Err(bad_config(place, format!("`include` takes {MAX_PATTERNS} patterns at most")));
            }
            let location = Location::parse(written.get_ref(), folders).map_err(|cause| bad_config(&place, cause))?;
            let owned = location.clone();
            // This timeout is shorter than that of the whole load, so that the error names this pattern.
            let read = blocking::wait(&location.path, blocking::max_wait() / 2, move || {
                reader.read(&owned).map(|found| (reader, found))
            });
            let read = read.map_err(|error| error.to_string()).flatten();
            let found;
            (reader, found) = read.map_err(|cause| bad_config(&place, cause))?;
            let pattern = location.describe();
            match found {
                Found::Files => includes.matched.push(pattern),
                Found::Nothing | Found::NoFolder => {
                    let missing_folder = matches!(found, Found::NoFolder).then(|| location.path.clone());
                    includes.unmatched.push(Unmatched { pattern, place, missing_folder });
                }
            }
            includes.locations.push(location);
        }
        includes.files = reader.documents.iter().map(|document| document.path.clone()).collect();
        Ok((includes, reader.documents))
    }

    /// Reads the draft of `stand_in` into `documents`, and takes out the file that it stands for.
    pub(super) fn put_in(
        &mut self,
        StandIn { draft, included }: StandIn,
        folders: &Folders,
        documents: &mut Vec<Document>,
    ) -> Result<(), Problem> {
        let included = folders.resolve(included);
        let Some(location) = self.locations.iter().find(|location| location.covers(&included)) else {
            return Err(bad_config(included.display(), "no pattern in `include` matches this file"));
        };
        self.unmatched.retain(|unmatched| unmatched.pattern != location.describe());
        documents.retain(|document| document.path != included && document.path != draft);
        documents
            .push(Document::read(draft, MAX_CONFIG_BYTES, true).map_err(|error| bad_config(draft.display(), error))?);
        self.files = documents.iter().map(|document| document.path.clone()).collect();
        Ok(())
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.unmatched.iter().map(|Unmatched { place, missing_folder, .. }| match missing_folder {
            Some(folder) => format!("{place} matches no file, as there is no folder {}", folder.display()),
            None => format!("{place} matches no file"),
        })
    }

    /// Fails if a pattern that has `matched_before` has lost its folder. The folder is more likely being replaced, or
    /// on a mount that is down, than meant to take all its jobs with it.
    pub fn check_against(&mut self, matched_before: &[String]) -> Result<(), Problem> {
        self.unmatched.retain(|unmatched| matched_before.contains(&unmatched.pattern));
        match self.unmatched.iter().find_map(|it| Some((&it.place, it.missing_folder.as_ref()?.display()))) {
            Some((place, folder)) => Err(bad_config(
                place,
                format!("the folder {folder} is gone; put it back, even empty, or take the pattern out"),
            )),
            None => Ok(()),
        }
    }
}

enum Found {
    Files,
    Nothing,
    NoFolder,
}

/// The state of the reading, which moves from the thread of one pattern to that of the next.
struct Reader {
    documents: Vec<Document>,
    seen: HashSet<(u64, u64)>,
    bytes_left: usize,
    before_read: Option<BeforeRead>,
}

impl Reader {
    fn read(&mut self, location: &Location) -> Result<Found, String> {
        self.announce(location);
        let paths = match location.list() {
            Ok(paths) => paths,
            // A link that leads nowhere is no sign of a folder that is yet to be created.
            Err(error) if error.kind() == ErrorKind::NotFound && !location.path.is_symlink() => {
                return Ok(Found::NoFolder);
            }
            Err(error) => return Err(format!("{}: {}", location.path.display(), unreadable(error))),
        };
        let too_many = || Err(format!("a config includes {MAX_INCLUDED_FILES} files at most; narrow the pattern"));
        if paths.len() > MAX_INCLUDED_FILES {
            return too_many();
        }
        let mut found = Found::Nothing;
        for path in paths {
            let is_file = self.read_file(&path).map_err(|error| format!("{}: {error}", path.display()))?;
            if is_file {
                found = Found::Files;
            } else if location.pattern.is_none() {
                return Err(format!("{} is a folder; add \"/*.toml\" to include its files", path.display()));
            }
        }
        if self.documents.len() > MAX_INCLUDED_FILES { too_many() } else { Ok(found) }
    }

    /// Reads a file unless it has been read already. Returns `false` if `path` is a folder.
    fn read_file(&mut self, path: &Path) -> io::Result<bool> {
        if path.is_symlink() {
            self.announce(&Location::file(path));
        }
        let file = fs::metadata(path).map_err(unreadable)?;
        if !file.is_file() && !file.is_dir() {
            return Err(io::Error::other("not a regular file; move it away"));
        }
        if file.is_file() && self.seen.insert(file_id(&file)) {
            let document = Document::read(path, self.bytes_left, true)?;
            self.bytes_left -= document.text.len();
            self.documents.push(document);
        }
        Ok(file.is_file())
    }

    fn announce(&self, location: &Location) {
        self.before_read.iter().for_each(|before_read| before_read(location));
    }
}

fn file_id(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
