//! Joins the config's files into one set of tables, and builds errors that point to a place in one of those files.

use std::{
    collections::BTreeMap,
    env, fs,
    io::ErrorKind,
    iter,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use chrono::{DateTime, Utc};
use secrecy::SecretString;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    Paths,
    document::{Document, MAX_CONFIG_BYTES, bad_config},
    file::ConfigFile,
    includes::{Includes, StandIn},
    location::{BeforeRead, Location},
    secret::Secret,
};
use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        base::{
            problem::{BadKey, Problem},
            session_key::MAIN,
        },
        job::{catalog::Folders, heartbeat},
    },
    probe,
};

const DIGEST_BYTES: usize = 8;
/// The sections that an included file may have. Each holds named entries, so no file can override another.
const INCLUDABLE_SECTIONS: [&str; 6] = ["jobs", "agents", "models", "mcp", "channels", "routes"];

pub struct ConfigSource {
    /// The main file, whose text is empty if there is no file and none is required.
    main: Document,
    has_file: bool,
    included: Vec<Document>,
    pub includes: Includes,
    pub folders: Folders,
}

impl ConfigSource {
    /// Reads the main file and those that it includes, and returns them with the settings that they make up.
    pub fn read(
        paths: &Paths,
        before_read: Option<&BeforeRead>,
        stand_in: Option<StandIn>,
    ) -> Result<(Self, ConfigFile), Problem> {
        let path = &paths.config;
        // Without the config's folder there is nothing to watch but the busy folders above it.
        if let Some(before_read) = before_read.filter(|_| path.parent().is_some_and(Path::is_dir)) {
            before_read(&Location::file(path));
        }
        let (main, has_file) = match Document::read(path, MAX_CONFIG_BYTES, false) {
            Ok(main) => (main, true),
            Err(error) if error.kind() == ErrorKind::NotFound && !paths.config_required => {
                (Document { path: path.clone(), text: String::new(), is_included: false }, false)
            }
            Err(error) => return Err(bad_config(path.display(), error)),
        };
        let home = env::home_dir();
        let base = path.parent().filter(|_| has_file).or(home.as_deref()).filter(|folder| folder.is_dir());
        let folders = Folders { base: base.map_or_else(|| "/".into(), PathBuf::from), home };
        let (mut file, _) = main.parse()?;
        let (mut includes, mut included) = Includes::read(&main, &file.include.0, &folders, before_read)?;
        stand_in.map_or(Ok(()), |stand_in| includes.put_in(stand_in, &folders, &mut included))?;
        let mut source = Self { main, has_file, included, includes, folders };
        (0..source.included.len()).try_for_each(|index| source.merge(index, &mut file))?;
        file.agents.entry(MAIN.to_owned()).or_default();
        file.gateway.database = file.gateway.database.or_else(|| probe::database().map(Secret::Text));
        Ok((source, file))
    }

    /// Adds the tables of the included file at `index` to `whole`.
    fn merge(&mut self, index: usize, whole: &mut ConfigFile) -> Result<(), Problem> {
        let document = &self.included[index];
        let (part, keys) = document.parse()?;
        if let Some(key) = keys.iter().find(|key| !INCLUDABLE_SECTIONS.contains(&key.as_str())) {
            let (main, sections) = (self.main.path.display(), INCLUDABLE_SECTIONS.join(", "));
            let message = format!("`{key}` belongs in {main}; an included file has only these tables: {sections}");
            return Err(bad_config(document.place_of(&[key]), message));
        }
        let jobs = part.jobs.keys().cloned().chain(part.agents.keys().map(|agent| heartbeat::job_name(agent)));
        self.includes.job_files.extend(jobs.map(|job| (job, index)));
        self.merge_section(document, "jobs", part.jobs, &mut whole.jobs)?;
        self.merge_section(document, "agents", part.agents, &mut whole.agents)?;
        self.merge_section(document, "models", part.models, &mut whole.models)?;
        self.merge_section(document, "mcp", part.mcp, &mut whole.mcp)?;
        self.merge_section(document, "channels", part.channels, &mut whole.channels)?;
        self.merge_section(document, "routes", part.routes, &mut whole.routes)
    }

    fn merge_section<T>(
        &self,
        document: &Document,
        section: &str,
        part: BTreeMap<String, T>,
        whole: &mut BTreeMap<String, T>,
    ) -> Result<(), Problem> {
        for (name, table) in part {
            if whole.contains_key(&name) {
                let keys = [section, &name];
                let (subject, first) = (describe_table(&keys), self.declaring(&keys).place_of(&keys));
                let message = format!("{subject} is declared twice, here and in {first}; rename or remove one");
                return Err(bad_config(document.place_of(&keys), message));
            }
            whole.insert(name, table);
        }
        Ok(())
    }

    /// Returns the name in each `{ env = "NAME" }`.
    pub fn variables(&self) -> Vec<String> {
        let (mut tables, mut names) = (vec![self.merged_table()], Vec::new());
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
    /// from the host. Comments, the order of keys, their division into files and each gateway's own setup do not count.
    pub fn digest(&self, zone: &Zone) -> String {
        let mut file = self.merged_table();
        let budget = file.remove("gateway").and_then(|gateway| gateway.get("budget").cloned());
        file.retain(|key, _| !["scheduler", "timezone"].contains(&key));
        let mut meaning = json!([file, budget]);
        meaning.sort_all_objects();
        format!("{} {}", hex::encode(&Sha256::digest(meaning.to_string())[..DIGEST_BYTES]), zone.name())
    }

    fn merged_table(&self) -> toml::Table {
        merge_texts(self.documents().map(|document| document.text.as_str()))
    }

    /// Returns when a file was last saved, or removed from an included folder. The config's own folder does not count,
    /// because jobs run in it.
    pub fn saved_at(&self) -> Timestamp {
        let folders = self.includes.locations.iter().map(|it| &it.path).filter(|path| **path != self.folders.base);
        let paths = self.documents().map(|document| &document.path).chain(folders);
        let saved_at = paths.filter_map(|path| fs::metadata(path).and_then(|file| file.modified()).ok()).max();
        Timestamp::from_millis(DateTime::<Utc>::from(saved_at.unwrap_or(UNIX_EPOCH)).timestamp_millis())
    }

    /// Returns the text of each file that exists, and what the patterns have matched.
    pub fn into_parts(self) -> (BTreeMap<PathBuf, SecretString>, Includes) {
        let documents = self.has_file.then_some(self.main).into_iter().chain(self.included);
        (documents.map(|document| (document.path, document.text.into())).collect(), self.includes)
    }

    /// Returns a function that reports a `BadKey` in `table`, which is a path of keys. The error has the place of the
    /// key or, if the key is absent, of the table.
    pub fn at<'a>(&'a self, table: &'a [&str]) -> impl Fn(BadKey) -> Problem + 'a {
        move |bad| {
            let subject = if table.is_empty() { bad.key.clone() } else { describe_table(table) };
            let place = self.declaring(table).place_of(&[table, &[bad.key.as_str()]].concat());
            bad_config(place, format!("{subject}: {}", bad.message)).with_key(&bad.key)
        }
    }

    /// Returns the first file that declares `table`, or else the main file.
    fn declaring(&self, table: &[&str]) -> &Document {
        self.documents().find(|document| document.offsets_of(table).len() == table.len()).unwrap_or(&self.main)
    }

    fn documents(&self) -> impl Iterator<Item = &Document> {
        iter::once(&self.main).chain(&self.included)
    }
}

/// Returns a valid config as it would be written in a single file. The order of its files' texts does not matter.
pub fn merge_texts<'a>(texts: impl Iterator<Item = &'a str>) -> toml::Table {
    let mut whole = toml::Table::new();
    for (key, value) in texts.flat_map(|text| text.parse::<toml::Table>().unwrap_or_default()) {
        match (whole.get_mut(&key), value) {
            (Some(toml::Value::Table(tables)), toml::Value::Table(more)) => tables.extend(more),
            (_, value) => drop(whole.insert(key, value)),
        }
    }
    whole.remove("include");
    whole
}

fn describe_table(table: &[&str]) -> String {
    match table {
        [section, name] => format!("{} {name:?}", section.trim_end_matches('s')),
        _ => table.join("."),
    }
}
