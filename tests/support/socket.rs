//! Sends raw HTTP requests to the control socket.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use super::{Tend, Value};

impl Tend {
    pub fn open(&self, request: &str, token: &str, body: &str) -> UnixStream {
        let mut socket = UnixStream::connect(self.path("state/control.sock")).unwrap();
        let head = format!("{request} HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {}", body.len());
        // The write may fail, because the gateway rejects an oversized body before it has read all of it.
        write!(socket, "{head}\r\n\r\n{body}").ok();
        socket
    }

    pub fn ask_with(&self, request: &str, token: &str, body: &str) -> (u16, Value) {
        let mut answer = String::new();
        self.open(request, token, body).read_to_string(&mut answer).ok();
        (answer[9..12].parse().unwrap(), serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap())
    }

    pub fn ask(&self, request: &str, body: &str) -> (u16, Value) {
        self.ask_with(request, &self.read("state/control.token"), body)
    }
}
