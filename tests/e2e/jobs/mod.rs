//! Tests jobs: their schedules, their commands and what becomes of their runs.

mod boots;
mod by_hand;
mod children;
mod clocks;
mod commands;
mod dry_runs;
mod failures;
mod forecasts;
mod gates;
mod history;
mod locks;
mod output;
mod pause;
mod policies;
mod resolutions;
mod schedules;
mod server_guide;
mod slowness;
mod tasks;
