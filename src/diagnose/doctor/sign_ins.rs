//! Reports the state of the sign-in to each MCP server, without a request to any of them.

use super::report::{Level, Report};
use crate::{
    clock,
    config::Config,
    domain::agent::sign_in::login_command,
    store::{self, Store},
};

pub async fn examine(report: &mut Report, store: &Store, config: &Config) -> store::Result<()> {
    let now = clock::now();
    for (name, keys) in &config.mcp {
        let Some(settings) = keys.oauth() else { continue };
        let (level, state) = match store.sign_in(name).await? {
            None if settings.client_id.is_some() => (Level::Warning, "is not signed in to".to_owned()),
            None => (Level::Ok, "is not signed in to, which a public server does not need".to_owned()),
            Some(old) if old.address != settings.address => {
                (Level::Warning, "was signed in to under another `url`, so its token is not used".to_owned())
            }
            Some(sign_in) if let Some(defect) = sign_in.defect(now) => {
                (Level::Problem, format!("cannot use its sign-in, as {defect}"))
            }
            Some(sign_in) => match (sign_in.tokens.refresh, sign_in.tokens.expires_at) {
                (None, Some(at)) => (Level::Warning, format!("is signed in to until {at}, with no refresh token")),
                _ => (Level::Ok, format!("is signed in to, with a token from {}", sign_in.tokens.received_at)),
            },
        };
        let next = (level != Level::Ok).then(|| login_command(name));
        report.add(level, "mcp", format!("MCP server {name:?} {state}"), next);
    }
    Ok(())
}
