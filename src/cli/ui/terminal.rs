//! Reads interactive input from a terminal: lines, answers to questions, and Ctrl-C.

use std::io::stdin;

use futures_util::{FutureExt, StreamExt};
use rustix::termios::{LocalModes, OptionalActions, QueueSelector, tcflush, tcgetattr, tcsetattr};
use rustyline::{DefaultEditor, error::ReadlineError};
use signal_hook::consts::SIGINT;
use signal_hook_tokio::Signals;

use crate::domain::base::problem::Problem;

pub struct Terminal {
    editor: DefaultEditor,
    interrupts: Signals,
    /// A line that was typed at a yes-or-no question but did not answer it. It becomes the next chat message.
    unsent: Option<String>,
}

impl Terminal {
    pub fn open() -> Result<Self, Problem> {
        Ok(Self {
            editor: DefaultEditor::new().map_err(terminal_error)?,
            interrupts: Signals::new([SIGINT]).map_err(terminal_error)?,
            unsent: None,
        })
    }

    /// Reads the next chat message. Returns `None` on Ctrl-D, `/exit` or `/quit`.
    pub fn read_message(&mut self) -> Result<Option<String>, Problem> {
        loop {
            match self.unsent.take().map_or_else(|| self.editor.readline("> "), Ok) {
                Ok(line) if matches!(line.trim(), "/exit" | "/quit") => return Ok(None),
                Ok(line) if !line.trim().is_empty() => {
                    self.editor.add_history_entry(&line).map_err(terminal_error)?;
                    // A Ctrl-C that arrived after the last turn ended must not cancel the next turn.
                    while self.interrupts.next().now_or_never().flatten().is_some() {}
                    return Ok(Some(line));
                }
                Ok(_) | Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(terminal_error(error)),
            }
        }
    }

    /// Asks a yes-or-no question, discarding anything that was typed before it. Any other answer counts as a no, and is
    /// kept as the next chat message.
    pub fn confirm(&mut self, question: &str) -> bool {
        tcflush(stdin(), QueueSelector::IFlush).ok();
        let line = self.editor.readline(&format!("{question} [y/N] ")).unwrap_or_default();
        let word = line.trim().to_lowercase();
        let agrees = matches!(&*word, "y" | "yes" | "/allow");
        self.unsent = Some(line).filter(|_| !agrees && !matches!(&*word, "" | "n" | "no" | "/deny"));
        agrees
    }

    /// Asks a question, and returns `default` for an empty answer. Ctrl-C and Ctrl-D return an error.
    pub fn ask(&mut self, question: &str, default: &str) -> Result<String, Problem> {
        let prompt = if default.is_empty() { format!("{question}: ") } else { format!("{question} [{default}]: ") };
        match self.editor.readline(&prompt) {
            Ok(line) => Ok(Some(line.trim()).filter(|line| !line.is_empty()).unwrap_or(default).to_owned()),
            Err(ReadlineError::Interrupted | ReadlineError::Eof) => Err(Self::stopped()),
            Err(error) => Err(terminal_error(error)),
        }
    }

    /// Asks a question without echoing the answer.
    pub async fn ask_secret(&mut self, question: &str) -> Result<String, Problem> {
        let before = tcgetattr(stdin()).map_err(terminal_error)?;
        let mut hidden = before.clone();
        hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        tcsetattr(stdin(), OptionalActions::Now, &hidden).map_err(terminal_error)?;
        eprint!("{question} (it is not shown): ");
        let line = self.until_interrupted(tokio::task::spawn_blocking(|| stdin().lines().next())).await;
        tcsetattr(stdin(), OptionalActions::Now, &before).map_err(terminal_error)?;
        Ok(line?.map_err(terminal_error)?.ok_or_else(Self::stopped)?.map_err(terminal_error)?.trim().to_owned())
    }

    /// Runs `work`, and returns an error if Ctrl-C comes first.
    pub async fn until_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Problem> {
        tokio::select! {
            done = work => Ok(done),
            () = self.interrupt() => Err(Self::stopped()),
        }
    }

    fn stopped() -> Problem {
        Problem::failed("stopped before the end")
    }

    pub async fn interrupt(&mut self) {
        self.interrupts.next().await;
    }
}

fn terminal_error(error: impl std::fmt::Display) -> Problem {
    Problem::failed(format!("cannot use the terminal: {error}"))
}
