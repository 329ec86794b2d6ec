//! What a child may reach: files, by Landlock, and sockets, by seccomp.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use tokio::process::Command;

use super::escapes;
use crate::{config::Guarded, probe};

/// The newest set of rights that is asked for. An older kernel enforces the part that it knows.
const RIGHTS: ABI = ABI::V9;
/// The oldest set that is enough: before Linux 6.2, Landlock let a process truncate any file.
const LEAST_RIGHTS: ABI = ABI::V3;
/// From these on, Landlock covers abstract Unix sockets (Linux 6.12), and those with a path (Linux 7.1).
const ABSTRACT_SOCKET_RIGHTS: ABI = ABI::V6;
const PATH_SOCKET_RIGHTS: ABI = ABI::V9;
const SYSTEM_FOLDERS: [&str; 13] = [
    "/bin",
    "/sbin",
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/proc",
    "/sys",
    "/run/systemd/resolve",
    "/run/resolvconf",
];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// The same calls under x86-64's second numbering.
const X32_CALL: i64 = 0x4000_0000;

pub struct Sandbox {
    files: RulesetCreated,
    socket_filter: Option<BpfProgram>,
    /// If Unix sockets are denied although the network is not, the services for whose sake they are.
    pub denies_unix_sockets_for: Vec<String>,
}

impl Sandbox {
    /// What is guarded stays so, even where it lies inside a folder that can be reached.
    pub fn new(readable: &[PathBuf], writable: &[PathBuf], guarded: &Guarded) -> Result<Self, RulesetError> {
        let rules = |fixed: &[&str], given: &[PathBuf], but: &[PathBuf], rights: BitFlags<AccessFs>| {
            let paths = fixed.iter().map(Path::new).chain(given.iter().map(PathBuf::as_path));
            let paths = paths.filter_map(|path| path.canonicalize().ok()).flat_map(|path| around(path, but));
            path_beneath_rules(paths.collect::<Vec<_>>(), rights)
        };
        let (readable, unwritable) =
            ([readable, writable].concat(), [&guarded.private[..], &guarded.read_only].concat());
        let rights = newest_rights();
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(LEAST_RIGHTS))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(rights))?;
        if rights >= ABSTRACT_SOCKET_RIGHTS {
            ruleset = ruleset.scope(Scope::from_all(rights))?;
        }
        ruleset
            .create()?
            .add_rules(rules(&SYSTEM_FOLDERS, &readable, &guarded.private, AccessFs::from_read(rights)))?
            .add_rules(rules(
                &DEVICES,
                writable,
                &unwritable,
                AccessFs::from_all(rights) & !(AccessFs::MakeBlock | AccessFs::MakeChar),
            ))
            .map(|files| Self { files, socket_filter: None, denies_unix_sockets_for: Vec::new() })
    }

    /// Landlock knows only TCP, so no socket can be made at all.
    pub fn without_network(self) -> Result<Self, BackendError> {
        Ok(Self { socket_filter: Some(socket_filter(Vec::new())?), ..self })
    }

    /// Where Landlock does not cover Unix sockets, a command could ask a service such as Docker to run anything. Since
    /// seccomp cannot tell one address from another, it then gets no Unix socket but from `socketpair`. A service whose
    /// socket is under `writable` does not count, as Landlock too would let the command reach that.
    pub fn with_network(self, writable: &[PathBuf]) -> Result<Self, BackendError> {
        let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut services = Vec::new();
        if newest_rights() < PATH_SOCKET_RIGHTS || strict().handle_access(AccessFs::ResolveUnix).is_err() {
            let granted: Vec<_> = writable.iter().flat_map(|path| path.canonicalize()).collect();
            let sockets = escapes::reachable_sockets().into_iter();
            let sockets = sockets.filter(|socket| !granted.iter().any(|path| socket.starts_with(path)));
            services.extend(sockets.map(|socket| socket.display().to_string()));
        }
        if (newest_rights() < ABSTRACT_SOCKET_RIGHTS || strict().scope(Scope::AbstractUnixSocket).is_err())
            && escapes::has_abstract_session_bus()
        {
            services.push("the session bus".to_owned());
        }
        if services.is_empty() {
            return Ok(self);
        }
        let is_unix = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_UNIX as u64)?;
        let socket_filter = Some(socket_filter(vec![SeccompRule::new(vec![is_unix])?])?);
        Ok(Self { socket_filter, denies_unix_sockets_for: services, ..self })
    }

    #[expect(unsafe_code, reason = "only the child itself can enter the sandbox, between fork and exec")]
    pub(super) fn confine(self, command: &mut Command) {
        let (mut rules, socket_filter) = (Some(self.files), self.socket_filter);
        let enter = move || match rules.take().map(RulesetCreated::restrict_self) {
            Some(Ok(_)) if socket_filter.iter().all(|filter| seccompiler::apply_filter(filter).is_ok()) => {
                Ok(give_up_capabilities()?)
            }
            _ => Err(io::Error::from(io::ErrorKind::PermissionDenied)),
        };
        // SAFETY: these make system calls only. They take no lock and do not allocate.
        unsafe { command.pre_exec(enter) };
    }
}

fn newest_rights() -> ABI {
    probe::landlock_abi().map_or(RIGHTS, ABI::from)
}

/// Refuses each `socket` call that meets one of `rules`, or every one if there are none. It also refuses io_uring,
/// which could make a socket by itself.
fn socket_filter(rules: Vec<SeccompRule>) -> Result<BpfProgram, BackendError> {
    let calls = [(libc::SYS_socket, rules), (libc::SYS_io_uring_setup, Vec::new())];
    let calls = calls.into_iter().flat_map(|(call, rules)| [(call, rules.clone()), (call | X32_CALL, rules)]);
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    SeccompFilter::new(calls.collect(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// Root's capabilities reach past Landlock, for one to the secrets in the gateway's `/proc/PID/environ`. Those over
/// files stay, as Landlock bounds them.
fn give_up_capabilities() -> rustix::io::Result<()> {
    let over_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let kept = capabilities(None)?.effective & over_files;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })
}

/// Landlock can only allow. So a folder that holds something private is replaced by all its other entries.
fn around(path: PathBuf, private: &[PathBuf]) -> Vec<PathBuf> {
    if private.contains(&path) {
        Vec::new()
    } else if private.iter().any(|private| private.starts_with(&path)) {
        let entries = fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|entry| !entry.is_symlink()).flat_map(|entry| around(entry, private)).collect()
    } else {
        vec![path]
    }
}
