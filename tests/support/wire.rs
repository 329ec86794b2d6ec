//! A TCP proxy between a gateway and the tests' PostgreSQL server, which injects network faults.

use std::{
    io::{Read, Write, copy},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use super::Database;

/// A fault to inject into the next transaction that contains a given word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WireFault {
    CommitLost,
    AnswerLost,
    /// The connection stays open, but nothing more passes through it.
    Silence,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    fault: Option<(&'static str, WireFault)>,
    sockets: Vec<TcpStream>,
}

pub struct Wire {
    /// The URL that reaches the database through this proxy.
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Wire {
    pub fn to(database: &Database) -> Self {
        let (listener, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), database.address());
        let server = address.split(['@', '/']).nth(3).unwrap().to_owned();
        let wire = Self {
            address: address.replace(&server, &listener.local_addr().unwrap().to_string()),
            state: Arc::default(),
        };
        let state = wire.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut open = state.lock().unwrap();
                if open.is_cut {
                    continue;
                }
                let (far, state) = (TcpStream::connect(&server).unwrap(), state.clone());
                let [mut from, mut to] = [&far, &near].map(|socket| socket.try_clone().unwrap());
                [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                open.sockets.extend([&near, &far].map(|socket| socket.try_clone().unwrap()));
                thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                thread::spawn(move || carry(near, far, &state));
            }
        });
        wire
    }

    pub fn set_cut(&self, is_cut: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = is_cut;
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn inject(&self, fault: WireFault, word: &'static str) {
        self.state.lock().unwrap().fault = Some((word, fault));
    }

    pub fn has_injected_fault(&self) -> bool {
        self.state.lock().unwrap().fault.is_none()
    }
}

fn carry(mut near: TcpStream, mut far: TcpStream, state: &Mutex<State>) {
    let (mut buffer, mut fault) = ([0; 65536], None);
    while let Ok(length @ 1..) = near.read(&mut buffer) {
        let said = String::from_utf8_lossy(&buffer[..length]);
        fault = fault.or_else(|| state.lock().unwrap().fault.take_if(|(word, _)| said.contains(*word)));
        match fault.map(|(_, fault)| fault) {
            Some(WireFault::Silence) => return,
            Some(fault) if said.contains("COMMIT\0") => {
                near.shutdown(Shutdown::Both).unwrap();
                if fault == WireFault::AnswerLost {
                    return far.write_all(&buffer[..length]).unwrap();
                }
            }
            _ => drop(far.write_all(&buffer[..length])),
        }
    }
    far.shutdown(Shutdown::Both).ok();
}
