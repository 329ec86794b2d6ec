//! The browser's part of an OAuth sign-in: shows the link, and waits for the address that the browser ends on.

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    thread,
};

use axum::{Router, http::Uri};
use reqwest::Url;
use tokio::{net::TcpListener, sync::mpsc};

use crate::domain::base::problem::Problem;

/// Listens on a free port of loopback, and returns that port too.
pub async fn listen() -> Result<(TcpListener, u16), Problem> {
    let cannot_listen = |error| Problem::failed(format!("cannot listen on loopback: {error}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
    let port = listener.local_addr().map_err(cannot_listen)?.port();
    Ok((listener, port))
}

/// Asks the person to open `link` and to `allow` something. Returns what `extract` makes of the first address that it
/// accepts, which comes from the browser's redirect to `listener`, or is pasted into the terminal.
pub async fn await_redirect<T: Send + 'static>(
    link: &Url,
    allow: &str,
    listener: Option<TcpListener>,
    extract: impl Fn(&str) -> Option<T> + Clone + Send + Sync + 'static,
) -> Result<T, Problem> {
    let ask = format!(
        "Open this link, and allow {allow}:\n\n{link}\n\nIf the browser is on another machine, it ends on a page that \
         does not load. Paste that page's address here."
    );
    writeln!(io::stderr(), "{ask}").ok();
    let (sender, mut answers) = mpsc::unbounded_channel();
    let take = move |address: &str| match extract(address).map(|answer| sender.send(answer)) {
        Some(_) => "Thank you. The terminal says how the sign-in ends.",
        None => "That is not the address that this sign-in ends on.",
    };
    if let Some(listener) = listener {
        let take = take.clone();
        let router = Router::new().fallback(async move |uri: Uri| take(&uri.to_string()));
        tokio::spawn(axum::serve(listener, router).into_future());
    }
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| writeln!(io::stderr(), "{}", take(&line)))
    });
    answers.recv().await.ok_or_else(|| Problem::failed("no address was pasted, and no browser can reach this command"))
}
