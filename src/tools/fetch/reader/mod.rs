//! Turns a download into text, in a short-lived child process of this binary.
//!
//! The parsers get whatever a stranger serves, and such input can make one overflow its stack, fill the memory or loop
//! for ever. Only a process can be limited and ended. The parsers' code and memory also stay out of the gateway.

mod article;
mod charset;
mod feed;
mod pdf;

use std::{
    collections::BTreeSet,
    env, fs,
    io::{self, Read},
    path::Path,
    process::ExitCode,
    time::Duration,
};

use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    time::timeout,
};

use super::download::{Download, MAX_BODY_BYTES};
use crate::{
    domain::base::{html, id::RunId},
    process::{Program, StdioChild},
};

/// The only argument of the child. It is no command of the CLI.
const ARGUMENT: &str = "--read-document";
/// This path leads to the running binary even after an upgrade has replaced its file.
const OWN_BINARY: &str = "/proc/self/exe";
const MAX_MEMORY_BYTES: u64 = 512 * 1024 * 1024;
const MAX_CPU_SECONDS: u64 = 30;
/// Limits the wait on a busy machine, where the child gets only a share of a CPU.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Limits the text of one document, because the gateway holds it. It is more than any model can read in one turn.
const MAX_TEXT_BYTES: usize = 4 * 1024 * 1024;
/// Limits how many children run at once, and so the memory that they take together.
static READERS: Semaphore = Semaphore::const_new(2);

/// The first line of the child's input. The body follows it.
#[derive(Serialize, Deserialize)]
struct Order {
    url: String,
    content_type: String,
    /// Whether a page keeps its navigation, and a feed is given as its source.
    whole: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Text {
    pub text: String,
    /// Says what `text` lacks. Like the child's errors, the notes are not marked as outside text, so they must never
    /// quote the document.
    pub notes: Vec<String>,
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self { text, notes: Vec::new() }
    }
}

/// Starts a child, and returns the text that it finds in `download`.
pub async fn read(download: &Download, whole: bool) -> Result<Text, String> {
    let _permit = READERS.acquire().await;
    let program = Program {
        mark: RunId::random().to_string(),
        arguments: &[OWN_BINARY.to_owned(), ARGUMENT.to_owned()],
        cwd: Path::new("/"),
        env: Vec::new(),
        secret_variables: &BTreeSet::new(),
        sandbox: None,
    };
    let (child, stdout, mut stdin) = StdioChild::start(program, Vec::new()).await.map_err(|error| error.cause)?;
    let order = Order { url: download.url.to_string(), content_type: download.content_type.clone(), whole };
    let exchange = async move {
        stdin.write_all(format!("{}\n", serde_json::json!(order)).as_bytes()).await.ok()?;
        stdin.write_all(&download.body).await.ok()?;
        drop(stdin);
        let mut answer = Vec::new();
        // JSON needs up to six bytes for one byte of text.
        stdout.take(7 * MAX_TEXT_BYTES as u64).read_to_end(&mut answer).await.ok()?;
        serde_json::from_slice(&answer).ok()
    };
    let answer = timeout(TIMEOUT, exchange).await.ok().flatten();
    child.terminate().await;
    answer.unwrap_or_else(|| {
        Err(format!(
            "it answered {}, but the document is damaged, or takes over {MAX_CPU_SECONDS}s or {} MiB of memory to read",
            download.status,
            MAX_MEMORY_BYTES >> 20
        ))
    })
}

/// Does the child's work and returns its exit code, or returns `None` if this process is not such a child.
pub fn run_if_child() -> Option<ExitCode> {
    env::args_os().nth(1).filter(|first| first == ARGUMENT)?;
    let answer = || -> io::Result<()> {
        limit_own_resources()?;
        let (mut order, mut body) = (String::new(), Vec::new());
        io::stdin().read_line(&mut order)?;
        io::stdin().read_to_end(&mut body)?;
        Ok(serde_json::to_writer(io::stdout().lock(), &to_text(&serde_json::from_str(&order)?, &body))?)
    };
    Some(if answer().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn limit_own_resources() -> io::Result<()> {
    // If the host runs out of memory first, the kernel should end this process and not the gateway.
    fs::write("/proc/self/oom_score_adj", "1000").ok();
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // With a limit of no open files, the process can open neither a file nor a socket.
    for (resource, limit) in
        [(Resource::Data, MAX_MEMORY_BYTES), (Resource::Cpu, MAX_CPU_SECONDS), (Resource::Nofile, 0)]
    {
        let limit = Some(getrlimit(resource).maximum.map_or(limit, |inherited| inherited.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

fn to_text(Order { url, content_type, whole }: &Order, body: &[u8]) -> Result<Text, String> {
    let is_cut = body.len() > MAX_BODY_BYTES;
    let mut read = match infer::archive::is_pdf(body) {
        true if is_cut => return Err(format!("the PDF is larger than {} MiB", MAX_BODY_BYTES >> 20)),
        true => pdf::to_text(body)?,
        false => {
            let source = charset::decode(body, content_type);
            // Servers give feeds every kind of type, so the text itself decides.
            match feed::to_text(&source, url) {
                Some(items) if !whole => items,
                None if content_type.contains("html") && *whole => html::to_text(source.as_bytes()).into(),
                None if content_type.contains("html") => article::to_text(&source, url),
                _ => source.into_owned().into(),
            }
        }
    };
    if is_cut || read.text.len() > MAX_TEXT_BYTES {
        read.text.truncate(read.text.floor_char_boundary(MAX_TEXT_BYTES));
        read.notes.push("the document is too large, so only its start can be read".to_owned());
    }
    Ok(read)
}
