//! Time calculations: instants, time zones, cron expressions and active hours. Nothing here reads a clock or a file.

mod at;
mod bound;
mod cron;
mod day;
mod hours;
mod schedule;
mod text;
mod time;
mod weekdays;
mod zone;

#[cfg(test)]
mod tests;

pub use at::{At, JobAt};
pub use bound::TimeBound;
pub use day::Day;
pub use hours::ActiveHours;
pub use schedule::{Pattern, Schedule, SlotRange};
pub(crate) use text::{TextVisitor, serde_as_text};
pub use time::{TimeDelta, Timestamp};
pub use zone::Zone;

pub use self::cron::Cron;
