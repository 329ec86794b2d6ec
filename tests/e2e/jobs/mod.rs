//! Tests jobs: their schedules, their commands and what becomes of their runs.

mod children;
mod clocks;
mod commands;
mod failures;
mod gates;
mod history;
mod output;
mod pause;
mod policies;
mod resolutions;
mod schedules;
mod slowness;
mod tasks;
