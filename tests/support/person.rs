//! Simulates a person at a terminal, by running a command in a pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
    sync::{Arc, Mutex},
    thread,
};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::until_some;

pub struct Person {
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    read: usize,
    program: Child,
}

impl Person {
    pub fn at(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let end = || terminal.try_clone().unwrap();
        let program = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (screen, mut output) = (Arc::<Mutex<Vec<u8>>>::default(), keyboard.try_clone().unwrap());
        let shown = screen.clone();
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().extend(&bytes[..count]);
            }
        });
        Self { keyboard, screen, read: 0, program }
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) {
        self.read += until_some(|| self.screen()[self.read..].find(text)) + text.len();
    }

    #[track_caller]
    pub fn answers(&mut self, answers: &[(&str, &str)]) {
        for (question, answer) in answers {
            self.sees(question);
            write!(self.keyboard, "{answer}\r").unwrap();
        }
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        until_some(|| self.program.try_wait().unwrap()).code()
    }
}

impl Drop for Person {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The screen:\n{}", self.screen());
        }
        self.program.kill().and_then(|()| self.program.wait()).ok();
    }
}
