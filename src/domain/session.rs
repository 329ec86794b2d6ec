//! The names of sessions.

use std::{convert::Infallible, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the default agent, and of each agent's main session.
pub const MAIN: &str = "main";
pub const ISOLATED: &str = "isolated";
pub const CURRENT: &str = "current";

/// `AGENT/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SessionKey(String);

impl SessionKey {
    pub fn new(agent: &str, name: &str) -> Self {
        Self(format!("{agent}/{name}"))
    }

    /// From `AGENT/NAME`, or from a name of one of `agent`'s sessions. A chat's name may have a slash of its own.
    pub fn named(text: &str, agent: &str) -> Self {
        let (agent, name) = text.split_once('/').filter(|(agent, _)| !agent.contains(':')).unwrap_or((agent, text));
        Self::new(agent, name)
    }

    /// Its agent and its name.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }

    /// Whether it is that of a chat other than the owner's own. Those are named by their route.
    pub fn is_a_chat(&self) -> bool {
        self.0.contains(':')
    }

    /// What to type for a fresh start.
    pub fn reset_command(&self) -> String {
        let (agent, name) = self.parts();
        // In a route, a shell would see `!` or `$`.
        let name = if self.is_a_chat() { format!("'{}'", name.replace('\'', r"'\''")) } else { name.to_owned() };
        if agent == MAIN {
            format!("tend sessions reset {name}")
        } else {
            format!("tend sessions reset {name} --agent {agent}")
        }
    }
}

/// A name alone is one of the main agent's sessions.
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
