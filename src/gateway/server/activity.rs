//! Tracks whether a connection is waiting for its client or has a request that the gateway is handling.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use axum::{Router, body::Body, http::Request, response::Response};
use hyper::{
    body::{Body as HttpBody, Frame, Incoming, SizeHint},
    service::Service,
};
use hyper_util::service::TowerToHyperService;
use tokio::{sync::watch, time::Instant};

#[derive(Clone)]
pub struct Activity {
    /// The time at which the connection began to wait for its client to send headers, send a body or read a response. It
    /// is `None` while the gateway is handling a request.
    waiting_since: watch::Sender<Option<Instant>>,
    has_open_request: Arc<AtomicBool>,
}

impl Activity {
    pub fn new() -> Self {
        Self { waiting_since: watch::Sender::new(Some(Instant::now())), has_open_request: Arc::default() }
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        *self.waiting_since.borrow()
    }

    /// Returns whether a request has begun to arrive, and its response is not yet complete.
    pub fn has_open_request(&self) -> bool {
        self.has_open_request.load(Ordering::Relaxed)
    }

    pub fn mark_waiting(&self) {
        self.has_open_request.store(false, Ordering::Relaxed);
        self.waiting_since.send_replace(Some(Instant::now()));
    }

    fn mark_busy(&self) {
        self.waiting_since.send_replace(None);
    }

    /// Passes a request to `router`. The connection counts as busy from when the handler drops the request's body until
    /// the response is ready or, for a streamed response, until the stream ends.
    pub async fn handle(self, router: Router, request: Request<Incoming>) -> Result<Response, Infallible> {
        self.has_open_request.store(true, Ordering::Relaxed);
        let request = request.map(|body| TrackedBody { body, activity: self.clone(), on_drop: Self::mark_busy });
        let response = TowerToHyperService::new(router).call(request).await?;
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
