//! The record that a restarting gateway passes to the next binary: its lock, its sockets and its running commands.
//!
//! The record is two lines of JSON in a file that exists only in memory, because it holds secrets. The first line is
//! all that the next binary reads before it has opened the state. Until then it has changed nothing, and can pass the
//! same record back to the old binary.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
};

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use serde_with::{VecSkipError, serde_as};

use super::exec::{self, OldBinary};
use crate::{
    domain::base::{id::GatewayId, problem::Problem},
    log_buffer::LogBuffer,
    probe,
    process::{
        CARRYOVER_VARIABLE, RESTART_ERROR_VARIABLE,
        descriptor::{self, Descriptor, InheritedDescriptors},
        reaper,
    },
    runner::CarriedRun,
    triggers::CarriedWatch,
};

/// The version of the record's layout. A binary adopts only a record of its own version.
pub const VERSION: u32 = 1;

/// The first line of the record.
#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    gateway: GatewayId,
    lock: Descriptor,
    binary: OldBinary,
    /// Every child that has not been reaped, including those that are not carried over.
    children: Vec<i32>,
}

/// The second line of the record.
#[derive(Serialize, Deserialize)]
pub struct Carryover {
    pub socket: CarriedListener,
    /// The TCP listener, with the `listen` address that it was bound for.
    pub tcp: Option<(SocketAddr, CarriedListener)>,
    pub work: CarriedWork,
}

#[derive(Serialize, Deserialize)]
pub struct CarriedListener {
    pub listener: Descriptor,
    /// The connections that are between two requests. Closing one would fail a request that its client is just sending.
    pub idle_connections: Vec<Descriptor>,
}

/// A command that cannot be adopted, because its process is no longer a child, is left out and so left to recovery.
#[serde_as]
#[derive(Default, Serialize, Deserialize)]
pub struct CarriedWork {
    #[serde_as(as = "VecSkipError<_>")]
    pub runs: Vec<CarriedRun>,
    #[serde_as(as = "VecSkipError<_>")]
    pub watches: Vec<CarriedWatch>,
}

impl CarriedWork {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.watches.is_empty()
    }
}

impl Carryover {
    /// Executes the new binary with this record. If it cannot be executed, this binary starts afresh with the same
    /// record. Returns only if that fails too.
    pub fn hand_over(self, gateway: GatewayId, lock: OwnedFd, log_buffer: &LogBuffer) -> Problem {
        let hand_over = || {
            let binary = OldBinary::of_this_process()?;
            let header =
                Header { version: VERSION, gateway, lock: Descriptor(lock), binary, children: reaper::children() };
            let record = File::from(memfd_create("tend-carryover", MemfdFlags::empty())?);
            // Writing a `Descriptor` also lets it survive the `exec`.
            let mut writer = BufWriter::new(&record);
            serde_json::to_writer(&mut writer, &header)?;
            writer.write_all(b"\n")?;
            serde_json::to_writer(&mut writer, &self)?;
            writer.flush()?;
            log_buffer.flush();
            probe::crash_point("before", "handover");
            let cause = exec::start_new_binary(Some(record.as_fd()));
            Ok(header.binary.start(record.as_fd(), &cause))
        };
        hand_over().unwrap_or_else(|error: io::Error| Problem::failed(format!("cannot hand over: {error}")))
    }
}

/// The gateway that has handed over to this process, and the record that it left.
pub struct Predecessor {
    header: Header,
    record: BufReader<File>,
    descriptors: InheritedDescriptors,
    /// Why the new binary gave the record back, if this is the old binary taking over from itself.
    pub restart_error: Option<String>,
}

impl Predecessor {
    /// Opens the record, if this process has been given one. This must come before any child is spawned.
    pub fn find() -> Result<Option<Self>, Problem> {
        let Some(number) = env::var(CARRYOVER_VARIABLE).ok().and_then(|number| number.parse().ok()) else {
            return Ok(None);
        };
        probe::crash_point("after", "handover");
        let open = || {
            let descriptors = InheritedDescriptors::close_on_exec()?;
            let (mut record, mut line) = (BufReader::new(File::from(descriptor::take(number)?)), String::new());
            record.rewind()?;
            record.read_line(&mut line)?;
            let restart_error = env::var(RESTART_ERROR_VARIABLE).ok();
            Ok(Some(Self { header: serde_json::from_str(&line)?, record, descriptors, restart_error }))
        };
        open().map_err(unreadable)
    }

    pub fn gateway(&self) -> &GatewayId {
        &self.header.gateway
    }

    /// Returns a handle on the state folder's lock, which has been held all along.
    pub fn lock(&self) -> Result<File, Problem> {
        self.header.lock.0.try_clone().map(File::from).map_err(unreadable)
    }

    pub fn check_version(&self) -> Result<(), Problem> {
        check_version(self.header.version)
    }

    /// Gives the record back to the old binary, because this one cannot boot. Returns only if that is impossible.
    pub fn give_back(self, cause: Problem) -> Problem {
        if self.restart_error.is_none() && self.descriptors.keep_on_exec().is_ok() {
            self.header.binary.start(self.record.get_ref().as_fd(), &cause);
        }
        cause
    }

    /// Reads the rest of the record. After this, the old binary cannot come back.
    pub fn into_carryover(self) -> Result<Carryover, Problem> {
        let carryover = io::read_to_string(self.record).and_then(|line| Ok(serde_json::from_str(&line)?));
        reaper::end_unadopted(&self.header.children);
        carryover.map_err(unreadable)
    }
}

/// Fails unless this binary can adopt a record of this version. The Debian package drains after this conflict.
pub fn check_version(version: u32) -> Result<(), Problem> {
    if version != VERSION {
        return Err(Problem::conflict("the new binary cannot adopt the commands of the running one")
            .hint("`tend restart --drain` lets them finish first."));
    }
    Ok(())
}

fn unreadable(error: io::Error) -> Problem {
    Problem::failed(format!("cannot read what the gateway handed over before the restart: {error}"))
}
