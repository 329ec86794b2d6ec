//! Tests what Tend reads from users: flags, configs and the files that it imports.

mod any_input;
mod cron_folders;
mod crontabs;
mod mistakes;
mod openclaw;
mod timers;
