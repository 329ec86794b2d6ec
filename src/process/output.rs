//! Captures the stderr of a long-lived child in bounded memory, by keeping only its start and its end.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::domain::run::output::cut_mark;

const CHUNK_BYTES: usize = 16 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Output {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut_bytes: usize,
}

impl Output {
    pub fn with_limit(bytes: usize) -> Self {
        Self { half: bytes / 2, head: Vec::new(), tail: VecDeque::new(), cut_bytes: 0 }
    }

    /// Reads `stream` to its end. If the future is dropped earlier, the bytes read so far are kept.
    pub async fn read(&mut self, stream: &mut (impl AsyncRead + Unpin)) {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while let Ok(1..) = stream.read_buf(&mut chunk).await {
            let (head, tail) = chunk.split_at(chunk.len().min(self.half - self.head.len()));
            self.head.extend(head);
            self.tail.extend(tail);
            let excess = self.tail.len().saturating_sub(self.half);
            self.tail.drain(..excess);
            self.cut_bytes += excess;
            chunk.clear();
        }
    }

    pub fn into_text(mut self) -> String {
        if self.cut_bytes > 0 {
            self.head.extend(cut_mark(self.cut_bytes).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}
