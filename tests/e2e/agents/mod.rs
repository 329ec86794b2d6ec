//! Tests agents: their turns, sessions, heartbeats and tools.

mod agent_jobs;
mod approvals;
mod evidence;
mod fetch;
mod fetch_headers;
mod heartbeat;
mod last_report;
mod mcp_sign_in;
mod mcp_tools;
mod notes;
mod outside;
mod recall;
mod recall_audiences;
mod sessions;
mod subagents;
mod tool_arguments;
mod turns;
mod web_search;
mod workspace;
