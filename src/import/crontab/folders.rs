//! Reads a whole folder as cron does: one of crontabs, such as /etc/cron.d, or one of scripts, such as /etc/cron.daily.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{UserColumn, parse};
use crate::{
    domain::{
        base::{
            problem::Problem,
            text::{digest, slugify},
        },
        job::{
            import::Candidate,
            occurrence::MissedPolicy,
            spec::{CommandLine, JobSpec},
        },
    },
    import::{ParsedSource, file_name, list_folder, read_listed_file, refused, unreadable},
};

/// The folders of scripts, each with the times at which Debian runs it.
const SCRIPT_FOLDERS: [(&str, &str); 5] = [
    ("cron.hourly", "17 * * * *"),
    ("cron.daily", "25 6 * * *"),
    ("cron.weekly", "47 6 * * 7"),
    ("cron.monthly", "52 6 1 * *"),
    ("cron.yearly", "7 7 1 1 *"),
];

pub fn read(folder: &Path, zone: &str, user_column: UserColumn) -> Result<ParsedSource, Problem> {
    let folder = fs::canonicalize(folder).map_err(|error| unreadable(folder, error))?;
    let files = list_folder(&folder)?;
    if let Some((_, usual_times)) = SCRIPT_FOLDERS.iter().find(|(name, _)| *name == file_name(&folder)) {
        return Ok(scripts(&folder, &files, zone, usual_times));
    }
    // In these folders, each file has the name of its user.
    let is_spool = folder.starts_with("/var/spool/cron") || file_name(&folder) == "crontabs";
    let (mut source, mut seen) = (ParsedSource::default(), HashMap::new());
    for file in &files {
        let name = file_name(file);
        let checked = check_name(name, if is_spool { ".@" } else { "" }).and_then(|()| check_writers(file));
        let read = match checked.and_then(|()| read_listed_file(file)) {
            Ok(bytes) => parse(&bytes, zone, user_column, &mut seen),
            Err(cause) => {
                source.candidates.push(refused(file, cause));
                continue;
            }
        };
        source.warnings.extend(read.warnings.iter().map(|warning| format!("{name}: {warning}")));
        for mut candidate in read.candidates {
            candidate.place = format!("{name}, {}", candidate.place);
            candidate
                .notes
                .extend(is_spool.then(|| format!("cron ran it as {name}, and Tend runs it as the gateway's user")));
            source.candidates.push(candidate);
        }
    }
    Ok(source)
}

/// Returns the folder of scripts that `command` runs, if it runs one.
pub fn script_folder_in(command: &str) -> Option<&'static str> {
    SCRIPT_FOLDERS.iter().map(|&(name, _)| name).find(|name| command.contains("run-parts") && command.contains(name))
}

pub fn runs_scripts_note(folder: &str) -> String {
    format!("it runs all the scripts of {folder}; if you import that folder too, remove this job, or they run twice")
}

/// Rejects the names that Debian's cron and run-parts skip, which include the backups of editors and of packages.
fn check_name(name: &str, also_allowed: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-' || also_allowed.contains(c);
    if !name.is_empty() && !name.starts_with('.') && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err("Debian's cron skips a name with more than letters, digits, _ and -; if yours ran it, add it by itself"
        .to_owned())
}

/// Rejects a crontab that cron does not trust, because someone other than its user may have written it.
fn check_writers(file: &Path) -> Result<(), String> {
    let Ok(metadata) = fs::metadata(file) else { return Ok(()) };
    // A copy of the folder belongs to whoever made it, so only the real one must belong to root alone.
    let is_shared = file.starts_with("/etc/cron.d") && (metadata.uid() != 0 || metadata.mode() & 0o020 != 0);
    if metadata.is_file() && (is_shared || metadata.mode() & 0o002 != 0) {
        return Err("cron skips a file that other users may write; check it, and then import it by itself".to_owned());
    }
    Ok(())
}

/// Returns a job for each script. The jobs share a lock, because run-parts runs one script at a time.
fn scripts(folder: &Path, files: &[PathBuf], zone: &str, usual_times: &str) -> ParsedSource {
    let (folder_name, crontab) = (file_name(folder), folder.with_file_name("crontab"));
    let lines = parse(&read_listed_file(&crontab).unwrap_or_default(), zone, UserColumn::Present, &mut HashMap::new());
    let runs_folder = |line: &Candidate| {
        line.keys.cron.is_some() && script_folder_in(&json!(line.keys.run).to_string()) == Some(folder_name)
    };
    // The scripts get the times, the variables and the mail of the line that runs their folder.
    let line = lines.candidates.into_iter().find(runs_folder).unwrap_or_else(|| {
        let line = format!("{usual_times} root run-parts");
        let mut line = parse(line.as_bytes(), zone, UserColumn::Present, &mut HashMap::new()).candidates.remove(0);
        let place = crontab.display();
        line.notes.push(format!("{place} has no line for its folder, so its times are Tend's choice: {usual_times}"));
        line
    });
    let notes: Vec<_> = line.notes.iter().filter(|note| **note != runs_scripts_note(folder_name)).cloned().collect();
    let script = |file: &PathBuf| {
        let is_executable = fs::metadata(file).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
        match check_name(file_name(file), "") {
            Err(cause) => refused(file, cause),
            Ok(()) if !is_executable => refused(file, "it is not an executable file, so cron skips it"),
            Ok(()) if file_name(file) == "0anacron" => refused(file, "it belongs to anacron, which Tend does not need"),
            Ok(()) => Candidate {
                key: format!("script:{}", digest(file.display().to_string())),
                source: file_name(file).to_owned(),
                place: file.display().to_string(),
                name: slugify(file_name(file)),
                is_enabled: true,
                keys: JobSpec {
                    run: Some(CommandLine::Arguments(vec![file.display().to_string()])),
                    cwd: Some("/".into()),
                    lock: Some(folder_name.to_owned()),
                    overlap: None,
                    // anacron makes up for a missed day, week or month, but not for an hour.
                    missed: Some(if folder_name == "cron.hourly" { MissedPolicy::Skip } else { MissedPolicy::Latest }),
                    ..line.keys.clone()
                },
                destination: line.destination.clone(),
                notes: notes.clone(),
                ..Candidate::default()
            },
        }
    };
    let warning = format!(
        "the jobs run the scripts where they are, so leave them there. To turn them off in cron, take out the lines \
         for {folder_name} in /etc/crontab, /etc/anacrontab and /etc/cron.d, and do not import those lines. A script \
         that is added later needs another import"
    );
    ParsedSource { candidates: files.iter().map(script).collect(), warnings: vec![warning] }
}
