//! The settings of one unit. Each is taken out as it is carried over, so whatever remains can be reported as dropped.

use std::path::{Path, PathBuf};

use super::syntax;
use crate::{calendar::TimeDelta, import::read_listed_file};

/// These settings do not change what a job does or when, so nothing is lost with them.
const HARMLESS_KEYS: &str = "Documentation DefaultDependencies SourcePath CollectMode RefuseManualStart \
    RefuseManualStop AccuracySec RemainAfterElapse ExecReload GuessMainPID \
    Alias WantedBy RequiredBy UpheldBy Also DefaultInstance";
const HARMLESS_PREFIXES: [&str; 3] = ["X-", "Syslog", "Log"];
/// The settings that begin like this limit what a service may do or use.
const RESTRICTION_PREFIXES: &str = "Protect Private Restrict SystemCall Capability NoNewPrivileges ReadOnly ReadWrite \
    Inaccessible NoExec ExecPaths TemporaryFileSystem Bind LockPersonality Memory CPUQuota TasksMax Limit Device \
    IPAddress SocketBind NetworkNamespace ProcSubset SecureBits AppArmor SELinux Smack DynamicUser";

pub struct Setting {
    section: String,
    pub key: String,
    pub value: String,
}

pub struct Unit {
    /// The full name, such as `dump@shop.service`.
    pub name: String,
    pub path: PathBuf,
    settings: Vec<Setting>,
    /// What the report says about this unit.
    pub notes: Vec<String>,
}

impl Unit {
    /// Reads the unit file at `path`, and then each of its drop-ins.
    pub fn read(name: &str, path: &Path, drop_ins: &[PathBuf]) -> Result<Self, String> {
        let mut unit = Self { name: name.to_owned(), path: path.to_owned(), settings: Vec::new(), notes: Vec::new() };
        for file in [path].into_iter().chain(drop_ins.iter().map(PathBuf::as_path)) {
            unit.add(file, &String::from_utf8_lossy(&read_listed_file(file)?))?;
        }
        Ok(unit)
    }

    fn add(&mut self, file: &Path, text: &str) -> Result<(), String> {
        let mut section = "";
        let lines = joined_lines(text);
        for (number, line) in &lines {
            let place = format!("line {number} of {}", file.display());
            if line.contains(char::REPLACEMENT_CHARACTER) {
                return Err(format!("{place} is not UTF-8; save the file as UTF-8"));
            } else if let Some(header) = line.strip_prefix('[') {
                section = header.strip_suffix(']').ok_or_else(|| format!("{place} lacks the ] of its section"))?;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| !section.is_empty()) {
                let [section, key, value] = [section, key, value].map(|text| text.trim_ascii().to_owned());
                self.settings.push(Setting { section, key, value });
            } else {
                self.notes.push(format!("{place} is no setting of a section, so it is left out, as in systemd"));
            }
        }
        Ok(())
    }

    pub fn take_all(&mut self, section: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Setting> {
        self.settings.extract_if(.., |setting| setting.section == section && is_wanted(&setting.key)).collect()
    }

    /// Takes the settings whose keys share one list. An empty value resets that list.
    pub fn take_group(&mut self, section: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Setting> {
        let mut taken = self.take_all(section, is_wanted);
        taken.split_off(taken.iter().rposition(|setting| setting.value.is_empty()).map_or(0, |reset| reset + 1))
    }

    pub fn take_list(&mut self, section: &str, key: &str) -> Vec<String> {
        self.take_group(section, |other| other == key).into_iter().map(|setting| setting.value).collect()
    }

    /// Takes a setting of which only the last value counts.
    pub fn take(&mut self, section: &str, key: &str) -> Option<String> {
        self.take_list(section, key).pop()
    }

    pub fn take_flag(&mut self, section: &str, key: &str) -> Result<bool, String> {
        let Some(value) = self.take(section, key) else { return Ok(false) };
        syntax::boolean(&value).ok_or_else(|| format!("{key}={value} is neither true nor false; correct it"))
    }

    pub fn take_time_span(&mut self, section: &str, key: &str) -> Result<Option<TimeDelta>, String> {
        self.take(section, key).map_or(Ok(None), |value| syntax::time_span(key, &value))
    }

    /// Returns the notes, followed by the names of the settings that were not taken.
    pub fn into_notes(mut self) -> Vec<String> {
        let (mut restrictions, mut others) = (Vec::new(), Vec::new());
        self.settings.retain(|setting| !is_harmless(setting));
        while let Some((section, key)) = self.settings.first().map(|first| (first.section.clone(), first.key.clone())) {
            let values = self.take_list(&section, &key);
            let is_restriction = RESTRICTION_PREFIXES.split_whitespace().any(|prefix| key.starts_with(prefix));
            match values.last().map(String::as_str) {
                None => {}
                Some("no" | "false" | "off") if is_restriction => {}
                Some(_) if section == "Install" => others.push(format!("{key} under [Install]")),
                Some(_) if section == "Unit" => others.push(format!("{key}={}", values.join(" "))),
                Some(_) if is_restriction => restrictions.push(key),
                // The value is left out, because it may be a secret, as that of SetCredential is.
                Some(_) => others.push(key),
            }
        }
        for (keys, effect) in [(restrictions, ", so it runs with fewer restrictions"), (others, "")] {
            if !keys.is_empty() {
                self.notes.push(format!("dropped from {}{effect}: {}", self.name, keys.join(", ")));
            }
        }
        self.notes
    }
}

fn is_harmless(Setting { section, key, .. }: &Setting) -> bool {
    section.starts_with("X-")
        || HARMLESS_KEYS.split_whitespace().any(|harmless| harmless == key)
        || HARMLESS_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || key.ends_with("Accounting")
}

/// Returns the lines that are neither empty nor comments, each with its number and with the lines that continue it.
fn joined_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut is_continued) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        if line.trim_ascii_start().starts_with(['#', ';']) {
            continue;
        }
        let continues = (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
        let line = if continues { format!("{} ", &line[..line.len() - 1]) } else { line.to_owned() };
        match lines.last_mut().filter(|_| is_continued) {
            Some((_, start)) => start.push_str(&line),
            None => lines.push((number, line)),
        }
        is_continued = continues;
    }
    let trimmed = lines.into_iter().map(|(number, line)| (number, line.trim_ascii().to_owned()));
    trimmed.filter(|(_, line)| !line.is_empty()).collect()
}
