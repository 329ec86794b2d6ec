//! The handlers for `/mcp`, which sign in to MCP servers and out of them.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use axum::Json;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    ApiResult, State,
    extract::{Body, Path},
    wire::{BeginLogin, ConsentPage, FinishLogin, McpSignIn, McpSignOut},
};
use crate::{
    domain::{
        agent::sign_in::login_command,
        base::{problem::Problem, text::unknown_name_message},
    },
    http,
    tools::Login,
};

/// The latest unfinished sign-in of each server.
#[derive(Default)]
pub struct PendingLogins(Mutex<BTreeMap<String, Login>>);

impl PendingLogins {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Login>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn begin_login(
    api: State,
    Path(name): Path<String>,
    Body(BeginLogin { port }): Body<BeginLogin>,
) -> ApiResult<ConsentPage> {
    let previous = api.store.sign_in(&name).await?;
    let login = Box::pin(Login::begin(&name, &api.config(), port, previous)).await?;
    let encoded_link = utf8_percent_encode(login.link.as_str(), NON_ALPHANUMERIC).to_string();
    api.pending_logins.all().insert(name, login);
    Ok(Json(ConsentPage { encoded_link }))
}

pub async fn finish_login(
    api: State,
    Path(name): Path<String>,
    Body(FinishLogin { address }): Body<FinishLogin>,
) -> ApiResult<McpSignIn> {
    let address = http::parse_http_url(&address).map_err(Problem::invalid)?;
    let login =
        api.pending_logins.all().extract_if(.., |server, login| *server == name && login.ends_at(&address)).next();
    let (_, login) = login.ok_or_else(|| {
        Problem::conflict("a newer sign-in or a restart of the gateway has ended this sign-in")
            .hint(format!("Begin again with `{}`.", login_command(&name)))
    })?;
    let fail = |cause| Problem::failed(format!("cannot sign in to MCP server {name:?}: {cause}"));
    let sign_in = login.finish(&address).await.map_err(fail)?;
    let (scopes, tokens) = (sign_in.scopes.clone(), &sign_in.tokens);
    let ends_at = tokens.expires_at.filter(|_| tokens.refresh.is_none());
    api.store.replace_sign_in(&name, Some(sign_in)).await?;
    Ok(Json(McpSignIn { server: name, scopes, ends_at }))
}

pub async fn logout(api: State, Path(name): Path<String>) -> ApiResult<McpSignOut> {
    let (was_signed_in, config) = (api.store.replace_sign_in(&name, None).await?, api.config());
    if !was_signed_in && !config.mcp.contains_key(&name) {
        return Err(Problem::not_found(unknown_name_message("MCP server", &name, config.mcp.keys())));
    }
    Ok(Json(McpSignOut { server: name, was_signed_in }))
}
