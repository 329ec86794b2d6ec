//! Resolves the route `last` to the chat that a session last used, and deletes chats that are no longer allowed.

use std::borrow::Cow;

use super::settings::Setting;
use crate::{
    config::Config,
    domain::{
        base::session_key::{MAIN, SessionKey},
        message::route::{Owner, Route},
        run::plan::{Plan, Work},
    },
    store::{
        Result,
        db::tx::{Row, Tx},
    },
};

/// Deletes the chats that the config no longer accepts, so that the `last` route never leads to someone who was removed
/// from `allow` or is no longer the owner.
pub fn delete_disallowed(tx: &Tx, config: &Config) -> Result<()> {
    let read = |row: &Row| Ok((row.get::<Route>("route")?, row.get::<String>("sender")?, row.get("session")?));
    for (route, sender, session) in tx.all("SELECT * FROM chats", &[], read)? {
        let policy = config.channels.get(route.channel()).and_then(|channel| channel.listen_policy.as_ref());
        if !policy.is_some_and(|policy| policy.still_routes_to(&sender, &session, &route)) {
            tx.execute("DELETE FROM chats WHERE route = $1", &[&route])?;
        }
    }
    Ok(())
}

/// Replaces the route `last` in a plan with a real route. That is the latest chat of the plan's session, or failing
/// that the latest chat of its agent's main session, or failing that the owner's route.
pub fn resolve_last_route<'a>(tx: &Tx, plan: &'a Plan) -> Result<Cow<'a, Plan>> {
    if !plan.route.as_ref().is_some_and(Route::is_last) {
        return Ok(Cow::Borrowed(plan));
    }
    let mut plan = plan.clone();
    let turn = plan.eventual_turn();
    let main = SessionKey::new(turn.map_or(MAIN, |turn| &turn.agent), MAIN);
    let last = tx.scalar(
        "SELECT route FROM chats WHERE session IN ($1, $2) ORDER BY session = $1 DESC, last_turn DESC LIMIT 1",
        &[turn.and_then(|turn| turn.session.as_ref()).unwrap_or(&main), &main],
    )?;
    plan.route =
        Some(last.map_or_else(|| Setting::Owner.get::<Owner>(tx).map(|owner| owner.unwrap_or_default().route), Ok)?);
    if let Work::Event { wake, .. } = &mut plan.work {
        wake.route.clone_from(&plan.route);
    }
    Ok(Cow::Owned(plan))
}
