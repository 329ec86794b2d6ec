//! Sends raw HTTP requests to the control socket. The helpers that wait, or that only look at the ledger, ask this way,
//! because starting the debug binary costs far more than the request that it makes.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{PATIENCE, Tend, Value};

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

    /// Sends a request without a body to a path of the API. Returns `None` unless a whole, successful answer arrives.
    pub fn try_ask(&self, method: &str, path: &str) -> Option<Value> {
        let (mut socket, mut answer) = (UnixStream::connect(self.path("state/control.sock")).ok()?, String::new());
        let token = self.read("state/control.token");
        let request = format!("{method} /api/v1/{path} HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", token.trim());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(request.as_bytes()).ok()?;
        socket.read_to_string(&mut answer).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        serde_json::from_str(body).ok().filter(|_| head.get(9..10) == Some("2"))
    }

    /// Returns what the API has at this path.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let Some(answer) = self.try_ask("GET", path) else { panic!("GET {path} failed") };
        answer
    }

    /// Returns the items of all the pages at this path, oldest first.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        let first = format!("{path}{}limit=1000", if path.contains('?') { '&' } else { '?' });
        let (mut items, mut page) = (Vec::new(), self.get(&first));
        loop {
            items.append(page["items"].as_array_mut().unwrap());
            let Some(cursor) = page["next"].as_str() else { return items.into_iter().rev().collect() };
            page = self.get(&format!("{first}&cursor={}", utf8_percent_encode(cursor, NON_ALPHANUMERIC)));
        }
    }
}
