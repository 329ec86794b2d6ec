//! Tests agents: their turns, sessions, heartbeats and tools.

mod agent_jobs;
mod approvals;
mod fetch;
mod heartbeat;
mod mcp_tools;
mod notes;
mod outside;
mod sessions;
mod subagents;
mod tool_arguments;
mod turns;
mod workspace;
