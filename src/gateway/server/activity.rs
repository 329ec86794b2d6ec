//! Tracks whether a connection is waiting for its client or has a request that the gateway is handling.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{Router, body::Body, http::Request, response::Response};
use hyper::{
    body::{Body as HttpBody, Frame, Incoming, SizeHint},
    service::Service,
};
use hyper_util::service::TowerToHyperService;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

#[derive(Clone)]
pub struct Activity {
    /// The time at which the connection began to wait for its client to send headers, send a body or read a response. It
    /// is `None` while the gateway is handling a request.
    waiting_since: watch::Sender<Option<Instant>>,
    /// Whether a request has arrived, and the head of its response is not ready yet.
    is_handling: watch::Sender<bool>,
}

impl Activity {
    pub fn new() -> Self {
        Self { waiting_since: watch::Sender::new(Some(Instant::now())), is_handling: watch::Sender::new(false) }
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        *self.waiting_since.borrow()
    }

    pub fn is_handling(&self) -> bool {
        *self.is_handling.borrow()
    }

    /// Waits until the gateway has had no request to handle for `time`.
    pub async fn unhandled_for(&self, time: Duration) {
        let mut is_handling = self.is_handling.subscribe();
        while is_handling.wait_for(|is_handling| !is_handling).await.is_ok()
            && timeout(time, is_handling.changed()).await.is_ok()
        {}
    }

    pub fn mark_waiting(&self) {
        self.waiting_since.send_replace(Some(Instant::now()));
    }

    fn mark_busy(&self) {
        self.waiting_since.send_replace(None);
    }

    /// Passes a request to `router`. The connection counts as busy from when the handler drops the request's body until
    /// the response is ready or, for a streamed response, until the stream ends.
    pub async fn handle(self, router: Router, request: Request<Incoming>) -> Result<Response, Infallible> {
        self.is_handling.send_replace(true);
        let request = request.map(|body| TrackedBody { body, activity: self.clone(), on_drop: Self::mark_busy });
        let response = TowerToHyperService::new(router).call(request).await?;
        self.is_handling.send_replace(false);
        if response.body().size_hint().exact().is_some() {
            self.mark_waiting();
            return Ok(response);
        }
        Ok(response.map(|body| Body::new(TrackedBody { body, activity: self, on_drop: Self::mark_waiting })))
    }
}

/// A body that updates its connection's `Activity` when it is dropped.
struct TrackedBody<B> {
    body: B,
    activity: Activity,
    on_drop: fn(&Activity),
}

impl<B> Drop for TrackedBody<B> {
    fn drop(&mut self) {
        (self.on_drop)(&self.activity);
    }
}

impl<B: HttpBody + Unpin> HttpBody for TrackedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
