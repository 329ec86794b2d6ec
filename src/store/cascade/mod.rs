//! The functions through which one change causes others, all inside the same transaction.
//!
//! These are the only functions of the store that call each other in a cycle:
//!
//! ```text
//! effects ───▶ jobs, runs, goals, events    An effect changes a job or a goal, cancels a run, or drops an event.
//! jobs ──────▶ runs, events, followers      A changed job withdraws its queued runs, updates its backlog, and may fire.
//! events ────▶ runs, effects                A dropped backlog ends its runs. A full one raises a notice.
//! runs ──────▶ effects                      The end of a run sends its result and its notices,
//!      ├─────▶ events                       advances the job's backlog,
//!      ├─────▶ followers ──▶ events         triggers the jobs that follow it,
//!      ├─────▶ spend ──▶ goal_runs          charges a model call that was cut short,
//!      └─────▶ goal_runs, goals             and is reported to the goals that it concerns.
//! goal_runs ─▶ goals, runs                  That changes the goal, and may cancel the run's subtasks.
//! goals ─────▶ effects                      A changed goal admits or cancels runs.
//! ```
//!
//! The calls go depth first, and their order matters: a goal is saved before its effects are applied, because a run
//! that those effects end changes the goal again. So the cycle must not be turned into a queue.

mod effects;
mod events;
mod followers;
mod goal_runs;
mod goals;
mod jobs;
mod runs;
mod spend;

pub use self::{
    effects::apply_effects,
    events::{
        admit_event, advance_backlog, advance_backlog_of, delete_system_event, give_events_to_owner, input_of_event,
        sync_backlog_with_job, withdraw_backlog,
    },
    followers::{fire_if_ready, trigger_followers},
    goal_runs::{charge_goal, report_end_to_goals, report_write_off_to_goal, steer_goals_of_run},
    goals::{act_on_goal, act_on_goal_with, change_goal, give_up_if_unreadable, set_goal, steer_goal},
    jobs::{add_job, delete_job, disable_job, edit_job, remove_job, replace_job, switch_job, update_job, withdraw_run},
    runs::{
        cancel_run, cancel_subtasks, displace_run, end_run, load_or_write_off_run, set_final_status, write_off_run,
    },
    spend::{charge_call, charge_unfinished_call},
};
