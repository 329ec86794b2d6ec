//! Session keys, and the session names that have a special meaning.

use std::{convert::Infallible, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the default agent, and of each agent's main session.
pub const MAIN: &str = "main";
pub const ISOLATED: &str = "isolated";
pub const CURRENT: &str = "current";

/// Identifies a session, in the form `AGENT/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SessionKey(String);

impl SessionKey {
    pub fn new(agent: &str, name: &str) -> Self {
        Self(format!("{agent}/{name}"))
    }

    /// Parses `AGENT/NAME`, or the bare name of one of `agent`'s sessions. A chat's session name may itself contain a
    /// slash, but only after a colon.
    pub fn named(text: &str, agent: &str) -> Self {
        let (agent, name) = text.split_once('/').filter(|(agent, _)| !agent.contains(':')).unwrap_or((agent, text));
        Self::new(agent, name)
    }

    /// Returns the agent and the session's name.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }

    /// Returns whether the session belongs to a chat other than the owner's own. Such a session is named after its
    /// route.
    pub fn is_chat(&self) -> bool {
        self.0.contains(':')
    }

    /// Returns the shell command that resets this session.
    pub fn reset_command(&self) -> String {
        let (agent, name) = self.parts();
        // A chat's name is quoted, because a route may contain `!` or `$`, which a shell would expand.
        let name = if self.is_chat() { format!("'{}'", name.replace('\'', r"'\''")) } else { name.to_owned() };
        if agent == MAIN {
            format!("tend sessions reset {name}")
        } else {
            format!("tend sessions reset {name} --agent {agent}")
        }
    }
}

/// A name without an agent refers to one of the main agent's sessions.
impl FromStr for SessionKey {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::named(text, MAIN))
    }
}

impl fmt::Display for SessionKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
