//! The real binary, judged by what the outside world saw. The tests that set its clock or its point of death need the
//! probes of a debug build.
#![cfg(debug_assertions)]

#[path = "../support/mod.rs"]
pub mod support;

mod agent;
mod agent_jobs;
mod api;
mod approvals;
mod authority;
mod backlogs;
mod backups;
mod bad_streams;
mod budgets;
mod chains;
mod channels;
mod chats;
mod clocks;
mod commands;
mod conformance;
mod crash_points;
mod crashes;
mod crontabs;
mod dashboard;
mod delivery;
mod diagnosis;
mod exits;
mod failures;
mod fallbacks;
mod fetch;
mod formats;
mod gates;
mod gmail;
mod goal_chats;
mod goal_crashes;
mod goal_limits;
mod goal_waits;
mod goals;
mod heartbeat;
mod hook_crashes;
mod hooks;
mod input;
mod lifecycle;
mod mcp_server;
mod mcp_tools;
mod model_keys;
mod openclaw;
mod other_tools;
mod outside;
mod pause;
mod policies;
mod project;
mod recipes;
mod reload;
mod repairs;
mod resolutions;
mod schedules;
mod sessions;
mod set_up;
mod streams;
mod subagents;
mod tasks;
