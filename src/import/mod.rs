//! Reads the jobs of other products as import candidates. A source is never modified.

mod crontab;
mod openclaw;
mod systemd;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

pub use self::{
    crontab::{UserColumn, read as crontab},
    openclaw::read as openclaw,
    systemd::{TimerContext, read as systemd},
};
use crate::domain::{
    base::problem::{Problem, ProblemCode},
    job::{import::Candidate, spec::CommandLine},
};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
/// A variable with one of these in its name is likely to be a secret.
const PASSWORD_WORDS: [&str; 4] = ["PASS", "SECRET", "TOKEN", "_KEY"];

/// Everything that was read from one source.
#[derive(Default)]
pub struct ParsedSource {
    pub candidates: Vec<Candidate>,
    /// Warnings about the source as a whole, rather than about one job.
    pub warnings: Vec<String>,
}

/// Reads a file, or stdin if `path` is `-`, and strips any byte-order mark.
fn read_source(path: &Path) -> Result<Vec<u8>, Problem> {
    let file: io::Result<Box<dyn Read>> =
        if path == "-" { Ok(Box::new(io::stdin())) } else { File::open(path).map(|file| Box::new(file) as _) };
    let mut bytes = Vec::new();
    let read = file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| unreadable(path, error))? {
        length if length as u64 > MAX_FILE_BYTES => {
            Err(Problem::new(ProblemCode::TooLarge, format!("{} is over 16 MiB", path.display())))
        }
        _ if bytes.contains(&0) => Err(unreadable(path, "it is not UTF-8 text; save it as UTF-8")),
        _ => Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec()),
    }
}

/// Reads a file that a folder lists or that another file names. Only a regular file is read, since a pipe would hang.
fn read_listed_file(path: &Path) -> Result<Vec<u8>, String> {
    if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return Err(unreadable(path, "it is not a regular file").message);
    }
    read_source(path).map_err(|problem| problem.message)
}

/// Returns the paths in a folder, in the order of their names.
fn list_folder(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let paths: io::Result<Vec<_>> =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths = paths.map_err(|error| unreadable(folder, error))?;
    paths.sort();
    Ok(paths)
}

/// Returns the last part of a path, which is empty if it is not UTF-8.
fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Returns the candidate that reports a whole file as not imported.
fn refused(file: &Path, cause: impl Into<String>) -> Candidate {
    let (source, place) = (file_name(file).to_owned(), file.display().to_string());
    Candidate { source, place, refusal: Some(cause.into()), ..Candidate::default() }
}

/// Returns a note for each of these variables that seems to hold a secret.
fn password_notes<'a>(names: impl Iterator<Item = &'a String>) -> impl Iterator<Item = String> {
    names.filter(|name| PASSWORD_WORDS.iter().any(|word| name.contains(word))).map(|name| {
        format!("{name} is stored as plain text; if it is a secret, give it with `tend jobs edit --env-from-file`")
    })
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(format!("cannot read {}: {cause}", path.display()))
}

/// Wraps a command in a shell that pipes `input` to it, because a job has no setting for stdin.
fn with_input(arguments: Vec<String>, input: String) -> CommandLine {
    let pipe = ["/bin/sh", "-c", r#"input=$1; shift; printf %s "$input" | "$@""#, "sh"].map(str::to_owned);
    CommandLine::Arguments(pipe.into_iter().chain([input]).chain(arguments).collect())
}
