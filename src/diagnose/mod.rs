//! Explains why things happened as they did, and what is currently wrong. Each answer ends with the command to run
//! next.

mod audit;
mod channels;
mod doctor;
mod gateways;
mod job_paths;
mod model_trial;
mod report;
mod trials;
mod why;
mod why_feed;
mod why_goal;
mod why_job;
mod why_run;

pub use audit::{Finding, audit};
pub use channels::{ChannelHealth, ChannelStatus, channel_statuses};
pub use doctor::{Doctor, Treatment};
pub use model_trial::try_model;
pub use report::{Level, Report};
pub use trials::try_route;
pub use why::{Explanation, why};
