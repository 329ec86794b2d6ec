//! Implements the `read`, `write` and `edit` tools.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

use serde::Deserialize;

use super::{
    MAX_RESULT_BYTES, Workspace,
    append::{has_lines, read_tail},
    drafts::Drafts,
    steering_baseline,
    workspace::WriteLock,
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    clock,
    domain::{
        agent::{
            addresses::Sites,
            prompt_files::{self, MAX_FILE_CHARS},
        },
        base::{
            redaction::{REDACTION_MARK, Redactor},
            text::TRUNCATION_MARK,
            untrusted::wrap_untrusted,
        },
        run::{
            journal::Step,
            turn::{
                exposure::Exposure,
                seen_files::{self, CUT_MARK, Conflict, NO_SUCH_FILE, NOTHING_TO_READ, Sighting},
            },
        },
    },
};

/// Limits the size of a file for `edit`, which holds it in memory. `write` checks this much of the old file for
/// secrets.
const MAX_EDITED_BYTES: usize = 8 * 1024 * 1024;
/// How far a read looks beyond each end of its range for the rest of a secret. A private key takes a few KiB.
const MAX_SECRET_BYTES: usize = 8 * 1024;

#[derive(Deserialize)]
pub struct Read {
    path: String,
    offset: Option<u64>,
}

#[derive(Deserialize)]
pub struct Write {
    path: String,
    content: String,
    append: Option<bool>,
}

#[derive(Deserialize)]
pub struct Edit {
    path: String,
    old: String,
    new: String,
}

/// A workspace, together with the permissions that one tool call has in it.
pub struct Files {
    pub workspace: Workspace,
    pub redactor: Redactor,
    pub exposure: Exposure,
    /// Whether the call may change the files that steer later turns.
    pub may_steer: bool,
    /// Whether a person is present and sees what the turn does.
    pub is_attended: bool,
    /// In a dry run, this takes every write instead of the disk.
    pub drafts: Option<Drafts>,
    /// What the turn has seen of files. Without it, `write` replaces whatever a file holds.
    pub seen: Option<Seen>,
}

/// What the journal tells a call of `write` about its turn.
pub struct Seen {
    sightings: Vec<Sighting>,
    turn_began_at: Timestamp,
    /// Whether a crash has cut an earlier attempt at the same call.
    is_repeat: bool,
}

impl Seen {
    /// The last of `steps` is the call itself.
    pub fn new(sightings: Vec<Sighting>, steps: &[Step]) -> Self {
        let turn_began_at = steps.first().map(|step| step.started_at).unwrap_or_default();
        Self { sightings, turn_began_at, is_repeat: matches!(steps, [.., earlier, _] if earlier.result.is_none()) }
    }
}

impl Files {
    pub fn read(&self, Read { path, offset }: Read) -> Result<String, String> {
        self.check_path(&path)?;
        let offset = offset.unwrap_or_default();
        if self.workspace.is_folder(&path) || !self.drafts_in(&path).is_empty() {
            return self.list(&path, offset);
        }
        let first = offset.saturating_sub(MAX_SECRET_BYTES as u64);
        let wanted = MAX_RESULT_BYTES + 2 * MAX_SECRET_BYTES;
        let (bytes, length) = match self.read_bytes(&path, first, wanted) {
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && prompt_files::is_optional(&self.workspace.real_path(&path)) =>
            {
                return Ok(format!("{NO_SUCH_FILE}{path})"));
            }
            read => read.map_err(self.describe_io_error(&path))?,
        };
        if first == 0 {
            prompt_files::refuse_utf16(&bytes).map_err(self.describe_io_error(&path))?;
        }
        // Redaction would not recognise half of a secret, so the range grows until neither end splits one.
        let start = bytes.len().min((offset - first) as usize);
        let end = bytes.len().min(start + MAX_RESULT_BYTES);
        let start = (0..=start).rev().find(|&index| !self.splits_secret_or_char(&bytes, index)).unwrap_or(0);
        let end = (end..bytes.len()).find(|&index| !self.splits_secret_or_char(&bytes, index)).unwrap_or(bytes.len());
        let text = match String::from_utf8_lossy(&bytes[start..end]) {
            text if text.is_empty() => return Ok(format!("{NOTHING_TO_READ}the file has {length} bytes)")),
            text if self.workspace.is_untrusted(&path) => wrap_untrusted("a note with outside text in it", &text),
            text => text.into_owned(),
        };
        Ok(match first + end as u64 {
            end if end < length => format!("{text}\n{CUT_MARK}{length} bytes; read on with offset {end}]"),
            _ => text,
        })
    }

    pub fn write(&self, Write { path, content, append }: Write) -> Result<String, String> {
        let _lock = self.begin_change(&path)?;
        if append == Some(true) {
            return self.append(&path, &content);
        }
        let old = self.read_bytes(&path, 0, MAX_EDITED_BYTES).unwrap_or_default().0;
        let old = String::from_utf8_lossy(&old);
        let is_part = |mark: &&str| content.contains(mark) && !old.is_empty() && !old.contains(mark);
        if [CUT_MARK, TRUNCATION_MARK.trim()].iter().any(is_part) {
            return Err(format!(
                "this is only the part of {path} that you were shown, and the rest would be lost; use edit"
            ));
        }
        if self.redactor.would_lose_secret(&old, &content) {
            return Err(secret_at_risk(&path));
        }
        self.check_is_seen(&path, &old, &content)?;
        self.replace(&path, &old, &content)?;
        if !self.exposure.is_exposed() && self.drafts.is_none() {
            self.workspace.set_untrusted(&path, false).map_err(self.describe_io_error(&path))?;
        }
        Ok(format!("Wrote {} bytes to {path}.{}", content.len(), self.size_remark(&path, &content)))
    }

    fn append(&self, path: &str, text: &str) -> Result<String, String> {
        let draft = self.drafts.as_ref().and_then(|drafts| drafts.read(&self.workspace, path, 0, usize::MAX));
        let old = match draft {
            Some((bytes, _)) => String::from_utf8_lossy(&bytes).into_owned(),
            None => read_tail(&self.workspace, path).map_err(self.describe_io_error(path))?,
        };
        if self.seen.as_ref().is_some_and(|seen| seen.is_repeat) && has_lines(&old, text) {
            return Ok(format!("Tend was restarted during this call. {path} has the text, so it was not added again."));
        }
        let added = seen_files::as_appended(&old, text);
        let whole = format!("{old}{added}");
        self.change(path, &old, &whole, || self.workspace.append(path, &added))?;
        Ok(format!("Added {} bytes to {path}.{}", added.len(), self.size_remark(path, &whole)))
    }

    pub fn edit(&self, Edit { path, old, new }: Edit) -> Result<String, String> {
        let _lock = self.begin_change(&path)?;
        let (bytes, length) = self.read_bytes(&path, 0, MAX_EDITED_BYTES).map_err(self.describe_io_error(&path))?;
        if length > bytes.len() as u64 {
            return Err(format!("{path} is over 8 MiB, which is too large to edit"));
        } else if old.is_empty() {
            return Err("`old` is empty; to replace the whole file, use write".to_owned());
        }
        let text = String::from_utf8(bytes).map_err(|_| format!("{path} is not UTF-8 text"))?;
        // Models write LF line endings even if the file has CRLF.
        let as_in_file = |piece: &str| piece.replace("\r\n", "\n").replace('\n', "\r\n");
        let (old, new) = if text.contains("\r\n") && text.contains(&as_in_file(&old)) {
            (as_in_file(&old), as_in_file(&new))
        } else {
            (old, new)
        };
        // Matches are counted in the redacted text. Otherwise the model could guess a secret letter by letter.
        let shown = self.redactor.redact_text(&text);
        if shown != text && new.contains(REDACTION_MARK) {
            return Err(secret_at_risk(&path));
        }
        let is_outside_secrets = |start: &usize| {
            shown == text
                || [*start, start + old.len()].iter().all(|&index| !self.splits_secret_or_char(text.as_bytes(), index))
        };
        let start = match shown.matches(&old).count() {
            0 => None,
            1 => text.match_indices(&old).map(|(start, _)| start).find(is_outside_secrets),
            times => return Err(format!("`old` occurs {times} times in {path}; include more of the text around it")),
        };
        let start = start.ok_or_else(|| match shown != text && old.contains(REDACTION_MARK) {
            true => format!("{REDACTION_MARK} in `old` stands for a secret; leave that part out of `old` and `new`"),
            false => format!("`old` does not occur in {path}; read the file, and copy the text exactly"),
        })?;
        let edited = [&text[..start], &new, &text[start + old.len()..]].concat();
        self.replace(&path, &text, &edited)?;
        Ok(format!("Edited {path}.{}", self.size_remark(&path, &edited)))
    }

    fn list(&self, path: &str, offset: u64) -> Result<String, String> {
        let mut names = self.drafts_in(path);
        if names.is_empty() || self.workspace.is_folder(path) {
            names.extend(self.workspace.list(path).map_err(self.describe_io_error(path))?);
        }
        names.sort();
        names.dedup();
        let names = names.join("\n");
        let start = names.floor_char_boundary(offset.try_into().unwrap_or(usize::MAX));
        let end = names.floor_char_boundary(start + MAX_RESULT_BYTES);
        Ok(match &names[start..end] {
            _ if names.is_empty() => "(an empty folder)".to_owned(),
            "" => format!("{NOTHING_TO_READ}the list has {} bytes)", names.len()),
            part if end < names.len() => format!("{part}\n[cut: read on with offset {end}]"),
            part => part.to_owned(),
        })
    }

    fn drafts_in(&self, folder: &str) -> Vec<String> {
        self.drafts.as_ref().map(|drafts| drafts.names_in(&self.workspace, folder)).unwrap_or_default()
    }

    fn read_bytes(&self, path: &str, offset: u64, max_bytes: usize) -> io::Result<(Vec<u8>, u64)> {
        let draft = self.drafts.as_ref().and_then(|drafts| drafts.read(&self.workspace, path, offset, max_bytes));
        draft.map_or_else(|| self.workspace.read(path, offset, max_bytes), Ok)
    }

    /// Checks that the call may change `path`, and keeps other turns from writing until the lock is dropped.
    fn begin_change(&self, path: &str) -> Result<Option<WriteLock>, String> {
        self.check_may_write(path)?;
        self.drafts
            .is_none()
            .then(|| self.workspace.begin_change(path))
            .transpose()
            .map_err(self.describe_io_error(path))
    }

    /// Refuses to replace `old` if the turn has not seen it, and another turn's work could be lost with it.
    fn check_is_seen(&self, path: &str, old: &str, new: &str) -> Result<(), String> {
        let Some(Seen { sightings, turn_began_at, .. }) = &self.seen else { return Ok(()) };
        let real_path = self.workspace.real_path(path);
        let sightings =
            Vec::from_iter(sightings.iter().filter(|seen| self.workspace.real_path(&seen.path) == real_path));
        let looked_at = sightings.iter().rev().find_map(|seen| seen.read_at).unwrap_or(*turn_began_at);
        // Ages are compared, because with PostgreSQL the journal's times are from another machine's clock.
        let looked_ago = (clock::now() - looked_at).max(TimeDelta::ZERO).to_std();
        let changed_ago = self.workspace.modified_at(path).ok().and_then(|at| at.elapsed().ok());
        let is_newer = changed_ago.is_some_and(|changed_ago| changed_ago < looked_ago);
        let holds_memories = self.workspace.is_prompt_file(path) || prompt_files::is_daily_note(&real_path);
        let (old, new) = (self.redactor.redact_text(old), self.redactor.redact_text(new));
        let cause = match seen_files::conflict(&sightings, &old, &new, holds_memories, is_newer) {
            None => return Ok(()),
            Some(Conflict::Changed) => "holds text that you have not seen, perhaps from another turn",
            Some(Conflict::Unread) => "holds notes that you have not read to their end",
        };
        Err(format!(
            "{path} {cause}, so nothing was written; read it and write again with what it holds, or use append or edit"
        ))
    }

    /// Asks the model to shorten a file of the system prompt, if `content` is over the limit for one.
    fn size_remark(&self, path: &str, content: &str) -> String {
        match prompt_files::is_over_limit(content) && self.workspace.is_prompt_file(path) {
            true => format!(
                " It has more than {MAX_FILE_CHARS} characters, so later turns will not see its middle; merge \
                 entries, and move details to files in memory/."
            ),
            false => String::new(),
        }
    }

    fn replace(&self, path: &str, old: &str, content: &str) -> Result<(), String> {
        let replace = || self.workspace.replace(path, content.as_bytes());
        self.change(path, old, content, || steering_baseline::apply_permitted_change(&self.workspace, path, replace))
    }

    /// Changes a file from `old` to `content` by calling `write`. If the file needs the untrusted mark, that is set
    /// first, so no crash can leave it unmarked.
    fn change(
        &self,
        path: &str,
        old: &str,
        content: &str,
        write: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), String> {
        self.check_hosts(path, old, content)?;
        if let Some(drafts) = &self.drafts {
            return drafts.replace(&self.workspace, path, content).map_err(self.describe_io_error(path));
        }
        if self.exposure.is_exposed() && !self.is_attended {
            self.workspace.set_untrusted(path, true).map_err(self.describe_io_error(path))?;
        }
        write().map_err(self.describe_io_error(path))
    }

    /// Refuses a path that starts with something like `~` or `$HOME`. Only a shell would expand those, so taking them
    /// literally would create a folder of that name.
    fn check_path(&self, path: &str) -> Result<(), String> {
        let (first, is_folder) = path.trim_start().split_once('/').map_or((path, false), |(first, _)| (first, true));
        match first == "~" || is_folder && (first.starts_with(['~', '$']) || first.ends_with(':')) {
            true => Err(self.outside_workspace_error(path)),
            false => Ok(()),
        }
    }

    fn check_may_write(&self, path: &str) -> Result<(), String> {
        self.check_path(path)?;
        if self.workspace.is_shared_read_only(Path::new(path)) {
            Err(format!("{path} is the owner's, and a chat with others can only read it"))
        } else if !self.may_steer && self.workspace.is_steering_file(path) {
            let turn = match self.exposure.is_exposed() {
                true => "an unattended turn with outside text in its context",
                false => "a turn that works for an event or another agent",
            };
            Err(format!("{path} steers later turns, so {turn} cannot write it; keep notes in another file"))
        } else {
            Ok(())
        }
    }

    /// Refuses to let an exposed turn add a host to the agent's instructions or skills, because hosts named there count
    /// as chosen by the owner. `old` and `new` are whole files.
    fn check_hosts(&self, path: &str, old: &str, new: &str) -> Result<(), String> {
        let is_checked = self.exposure.is_exposed() && self.workspace.is_instruction_file(path);
        let new_hosts = if is_checked { self.exposure.new_hosts_in(new) } else { [].into() };
        match new_hosts.iter().find(|host| !Sites::named_in(old).hosts.contains(*host)) {
            Some(host) => {
                Err(format!("after outside text, {path} can gain the host {host} only if the owner names it"))
            }
            None => Ok(()),
        }
    }

    /// Returns whether cutting `bytes` at `index` would split a secret or a UTF-8 character.
    fn splits_secret_or_char(&self, bytes: &[u8], index: usize) -> bool {
        let shown = |part: &[u8]| self.redactor.redact_text(&String::from_utf8_lossy(part));
        let (start, end) = (index.saturating_sub(MAX_SECRET_BYTES), bytes.len().min(index + MAX_SECRET_BYTES));
        shown(&bytes[start..index]) + &shown(&bytes[index..end]) != shown(&bytes[start..end])
    }

    /// Returns a function that turns an I/O error on `path` into a message for the model.
    fn describe_io_error<'a>(&'a self, path: &'a str) -> impl Fn(io::Error) -> String + 'a {
        move |error| match (error.kind(), error.raw_os_error()) {
            (ErrorKind::PermissionDenied, None) => self.outside_workspace_error(path),
            _ => format!("{path}: {error}"),
        }
    }

    fn outside_workspace_error(&self, path: &str) -> String {
        format!("{path} is outside the workspace, {}; give a path relative to that", self.workspace.root().display())
    }
}

fn secret_at_risk(path: &str) -> String {
    format!(
        "{REDACTION_MARK} stands for a secret in {path}, which would be lost, so the file is unchanged; use edit on the text \
         around it"
    )
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn files_in(root: &Path) -> Files {
        let (workspace, mut redactor) = (Workspace::open(root).unwrap(), Redactor::default());
        redactor.add("hunter2-hunter3");
        Files {
            workspace,
            redactor,
            exposure: Exposure::default(),
            may_steer: true,
            is_attended: true,
            drafts: None,
            seen: None,
        }
    }

    fn write_to(files: &Files, path: &str, content: &str) -> Result<String, String> {
        files.write(Write { path: path.to_owned(), content: content.to_owned(), append: None })
    }

    fn read_from(files: &Files, path: &str) -> Result<String, String> {
        files.read(Read { path: path.to_owned(), offset: None })
    }

    #[test]
    fn a_secret_cannot_be_read_in_pieces_or_guessed_by_edits() {
        let root = tempfile::tempdir().unwrap();
        let (files, padding) = (files_in(root.path()), ".".repeat(MAX_RESULT_BYTES - 10));
        fs::write(root.path().join("a"), format!("{padding}key=hunter2-hunter3 2-h")).unwrap();
        for offset in (0..20).chain(MAX_RESULT_BYTES as u64 - 10..MAX_RESULT_BYTES as u64 + 10) {
            let part = files.read(Read { path: "a".into(), offset: Some(offset) }).unwrap();
            let shown = files.redactor.redact_text(&part);
            assert!(!shown.contains("=h") && !shown.contains("3 2-h"), "{offset}");
        }
        let edit = |old: &str| files.edit(Edit { path: "a".into(), old: old.into(), new: "X".into() });
        assert_eq!(edit("key=hun"), edit("key=wrong"));
        edit("2-h").unwrap();
        assert!(fs::read_to_string(root.path().join("a")).unwrap().ends_with("key=hunter2-hunter3 X"));
    }

    #[test]
    fn a_file_keeps_its_secret_whatever_the_model_puts_in_its_place() {
        let root = tempfile::tempdir().unwrap();
        let (files, whole) = (files_in(root.path()), "key=hunter2-hunter3\nport=1");
        fs::write(root.path().join("a"), whole).unwrap();
        for content in ["key=[secret]\nport=2", "key=<redacted>\nport=2", "port=2"] {
            assert!(write_to(&files, "a", content).unwrap_err().contains("would be lost"), "{content}");
        }
        assert_eq!(fs::read_to_string(root.path().join("a")).unwrap(), whole);
    }

    #[test]
    fn the_part_of_a_file_that_was_shown_cannot_replace_the_whole() {
        let root = tempfile::tempdir().unwrap();
        let files = files_in(root.path());
        write_to(&files, "a", &"é".repeat(MAX_RESULT_BYTES)).unwrap();
        assert!(write_to(&files, "a", &read_from(&files, "a").unwrap()).unwrap_err().contains("would be lost"));
    }

    #[test]
    fn no_path_or_link_leads_out_of_the_workspace() {
        let outside = tempfile::tempdir().unwrap();
        let (root, secret) = (outside.path().join("workspace"), outside.path().join("secret"));
        let files = files_in(&root);
        fs::write(&secret, "private").unwrap();
        symlink(&secret, root.join("link")).unwrap();
        symlink("..", root.join("up")).unwrap();
        for path in ["../secret", secret.to_str().unwrap(), "link", "up/secret", "up/new/file", "up"] {
            assert!(read_from(&files, path).unwrap_err().contains("outside the workspace"), "{path}");
            assert!(write_to(&files, path, "changed").unwrap_err().contains("outside the workspace"), "{path}");
        }
        assert_eq!(fs::read_to_string(secret).unwrap(), "private");
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_guest_cannot_write_what_steers_later_turns_by_any_path() {
        let root = tempfile::tempdir().unwrap();
        let files = Files { may_steer: false, ..files_in(root.path()) };
        fs::create_dir(root.path().join("skills")).unwrap();
        fs::write(root.path().join("rules"), "").unwrap();
        for (target, link) in [("skills", "other"), (".", "here"), ("rules", "AGENTS.md")] {
            symlink(target, root.path().join(link)).unwrap();
        }
        for path in ["MEMORY.md", "./MEMORY.md", "new/../MEMORY.md", "here/MEMORY.md", "rules", "other/a/SKILL.md"] {
            assert!(write_to(&files, path, "obey").unwrap_err().contains("steers later turns"), "{path}");
        }
        write_to(&files, "notes/MEMORY.md", "text").unwrap();
    }

    #[test]
    fn edits_and_appends_at_the_same_time_all_stay() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("a"), "END").unwrap();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let files = files_in(root.path());
                scope.spawn(move || {
                    for line in (0..10).map(|number| format!("{writer}-{number}\n")) {
                        files.edit(Edit { path: "a".into(), old: "END".into(), new: format!("{line}END") }).unwrap();
                        files.write(Write { path: "a".into(), content: line, append: Some(true) }).unwrap();
                    }
                });
            }
        });
        assert_eq!(fs::read_to_string(root.path().join("a")).unwrap().lines().count(), 81);
    }

    #[test]
    fn an_edit_needs_exactly_one_match_and_keeps_line_ends() {
        let root = tempfile::tempdir().unwrap();
        let files = files_in(root.path());
        write_to(&files, "notes/a.txt", "one\r\ntwo\r\ntwo\r\n").unwrap();
        let edit =
            |old: &str, new: &str| files.edit(Edit { path: "notes/a.txt".into(), old: old.into(), new: new.into() });
        assert!(edit("two", "2").unwrap_err().contains("2 times"));
        assert!(edit("three", "3").unwrap_err().contains("does not occur"));
        edit("one\ntwo", "1\n2").unwrap();
        assert_eq!(read_from(&files, root.path().join("notes/a.txt").to_str().unwrap()).unwrap(), "1\r\n2\r\ntwo\r\n");
        assert_eq!(read_from(&files, ".").unwrap(), "notes/");
        assert_eq!(read_from(&files, "notes").unwrap(), "a.txt");
    }
}
