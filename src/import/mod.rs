//! Reads the jobs of other products as import candidates. A source is never modified.

mod crontab;
mod openclaw;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

pub use self::{
    crontab::{UserColumn, read as crontab},
    openclaw::read as openclaw,
};
use crate::domain::{
    base::problem::{Problem, ProblemCode},
    job::{import::Candidate, spec::CommandLine},
};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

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

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(format!("cannot read {}: {cause}", path.display()))
}

/// Wraps a command in a shell that pipes `input` to it, because a job has no setting for stdin.
fn with_input(arguments: Vec<String>, input: String) -> CommandLine {
    let pipe = ["/bin/sh", "-c", r#"input=$1; shift; printf %s "$input" | "$@""#, "sh"].map(str::to_owned);
    CommandLine::Arguments(pipe.into_iter().chain([input]).chain(arguments).collect())
}
