//! Appends to a file of the workspace in such a way that a write which is repeated after a crash adds nothing twice.

use std::io::{self, ErrorKind};

use super::Workspace;
use crate::domain::{agent::prompt_files::refuse_utf16, run::turn::seen_files::as_appended};

/// How much of the end of a file is searched for the text, in case an interrupted attempt has already written it.
const TAIL_BYTES: u64 = 1024 * 1024;

/// Appends `text` on lines of its own. If `is_repeat`, a file that has the text already stays as it is.
pub fn append_note(workspace: &Workspace, path: &str, text: &str, is_marked: bool, is_repeat: bool) -> io::Result<()> {
    let _lock = workspace.begin_change(path)?;
    let tail = read_tail(workspace, path)?;
    if is_repeat && has_lines(&tail, text) {
        return Ok(());
    }
    // The mark is set first, so that no crash can leave the text unmarked.
    is_marked.then(|| workspace.set_untrusted(path, true)).transpose()?;
    workspace.append(path, &as_appended(&tail, text))
}

/// Returns the end of a file, which is empty if there is no such file.
pub fn read_tail(workspace: &Workspace, path: &str) -> io::Result<String> {
    let (start, length) = match workspace.read(path, 0, 2) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
        found => found?,
    };
    refuse_utf16(&start)?;
    let (tail, _) = workspace.read(path, length.saturating_sub(TAIL_BYTES), 2 * TAIL_BYTES as usize)?;
    Ok(String::from_utf8_lossy(&tail).into_owned())
}

/// Returns whether `text` is in `file` as whole lines.
pub fn has_lines(file: &str, text: &str) -> bool {
    format!("\n{file}").contains(&format!("\n{}", as_appended("", text)))
}
