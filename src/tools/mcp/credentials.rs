//! Provides the token of a server that has been signed in to, and refreshes it when a request needs that.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use secrecy::SecretString;
use tokio::time::{Instant, sleep};

use super::{
    CallError,
    refresh::{RefreshError, refresh},
};
use crate::{
    clock,
    config::OAuthSettings,
    domain::{
        agent::sign_in::{SignIn, TokenStep, Tokens, lacks_scopes},
        base::redaction::Redactor,
    },
    store::{Store, StoreError},
};

/// How often a turn looks whether another gateway has finished its refresh.
const WAIT_INTERVAL: Duration = Duration::from_millis(200);

/// One server's link to its stored sign-in. The store is read before each request, so a sign-in, a sign-out or another
/// gateway's refresh takes effect at once.
pub struct Credentials {
    store: Store,
    server: String,
    settings: OAuthSettings,
    current: Mutex<Current>,
    /// The time and cause of the latest failure to refresh. The lock lets one turn at a time refresh.
    last_failure: tokio::sync::Mutex<Option<(Instant, String)>>,
}

#[derive(Default)]
struct Current {
    tokens: Option<Tokens>,
    /// A call that is still running may have been sent with these.
    previous: Option<Tokens>,
    /// Whether there is a sign-in, but to an address that the server no longer has.
    has_moved: bool,
    /// Whether the server has refused a call with these tokens, although it may list its tools.
    is_insufficient: bool,
}

impl Credentials {
    pub fn new(store: Store, server: &str, settings: &OAuthSettings) -> Arc<Self> {
        let (server, settings) = (server.to_owned(), settings.clone());
        Arc::new(Self { store, server, settings, current: Mutex::default(), last_failure: Default::default() })
    }

    pub fn access_token(&self) -> Option<String> {
        self.current().tokens.as_ref().map(|tokens| tokens.access.clone())
    }

    /// Returns a redactor for the tokens, which a server may quote.
    pub fn redactor(&self) -> Redactor {
        let (current, mut redactor) = (self.current(), Redactor::default());
        for tokens in current.tokens.iter().chain(&current.previous) {
            tokens.refresh.iter().chain([&tokens.access]).for_each(|token| redactor.add(token));
        }
        redactor
    }

    pub fn is_insufficient(&self) -> bool {
        self.current().is_insufficient
    }

    pub fn note_refused_call(&self) {
        self.current().is_insufficient = true;
    }

    /// Makes `access_token` fit for a request, and returns the tokens, or `None` if nobody has signed in. `rejected`
    /// holds the tokens that the server has just refused.
    pub async fn prepare(self: &Arc<Self>, rejected: Option<Tokens>) -> Result<Option<Tokens>, CallError> {
        // This is a task of its own, because a turn that is cancelled in a refresh would lose the new refresh token.
        let credentials = self.clone();
        let task = tokio::spawn(async move { credentials.load_and_refresh(rejected).await });
        task.await.map_err(|error| CallError::Down(error.to_string()))?
    }

    /// Returns the error for a server that demands a token although none was sent.
    pub fn not_signed_in(&self) -> CallError {
        let cause = if self.current().has_moved { "its `url` has changed" } else { "nobody has signed in to it" };
        CallError::NeedsSignIn(cause.to_owned())
    }

    /// Records that the server demands `scopes`, and returns the error that says so.
    pub async fn demand_scopes(&self, scopes: Vec<String>) -> CallError {
        let error = CallError::NeedsSignIn(lacks_scopes(&scopes));
        let add = move |sign_in: &mut SignIn, _| {
            sign_in.missing_scopes.retain(|scope| !scopes.contains(scope));
            sign_in.missing_scopes.extend(scopes.clone());
        };
        self.store.change_sign_in(&self.server, add).await.map_or_else(unreadable, |_| error)
    }

    async fn load_and_refresh(&self, rejected: Option<Tokens>) -> Result<Option<Tokens>, CallError> {
        let asked_at = Instant::now();
        let mut last_failure = self.last_failure.lock().await;
        loop {
            let Some(sign_in) = self.load().await? else { return Ok(None) };
            let step = sign_in.next(rejected.as_ref(), clock::now());
            let cause = match (step, &*last_failure) {
                (TokenStep::Use, _) => return Ok(Some(sign_in.tokens)),
                (TokenStep::SignInAgain, _) => {
                    let cause = sign_in.revoked.unwrap_or_else(|| "its token has expired".to_owned());
                    return Err(CallError::NeedsSignIn(cause));
                }
                // The turns that waited for a refresh share its failure, rather than each wait for one more timeout.
                (_, Some((at, cause))) if *at > asked_at => cause.clone(),
                (TokenStep::Refresh, _) if self.take_lease(&sign_in, rejected.clone()).await? => {
                    match self.refresh_and_store(&sign_in).await? {
                        Ok(()) => return Ok(self.load().await?.map(|sign_in| sign_in.tokens)),
                        Err(RefreshError::Revoked(_)) => continue,
                        Err(RefreshError::Refused(cause)) => return Err(CallError::NeedsSignIn(cause)),
                        Err(RefreshError::Down(cause)) => last_failure.insert((Instant::now(), cause)).1.clone(),
                    }
                }
                _ => {
                    sleep(WAIT_INTERVAL).await;
                    continue;
                }
            };
            return match rejected.is_some() || sign_in.tokens.has_expired(clock::now()) {
                true => Err(CallError::Down(format!("its token cannot be refreshed for now: {cause}"))),
                false => Ok(Some(sign_in.tokens)),
            };
        }
    }

    async fn load(&self) -> Result<Option<SignIn>, CallError> {
        let mut sign_in = self.store.sign_in(&self.server).await.map_err(unreadable)?;
        let mut current = self.current();
        current.has_moved = sign_in.take_if(|sign_in| sign_in.address != self.settings.address).is_some();
        let tokens = sign_in.as_ref().map(|sign_in| sign_in.tokens.clone());
        if tokens != current.tokens {
            current.previous = std::mem::replace(&mut current.tokens, tokens);
            current.is_insufficient = false;
        }
        current.is_insufficient |= sign_in.as_ref().is_some_and(|sign_in| !sign_in.missing_scopes.is_empty());
        Ok(sign_in)
    }

    /// Returns whether this caller has won the right to refresh the tokens that it has `seen`.
    async fn take_lease(&self, seen: &SignIn, rejected: Option<Tokens>) -> Result<bool, CallError> {
        let seen = seen.tokens.clone();
        let take = move |sign_in: &mut SignIn, now| {
            let is_free = sign_in.tokens == seen && sign_in.next(rejected.as_ref(), now) == TokenStep::Refresh;
            if is_free {
                sign_in.refreshing_since = Some(now);
            }
            is_free
        };
        Ok(self.store.change_sign_in(&self.server, take).await.map_err(unreadable)? == Some(true))
    }

    /// Refreshes the tokens and commits the outcome, before any request uses them.
    async fn refresh_and_store(&self, sign_in: &SignIn) -> Result<Result<(), RefreshError>, CallError> {
        let outcome = refresh(sign_in, self.configured_secret(sign_in)).await;
        let (old, stored) = (sign_in.tokens.clone(), outcome.clone());
        let record = move |sign_in: &mut SignIn, _| {
            // Someone may have signed in again meanwhile.
            if sign_in.tokens == old {
                sign_in.refreshing_since = None;
                match stored.clone() {
                    Ok(tokens) => (sign_in.tokens, sign_in.revoked) = (tokens, None),
                    Err(RefreshError::Revoked(cause)) => sign_in.revoked = Some(cause),
                    Err(_) => {}
                }
            }
        };
        self.store.change_sign_in(&self.server, record).await.map_err(unreadable)?;
        Ok(outcome.map(drop))
    }

    fn configured_secret(&self, sign_in: &SignIn) -> Option<&SecretString> {
        self.settings.client_secret.as_ref().filter(|_| self.settings.client_id.as_ref() == Some(&sign_in.client.id))
    }

    fn current(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unreadable(error: StoreError) -> CallError {
    CallError::Down(format!("its sign-in cannot be read or stored: {error}"))
}
