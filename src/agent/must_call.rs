//! Fails a turn before it begins if it lacks a tool that it must call, so that it costs nothing and does no half job.

use crate::{
    domain::{
        agent::tool::{Tool, matches_pattern},
        base::text::{one_line_excerpt, unknown_name_message},
        run::{
            end::{Reason, RunEnd},
            open_run::OpenRun,
            turn::conversation,
        },
    },
    tools::Toolbox,
};

pub fn check_tools(run: &OpenRun, Toolbox { turn, remote, goal, .. }: &Toolbox) -> Result<(), RunEnd> {
    // A turn that has begun may have made the call already, so its end decides.
    if run.plan.must_call.is_empty() || conversation::turn_prompt(&run.steps).is_some() {
        return Ok(());
    }
    let built_in = turn.offered_tools(goal.is_some());
    let tools: Vec<_> = built_in.iter().map(Tool::to_string).chain(remote.full_names()).collect();
    let is_lacking = |pattern: &&String| !tools.iter().any(|tool| matches_pattern(pattern, tool));
    let Some(lacking) = run.plan.must_call.iter().find(is_lacking) else { return Ok(()) };
    let server = lacking.split_once('.').map(|(server, _)| server);
    let (reason, cause) = match remote.server_errors().find(|(name, _)| Some(*name) == server) {
        Some((_, error)) => (Reason::ServerDown, one_line_excerpt(&error)),
        None => (Reason::CannotStart, format!("the turn has {}", unknown_name_message("tool", lacking, &tools))),
    };
    Err(RunEnd::failed(reason, format!("`must_call` needs `{lacking}`, but {cause}")))
}
