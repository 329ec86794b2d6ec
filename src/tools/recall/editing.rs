//! Lets the owner list, read and edit an agent's notes and instructions.

use std::io::{self, ErrorKind};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Memory;
use crate::{
    calendar::Timestamp,
    domain::{
        agent::prompt_files::{self, PROMPT_FILES},
        base::{
            problem::{Problem, ProblemCode},
            text::digest,
        },
        recall::documents::{self, MAX_NOTE_BYTES},
    },
    tools::{Workspace, steering_baseline},
};

/// Limits the list to the notes that changed last. A search finds the others.
const MAX_LISTED: usize = 1000;

#[derive(Serialize, JsonSchema)]
pub struct ListedNote {
    pub path: String,
    pub changed_at: Timestamp,
    /// Whether the file is part of the agent's system prompt.
    pub in_prompt: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Note {
    pub path: String,
    /// The text is empty if there is no such file yet.
    pub text: String,
    /// Changes whenever the file does.
    pub version: String,
    /// Whether the note was written after reading outside text, so that turns treat it as outside text too.
    pub untrusted: bool,
    /// Whether the file is part of the system prompt, and longer than that allows.
    pub is_over_limit: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoteEdit {
    text: String,
    /// The note's `version` when it was read. The edit is refused if the note has another by now.
    version: String,
    /// Says that the owner has checked the text, so that it no longer counts as outside text.
    #[serde(default)]
    trust: bool,
}

impl Memory<'_> {
    /// Lists the files of the system prompt, and then the other notes, those that changed last first.
    pub async fn list_notes(&self) -> Result<Vec<ListedNote>, Problem> {
        let mut files = self.listing().await?.files;
        files.retain(|file| !PROMPT_FILES.contains(&file.path.as_str()));
        files.sort_by(|one, other| (other.changed_at, &other.path).cmp(&(one.changed_at, &one.path)));
        let in_prompt = |workspace: &Workspace| {
            let listed = |path: &&str| {
                let seconds = workspace.modified_at(path).ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs();
                let changed_at = Timestamp::from_seconds(seconds as i64);
                Some(ListedNote { path: (*path).to_owned(), changed_at, in_prompt: true })
            };
            PROMPT_FILES.iter().rev().filter_map(listed).collect::<Vec<_>>()
        };
        let mut notes = self.workspace.run(in_prompt).await.map_err(Problem::failed)?;
        let others = files.into_iter().take(MAX_LISTED);
        notes.extend(others.map(|file| ListedNote { path: file.path, changed_at: file.changed_at, in_prompt: false }));
        Ok(notes)
    }

    pub async fn read_note(&self, path: String) -> Result<Note, Problem> {
        let read = move |workspace: &Workspace| Ok(describe(workspace, &path, &read_text(workspace, &path)?));
        self.workspace.run(read).await.map_err(Problem::failed)?
    }

    /// Replaces or creates a note. The file keeps its byte order mark and its line endings.
    pub async fn save_note(&self, path: String, edit: NoteEdit) -> Result<Note, Problem> {
        let (redactor, NoteEdit { text, version, trust }) = (self.config.secrets.redactor.clone(), edit);
        let save = move |workspace: &Workspace| {
            let _lock = workspace.begin_change(&path).map_err(problem_with(&path))?;
            let old = read_text(workspace, &path)?;
            if digest(&old) != version {
                let cause = format!("{path} has changed since it was read");
                return Err(Problem::conflict(cause).hint("Read it again, and redo the change."));
            }
            if trust && workspace.is_in_shared_chats(&path) {
                let cause = format!("{path} belongs to a chat with other people, so it always counts as outside text");
                return Err(Problem::conflict(cause).hint("Copy what you trust into another note."));
            }
            redactor.check_edit("text", &old.as_str().into(), &text.as_str().into())?;
            let text = prompt_files::in_style_of(&old, &text);
            let replace = || workspace.replace(&path, text.as_bytes());
            steering_baseline::apply_permitted_change(workspace, &path, replace).map_err(problem_with(&path))?;
            for mark in workspace.marks_of(&path).iter().filter(|_| trust) {
                let remove = || workspace.folder().remove_file(mark);
                steering_baseline::apply_permitted_change(workspace, &mark.to_string_lossy(), remove)
                    .map_err(problem_with(&path))?;
            }
            Ok(describe(workspace, &path, &text))
        };
        self.workspace.run(save).await.map_err(Problem::failed)?
    }
}

/// Reads a note as it is on the disk. One that does not exist is empty.
fn read_text(workspace: &Workspace, path: &str) -> Result<String, Problem> {
    let refuse = |cause: &str| Err(Problem::invalid(format!("{path}: {cause}")).with_key("path"));
    // A link must not lead to a file that is no note, such as one of Tend's own.
    if !documents::is_editable(path) || !documents::is_editable(&workspace.real_path(path).to_string_lossy()) {
        return refuse("it is no note; give a path in the workspace that ends in .md or .txt, with no hidden part");
    }
    let (bytes, length) = match workspace.read(path, 0, MAX_NOTE_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
        read => read.map_err(problem_with(path))?,
    };
    if length > bytes.len() as u64 {
        return Err(Problem::new(ProblemCode::TooLarge, format!("{path} is larger than {} MiB", MAX_NOTE_BYTES >> 20)));
    }
    prompt_files::refuse_utf16(&bytes).map_err(problem_with(path))?;
    String::from_utf8(bytes).or_else(|_| refuse("it is not UTF-8 text"))
}

fn describe(workspace: &Workspace, path: &str, text: &str) -> Note {
    Note {
        path: path.to_owned(),
        text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        version: digest(text),
        untrusted: workspace.is_untrusted(path),
        is_over_limit: workspace.is_prompt_file(path) && prompt_files::is_over_limit(text),
    }
}

fn problem_with(path: &str) -> impl Fn(io::Error) -> Problem {
    move |error| Problem::invalid(format!("{path}: {error}"))
}
