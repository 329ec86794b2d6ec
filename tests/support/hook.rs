//! Calls the gateway's TCP listener as a sender of webhooks would.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    sync::atomic::{AtomicU16, Ordering},
    thread,
    time::Duration,
};

use super::{PATIENCE, Tend, Value, id, until};

pub const SECRET: &str = "the-secret-of-a-hook";

/// A loopback address for the gateway's listener. Only one test uses it, so it can stay the same across restarts.
#[derive(Clone, Copy)]
pub struct HttpEndpoint(pub SocketAddr);

/// Returns the config of a job with a hook. The caller appends its payload.
pub fn hook(job: &str) -> String {
    format!("\n[jobs.{job}]\nhook = {{ secret = '{SECRET}' }}\n")
}

impl Tend {
    /// Waits until the length of the job's backlog satisfies `wanted`. The timeout restarts whenever the length
    /// changes.
    #[track_caller]
    pub fn await_backlog(&self, job: &str, wanted: impl Fn(i64) -> bool) {
        let length = || self.get(&format!("jobs/{job}"))["backlog"].as_i64().unwrap();
        while let before = length()
            && !wanted(before)
        {
            thread::sleep(Duration::from_millis(100));
            until(|| length() != before);
        }
    }
}

impl Default for HttpEndpoint {
    fn default() -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
        let of_this_process = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
        Self((of_this_process, NEXT_PORT.fetch_add(1, Ordering::SeqCst)).into())
    }
}

impl HttpEndpoint {
    /// Starts a gateway that listens on a new address. `more` is appended to the `[gateway]` table.
    pub fn serving(more: &str) -> (Tend, Self) {
        let endpoint = Self::default();
        (Tend::serving(&(endpoint.config() + more)), endpoint)
    }

    pub fn config(self) -> String {
        format!("[gateway]\nlisten = '{}'\n", self.0)
    }

    /// Sends the head of a request. Each of `headers` is a whole line. A `Host` header must come first, if there is
    /// one.
    pub fn open(self, request: &str, headers: &[&str]) -> Option<TcpStream> {
        let mut stream = TcpStream::connect(self.0).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let host = if headers.starts_with("Host:") { "" } else { "Host: localhost\r\n" };
        stream.write_all(format!("{request} HTTP/1.1\r\n{host}Connection: close\r\n{headers}\r\n").as_bytes()).ok()?;
        Some(stream)
    }

    pub fn answer(mut stream: TcpStream) -> Option<(u16, Value)> {
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok()?;
        Some((answer.get(9..12)?.parse().ok()?, serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?))
    }

    /// Sends a request, and returns the response's status and body, or `None` if no complete response arrived.
    pub fn ask(self, request: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Option<(u16, Value)> {
        let mut stream =
            self.open(request, &[headers, &[&format!("Content-Length: {}", body.as_ref().len())]].concat())?;
        stream.write_all(body.as_ref()).ok()?;
        Self::answer(stream)
    }

    /// Calls the job's hook with the secret as a bearer token. An empty `key` means no idempotency key.
    pub fn try_call(self, job: &str, key: &str, body: impl AsRef<[u8]>) -> Option<(u16, Value)> {
        let headers = [format!("Authorization: Bearer {SECRET}"), format!("Idempotency-Key: {key}")];
        self.ask(&format!("POST /hooks/{job}"), &[&headers[0], &headers[1]], body)
    }

    /// Calls the job's hook, asserts that the call is accepted, and returns the id of the run.
    #[track_caller]
    pub fn call(self, job: &str, key: &str, body: impl AsRef<[u8]>) -> String {
        let (status, answer) = self.try_call(job, key, body).unwrap();
        assert_eq!(status, 202, "{answer}");
        id(&answer).to_owned()
    }

    /// Calls the job's hook, and returns the HTTP status and the error code, joined by a space.
    #[track_caller]
    pub fn refusal(self, job: &str) -> String {
        let (status, problem) = self.try_call(job, "", "").unwrap();
        format!("{status} {}", problem["code"].as_str().unwrap_or_default())
    }

    pub fn status_of(self, path: &str) -> u16 {
        self.ask(&format!("GET {path}"), &[], "").unwrap().0
    }
}
