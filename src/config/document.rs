//! Reads and parses one file of the config, and finds the place of a key in it.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};

use super::file::ConfigFile;
use crate::domain::base::{
    problem::{Problem, ProblemCode},
    text::suggest_key,
};

/// The size limit of all the config's files together. It has room for 100,000 jobs, yet a path that names a log or a
/// device by mistake is rejected quickly.
pub const MAX_CONFIG_BYTES: usize = 16 * 1024 * 1024;
/// The keys that belong to no table. TOML takes one that is added at the end of a file for a key of the last table.
const TOP_LEVEL_KEYS: [&str; 4] = ["include", "timezone", "owner", "owner_fallback"];

/// The text of the main file or of an included one.
pub struct Document {
    pub path: PathBuf,
    pub text: String,
    pub is_included: bool,
}

impl Document {
    /// Reads a file of at most `max_bytes`. An error's message is the rest of a sentence about the file.
    pub fn read(path: &Path, max_bytes: usize, is_included: bool) -> io::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() > max_bytes {
            let limit = "a config is at most 16 MiB, with all the files that it includes";
            return Err(io::Error::new(ErrorKind::FileTooLarge, limit));
        }
        let text = String::from_utf8(bytes);
        let text = text.map_err(|_| io::Error::new(ErrorKind::InvalidData, "not UTF-8; save it as UTF-8"))?;
        // TOML keeps a CR inside a multi-line string, where it would break a script.
        Ok(Self { path: path.to_owned(), text: text.replace("\r\n", "\n"), is_included })
    }

    /// Returns the file's settings, and the keys that are written at its top level.
    pub fn parse(&self) -> Result<(ConfigFile, Vec<String>), Problem> {
        let refuse = |path: String, error: &toml::de::Error| {
            self.problem(error.span().map(|span| span.start), &format!("{path}{}", suggest_key(error.message())))
        };
        let root = DeTable::parse(&self.text).map_err(|error| {
            refuse(String::new(), &error)
                .hint("This is TOML: each line is a [table] or key = value, with text in \"\".")
        })?;
        let keys = root.get_ref().keys().map(|key| key.get_ref().to_string()).collect();
        let file = serde_path_to_error::deserialize(toml::Deserializer::from(root)).map_err(|error| {
            let problem = refuse(format!("{}: ", error.path()), error.inner());
            match TOP_LEVEL_KEYS
                .iter()
                .find(|key| error.inner().message().starts_with(&format!("unknown field `{key}`")))
            {
                Some(key) => problem.hint(format!("Put `{key}` in the main file, above the first [table].")),
                None => problem,
            }
        })?;
        Ok((file, keys))
    }

    /// Follows a path of keys as far as the file has them, and returns the offset of each.
    pub fn offsets_of(&self, keys: &[&str]) -> Vec<usize> {
        let Ok(root) = DeTable::parse(&self.text) else { return Vec::new() };
        let root = DeValue::Table(root.into_inner());
        let offsets = keys.iter().scan(&root, |table, &key| {
            let (key, value) = table.as_table()?.get_key_value(key)?;
            *table = value.get_ref();
            Some(key.span().start)
        });
        offsets.collect()
    }

    /// Returns the place of the last of `keys` that the file has.
    pub fn place_of(&self, keys: &[&str]) -> String {
        self.place(self.offsets_of(keys).pop())
    }

    /// Returns the file's path with the line of `offset`. The documented form for the main file has no column.
    pub fn place(&self, offset: Option<usize>) -> String {
        let path = self.path.display();
        let Some(offset) = offset else { return path.to_string() };
        let before = self.text[..self.text.floor_char_boundary(offset)].trim_start_matches('\u{feff}');
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&letter| letter != '\n').count() + 1;
        if self.is_included { format!("{path}, line {line}, column {column}") } else { format!("{path}, line {line}") }
    }

    fn problem(&self, offset: Option<usize>, message: &str) -> Problem {
        bad_config(self.place(offset), message)
    }
}

pub fn unreadable(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot be read: {error}"))
}

pub fn bad_config(place: impl std::fmt::Display, message: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemCode::BadConfig, format!("{place}: {message}"))
}
