//! Delivers messages to their recipients.

mod alarm;
mod deliver;
mod echo;
mod sender;

pub use alarm::{report_file_faults, report_write_outages};
pub use deliver::deliver;
pub use echo::log_inbox_messages;
pub use sender::{Sender, recover_unfinished_sends};
