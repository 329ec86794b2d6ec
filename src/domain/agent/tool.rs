//! The built-in tools, whether each is safe to repeat, and the sets of tools that limit what a turn may do.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::domain::base::{string_enum, text::unknown_name_message};

pub const SEARCH_NEEDS_CONFIG: &str = "the tool web_search needs a [search] table in the config";

string_enum! {
    pub enum Tool {
        Read = "read",
        Fetch = "fetch",
        WebSearch = "web_search",
        Write = "write",
        Edit = "edit",
        Recall = "recall",
        Exec = "exec",
        Message = "message",
        Schedule = "schedule",
        Spawn = "spawn",
        Restart = "restart",
        Ask = "ask",
        Scratch = "scratch",
        SetGoal = "set_goal",
        AddGoalCriterion = "add_goal_criterion",
        CompleteGoal = "complete_goal",
        GetGoalStatus = "get_goal_status",
        Wait = "wait",
        HeartbeatRespond = "heartbeat_respond",
    }
}

string_enum! {
    /// The kind of side effect that a step has, which determines whether it can be repeated after a crash.
    pub enum EffectClass {
        Read = "read",
        Idempotent = "idempotent",
        /// The step only writes rows, which are committed with the step, so it takes effect exactly once.
        Internal = "internal",
        External = "external",
    }
}

impl Tool {
    /// The tools that a list in the config can name. The other tools are granted by the kind of turn.
    const GRANTABLE: [Self; 13] = [
        Self::Read,
        Self::Fetch,
        Self::WebSearch,
        Self::Write,
        Self::Edit,
        Self::Recall,
        Self::Exec,
        Self::Message,
        Self::Schedule,
        Self::Spawn,
        Self::Restart,
        Self::SetGoal,
        Self::Ask,
    ];
    pub const GOAL_TOOLS: [Self; 4] = [Self::AddGoalCriterion, Self::CompleteGoal, Self::GetGoalStatus, Self::Wait];
    /// An outside agent has its own versions of these tools. Its permission requests are treated as calls of them.
    pub const NATIVE_TO_OUTSIDE_AGENTS: [Self; 5] = [Self::Exec, Self::Edit, Self::Write, Self::Fetch, Self::Read];
    /// Tend provides these tools to an outside agent through MCP.
    pub const PROVIDED_TO_OUTSIDE_AGENTS: [Self; 3] = [Self::Message, Self::Schedule, Self::Recall];
    /// Unattended work gets these tools only by name. With the first two it could keep creating more work, such as a
    /// reminder that sets the next. With `ask` it could wait for a day.
    const BY_NAME_ONLY: [Self; 3] = [Self::Schedule, Self::SetGoal, Self::Ask];

    pub fn is_goal_tool(self) -> bool {
        self == Self::SetGoal || Self::GOAL_TOOLS.contains(&self)
    }

    pub fn effect_class(self) -> EffectClass {
        match self {
            Self::Read | Self::Fetch | Self::WebSearch | Self::Recall => EffectClass::Read,
            Self::Ask | Self::Scratch => EffectClass::Internal,
            Self::Write => EffectClass::Idempotent,
            Self::Edit | Self::Exec => EffectClass::External,
            Self::Message | Self::Schedule | Self::Spawn | Self::Restart | Self::HeartbeatRespond => {
                EffectClass::Internal
            }
            Self::SetGoal | Self::AddGoalCriterion | Self::CompleteGoal | Self::GetGoalStatus | Self::Wait => {
                EffectClass::Internal
            }
        }
    }
}

/// A set of tool names. A built-in tool is named directly, and an MCP server's tool as `SERVER.TOOL`. A trailing `*`
/// matches any suffix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolSet(BTreeSet<String>);

impl ToolSet {
    pub fn all<'a>(servers: impl IntoIterator<Item = &'a String>) -> Self {
        let built_in = Tool::GRANTABLE.iter().map(Tool::to_string);
        Self(built_in.chain(servers.into_iter().map(|server| format!("{server}.*"))).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|own| matches_pattern(own, name))
    }

    pub fn built_in(&self) -> impl Iterator<Item = Tool> {
        Tool::GRANTABLE.into_iter().filter(|tool| self.has(tool.as_str()))
    }

    pub fn servers(&self) -> BTreeSet<&str> {
        self.0.iter().filter_map(|name| Some(name.split_once('.')?.0)).collect()
    }

    /// Returns the names of one MCP server's tools, without the server's prefix.
    pub fn of_server<'a>(&'a self, server: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(move |name| name.strip_prefix(server)?.strip_prefix('.'))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the subset of these tools that `names` selects.
    pub fn narrow(&self, names: &[impl AsRef<str>]) -> Self {
        let asked = |name: &str| match name {
            "*" => self.clone(),
            "default" => Self::all([]).without(Tool::Exec).without(Tool::Restart),
            name => Self([name.to_owned()].into()),
        };
        self.intersection(&Self(names.iter().flat_map(|name| asked(name.as_ref()).0).collect()))
    }

    /// Works like `narrow`, but for an unattended turn, which gets some tools only if they are listed by their exact name.
    pub fn unattended(&self, names: Option<&[String]>) -> Self {
        let is_unnamed = |tool: &Tool| !names.unwrap_or_default().iter().any(|name| name == tool.as_str());
        let asked = names.map_or_else(|| self.clone(), |names| self.narrow(names));
        Tool::BY_NAME_ONLY.into_iter().filter(is_unnamed).fold(asked, Self::without)
    }

    /// Returns the tools that are in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        let ours = self.0.iter().filter(|name| other.has(name));
        let theirs = other.0.iter().filter(|name| self.has(name));
        Self(ours.chain(theirs).cloned().collect())
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn without(mut self, tool: Tool) -> Self {
        self.0.remove(tool.as_str());
        self
    }

    /// Returns the first of `names` that matches none of these tools.
    pub fn first_unmatched<'a>(&self, names: &'a [String]) -> Option<&'a String> {
        names.iter().find(|name| !matches!(name.as_str(), "*" | "default" | "none") && self.narrow(&[name]).is_empty())
    }

    pub fn check(&self, names: &[String]) -> Result<(), String> {
        let known = self.0.iter().map(String::as_str).chain(["default", "*"]);
        match self.first_unmatched(names) {
            // The set of an outside agent, which never has this tool, also lacks `spawn`.
            Some(name) if name == Tool::WebSearch.as_str() && self.has(Tool::Spawn.as_str()) => {
                Err(SEARCH_NEEDS_CONFIG.to_owned())
            }
            Some(name) => Err(unknown_name_message("tool", name, known)),
            None => Ok(()),
        }
    }
}

/// Returns whether `name` matches `pattern`, in which a trailing `*` matches any suffix.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

impl fmt::Display for ToolSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.names().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 10] =
        ["*", "default", "read", "exec", "schedule", "a.*", "a.get_*", "a.get_one", "b.put", "e*"];

    fn all() -> ToolSet {
        ToolSet::all(&["a".to_owned(), "b".to_owned()])
    }

    #[test]
    fn no_list_of_names_widens_a_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [first, second] = [(); 2].map(|()| random.choose_multiple(NAMES, 2));
            let ceiling = all().narrow(&first);
            let narrowed = ceiling.narrow(&second);
            for tool in ["read", "edit", "exec", "restart", "a.get_one", "a.get_two", "a.put", "b.put", "c.put"] {
                let is_asked_for = all().narrow(&second).has(tool);
                assert_eq!(narrowed.has(tool), ceiling.has(tool) && is_asked_for, "{tool} {first:?} {second:?}");
            }
        }
    }

    #[test]
    fn an_unattended_turn_has_schedule_only_by_name() {
        for (name, has_it) in [("*", false), ("default", false), ("s*", false), ("schedule", true)] {
            assert_eq!(all().unattended(Some(&[name.to_owned()])).has("schedule"), has_it, "{name}");
        }
        assert!(!all().unattended(None).has("schedule"));
    }
}
