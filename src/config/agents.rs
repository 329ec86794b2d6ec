//! Parses and validates the `[agents.NAME]` tables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Config,
    budget::BudgetConfig,
    hosts::{self, HostConfig, HostHeaders},
    protected_paths::{ProtectedPaths, real_path},
    secret::{Secret, Secrets, Variables},
};
use crate::calendar::TimeDelta;
use crate::domain::{
    agent::{
        approval::{self, ApprovalMode},
        tool::{Tool, ToolSet},
    },
    base::{
        fetch_policy::AllowedHost,
        problem::BadKey,
        text::{check_name, unknown_name_message},
    },
    budget::limits::Budget,
    job::{
        catalog::{AgentEntry, Catalog, Folders, ModelEntry},
        heartbeat::HeartbeatSpec,
        shared_chat::{SHARED_CHAT_READ_ONLY_PATHS, SHARED_CHATS},
        spec::CommandLine,
    },
    run::{plan::WhenBusy, recovery::OnUncertain},
};

const DEFAULT_DEPTH: u32 = 1;
/// The highest allowed `max_depth`. It is low because each level may have five times as many subagents as the one
/// above.
const MAX_SUBAGENT_DEPTH: u32 = 4;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an [agents.NAME] table")]
pub struct AgentConfig {
    model: Option<String>,
    acp: Option<CommandLine>,
    workspace: Option<PathBuf>,
    gateway: Option<String>,
    tools: Option<Vec<String>>,
    approve: Vec<String>,
    approvals: Option<ApprovalMode>,
    approval_timeout: Option<TimeDelta>,
    on_uncertain: OnUncertain,
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    network: Option<bool>,
    sandbox: Option<bool>,
    env: BTreeMap<String, Secret>,
    #[schemars(with = "Vec<String>")]
    fetchable: Vec<AllowedHost>,
    hosts: BTreeMap<String, HostConfig>,
    budget: Option<BudgetConfig>,
    max_depth: Option<u32>,
    delegates: Vec<String>,
    when_busy: WhenBusy,
    heartbeat: Option<HeartbeatSpec>,
}

/// An agent's resolved settings, which mostly limit what its tools may access.
#[derive(Debug)]
pub struct Agent {
    /// The command line of the outside program that runs the agent's turns, if any.
    pub acp: Option<Vec<String>>,
    pub workspace: PathBuf,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub network: bool,
    pub sandbox: bool,
    pub env: Variables,
    pub fetchable: Vec<AllowedHost>,
    pub hosts: Vec<HostHeaders>,
    pub budget: Option<Budget>,
    /// The other agents to which this agent may delegate a task.
    pub delegates: Vec<String>,
}

impl AgentConfig {
    pub fn entry(&self, models: &BTreeMap<String, ModelEntry>, all: &ToolSet) -> Result<AgentEntry, BadKey> {
        self.reject_ineffective_keys()?;
        self.gateway.iter().try_for_each(|name| check_name("gateway", name)).map_err(BadKey::at("gateway"))?;
        let model = match &self.model {
            Some(model) if !models.contains_key(model) => {
                return BadKey::refuse("model", unknown_name_message("model", model, models.keys()));
            }
            Some(model) => Some(model),
            None => models.keys().next().filter(|_| models.len() == 1 && self.acp.is_none()),
        };
        let acp_tools =
            Tool::NATIVE_TO_OUTSIDE_AGENTS.into_iter().chain(Tool::PROVIDED_TO_OUTSIDE_AGENTS).map(Tool::as_str);
        let all = &all.narrow(&if self.acp.is_some() { acp_tools.collect() } else { vec!["*"] });
        all.check(self.tools.as_deref().unwrap_or_default()).map_err(BadKey::at("tools"))?;
        all.check(&self.approve).map_err(BadKey::at("approve"))?;
        self.approval_timeout.map_or(Ok(()), approval::check_timeout)?;
        let default_tools = [if self.acp.is_some() { "*" } else { "default" }];
        let tools = self.tools.as_ref().map_or_else(|| all.narrow(&default_tools), |names| all.narrow(names));
        let max_depth = self.max_depth.unwrap_or(DEFAULT_DEPTH);
        if max_depth > MAX_SUBAGENT_DEPTH {
            return BadKey::refuse("max_depth", format!("`max_depth` is at most {MAX_SUBAGENT_DEPTH}"));
        }
        Ok(AgentEntry {
            model: model.cloned(),
            is_acp: self.acp.is_some(),
            tools: if max_depth == 0 { tools.without(Tool::Spawn) } else { tools },
            approve: all.narrow(&self.approve),
            approvals: self.approvals,
            approval_timeout: self.approval_timeout,
            on_uncertain: self.on_uncertain,
            when_busy: self.when_busy,
            max_depth,
            budget: self.budget.map(|keys| keys.resolve(None)).transpose()?.map(|budget| budget.limit),
            heartbeat: self.heartbeat.clone(),
            gateway: self.gateway.clone(),
        })
    }

    pub fn resolve(self, name: &str, state: &Path, secrets: &mut Secrets, catalog: &Catalog) -> Result<Agent, BadKey> {
        let (folders, entry): (&Folders, _) = (&catalog.folders, &catalog.agents[name]);
        self.delegates.iter().try_for_each(|other| catalog.agent(other).map(drop)).map_err(BadKey::at("delegates"))?;
        catalog.check_priced(entry.budget, &entry.model)?;
        let resolve_all = |paths: Vec<PathBuf>| paths.iter().map(|path| folders.resolve(path)).collect();
        Ok(Agent {
            acp: self.acp.as_ref().map(CommandLine::arguments),
            workspace: self
                .workspace
                .map_or_else(|| state.join("workspaces").join(name), |path| folders.resolve(&path)),
            readable: resolve_all(self.readable),
            writable: resolve_all(self.writable),
            network: self.network != Some(false),
            sandbox: self.sandbox != Some(false) && self.acp.is_none(),
            env: secrets.variables(self.env, folders).map_err(BadKey::at("env"))?,
            fetchable: self.fetchable,
            hosts: hosts::resolve(self.hosts, secrets, folders).map_err(BadKey::at("hosts"))?,
            budget: self.budget.map(|keys| keys.resolve(Some(name))).transpose()?,
            delegates: self.delegates,
        })
    }

    /// Rejects keys that have no effect with `acp` or `sandbox = false`. A key that only appears to restrict an agent
    /// is worse than no key.
    fn reject_ineffective_keys(&self) -> Result<(), BadKey> {
        if self.acp.as_ref().is_some_and(CommandLine::is_empty) {
            return BadKey::refuse("acp", "`acp` is empty; give it a command");
        }
        let sandbox_keys = [
            ("readable", !self.readable.is_empty()),
            ("writable", !self.writable.is_empty()),
            ("network", self.network == Some(false)),
        ];
        let model_keys = [
            ("sandbox", self.sandbox == Some(true)),
            ("model", self.model.is_some()),
            ("fetchable", !self.fetchable.is_empty()),
            ("hosts", !self.hosts.is_empty()),
            ("max_depth", self.max_depth.is_some()),
            ("delegates", !self.delegates.is_empty()),
            ("approvals", self.approvals == Some(ApprovalMode::Ask)),
            ("approval_timeout", self.approval_timeout.is_some()),
            ("on_uncertain", self.on_uncertain == OnUncertain::Inspect),
        ];
        let (keys, why) = match (&self.acp, self.sandbox) {
            (Some(_), _) => {
                ([&sandbox_keys[..], &model_keys].concat(), "with `acp`, whose program runs with your own rights")
            }
            (_, Some(false)) => (sandbox_keys.to_vec(), "with sandbox = false"),
            _ => return Ok(()),
        };
        match keys.into_iter().find(|&(_, is_set)| is_set) {
            Some((key, _)) => BadKey::refuse(key, format!("`{key}` does nothing {why}; take it out")),
            None => Ok(()),
        }
    }
}

impl Config {
    pub fn agent(&self, name: &str) -> Result<&Agent, String> {
        self.agents.get(name).ok_or_else(|| unknown_name_message("agent", name, self.agents.keys()))
    }

    /// Returns a function that checks whether `agent` may work in a folder that a goal has chosen. The function blocks
    /// on the disk, so call it off the event loop.
    pub fn goal_folder_validator(&self, agent: &Agent) -> impl FnOnce(&Path) -> Result<(), String> + use<> {
        let (guarded, is_sandboxed) = (self.protected_paths_finder(&[]), agent.sandbox);
        move |folder| match folder.is_dir() {
            true => check_workspace(folder, is_sandboxed, &guarded()).map_err(|bad| bad.message),
            false => Err(format!("the gateway finds no folder {}", folder.display())),
        }
    }
}

impl Agent {
    /// Returns the workspace's paths that a command in `folder` may read, and a folder to hide from it in addition to
    /// the gateway's own. Whatever `readable` says, a command in a shared chat's folder sees nothing else of the
    /// workspace except the instructions and skills.
    pub fn lent_to(&self, folder: &Path) -> (Vec<PathBuf>, Option<PathBuf>) {
        let is_shared = folder.starts_with(self.workspace.join(SHARED_CHATS));
        let lent = SHARED_CHAT_READ_ONLY_PATHS.iter().filter(|_| is_shared).map(|name| self.workspace.join(name));
        (lent.collect(), is_shared.then(|| self.workspace.clone()))
    }

    pub(super) fn check_workspace(&self, workspace: &Path, guarded: &ProtectedPaths) -> Result<(), BadKey> {
        check_workspace(workspace, self.sandbox, guarded)
    }
}

fn check_workspace(
    workspace: &Path,
    is_sandboxed: bool,
    ProtectedPaths { private, read_only }: &ProtectedPaths,
) -> Result<(), BadKey> {
    let workspace = real_path(workspace);
    let mut guarded = private.iter().chain(read_only.iter().filter(|_| is_sandboxed));
    let Some(inside) = guarded.find(|path| path.starts_with(&workspace)) else { return Ok(()) };
    let cause = format!("the workspace holds {}, which an agent must not reach", inside.display());
    BadKey::refuse("workspace", format!("{cause}; give it a folder of its own"))
}
