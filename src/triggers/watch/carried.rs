//! The watched commands that a restart carries over to the next binary.

use serde::{Deserialize, Serialize};

use super::stream::RunningStream;
use crate::{
    domain::{base::id::WatchId, job::trigger::watch::Watch},
    process::RunningCommand,
};

#[derive(Serialize, Deserialize)]
pub struct CarriedWatch {
    pub id: WatchId,
    pub(super) process: WatchedProcess,
}

#[derive(Serialize, Deserialize)]
pub(super) enum WatchedProcess {
    Stream(Box<RunningStream>),
    Exit(Box<RunningCommand>),
}

/// A carried watch that now belongs to this gateway.
pub struct AdoptedWatch {
    /// The watch as it was when its command started. The job may have changed since.
    pub watch: Watch,
    pub carried: CarriedWatch,
}
