//! Tests what Tend reads from users: flags, configs and the files that it imports.

mod any_input;
mod crontabs;
mod mistakes;
mod openclaw;
