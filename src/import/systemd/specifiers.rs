//! Replaces the specifiers of systemd.unit(5), such as `%i` and `%h`, with their values.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{syntax, unit::Unit};

/// The instance of systemd that ran the units: the system's, or that of one user.
pub struct Manager {
    /// The user's home folder, or `None` for the system's manager.
    pub home: Option<PathBuf>,
    /// The fields of the user's line in `/etc/passwd`. There are none if no account here has that home folder.
    account: Vec<String>,
}

impl Manager {
    pub fn new(home: Option<PathBuf>) -> Self {
        let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let mut accounts = passwd.lines().map(|line| Vec::from_iter(line.split(':').map(str::to_owned)));
        let account = match &home {
            None => ["root", "x", "0", "0"].map(str::to_owned).to_vec(),
            Some(home) => {
                accounts.find(|fields| fields.get(5).is_some_and(|own| home == Path::new(own))).unwrap_or_default()
            }
        };
        Self { home, account }
    }

    pub fn user(&self) -> Option<&str> {
        self.account.first().map(String::as_str)
    }

    pub fn expand(&self, unit: &Unit, text: &str) -> Result<String, String> {
        let (mut expanded, mut letters) = (String::new(), text.chars().peekable());
        while let Some(letter) = letters.next() {
            match letters.next_if(|&next| letter == '%' && (next == '%' || next.is_ascii_alphanumeric())) {
                None | Some('%') => expanded.push(letter),
                Some(specifier) => expanded.push_str(&self.value(unit, specifier).ok_or_else(|| {
                    format!(
                        "Tend has no value for %{specifier} in {}; write the value out, or %% for a percent sign",
                        unit.name
                    )
                })?),
            }
        }
        Ok(expanded)
    }

    fn value(&self, unit: &Unit, specifier: char) -> Option<String> {
        let stem = unit.name.rsplit_once('.')?.0;
        let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
        let last_part = prefix.rsplit('-').next()?;
        let folder = |of_system: &str, below_home: &str| match &self.home {
            None => of_system.to_owned(),
            Some(home) => format!("{}{below_home}", home.display()),
        };
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Some(match specifier {
            'n' => unit.name.clone(),
            'N' => stem.to_owned(),
            'p' => prefix.to_owned(),
            'P' => unescape(prefix)?,
            'i' => instance.to_owned(),
            'I' => unescape(instance)?,
            'j' => last_part.to_owned(),
            'J' => unescape(last_part)?,
            'f' => {
                format!("/{}", unescape(if instance.is_empty() { prefix } else { instance })?.trim_start_matches('/'))
            }
            'y' => unit.path.display().to_string(),
            'Y' => unit.path.parent()?.display().to_string(),
            'h' => folder("/root", ""),
            'C' => folder("/var/cache", "/.cache"),
            'E' => folder("/etc", "/.config"),
            'D' => folder("/usr/share", "/.local/share"),
            // For a user, these two depend on the version of systemd.
            'S' if self.home.is_none() => "/var/lib".to_owned(),
            'L' if self.home.is_none() => "/var/log".to_owned(),
            't' if self.home.is_none() => "/run".to_owned(),
            't' => format!("/run/user/{}", self.account.get(2)?),
            'T' => "/tmp".to_owned(),
            'V' => "/var/tmp".to_owned(),
            'u' => self.user()?.to_owned(),
            'U' => self.account.get(2)?.clone(),
            'g' if self.home.is_none() => "root".to_owned(),
            'G' => self.account.get(3)?.clone(),
            'H' => host(),
            'l' => host().split('.').next()?.to_owned(),
            _ => return None,
        })
    }
}

/// Undoes `systemd-escape`, which writes a slash as a dash, and other bytes like `\x2d`.
fn unescape(name: &str) -> Option<String> {
    Some(syntax::words(&name.replace('-', "/")).ok()?.into_iter().map(|word| word.text).collect())
}
