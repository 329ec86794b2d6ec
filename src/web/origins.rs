//! Rejects the requests that a page on another site makes a browser send, by checking `Host` and `Origin`.

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap,
        header::{HOST, ORIGIN},
    },
    middleware::Next,
    response::Response,
};
use reqwest::Url;

use crate::{
    config,
    domain::base::{
        problem::{Problem, ProblemCode},
        text::one_line_excerpt,
    },
};

pub async fn reject_foreign_origins(
    config: State<config::CurrentConfig>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check(request.headers(), &config.borrow().gateway.public_urls)?;
    Ok(next.run(request).await)
}

fn check(headers: &HeaderMap, public: &[Url]) -> Result<(), Problem> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let (host, origin) = (header(HOST).unwrap_or_default(), header(ORIGIN));
    let refuse = |what, value| {
        Problem::new(ProblemCode::Forbidden, format!("the {what} {:?} is not this gateway's", one_line_excerpt(value)))
            .hint("If it is, add its address to `public_urls` under [gateway].")
    };
    let own = Url::parse(&format!("http://{host}")).ok().filter(|own| is_own_host(own, public));
    let own = own.ok_or_else(|| refuse("host", host))?;
    match origin {
        Some(origin) if !public.iter().chain([&own]).any(|url| url.origin().ascii_serialization() == origin) => {
            Err(refuse("origin", origin))
        }
        _ => Ok(()),
    }
}

/// Returns whether `host` names this gateway. An attacker can point their own domain at this machine (DNS rebinding),
/// but cannot do that with an IP address or `localhost`.
fn is_own_host(host: &Url, public: &[Url]) -> bool {
    host.domain().is_none_or(|name| name == "localhost" || public.iter().any(|url| url.domain() == Some(name)))
}
