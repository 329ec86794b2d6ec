//! The tools, what repeating each would mean, and the sets of them that bound a turn.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{text::unknown, words};

words! {
    pub enum Tool {
        Read = "read",
        Fetch = "fetch",
        Write = "write",
        Edit = "edit",
        Exec = "exec",
        Message = "message",
        Schedule = "schedule",
        Spawn = "spawn",
        Restart = "restart",
        SetGoal = "set_goal",
        AddGoalCriterion = "add_goal_criterion",
        CompleteGoal = "complete_goal",
        GetGoalStatus = "get_goal_status",
        Wait = "wait",
        HeartbeatRespond = "heartbeat_respond",
    }
}

words! {
    pub enum EffectClass {
        Read = "read",
        Idempotent = "idempotent",
        /// Only rows, committed with the step, and so exactly once.
        Internal = "internal",
        External = "external",
    }
}

impl Tool {
    /// What a list in the config can name. The others come with the kind of turn instead.
    const GRANTABLE: [Self; 10] = [
        Self::Read,
        Self::Fetch,
        Self::Write,
        Self::Edit,
        Self::Exec,
        Self::Message,
        Self::Schedule,
        Self::Spawn,
        Self::Restart,
        Self::SetGoal,
    ];
    pub const FOR_A_GOAL: [Self; 4] = [Self::AddGoalCriterion, Self::CompleteGoal, Self::GetGoalStatus, Self::Wait];
    /// An outside agent has tools of its own for these, and its requests for permission count as calls of them.
    pub const OF_OUTSIDE_AGENTS: [Self; 5] = [Self::Exec, Self::Edit, Self::Write, Self::Fetch, Self::Read];
    /// An outside agent gets these from Tend, through MCP.
    pub const LENT_TO_OUTSIDE_AGENTS: [Self; 2] = [Self::Message, Self::Schedule];
    /// With one of these, unattended work could bring about more of itself: a reminder could set the next.
    const SELF_STARTING: [Self; 2] = [Self::Schedule, Self::SetGoal];

    pub fn is_about_a_goal(self) -> bool {
        self == Self::SetGoal || Self::FOR_A_GOAL.contains(&self)
    }

    pub fn effect_class(self) -> EffectClass {
        match self {
            Self::Read | Self::Fetch => EffectClass::Read,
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

/// Built-in tools by name, and those of MCP servers as `SERVER.TOOL`, where a closing `*` stands for any ending.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tools(BTreeSet<String>);

impl Tools {
    pub fn all<'a>(servers: impl IntoIterator<Item = &'a String>) -> Self {
        let built_in = Tool::GRANTABLE.iter().map(Tool::to_string);
        Self(built_in.chain(servers.into_iter().map(|server| format!("{server}.*"))).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|own| covers(own, name))
    }

    pub fn built_in(&self) -> impl Iterator<Item = Tool> {
        Tool::GRANTABLE.into_iter().filter(|tool| self.has(tool.word()))
    }

    pub fn servers(&self) -> BTreeSet<&str> {
        self.0.iter().filter_map(|name| Some(name.split_once('.')?.0)).collect()
    }

    /// Those of one server, without its name.
    pub fn of_server<'a>(&'a self, server: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(move |name| name.strip_prefix(server)?.strip_prefix('.'))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of these that `names` asks for.
    pub fn narrow(&self, names: &[impl AsRef<str>]) -> Self {
        let asked = |name: &str| match name {
            "*" => self.clone(),
            "default" => Self::all([]).without(Tool::Exec).without(Tool::Restart),
            name => Self([name.to_owned()].into()),
        };
        self.within(&Self(names.iter().flat_map(|name| asked(name.as_ref()).0).collect()))
    }

    /// As `narrow`, for a turn that nobody attends. It has a tool that starts more work only by name.
    pub fn unattended(&self, names: Option<&[String]>) -> Self {
        let is_unnamed = |tool: &Tool| !names.unwrap_or_default().iter().any(|name| name == tool.word());
        let asked = names.map_or_else(|| self.clone(), |names| self.narrow(names));
        Tool::SELF_STARTING.into_iter().filter(is_unnamed).fold(asked, Self::without)
    }

    pub fn within(&self, other: &Self) -> Self {
        let (ours, theirs) =
            (self.0.iter().filter(|name| other.has(name)), other.0.iter().filter(|name| self.has(name)));
        Self(ours.chain(theirs).cloned().collect())
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn without(mut self, tool: Tool) -> Self {
        self.0.remove(tool.word());
        self
    }

    /// The first of `names` that asks for none of these.
    pub fn lacks<'a>(&self, names: &'a [String]) -> Option<&'a String> {
        names.iter().find(|name| !matches!(name.as_str(), "*" | "default" | "none") && self.narrow(&[name]).is_empty())
    }

    pub fn check(&self, names: &[String]) -> Result<(), String> {
        let known = self.0.iter().map(String::as_str).chain(["default", "*"]);
        self.lacks(names).map_or(Ok(()), |name| Err(unknown("tool", name, known)))
    }
}

pub fn covers(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

impl fmt::Display for Tools {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.names().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 10] =
        ["*", "default", "read", "exec", "schedule", "a.*", "a.get_*", "a.get_one", "b.put", "e*"];

    fn all() -> Tools {
        Tools::all(&["a".to_owned(), "b".to_owned()])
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
