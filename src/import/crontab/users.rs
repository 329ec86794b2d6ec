//! Decides whether the word after a line's time fields is a user, as in a system crontab, or the start of the command.

use std::{env, fs, path::Path};

use super::split_first_word;

/// These names are always users. Other accounts, such as `backup` and `sync`, may share their name with a program.
pub const ALWAYS_USERS: [&str; 3] = ["root", "www-data", "nobody"];
/// These names are always commands, whether or not this machine has a program of that name.
const ALWAYS_COMMANDS: &str = "cd test echo printf export source exec eval command set umask ulimit if for while until case \
    sleep time env nice ionice nohup timeout flock chronic sudo su sh bash zsh python python3 perl php ruby run-parts \
    curl wget rsync find tar cat cp mv rm touch date";
/// Servers often have accounts with these names, and may also have programs with the same names.
const USUAL_ACCOUNTS: &str = "admin app backup deploy git mail mysql nginx node postgres www";
/// These folders are searched too, because a user's `PATH` often lacks them.
const SYSTEM_FOLDERS: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Whether the lines of a crontab name a user before the command.
#[derive(Clone, Copy, PartialEq)]
pub enum UserColumn {
    Present,
    Absent,
    /// Neither a flag nor the file's location shows which kind of crontab this is.
    Unknown,
}

/// The programs and accounts of this machine, which is usually the machine that the crontab came from.
pub struct Host {
    path: String,
    passwd: String,
}

impl Host {
    pub fn read() -> Self {
        let path = format!("{}:{SYSTEM_FOLDERS}", env::var("PATH").unwrap_or_default());
        Self { path, passwd: fs::read_to_string("/etc/passwd").unwrap_or_default() }
    }

    /// Splits `rest`, which follows a line's times, into its user and its command. `path` is the crontab's `PATH`.
    pub fn split<'a>(
        &self,
        rest: &'a str,
        column: UserColumn,
        path: &str,
    ) -> Result<(Option<&'a str>, &'a str), String> {
        let (first, command) = split_first_word(rest);
        match column {
            UserColumn::Present if rest.is_empty() || could_be_user(first) => Ok((Some(first), command)),
            UserColumn::Present => Err(format!(
                "it has {first:?} where a system crontab has a user; add the user, or import it with --no-user"
            )),
            UserColumn::Unknown if self.may_name_user(first, split_first_word(command).0, path) => Err(format!(
                "{first:?} may be a user or a program; import again with --system if the lines name a user before \
                 the command, or with --no-user if they do not"
            )),
            _ => Ok((None, rest)),
        }
    }

    fn may_name_user(&self, first: &str, second: &str, path: &str) -> bool {
        let is_redirection = second.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['<', '>']);
        let could_begin_command = !second.is_empty() && !second.starts_with(['-', '|', '&', ';', '#', '%']);
        if !could_be_user(first) || !could_begin_command || is_redirection {
            return false;
        }
        let begins_command = second.contains(['/', '=', '$', '(', '[', '{']) || self.has_program(second, path);
        !self.has_program(first, path) || self.may_have_account(first) && begins_command
    }

    fn has_program(&self, name: &str, path: &str) -> bool {
        let mut folders = self.path.split(':').chain(path.split(':')).filter(|folder| folder.starts_with('/'));
        is_among(ALWAYS_COMMANDS, name) || folders.any(|folder| Path::new(folder).join(name).is_file())
    }

    fn may_have_account(&self, name: &str) -> bool {
        is_among(USUAL_ACCOUNTS, name) || self.passwd.lines().any(|line| line.split(':').next() == Some(name))
    }
}

/// Returns whether `name` could be a user. Users from a directory service have an `@` or a backslash in their names,
/// and BSD's cron accepts `user:group`.
fn could_be_user(name: &str) -> bool {
    let is_script = [".sh", ".py", ".pl", ".php", ".rb", ".js"].iter().any(|run_end| name.ends_with(run_end));
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-.@:\\".contains(c))
        && !is_script
        && !is_among(ALWAYS_COMMANDS, name)
}

fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_held_back_only_where_its_first_word_may_be_a_user() {
        let programs = tempfile::tempdir().unwrap();
        ["git", "certbot", "sync"].iter().for_each(|name| fs::write(programs.path().join(name), "").unwrap());
        let host = Host { path: programs.path().display().to_string(), passwd: "sync:x:4:4::/bin:/bin/sync".into() };
        for (rest, is_held) in [
            ("deploy /usr/local/bin/dump", true),
            ("alice cd /srv && make", true),
            ("jane.doe@corp report --all", true),
            ("git /usr/local/bin/gc", true),
            ("sync certbot renew", true),
            ("git pull", false),
            ("certbot renew", false),
            ("python3 /opt/sync.py", false),
            ("/usr/bin/dump /srv", false),
            ("dump.sh /srv", false),
            ("A=1 dump", false),
            ("report", false),
            ("report --all", false),
            ("report 2>&1 | mail me", false),
        ] {
            assert_eq!(host.split(rest, UserColumn::Unknown, "").is_err(), is_held, "{rest}");
        }
    }
}
