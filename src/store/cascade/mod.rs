//! x

mod effects;
mod events;
mod goal_runs;
mod goals;
mod jobs;
mod runs;
mod spend;

pub use self::{
    effects::apply_effects,
    events::{
        admit_event, advance_backlog, advance_backlog_of, delete_system_event, give_events_to_owner,
        sync_backlog_with_job, trigger_followers, withdraw_backlog,
    },
    goal_runs::{charge_goal, report_end_to_goals, report_write_off_to_goal, steer_goals_of_run},
    goals::{act_on_goal, act_on_goal_with, change_goal, set_aside_if_unreadable, set_goal, steer_goal},
    jobs::{add_job, delete_job, disable_job, edit_job, remove_job, replace_job, update_job, withdraw_run},
    runs::{
        cancel_run, cancel_subtasks, displace_run, end_run, load_or_write_off_run, set_final_status, write_off_run,
    },
    spend::{charge_call, charge_unfinished_call},
};
