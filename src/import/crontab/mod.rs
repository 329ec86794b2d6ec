//! Reads a crontab(5) file in the way that Vixie cron and cronie do.

mod dialects;
mod folders;
mod users;

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use serde_json::json;

pub use self::users::UserColumn;
use self::users::{ALWAYS_USERS, Host};
use super::{ParsedSource, password_notes, read_source, with_input};
use crate::{
    calendar::{Cron, JobAt},
    domain::{
        base::{
            problem::Problem,
            text::{digest, slugify, start_of},
        },
        job::{
            import::{Candidate, Destination},
            occurrence::{MissedPolicy, OverlapPolicy},
            spec::{CommandLine, JobSpec, OutputMode},
        },
    },
};

const SHELL: &str = "/bin/sh";
/// These variables configure cron itself, so they are left out of a job's environment.
const CRON_VARIABLES: [&str; 3] = ["MAILTO", "CRON_TZ", "SHELL"];
/// Tend has no equivalent of these cron variables, so they are reported as dropped.
const UNSUPPORTED_VARIABLES: [&str; 5] =
    ["MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING", "RANDOM_DELAY", "MLS_LEVEL"];
const AT_BOOT: &str = "@reboot";
/// The number of possible values of the minute, hour, day, month and weekday fields.
const WIDTHS: [u32; 5] = [60, 24, 31, 12, 7];
const MAX_TITLE_CHARS: usize = 80;

/// The state that is carried from one line of a crontab to the next.
struct Crontab<'a> {
    zone: &'a str,
    user_column: UserColumn,
    host: Host,
    variables: BTreeMap<String, String>,
    /// The comment just above the current line, which becomes the job's title.
    comment: Option<String>,
    /// How many times each job has appeared so far, so that identical lines get different keys.
    seen: &'a mut HashMap<String, usize>,
}

/// Reads a crontab, or a whole folder.
pub fn read(path: &Path, zone: &str, user_column: UserColumn) -> Result<ParsedSource, Problem> {
    if path != "-" && path.is_dir() {
        return folders::read(path, zone, user_column);
    }
    Ok(parse(&read_source(path)?, zone, user_column, &mut HashMap::new()))
}

fn parse(bytes: &[u8], zone: &str, user_column: UserColumn, seen: &mut HashMap<String, usize>) -> ParsedSource {
    let names_user =
        |line| schedule(line, &mut Vec::new()).is_ok_and(|(_, rest)| ALWAYS_USERS.contains(&split_first_word(rest).0));
    let has_users =
        user_column == UserColumn::Unknown && String::from_utf8_lossy(bytes).lines().map(str::trim).any(names_user);
    let warning = has_users.then(|| "a line names a user, so all are read as those of a system crontab".to_owned());

    let mut crontab = Crontab {
        zone,
        user_column: if has_users { UserColumn::Present } else { user_column },
        host: Host::read(),
        variables: BTreeMap::new(),
        comment: None,
        seen,
    };
    let lines = bytes.split(|&byte| byte == b'\n').zip(1..);
    let candidates =
        lines.filter_map(|(line, number)| Some(Candidate { place: format!("line {number}"), ..crontab.line(line)? }));
    ParsedSource { candidates: candidates.collect(), warnings: warning.into_iter().collect() }
}

impl Crontab<'_> {
    fn line(&mut self, bytes: &[u8]) -> Option<Candidate> {
        let text = String::from_utf8_lossy(bytes);
        let line = text.trim();
        let refuse = |cause: &str| Candidate {
            source: start_of(line, MAX_TITLE_CHARS),
            refusal: Some(cause.to_owned()),
            ..Candidate::default()
        };
        let comment = self.comment.take();
        if line.contains('\r') {
            Some(refuse("its lines end in a bare CR; save the file with LF or CRLF"))
        } else if let Some(remark) = line.strip_prefix('#') {
            let is_continuation = !remark.trim_start_matches(['#', ' ', '\t']).starts_with(char::is_uppercase);
            self.comment = match title_in(remark) {
                Some(title) => comment.filter(|_| is_continuation).or(Some(title)),
                None => comment.filter(|_| slugify(remark).is_empty()),
            };
            None
        } else if str::from_utf8(bytes).is_err() {
            Some(refuse("it is not UTF-8; save the file as UTF-8"))
        } else if let Some((name, value)) = variable(line) {
            if let Err(cause) = dialects::check_variable(name, value) {
                return Some(refuse(&cause));
            }
            self.variables.insert(name.to_owned(), value.to_owned());
            None
        } else {
            (!line.is_empty()).then(|| self.job(line, comment).unwrap_or_else(|cause| refuse(&cause)))
        }
    }

    fn job(&mut self, line: &str, comment: Option<String>) -> Result<Candidate, String> {
        let mut notes = Vec::new();
        let (cron, rest) = schedule(line, &mut notes)?;
        let others: Vec<_> = self.variables.iter().filter(|(name, _)| *name != "MAILTO").collect();
        let identity = digest(json!([cron, rest, others]).to_string());
        let (user, rest) = self.host.split(rest, self.user_column, self.get("PATH").unwrap_or_default())?;
        notes.extend(user.map(|user| format!("cron ran it as {user}, and Tend runs it as the gateway's user")));
        dialects::check_command(rest)?;
        let (command, input) = command_and_input(rest);
        if command.is_empty() {
            return Err("it has no command".to_owned());
        }
        let dropped = UNSUPPORTED_VARIABLES.iter().filter(|name| self.variables.contains_key(**name));
        notes.extend(dropped.map(|name| format!("dropped: {name}")));
        notes.extend(password_notes(self.variables.keys()));
        notes.extend(folders::script_folder_in(&command).map(folders::runs_scripts_note));
        notes.extend(input.is_some().then(|| {
            "what follows its first bare % is its input, as in cron; a percent sign is written \\%".to_owned()
        }));
        let zone = self.get("CRON_TZ").filter(|zone| !zone.is_empty()).unwrap_or(self.zone).to_owned();
        if let Some(other) = self.get("TZ").filter(|&other| other != zone && cron != AT_BOOT) {
            notes.push(format!("its times are in {zone}, as TZ={other} only reaches the command; see --timezone"));
        }
        let repeat = self.seen.entry(identity.clone()).and_modify(|count| *count += 1).or_default();
        let key = format!("crontab:{identity}:{repeat}");
        let name =
            comment.iter().map(|comment| slugify(comment)).chain([program_in(&command)]).find(|name| !name.is_empty());
        let mail_to = self.get("MAILTO").map(str::trim);
        let mut mailboxes: Vec<_> =
            mail_to.unwrap_or_default().split(',').map(str::trim).filter(|to| !to.is_empty()).collect();
        let address = mailboxes.iter().position(|to| to.contains('@')).map(|first| mailboxes.remove(first).to_owned());
        notes.extend(mailboxes.iter().map(|to| format!("dropped: the mail to {to}")));
        Ok(Candidate {
            key,
            source: comment.unwrap_or_else(|| start_of(&command, MAX_TITLE_CHARS)),
            name: name.unwrap_or_else(|| "job".to_owned()),
            is_enabled: true,
            destination: address.is_some().then(|| Destination { kind: "email".to_owned(), address }),
            keys: JobSpec {
                to: (mail_to == Some("")).then(|| "none".to_owned()),
                output: (mail_to != Some("")).then_some(OutputMode::All),
                ..self.keys(timing(cron, zone), command, input)
            },
            notes,
            ..Candidate::default()
        })
    }

    /// Adds the keys that run the command as cron does, which never disables a job for failing.
    fn keys(&self, timing: JobSpec, command: String, input: Option<String>) -> JobSpec {
        let shell = self.get("SHELL").unwrap_or(SHELL);
        let arguments = vec![shell.to_owned(), "-c".to_owned(), command.clone()];
        let mut env = self.variables.clone();
        env.retain(|name, _| {
            !CRON_VARIABLES.contains(&name.as_str()) && !UNSUPPORTED_VARIABLES.contains(&name.as_str())
        });
        JobSpec {
            run: Some(match input {
                Some(input) => with_input(arguments, input),
                None if shell == SHELL => CommandLine::Shell(command),
                None => CommandLine::Arguments(arguments),
            }),
            cwd: Some(self.get("HOME").unwrap_or("~").into()),
            env: (!env.is_empty())
                .then(|| env.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect()),
            disable_after: Some(0),
            ..timing
        }
    }

    fn get(&self, variable: &str) -> Option<&str> {
        self.variables.get(variable).map(String::as_str)
    }
}

/// Returns the keys that time a job as cron does. It has no stagger, skips missed slots, and may overlap its last run.
fn timing(expression: String, zone: String) -> JobSpec {
    if expression == AT_BOOT {
        return JobSpec { at: Some(JobAt::Boot), ..JobSpec::default() };
    }
    JobSpec {
        cron: Some(expression),
        timezone: Some(zone),
        exact: Some(true),
        missed: Some(MissedPolicy::Skip),
        overlap: Some(OverlapPolicy::Allow),
        ..JobSpec::default()
    }
}

/// Splits `text` into its first word and the rest.
fn split_first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn variable(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
    let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    (!name.is_empty() && !name.contains(char::is_whitespace)).then(|| (name, unquoted.unwrap_or(value)))
}

/// Splits a line into its five time fields, or its macro, and the rest.
fn split_time_fields(line: &str) -> (Vec<&str>, &str) {
    // In cronie, a leading dash only keeps the job out of the log.
    let (mut fields, mut rest) = (Vec::new(), line.trim_start_matches('-'));
    for _ in 0..if rest.starts_with('@') { 1 } else { WIDTHS.len() } {
        let field;
        (field, rest) = split_first_word(rest);
        fields.push(field);
    }
    (fields, rest)
}

/// Returns a line's validated cron expression, or `AT_BOOT`, and the rest of the line.
fn schedule<'a>(line: &'a str, notes: &mut Vec<String>) -> Result<(String, &'a str), String> {
    let (written, rest) = split_time_fields(line);
    dialects::check_times(rest)?;
    let mut fields = Vec::new();
    for (index, field) in written.into_iter().enumerate() {
        let step = field.strip_prefix("*/").and_then(|step| step.parse::<u32>().ok());
        match WIDTHS.get(index).filter(|&&width| step > Some(width)) {
            Some(width) => {
                notes.push(format!("{field} is written */{width}, which is what cron makes of it"));
                fields.push(format!("*/{width}"));
            }
            None => fields.push(field.to_owned()),
        }
    }
    let expression = fields.join(" ").trim_end().to_owned();
    if expression.eq_ignore_ascii_case(AT_BOOT) {
        return Ok((AT_BOOT.to_owned(), rest));
    }
    expression.parse::<Cron>().map(|_| (expression, rest))
}

/// Splits `text` into a command and its stdin. The first unescaped `%` ends the command, and each later one ends a line
/// of the input.
fn command_and_input(text: &str) -> (String, Option<String>) {
    let (mut pieces, mut piece, mut letters) = (Vec::new(), String::new(), text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '%' => pieces.push(std::mem::take(&mut piece)),
            '\\' => match letters.next() {
                Some('%') => piece.push('%'),
                other => piece.extend(['\\'].into_iter().chain(other)),
            },
            _ => piece.push(letter),
        }
    }
    pieces.push(piece);
    let input = Some(pieces[1..].join("\n")).filter(|input| !input.is_empty());
    (pieces[0].clone(), input.map(|input| if input.ends_with('\n') { input } else { input + "\n" }))
}

/// Returns a comment's text if it can serve as a job's title. The usual column heading cannot, and neither can a job or
/// a variable that is commented out.
fn title_in(comment: &str) -> Option<String> {
    let text = comment.trim_start_matches('#').trim().trim_start_matches("Ansible:").trim();
    let is_line = variable(text).is_some()
        || text.starts_with('@')
        || split_time_fields(text).0.join(" ").parse::<Cron>().is_ok();
    let is_heading = text.split_whitespace().take(3).eq(["m", "h", "dom"]);
    (!is_line && !is_heading && !slugify(text).is_empty()).then(|| text.to_owned())
}

/// Returns the name of the program that `command` runs, skipping any `cd`, variables, options and interpreter.
fn program_in(command: &str) -> String {
    const IN_FRONT: &str = "sh bash env nice ionice nohup timeout flock chronic sudo python python3 node php perl";
    let is_preface =
        |part: &&str| ["cd", "test", "[", ".", "source", "sleep"].contains(&split_first_word(part.trim()).0);
    let parts = command.split(['&', ';', '|', '>', '(', ')']).filter(|part| !is_preface(part));
    let is_argument = |word: &&str| word.contains('=') || word.starts_with('-') || word.ends_with(".lock");
    let words = parts.flat_map(str::split_whitespace).filter(|word| !is_argument(word));
    let mut programs = words.filter_map(|word| Path::new(word).file_stem()?.to_str());
    programs
        .find(|program| IN_FRONT.split(' ').all(|known| known != *program) && program.starts_with(char::is_alphabetic))
        .map(slugify)
        .unwrap_or_default()
}
