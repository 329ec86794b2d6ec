//! Delivers messages to their recipients.

mod alarm;
mod deliver;
mod echo;
mod sender;

pub use alarm::{report_file_faults, sound_alarm};
pub use deliver::deliver;
pub use echo::echo_inbox;
pub use sender::{Sender, take_over};
