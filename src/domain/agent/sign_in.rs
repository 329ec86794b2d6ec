//! An OAuth sign-in to an MCP server, and the rules for when its token is used, refreshed or given up.

use serde::{Deserialize, Serialize};

use crate::calendar::{TimeDelta, Timestamp};

/// How long one refresh keeps the others waiting. A server that rotates refresh tokens may revoke the whole grant if
/// one is used twice, so this must be longer than the timeout of the request.
pub const REFRESH_LEASE: TimeDelta = TimeDelta::seconds(40);
/// A token is refreshed this long before it expires, or halfway through its life if that is later.
const REFRESH_MARGIN: TimeDelta = TimeDelta::minutes(5);

/// This type has no `Debug`, so that its tokens cannot reach a log.
#[derive(Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SignIn {
    /// A digest of the `url` that was signed in to. No other address is sent the tokens.
    pub address: String,
    pub client: OAuthClient,
    pub tokens: Tokens,
    pub scopes: Vec<String>,
    /// The scopes that the server has demanded since. The next sign-in asks for them too.
    pub missing_scopes: Vec<String>,
    /// Why the grant has ended, if it has.
    pub revoked: Option<String>,
    /// When the refresh that is in progress began.
    pub refreshing_since: Option<Timestamp>,
}

/// What a refresh needs besides its token. It is fixed at the sign-in, so a server cannot redirect the token later.
#[derive(Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OAuthClient {
    pub id: String,
    /// The secret from a dynamic registration. A secret from the config is not stored.
    pub secret: Option<String>,
    pub sends_secret_in_body: bool,
    pub token_url: String,
    /// The name of the MCP server in requests for a token (RFC 8707).
    pub resource: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub received_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// What to do before a request to the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenStep {
    Use,
    Refresh,
    /// Another turn or gateway is refreshing the token.
    Wait,
    SignInAgain,
}

impl Tokens {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|at| now >= at)
    }

    fn expires_soon(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|at| now >= at - REFRESH_MARGIN.min((at - self.received_at) / 2))
    }
}

impl SignIn {
    /// `rejected` holds the tokens with which the server has just refused a request, if it has.
    pub fn next(&self, rejected: Option<&Tokens>, now: Timestamp) -> TokenStep {
        let is_rejected = rejected == Some(&self.tokens);
        match self.tokens.refresh {
            _ if self.revoked.is_some() => TokenStep::SignInAgain,
            None if is_rejected => TokenStep::SignInAgain,
            // Only the server knows for certain that the token has expired.
            None => TokenStep::Use,
            _ if !is_rejected && !self.tokens.expires_soon(now) => TokenStep::Use,
            _ if self.refreshing_since.is_some_and(|since| (now - since).abs() < REFRESH_LEASE) => TokenStep::Wait,
            _ => TokenStep::Refresh,
        }
    }

    /// Returns why a person has to sign in again, as far as that is known without asking the server.
    pub fn defect(&self, now: Timestamp) -> Option<String> {
        let has_run_out = self.tokens.refresh.is_none() && self.tokens.has_expired(now);
        let lacks = (!self.missing_scopes.is_empty()).then(|| lacks_scopes(&self.missing_scopes));
        self.revoked.clone().or(has_run_out.then(|| "its token has expired".to_owned())).or(lacks)
    }
}

pub fn lacks_scopes(scopes: &[String]) -> String {
    format!("it demands more access than was granted ({})", scopes.join(" "))
}

pub fn login_command(server: &str) -> String {
    format!("tend mcp login {server}")
}

/// Returns whether the `error` of a token endpoint says that the service is at fault, rather than the sign-in.
pub fn is_temporary(error: &str) -> bool {
    matches!(error, "temporarily_unavailable" | "server_error" | "slow_down")
}

#[cfg(test)]
mod tests {
    use super::{TokenStep::*, *};

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_seconds(seconds)
    }

    fn lasting(seconds: Option<i64>) -> SignIn {
        let tokens =
            Tokens { access: "a".into(), refresh: Some("r".into()), received_at: at(0), expires_at: seconds.map(at) };
        SignIn { tokens, ..SignIn::default() }
    }

    #[test]
    fn a_token_is_refreshed_by_one_caller_when_it_is_rejected_or_about_to_expire() {
        let hour = lasting(Some(3600));
        let leased = SignIn { refreshing_since: Some(at(4000)), ..hour.clone() };
        let unrefreshable = SignIn { tokens: Tokens { refresh: None, ..hour.tokens.clone() }, ..hour.clone() };
        let revoked = SignIn { revoked: Some("revoked".into()), ..hour.clone() };
        for (case, sign_in, is_rejected, now, expected) in [
            ("fresh", &hour, false, 3299, Use),
            ("within the margin", &hour, false, 3300, Refresh),
            ("short-lived and fresh", &lasting(Some(60)), false, 29, Use),
            ("without an expiry", &lasting(None), false, 1 << 30, Use),
            ("rejected", &hour, true, 1, Refresh),
            ("being refreshed", &leased, false, 4039, Wait),
            ("after a crash in a refresh", &leased, false, 4040, Refresh),
            ("after the clock went back", &leased, false, 3700, Refresh),
            ("expired by Tend's clock only", &unrefreshable, false, 4000, Use),
            ("rejected for good", &unrefreshable, true, 1, SignInAgain),
            ("revoked", &revoked, false, 1, SignInAgain),
        ] {
            assert_eq!(sign_in.next(is_rejected.then_some(&sign_in.tokens), at(now)), expected, "{case}");
        }
        let older = Tokens { access: "older".into(), ..hour.tokens.clone() };
        assert_eq!(hour.next(Some(&older), at(1)), Use);
    }
}
