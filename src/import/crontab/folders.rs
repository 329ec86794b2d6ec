//! Reads a whole folder as cron does: one of crontabs, such as /etc/cron.d, or one of scripts, such as /etc/cron.daily.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{UserColumn, parse, schedule};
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
    let text = String::from_utf8_lossy(&read_listed_file(&crontab).unwrap_or_default()).into_owned();
    let lines = text.lines().filter(|line| line.contains("run-parts") && line.contains(folder_name));
    let times = lines
        .filter_map(|line| Some(schedule(line.trim(), &mut Vec::new()).ok()?.0))
        .find(|times| times != super::AT_BOOT);
    let mut notes = vec!["cron ran it as root, and Tend runs it as the gateway's user".to_owned()];
    if times.is_none() {
        notes.push(format!(
            "{} has no line for its folder, so its times are Tend's choice: {usual_times}",
            crontab.display()
        ));
    }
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
                    cron: Some(times.as_deref().unwrap_or(usual_times).to_owned()),
                    timezone: Some(zone.to_owned()),
                    run: Some(CommandLine::Arguments(vec![file.display().to_string()])),
                    cwd: Some("/".into()),
                    lock: Some(folder_name.to_owned()),
                    exact: Some(true),
                    // anacron makes up for a missed day, week or month, but not for an hour.
                    missed: Some(if folder_name == "cron.hourly" { MissedPolicy::Skip } else { MissedPolicy::Latest }),
                    disable_after: Some(0),
                    ..JobSpec::default()
                },
                notes: notes.clone(),
                ..Candidate::default()
            },
        }
    };
    let warning = format!(
        "the jobs run the scripts where they are, so leave them there. To turn them off in cron, take out the lines \
         for {folder_name} in /etc/crontab, /etc/anacrontab and /etc/cron.d. A script that is added later needs \
         another import"
    );
    ParsedSource { candidates: files.iter().map(script).collect(), warnings: vec![warning] }
}
