//! Carries over a service's `Environment=` and `EnvironmentFile=`. Such a file often holds secrets, so the job reads it
//! at each run, and Tend stores none of its values.

use std::{collections::BTreeMap, path::Path};

use super::{commands::quote, specifiers::Manager, syntax, unit::Unit};
use crate::{
    domain::base::env_file::{self, is_variable_name},
    import::{password_notes, read_listed_file},
};

/// A shell function that exports the `NAME=value` lines of a file. The shell's own `.` would run the values as code.
const READ_VARIABLES: &str = r#"read_variables() {
  _bom=$(printf '\357\273\277'); _cr=$(printf '\r')
  while read -r _line || [ -n "$_line" ]; do
    _line=${_line#"$_bom"}; _line=${_line%"$_cr"}; _name=${_line%%=*}; _value=${_line#*=}
    case $_name in ''|[0-9]*|*[!A-Za-z0-9_]*|"$_line") continue;; esac
    case $_value in \"*\"|\'*\') _value=${_value#?}; _value=${_value%?};; esac
    export "$_name=$_value"
  done <"$1" || exit 2
}"#;

/// The folders that systemd makes for a service: the key, the variable that names them, and the specifier of their root.
const MANAGED_FOLDERS: [(&str, &str, &str); 5] = [
    ("RuntimeDirectory", "RUNTIME_DIRECTORY", "%t"),
    ("StateDirectory", "STATE_DIRECTORY", "%S"),
    ("CacheDirectory", "CACHE_DIRECTORY", "%C"),
    ("LogsDirectory", "LOGS_DIRECTORY", "%L"),
    ("ConfigurationDirectory", "CONFIGURATION_DIRECTORY", "%E"),
];
/// The other variables of systemd.exec(5) that only systemd can give a value.
const MANAGER_VARIABLES: [&str; 6] =
    ["CREDENTIALS_DIRECTORY", "INVOCATION_ID", "MAINPID", "PIDFILE", "TRIGGER_UNIT", "TRIGGER_TIMER_REALTIME_USEC"];

#[derive(Default)]
pub struct Environment {
    /// The variables that the unit itself sets.
    pub variables: BTreeMap<String, String>,
    /// What the files held at the time of the import.
    pub from_files: BTreeMap<String, String>,
    /// The lines of shell that read the files.
    pub script: Vec<String>,
}

impl Environment {
    pub fn take(service: &mut Unit, manager: &Manager) -> Result<Self, String> {
        let mut environment = Self::default();
        environment.add_managed_folders(service, manager)?;
        for line in service.take_list("Service", "Environment") {
            let words = syntax::words(&line).map_err(|cause| format!("Environment: {cause}"))?;
            let count = environment.add_variables(&words, service, manager)?;
            if count < words.len() {
                service
                    .notes
                    .push("a part of Environment is no valid NAME=value, so it is left out, as in systemd".to_owned());
            }
        }
        service.notes.extend(password_notes(environment.variables.keys()));
        for line in service.take_list("Service", "EnvironmentFile") {
            let line = manager.expand(service, &line)?;
            let note = environment.add_file(&line).map_err(|cause| format!("EnvironmentFile={line}: {cause}"))?;
            service.notes.push(note);
        }
        Ok(environment)
    }

    /// Fails if a command names a variable that only systemd sets. An empty value could point the command at `/`.
    pub fn check_command(&self, line: &str) -> Result<(), String> {
        let is_unset = |name: &&str| !self.variables.contains_key(*name) && !self.from_files.contains_key(*name);
        let is_named = |name: &&str| line.contains(&format!("${name}")) || line.contains(&format!("${{{name}"));
        match MANAGER_VARIABLES.into_iter().filter(is_unset).find(is_named) {
            Some(name) => Err(format!("only systemd sets ${name}; give it a value with Environment=")),
            None => Ok(()),
        }
    }

    /// Sets the variables that name the service's folders. A script would otherwise find them empty, or inherit those
    /// of Tend's own unit.
    fn add_managed_folders(&mut self, service: &mut Unit, manager: &Manager) -> Result<(), String> {
        for (key, variable, root) in MANAGED_FOLDERS {
            let written = service.take_list("Service", key).join(" ");
            let mut folders = Vec::new();
            for word in syntax::words(&written).map_err(|cause| format!("{key}: {cause}"))? {
                // What follows a colon names a link to the folder.
                let path = format!("{root}/{}", word.text.split(':').next().unwrap_or_default());
                let unknown = |_| format!("Tend does not know where {key}={written} is; set {variable} in its place");
                folders.push(manager.expand(service, &path).map_err(unknown)?);
            }
            if !folders.is_empty() {
                let list = folders.join(", ");
                service.notes.push(format!("{key}: Tend does not create {list}, so do that for the gateway's user"));
                self.variables.insert(variable.to_owned(), folders.join(":"));
            }
        }
        Ok(())
    }

    /// Adds the valid assignments, and returns how many there were. systemd gives up on a line at an unknown escape.
    fn add_variables(&mut self, words: &[syntax::Word], service: &Unit, manager: &Manager) -> Result<usize, String> {
        let mut count = 0;
        for word in words.iter().take_while(|word| !word.has_unknown_escape) {
            let assignment = manager.expand(service, &word.text)?;
            if let Some((name, value)) = assignment.split_once('=').filter(|(name, _)| is_name(name)) {
                self.variables.insert(name.to_owned(), value.to_owned());
                count += 1;
            }
        }
        Ok(count)
    }

    /// Adds the file that a line names, and returns the note about it.
    fn add_file(&mut self, line: &str) -> Result<String, String> {
        let path = line.strip_prefix('-').unwrap_or(line);
        if !path.starts_with('/') || path.contains(['*', '?', '[']) {
            return Err("name each file by its absolute path, without wildcards".to_owned());
        }
        if self.script.is_empty() {
            self.script.push(READ_VARIABLES.to_owned());
        }
        let if_present = if line == path { String::new() } else { format!("[ ! -e {} ] || ", quote(path)) };
        self.script.push(format!("{if_present}read_variables {}", quote(path)));
        let note = format!("it reads the NAME=value lines of {path} at each run");
        let bytes = match read_listed_file(Path::new(path)) {
            Ok(bytes) => bytes,
            Err(cause) => return Ok(format!("{note}, which could not be checked ({cause})")),
        };
        // systemd ignores a line that starts with `export`, which Tend's own `env` file allows.
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("export ")).collect();
        let mut wanted = env_file::parse(&lines.join("\n")).variables;
        wanted.retain(|name, _| is_name(name));
        let read: BTreeMap<_, _> = text.split('\n').filter_map(read_as_the_job_does).collect();
        if let Some((name, _)) = wanted.iter().find(|(name, value)| read.get(name.as_str()) != Some(&value.as_str())) {
            return Err(format!("the job would misread {name}; write it on one line, as {name}='value'"));
        }
        self.from_files.extend(wanted);
        Ok(format!("{note}, so the gateway's user must be able to read that file"))
    }
}

pub fn is_name(name: &str) -> bool {
    is_variable_name(name) && !name.starts_with(|first: char| first.is_ascii_digit())
}

/// Returns the variable that `READ_VARIABLES` finds in a line.
fn read_as_the_job_does(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_matches([' ', '\t']);
    let (name, value) = line.strip_suffix('\r').unwrap_or(line).split_once('=').filter(|(name, _)| is_name(name))?;
    let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    Some((name, unquoted.unwrap_or(value)))
}
