//! The gateway's recent log, kept in the state folder so that it outlives a crash.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::Line;

/// The size at which the log file is rotated. A full file replaces the previous one, so there are at most two.
const ROTATE_AT_BYTES: u64 = 1024 * 1024;

pub struct LogFile {
    path: PathBuf,
    file: File,
    bytes: u64,
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        Ok(Self { path: path.to_owned(), bytes: file.metadata()?.len(), file })
    }

    pub fn append(&mut self, line: &Line) -> io::Result<()> {
        if self.bytes >= ROTATE_AT_BYTES {
            fs::rename(&self.path, self.rotated_path()).ok();
            *self = Self::open(&self.path)?;
        }
        let json = serde_json::to_string(line)? + "\n";
        self.bytes += json.len() as u64;
        self.file.write_all(json.as_bytes())
    }

    /// Returns the last `count` lines, oldest first.
    pub fn tail(&self, count: usize) -> Vec<Line> {
        let bytes = [&self.rotated_path(), &self.path].into_iter().flat_map(fs::read).collect::<Vec<_>>().concat();
        let mut lines: Vec<_> =
            bytes.rsplit(|&byte| byte == b'\n').flat_map(serde_json::from_slice).take(count).collect();
        lines.reverse();
        lines
    }

    fn rotated_path(&self) -> PathBuf {
        self.path.with_added_extension("1")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Timestamp;

    #[test]
    fn the_log_keeps_its_newest_lines_in_two_files() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = LogFile::open(&folder.path().join("log")).unwrap();
        let text = |number: usize| format!("{number:10000}");
        for number in 0..400 {
            file.append(&Line { at: Timestamp::default(), level: "info".into(), text: text(number) }).unwrap();
        }
        let lines = file.tail(usize::MAX);
        assert!((105..=210).contains(&lines.len()), "{}", lines.len());
        assert!(lines.iter().rev().zip((0..400).rev()).all(|(line, number)| line.text == text(number)));
    }
}
