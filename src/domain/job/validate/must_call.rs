//! Refuses a `must_call` that no run of the job could meet.

use crate::domain::{
    agent::approval::ApprovalMode,
    base::text::unknown_name_message,
    job::{catalog::AgentEntry, spec::JobSpec},
};

/// Checks the names as far as the config shows. The tools of an MCP server are known only once a run has asked it.
pub fn check(spec: &JobSpec, agent_name: &str, agent: &AgentEntry) -> Result<(), String> {
    let tools = agent.tools.unattended(spec.tools.as_deref());
    for name in spec.must_call.iter().flatten() {
        let matching = if name == "default" { Vec::new() } else { tools.narrow(&[name]).names() };
        let dotted = name.replacen("__", ".", 1);
        let cause = if agent.is_acp {
            format!("agent {agent_name:?} is an outside program, whose own calls Tend cannot check; take it out")
        } else if matching.is_empty() && tools.has(&dotted) {
            format!("the config spells that tool {dotted:?}")
        } else if matching.is_empty() && agent.tools.has(name) {
            "the job does not have that tool; add it to the job's `tools`".to_owned()
        } else if matching.is_empty() {
            format!("the job has {}", unknown_name_message("tool", name, tools.names()))
        } else if spec.approvals != Some(ApprovalMode::Ask) && matching.iter().all(|tool| agent.approve.has(tool)) {
            format!("`approve` under [agents.{agent_name}] lists it; give the job approvals = \"ask\"")
        } else {
            continue;
        };
        return Err(format!("`must_call` cannot have {name:?}: {cause}"));
    }
    Ok(())
}
