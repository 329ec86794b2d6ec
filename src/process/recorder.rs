//! Reads a command's two streams into a `Capture`, and passes what is new to the store without ever making the command
//! wait for it.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::Notify,
    task::yield_now,
    time::{Instant, sleep},
};

use crate::domain::{
    base::redaction::{self, Redactor},
    run::output::{Capture, MAX_STREAM_BYTES, PAGE_BYTES, Stream, StreamUpdate},
};

/// How long output waits before it is stored. A command that ends sooner costs no write of its own.
const STORE_DELAY: Duration = Duration::from_millis(500);
/// Other work gets a turn after this many reads, because the pipe of a command that floods it is never empty.
const READS_PER_TURN: usize = 8;

/// Captures one command's output. Each of its futures may be dropped at any await without losing or repeating a byte.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

#[derive(Serialize, Deserialize)]
struct Shared {
    capture: Mutex<Capture>,
    /// The secrets that the command may print. After a restart, the config may no longer have them.
    #[serde(with = "redaction::exposed")]
    redactor: Redactor,
    #[serde(skip)]
    printed: Notify,
}

impl Serialize for Recorder {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Recorder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Shared::deserialize(deserializer).map(Arc::new).map(Self)
    }
}

impl Recorder {
    /// Returns a recorder for the command of a step, whose result holds up to `result_bytes` of each stream.
    pub fn for_step(result_bytes: usize, redactor: Redactor) -> Self {
        Self::new(Capture::new(result_bytes, MAX_STREAM_BYTES), redactor)
    }

    /// Returns a recorder for a command whose output is not stored, and that keeps only what its result holds.
    pub fn for_result(result_bytes: usize, redactor: Redactor) -> Self {
        Self::new(Capture::new(result_bytes, result_bytes), redactor)
    }

    fn new(capture: Capture, redactor: Redactor) -> Self {
        Self(Arc::new(Shared { capture: Mutex::new(capture), redactor, printed: Notify::new() }))
    }

    pub fn redactor(&self) -> &Redactor {
        &self.0.redactor
    }

    pub fn capture(&self) -> MutexGuard<'_, Capture> {
        self.0.capture.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads `pipe` to its end.
    pub async fn read(&self, stream: Stream, pipe: &mut (impl AsyncRead + Unpin)) {
        let (mut chunk, mut reads) = (Vec::with_capacity(PAGE_BYTES), 0_usize);
        while let Ok(1..) = pipe.read_buf(&mut chunk).await {
            self.capture().push(stream, &chunk, self.redactor());
            self.0.printed.notify_one();
            chunk.clear();
            reads += 1;
            if reads.is_multiple_of(READS_PER_TURN) {
                yield_now().await;
            }
        }
    }

    /// Ends the capture, and returns stdout and stderr for the command's result.
    pub fn close(&self) -> (String, String) {
        let mut capture = self.capture();
        capture.close(self.redactor());
        (capture.result_text(Stream::Stdout), capture.result_text(Stream::Stderr))
    }

    /// Passes new output to `store`, which returns whether it has stored it. What it has not is offered again.
    pub async fn keep_storing<Stored: Future<Output = bool>>(
        &self,
        store: impl Fn(Vec<StreamUpdate>) -> Stored,
    ) -> Infallible {
        let mut last_write = Instant::now();
        loop {
            while !self.capture().has_unstored() {
                self.0.printed.notified().await;
            }
            sleep(STORE_DELAY).await;
            let updates = self.capture().begin_storing(last_write.elapsed());
            last_write = Instant::now();
            let lengths: Vec<_> = updates.iter().map(|update| (update.stream, update.length)).collect();
            if store(updates).await {
                lengths.into_iter().for_each(|(stream, length)| self.capture().mark_stored(stream, length));
            }
        }
    }
}
