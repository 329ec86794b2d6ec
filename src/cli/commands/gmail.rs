//! The `tend gmail` command.

use std::{
    fs,
    io::{self, Write},
    net::Ipv4Addr,
    path::PathBuf,
    sync::Arc,
    thread,
};

use axum::{Router, http::Uri};
use reqwest::Method;
use tokio::{net::TcpListener, sync::mpsc};

use crate::{
    api::wire::{GatewayStatus, SignedIn},
    cli::{CliResult, Context},
    domain::base::problem::Problem,
    gmail::SignIn,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in with a browser, so that Tend can read a mailbox
    Login {
        /// The JSON file of your OAuth client, from Google's console
        #[arg(long, value_name = "FILE")]
        client: PathBuf,
        /// A proxy to use instead of the Gmail and Pub/Sub hosts
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let Self::Login { client: file, base_url } = self;
        let client = context.client()?;
        // If no gateway is running, fail now rather than after the user has given consent.
        let _: GatewayStatus = client.get(&["status"]).await?;
        let cannot_listen = |error| Problem::failed(format!("cannot listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
        let port = listener.local_addr().map_err(cannot_listen)?.port();
        let sign_in = (fs::read_to_string(&file).map_err(|error| error.to_string()))
            .and_then(|json| SignIn::begin(&json, port, base_url))
            .map_err(|cause| Problem::invalid(format!("{}: {cause}", file.display())))?;
        let ask = format!(
            "Open this link, and allow both permissions:\n\n{}\n\nIf the browser is on another machine, it ends on a page \
             that does not load. Paste that page's address here.",
            sign_in.link,
        );
        writeln!(io::stderr(), "{ask}").ok();
        let sign_in = Arc::new(sign_in);
        let code = await_code(sign_in.clone(), listener).await.map_err(Problem::failed)?;
        let (account, credentials) = sign_in.finish(&code).await.map_err(Problem::failed)?;
        let signed_in = client.send(Method::PUT, &["gmail", &account], &credentials).await?;
        context.screen.show(&signed_in, |SignedIn { account }| {
            format!("Signed in. A job reads this mailbox with account = {account:?}.")
        })
    }
}

/// Waits for the OAuth code, from either the browser's redirect or an address that is pasted into the terminal.
async fn await_code(sign_in: Arc<SignIn>, listener: TcpListener) -> Result<String, String> {
    let (sender, mut codes) = mpsc::unbounded_channel();
    let take = move |address: &str| match sign_in.extract_code(address).map(|code| sender.send(code)) {
        Some(_) => "Thank you. The terminal says how the sign-in ends.",
        None => "That is not the address that this sign-in ends on.",
    };
    let take_pasted = take.clone();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| writeln!(io::stderr(), "{}", take_pasted(&line)))
    });
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(async move |uri: Uri| take(&uri.to_string()))).into_future(),
    );
    codes.recv().await.unwrap_or_else(|| Err("no answer can come any more".to_owned()))
}
