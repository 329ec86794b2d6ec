//! Reads and parses the text of the config file, and builds errors that point to a line in it.

use std::{
    fs,
    io::{self, Read},
    path::Path,
    time::UNIX_EPOCH,
};

use chrono::{DateTime, Utc};
use serde_json::json;
use sha2::{Digest, Sha256};
use toml::de::{DeTable, DeValue};

use super::{Paths, file::ConfigFile, secret::Secret};
use crate::{
    calendar::{Timestamp, Zone},
    domain::base::{
        problem::{BadKey, Problem, ProblemCode},
        session_key::MAIN,
        text::suggest_key,
    },
    probe,
};

/// The size limit of the config file. It has room for 100,000 jobs, yet a path that names a log or a device by mistake
/// is rejected quickly.
const MAX_CONFIG_BYTES: u64 = 16 * 1024 * 1024;
const DIGEST_BYTES: usize = 8;

pub struct ConfigSource<'a> {
    pub path: &'a Path,
    /// The file's text, or `None` if there is no file and none is required.
    pub text: Option<String>,
}

impl<'a> ConfigSource<'a> {
    pub fn read(paths: &'a Paths) -> Result<Self, Problem> {
        let path = &paths.config;
        let mut text = String::new();
        let refuse = |cause: String| Err(Problem::new(ProblemCode::BadConfig, format!("{}: {cause}", path.display())));
        match fs::File::open(path).and_then(|file| file.take(MAX_CONFIG_BYTES + 1).read_to_string(&mut text)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !paths.config_required => {
                Ok(Self { path, text: None })
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                refuse("not UTF-8; save it as UTF-8".to_owned())
            }
            Err(error) => refuse(format!("cannot be read: {error}")),
            Ok(bytes) if bytes as u64 > MAX_CONFIG_BYTES => refuse("a config is at most 16 MiB".to_owned()),
            // TOML keeps a CR inside a multi-line string, where it would break a script.
            Ok(_) => Ok(Self { path, text: Some(text.replace("\r\n", "\n")) }),
        }
    }

    pub fn parse(&self) -> Result<ConfigFile, Problem> {
        let refuse = |path: String, error: &toml::de::Error| {
            self.problem(error.span().map(|span| span.start), &format!("{path}{}", suggest_key(error.message())))
        };
        let document = toml::Deserializer::parse(self.text()).map_err(|error| {
            refuse(String::new(), &error)
                .hint("This is TOML: each line is a [table] or key = value, with text in \"\".")
        })?;
        let mut file: ConfigFile = serde_path_to_error::deserialize(document)
            .map_err(|error| refuse(format!("{}: ", error.path()), error.inner()))?;
        file.agents.entry(MAIN.to_owned()).or_default();
        file.gateway.database = file.gateway.database.or_else(|| probe::database().map(Secret::Text));
        Ok(file)
    }

    /// Returns the name in each `{ env = "NAME" }`.
    pub fn variables(&self) -> Vec<String> {
        let (mut tables, mut names) = (Vec::from_iter(self.text().parse::<toml::Table>()), Vec::new());
        while let Some(table) = tables.pop() {
            names
                .extend(table.get("env").and_then(toml::Value::as_str).filter(|_| table.len() == 1).map(str::to_owned));
            tables.extend(
                table
                    .into_iter()
                    .filter_map(|(_, value)| if let toml::Value::Table(inner) = value { Some(inner) } else { None }),
            );
        }
        names
    }

    /// Returns a digest of the settings that affect the work, followed by the name of the time zone, which may come
    /// from the host. Comments, the order of keys and each gateway's own setup do not count.
    pub fn digest(&self, zone: &Zone) -> String {
        let mut file: toml::Table = self.text().parse().unwrap_or_default();
        let budget = file.remove("gateway").and_then(|gateway| gateway.get("budget").cloned());
        file.retain(|key, _| !["scheduler", "timezone"].contains(&key));
        let mut meaning = json!([file, budget]);
        meaning.sort_all_objects();
        format!("{} {}", hex::encode(&Sha256::digest(meaning.to_string())[..DIGEST_BYTES]), zone.name())
    }

    pub fn saved_at(&self) -> Timestamp {
        let saved_at = fs::metadata(self.path).and_then(|file| file.modified()).unwrap_or(UNIX_EPOCH);
        Timestamp::from_millis(DateTime::<Utc>::from(saved_at).timestamp_millis())
    }

    /// Returns a function that reports a `BadKey` in `table`, which is a path of keys. The error has the line of the
    /// key or, if the key is absent, of the table.
    pub fn at<'b>(&'b self, table: &'b [&str]) -> impl Fn(BadKey) -> Problem + 'b {
        move |bad| {
            let subject = match table {
                [] => bad.key.clone(),
                [section, name] => format!("{} {name:?}", section.trim_end_matches('s')),
                _ => table.join("."),
            };
            self.problem(
                self.offset_of(table.iter().copied().chain([bad.key.as_str()])),
                &format!("{subject}: {}", bad.message),
            )
            .with_key(&bad.key)
        }
    }

    fn offset_of<'k>(&self, keys: impl Iterator<Item = &'k str>) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(self.text()).ok()?.into_inner());
        let found = keys.scan(&root, |table, key| {
            let (key, value) = table.as_table()?.get_key_value(key)?;
            *table = value.get_ref();
            Some(key.span().start)
        });
        found.last()
    }

    fn problem(&self, offset: Option<usize>, message: &str) -> Problem {
        let line = offset.map(|offset| self.text().bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1);
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        Problem::new(ProblemCode::BadConfig, format!("{}{line}: {message}", self.path.display()))
    }

    fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }
}
