//! The config that `tend init` is building. A draft leaves no file behind unless it is saved.

use std::{
    fs,
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;

use crate::{
    cli::{CliResult, cannot_write},
    config::{Config, Paths},
    delivery::deliver,
    diagnose,
    domain::{
        base::{problem::Problem, secret, text::digest, toml_table::table},
        message::sending::{SendAttempt, SendOutcome},
    },
};

pub const CHANNEL: &str = "phone";
const MODEL: &str = "main";
const HEADING: &str = "# Tend reloads this file when it is saved. `tend config check` says what is wrong with it.\n";
const GREETING: &str = "This is Tend. Results and notices will arrive here.";

pub struct Draft<'a> {
    paths: &'a Paths,
    pub timezone: Option<String>,
    pub listen: Option<SocketAddr>,
    pub model: Map<String, Value>,
    pub channel: Map<String, Value>,
    secrets: Vec<NamedTempFile>,
}

pub fn random_topic() -> Result<String, Problem> {
    secret::random()
        .map(|random| format!("tend-{}", &digest(random)[..16]))
        .map_err(|error| Problem::failed(error.to_string()))
}

impl<'a> Draft<'a> {
    pub fn new(paths: &'a Paths) -> Self {
        Self { paths, timezone: None, listen: None, model: Map::new(), channel: Map::new(), secrets: Vec::new() }
    }

    /// Writes a secret to its own file, which a gateway can read however it is started. Returns the config value that
    /// refers to the file.
    pub fn write_secret(&mut self, key: &str, value: &str) -> Result<Value, Problem> {
        let file = self.write_temp_file(&format!("{key}-"), ".secret", value)?;
        let name = json!({"file": file.path().file_name().map(Path::new)});
        self.secrets.push(file);
        Ok(name)
    }

    pub fn topic(&self) -> Option<String> {
        self.channel.get("to")?.as_str().filter(|_| self.channel["kind"] == "ntfy").map(str::to_owned)
    }

    pub fn load(&self) -> Result<Config, Problem> {
        self.load_text(&self.text(true))
    }

    /// Loads the draft without its `owner` key. A channel that has no address yet cannot be the owner's route.
    pub fn load_without_owner(&self) -> Result<Config, Problem> {
        self.load_text(&self.text(false))
    }

    /// Calls the model, and returns a sentence that describes the result. Returns `None` if the draft has no model.
    pub async fn try_model(&self) -> Result<Option<String>, Problem> {
        let config = self.load_without_owner()?;
        if !config.models.contains_key(MODEL) {
            return Ok(None);
        }
        let failed = |cause: String| Problem::failed(format!("the model does not answer: {cause}"));
        diagnose::check_model(&config, MODEL, &Default::default())
            .await
            .map(|outcome| Some(format!("The model {outcome}.")))
            .map_err(failed)
    }

    /// Sends a greeting on the channel, if the draft has one.
    pub async fn try_channel(&self) -> CliResult {
        let config = self.load()?;
        let route = config.catalog.routes.owner.route.clone();
        if route.is_inbox() {
            return Ok(());
        }
        match deliver(&config, &SendAttempt::unrecorded(&route, GREETING)).await {
            SendOutcome::Delivered { .. } => Ok(()),
            SendOutcome::NotSent { error, .. } | SendOutcome::Rejected { error } | SendOutcome::Unknown { error } => {
                Err(Problem::failed(format!("the channel did not take a message: {error}")))
            }
        }
    }

    /// Saves the config and the secret files that it refers to. Never overwrites an existing config.
    pub fn save(self) -> CliResult {
        let (path, text) = (&self.paths.config, self.text(true));
        let config = self.write_temp_file(".draft-", "", &text)?;
        let is_named =
            |file: &NamedTempFile| file.path().file_name().is_some_and(|name| text.contains(&*name.to_string_lossy()));
        for file in self.secrets.into_iter().filter(is_named) {
            file.keep().map_err(|error| cannot_write(path)(error.error))?;
        }
        config.persist_noclobber(path).map(drop).map_err(|error| cannot_write(path)(error.error))
    }

    fn text(&self, with_owner: bool) -> String {
        let owner = (with_owner && !self.channel.is_empty()).then_some(CHANNEL);
        let tables = [
            Some(HEADING.to_owned() + &table(&[], &json!({"timezone": self.timezone, "owner": owner}))),
            self.listen.map(|listen| table(&["gateway"], &json!({"listen": listen}))),
            (!self.model.is_empty()).then(|| table(&["models", MODEL], &json!(self.model))),
            (!self.channel.is_empty()).then(|| table(&["channels", CHANNEL], &json!(self.channel))),
        ];
        tables.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    /// Loads `text` as a config. The path and line are removed from errors, because the user never sees the file.
    fn load_text(&self, text: &str) -> Result<Config, Problem> {
        let file = self.write_temp_file(".draft-", "", text)?;
        Config::load(&Paths { config: file.path().to_owned(), ..self.paths.clone() }).map_err(|problem| {
            let after_path = problem.message.strip_prefix(&*file.path().to_string_lossy());
            let cause = after_path
                .and_then(|after_path| after_path.split_once(": "))
                .map_or(&*problem.message, |(_, cause)| cause);
            Problem { key: problem.key.clone(), ..Problem::invalid(cause) }
        })
    }

    /// Writes `text` to a temporary file with mode 0600 in the config's folder.
    fn write_temp_file(&self, prefix: &str, suffix: &str, text: &str) -> Result<NamedTempFile, Problem> {
        let folder = self.paths.config.parent().map(PathBuf::from).unwrap_or_default();
        let file = fs::create_dir_all(&folder)
            .and_then(|()| tempfile::Builder::new().prefix(prefix).suffix(suffix).tempfile_in(&folder));
        file.and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file)).map_err(cannot_write(&folder))
    }
}
