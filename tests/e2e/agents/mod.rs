//! Tests agents: their turns, sessions, heartbeats and tools.

mod agent_jobs;
mod approvals;
mod fetch;
mod fetch_headers;
mod heartbeat;
mod mcp_tools;
mod outside;
mod sessions;
mod subagents;
mod tool_arguments;
mod turns;
mod web_search;
