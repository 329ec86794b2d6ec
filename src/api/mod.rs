//! The JSON API. The CLI and the dashboard use nothing else to reach the gateway, so a program can do all that they
//! can.

mod access;
mod agents;
mod approvals;
mod channels;
mod confined;
mod control;
mod diagnosis;
mod extract;
mod files;
mod gmail;
mod goals;
mod health;
mod hooks;
mod imports;
mod jobs;
mod long_requests;
mod mcp;
mod metrics;
pub mod openapi;
mod outbox;
mod output;
mod pings;
mod refusals;
mod routes;
mod stream;
mod tasks;
mod usage;
pub mod wire;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state, map_response_with_state},
};
use secrecy::SecretString;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use self::access::{guard, sign_in};
use self::routes::{RouteGroup, RouteTable};
pub use self::{
    access::revoked_tokens::RevokedTokens,
    control::{ControlRequest, Identity, Reply, RestartMode, RuntimeState},
    long_requests::LongRequests,
    routes::PREFIX,
};
use crate::{
    bus::Bus,
    config::{self, Config},
    domain::base::problem::Problem,
    log_buffer::LogBuffer,
    store::Store,
};

const MAX_BODY_BYTES: usize = 2 * 1024 * 1024;

/// The state that all request handlers share.
pub struct Api {
    pub store: Store,
    pub bus: Bus,
    pub config: config::CurrentConfig,
    pub log_buffer: LogBuffer,
    pub token: SecretString,
    /// A token that grants access to `/metrics` only.
    pub metrics_token: Option<SecretString>,
    pub revoked_tokens: RevokedTokens,
    pub identity: Identity,
    pub runtime_state: watch::Receiver<RuntimeState>,
    pub control: mpsc::Sender<ControlRequest>,
    /// This token is cancelled at shutdown, to end the requests that would otherwise stay open: waits and event
    /// streams.
    pub closing: CancellationToken,
    pub listen: Option<SocketAddr>,
    pub large_bodies: hooks::LargeBodyPermits,
    pub refusals: refusals::RefusalLog,
    pub sign_in_codes: sign_in::SignInCodes,
    pub pending_logins: mcp::PendingLogins,
}

type State = axum::extract::State<Arc<Api>>;

type ApiResult<T> = Result<Json<T>, Problem>;

pub struct Routers {
    /// The routes for the operator, who may be using a browser.
    pub private: Router,
    /// The hooks and health checks, which need no API token and are served under any host name.
    pub public: Router,
}

impl Api {
    pub fn routers(self) -> Routers {
        let (api, RouteTable { new_work, always, metrics, sign_in, hooks, health }) =
            (Arc::new(self), RouteTable::new());
        let unless_draining = |routes: RouteGroup| {
            routes.router.route_layer(from_fn_with_state(api.clone(), guard::refuse_while_draining))
        };
        let private = unless_draining(new_work)
            .merge(always.router)
            .merge(metrics.router)
            .fallback(guard::no_such_route)
            .method_not_allowed_fallback(guard::no_such_route)
            .layer(map_response_with_state(api.clone(), guard::redact))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(from_fn_with_state(api.clone(), guard::require_token))
            .merge(sign_in.router.method_not_allowed_fallback(guard::no_such_route));
        let public = unless_draining(hooks).merge(health.router).method_not_allowed_fallback(guard::no_such_route);
        let [private, public] = [private, public].map(|router| {
            router
                .layer(from_fn(guard::catch_panic))
                .layer(from_fn_with_state(api.clone(), guard::log_request))
                .with_state(api.clone())
        });
        Routers { private, public }
    }

    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }
}
