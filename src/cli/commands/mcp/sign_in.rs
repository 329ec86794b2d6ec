//! `tend mcp login` and `tend mcp logout`.

use std::net::{IpAddr, Ipv4Addr};

use percent_encoding::percent_decode_str;
use reqwest::{Method, Url};
use tokio::net::TcpListener;
use url::Host;

use crate::{
    api::wire::{BeginLogin, ConsentPage, FinishLogin, McpSignIn, McpSignOut},
    cli::{CliResult, Context, ui::consent},
    domain::base::problem::Problem,
    http,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in to an MCP server of the config, with a browser on any machine
    Login { name: String },
    /// Delete the tokens of an MCP server
    Logout { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        match self {
            Self::Login { name } => login(context, &name).await,
            Self::Logout { name } => logout(context, &name).await,
        }
    }
}

async fn login(context: &Context, name: &str) -> CliResult {
    let (client, (listener, port)) = (context.client()?, consent::listen().await?);
    let page: ConsentPage = client.send(Method::POST, &["mcp", name, "login"], &BeginLogin { port }).await?;
    let link = percent_decode_str(&page.encoded_link).decode_utf8_lossy();
    let link = http::parse_http_url(&link).map_err(Problem::failed)?;
    let redirect = http::query_value(&link, "redirect_uri").unwrap_or_default();
    let redirect = http::parse_http_url(&redirect).map_err(Problem::failed)?;
    let listener = if redirect.port() == Some(port) { Some(listener) } else { listen_at(&redirect).await };
    if listener.is_none() {
        context.screen.note(format!("This command cannot listen at {redirect}, so the address has to be pasted."));
    }
    let state = http::query_value(&link, "state");
    let extract = move |address: &str| {
        let query = address.trim().trim_matches(['"', '\'']).split_once('?')?.1;
        redirect.join(&format!("?{query}")).ok().filter(|address| http::query_value(address, "state") == state)
    };
    let address = consent::await_redirect(&link, "the access", listener, extract).await?.into();
    let signed_in = context.client()?.send(Method::PUT, &["mcp", name, "login"], &FinishLogin { address }).await?;
    context.screen.show(&signed_in, |McpSignIn { server, ends_at, .. }| match ends_at {
        Some(at) => format!("Signed in to {server} until {at}. The service gave no token to refresh the sign-in with."),
        None => format!("Signed in to {server}. Its tools are available from the next turn."),
    })
}

/// Listens at the config's `redirect_uri`, if that is a free port of loopback.
async fn listen_at(redirect: &Url) -> Option<TcpListener> {
    let address: IpAddr = match redirect.host().filter(|_| redirect.scheme() == "http")? {
        Host::Domain("localhost") => Ipv4Addr::LOCALHOST.into(),
        Host::Domain(_) => return None,
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.into(),
    };
    let port = redirect.port_or_known_default().filter(|_| address.is_loopback())?;
    TcpListener::bind((address, port)).await.ok()
}

async fn logout(context: &Context, name: &str) -> CliResult {
    let signed_out = context.client()?.send(Method::DELETE, &["mcp", name, "login"], &()).await?;
    context.screen.show(&signed_out, |McpSignOut { server, was_signed_in }| match was_signed_in {
        true => format!("Signed out of {server}. To end the grant as well, remove Tend in the service's settings."),
        false => format!("Nobody was signed in to {server}."),
    })
}
