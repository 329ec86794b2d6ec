//! The `tend gmail` command.

use std::{fs, path::PathBuf, sync::Arc};

use reqwest::Method;

use crate::{
    api::wire::{GatewayStatus, SignedIn},
    cli::{CliResult, Context, ui::consent},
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
        let (listener, port) = consent::listen().await?;
        let sign_in = (fs::read_to_string(&file).map_err(|error| error.to_string()))
            .and_then(|json| SignIn::begin(&json, port, base_url))
            .map_err(|cause| Problem::invalid(format!("{}: {cause}", file.display())))?;
        let sign_in = Arc::new(sign_in);
        let waiting = sign_in.clone();
        let extract = move |address: &str| waiting.extract_code(address);
        let code = consent::await_redirect(&sign_in.link, "both permissions", Some(listener), extract).await?;
        let code = code.map_err(Problem::failed)?;
        let (account, credentials) = sign_in.finish(&code).await.map_err(Problem::failed)?;
        let signed_in = client.send(Method::PUT, &["gmail", &account], &credentials).await?;
        context.screen.show(&signed_in, |SignedIn { account }| {
            format!("Signed in. A job reads this mailbox with account = {account:?}.")
        })
    }
}
