//! Work goes on after an outage, and the owner hears of it.
