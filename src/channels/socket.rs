//! A WebSocket that carries JSON and detects a dead connection.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use reqwest_websocket::{Message, Upgrade, WebSocket};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Failure, json};
use crate::{domain::base::text::root_cause, http};

/// After this much silence the peer is pinged, and after as much again the connection counts as dead. It is also the
/// timeout for connecting and for writing.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Socket {
    socket: WebSocket,
    speak_by: Instant,
    is_pinged: bool,
}

pub enum Frame {
    Json(Value),
    /// A ping or a pong, which shows that the connection is alive.
    Pulse,
    Closed {
        code: u16,
        reason: String,
    },
}

impl Socket {
    pub async fn connect(url: &str) -> Result<Self, Failure> {
        let request = http::client().await.map_err(Failure::not_sent)?.get(url).upgrade();
        let connect = timeout(LONGEST_SILENCE, async { request.send().await?.into_websocket().await });
        let socket = connect.await.map_err(|_| Failure::not_sent("its socket did not open"))?.map_err(lost)?;
        Ok(Self { socket, speak_by: Instant::now() + LONGEST_SILENCE, is_pinged: false })
    }

    pub async fn send(&mut self, json: Value) -> Result<(), Failure> {
        self.write(Message::Text(json.to_string())).await
    }

    /// Waits for the next frame. This is cancel-safe: no frame is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Frame, Failure> {
        let message = loop {
            match timeout_at(self.speak_by, self.socket.next()).await {
                Ok(message) => {
                    break message.ok_or_else(|| Failure::not_sent("its socket was closed"))?.map_err(lost)?;
                }
                Err(_) if self.is_pinged => return Err(Failure::not_sent("its socket went silent")),
                Err(_) => {
                    (self.speak_by, self.is_pinged) = (Instant::now() + LONGEST_SILENCE, true);
                    self.write(Message::Ping(Vec::new().into())).await?;
                }
            }
        };
        (self.speak_by, self.is_pinged) = (Instant::now() + LONGEST_SILENCE, false);
        Ok(match message {
            Message::Text(text) => Frame::Json(json::read(&text)),
            Message::Close { code, reason } => Frame::Closed { code: code.into(), reason },
            _ => Frame::Pulse,
        })
    }

    async fn write(&mut self, message: Message) -> Result<(), Failure> {
        let written = timeout(LONGEST_SILENCE, self.socket.send(message)).await;
        written.map_err(|_| Failure::not_sent("its socket takes nothing"))?.map_err(lost)
    }
}

/// Converts a socket error. The URL is left out, because it may contain an access ticket.
fn lost(error: reqwest_websocket::Error) -> Failure {
    let cause = match error {
        reqwest_websocket::Error::Reqwest(error) => root_cause(&error.without_url()),
        error => root_cause(&error),
    };
    Failure::not_sent(format!("its socket failed: {cause}"))
}
