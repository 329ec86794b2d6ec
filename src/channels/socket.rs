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
const SOCKET_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// How many events a listener reads ahead while it commits an earlier one. A commit may wait for a download, and a
/// button's press must be acknowledged within three seconds all the same.
pub const MAX_READ_AHEAD: usize = 100;

pub struct Socket {
    socket: WebSocket,
    idle_deadline: Instant,
    is_pinged: bool,
}

pub enum Frame {
    Json(Value),
    /// A ping or a pong, which shows that the connection is alive.
    KeepAlive,
    Closed {
        code: u16,
        reason: String,
    },
}

impl Socket {
    pub async fn connect(url: &str) -> Result<Self, Failure> {
        let request = http::client().await.map_err(Failure::not_sent)?.get(url).upgrade();
        let connect = timeout(SOCKET_IDLE_TIMEOUT, async { request.send().await?.into_websocket().await });
        let socket =
            connect.await.map_err(|_| Failure::not_sent("its socket did not open"))?.map_err(socket_failure)?;
        Ok(Self { socket, idle_deadline: Instant::now() + SOCKET_IDLE_TIMEOUT, is_pinged: false })
    }

    pub async fn send(&mut self, json: Value) -> Result<(), Failure> {
        self.write(Message::Text(json.to_string())).await
    }

    /// Waits for the next frame. This is cancel-safe: no frame is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Frame, Failure> {
        let message = loop {
            match timeout_at(self.idle_deadline, self.socket.next()).await {
                Ok(message) => {
                    break message
                        .ok_or_else(|| Failure::not_sent("its socket was closed"))?
                        .map_err(socket_failure)?;
                }
                Err(_) if self.is_pinged => return Err(Failure::not_sent("its socket went silent")),
                Err(_) => {
                    (self.idle_deadline, self.is_pinged) = (Instant::now() + SOCKET_IDLE_TIMEOUT, true);
                    self.write(Message::Ping(Vec::new().into())).await?;
                }
            }
        };
        (self.idle_deadline, self.is_pinged) = (Instant::now() + SOCKET_IDLE_TIMEOUT, false);
        Ok(match message {
            Message::Text(text) => Frame::Json(json::parse_lenient(&text)),
            Message::Close { code, reason } => Frame::Closed { code: code.into(), reason },
            _ => Frame::KeepAlive,
        })
    }

    async fn write(&mut self, message: Message) -> Result<(), Failure> {
        let written = timeout(SOCKET_IDLE_TIMEOUT, self.socket.send(message)).await;
        written.map_err(|_| Failure::not_sent("its socket takes nothing"))?.map_err(socket_failure)
    }
}

/// Converts a socket error. The URL is left out, because it may contain an access ticket.
fn socket_failure(error: reqwest_websocket::Error) -> Failure {
    let cause = match error {
        reqwest_websocket::Error::Reqwest(error) => root_cause(&error.without_url()),
        error => root_cause(&error),
    };
    Failure::not_sent(format!("its socket failed: {cause}"))
}
