//! Restricts what a child can access: files with Landlock, and sockets with seccomp.

mod devices;
mod grants;
mod home;
mod installed;
mod repository;
mod terminal_broker;

use std::{
    ffi::{CStr, OsStr},
    fs, io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::{
    fs::{Mode, OFlags, open},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities},
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

pub use self::grants::{GrantRequest, Grants};
use self::{
    devices::{Namespaces, SHARED_MEMORY, TERMINALS},
    terminal_broker::TerminalBroker,
};
use super::escapes;
use crate::{config::ProtectedPaths, probe};

/// The newest Landlock ABI that Tend requests. An older kernel enforces the part that it supports.
const NEWEST_LANDLOCK_ABI: ABI = ABI::V9;
/// The oldest Landlock ABI that is safe enough. Before Linux 6.2, Landlock let a process truncate any file.
const MIN_LANDLOCK_ABI: ABI = ABI::V3;
/// The first Landlock ABI that covers abstract Unix sockets (Linux 6.12).
const ABSTRACT_SOCKET_ABI: ABI = ABI::V6;
/// The first Landlock ABI that covers Unix sockets with a path (Linux 7.1).
const PATH_SOCKET_ABI: ABI = ABI::V9;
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
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/ptmx"];

/// The bit that selects the x32 numbering of system calls on x86-64. The filter has to cover both numberings.
const X32_SYSCALL_BIT: i64 = 0x4000_0000;

/// The file and socket restrictions that a child enters before it executes its program.
pub struct Sandbox {
    files: RulesetCreated,
    socket_filter: Option<BpfProgram>,
    /// The namespaces to enter, and the folders of devices that are new in them.
    private_devices: Option<(Namespaces, Vec<&'static CStr>)>,
    terminal_broker: Option<TerminalBroker>,
    /// Whether the command may open terminals by their paths. With only the broker, some programs cannot get one.
    pub has_terminals: bool,
    /// The reachable services that caused Unix sockets to be denied although the network is allowed. Usually this is
    /// empty.
    pub denies_unix_sockets_for: Vec<String>,
}

impl Sandbox {
    /// Builds the file rules. Guarded paths stay protected even if they lie inside a readable or writable folder.
    pub fn new(readable: &[PathBuf], writable: &[PathBuf], guarded: &ProtectedPaths) -> Result<Self, RulesetError> {
        let rules = |fixed: &[&str], given: &[PathBuf], excluded: &[PathBuf], rights: BitFlags<AccessFs>| {
            let paths = fixed.iter().map(Path::new).chain(given.iter().map(PathBuf::as_path));
            let paths =
                paths.filter_map(|path| path.canonicalize().ok()).flat_map(|path| paths_excluding(path, excluded));
            path_beneath_rules(paths.collect::<Vec<_>>(), rights)
        };
        let readable = [readable, writable].concat();
        let unwritable = [&guarded.private[..], &guarded.read_only].concat();
        let rights = requested_abi();
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(MIN_LANDLOCK_ABI))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(rights))?;
        if rights >= ABSTRACT_SOCKET_ABI {
            ruleset = ruleset.scope(Scope::from_all(rights))?;
        }
        ruleset
            .create()?
            .add_rules(rules(&SYSTEM_FOLDERS, &readable, &guarded.private, AccessFs::from_read(rights)))?
            .add_rules(rules(&DEVICES, writable, &unwritable, write_rights()))
            .map(|files| Self {
                files,
                socket_filter: None,
                private_devices: None,
                terminal_broker: None,
                has_terminals: false,
                denies_unix_sockets_for: Vec::new(),
            })
    }

    /// Builds the file rules for `grants`, and adds terminals and shared memory.
    pub fn granting(grants: &Grants) -> Result<Self, RulesetError> {
        let guarded = grants.guarded();
        let mut sandbox = Self::new(&grants.readable, &grants.writable, &guarded)?;
        sandbox.files = sandbox.files.add_rules(path_beneath_rules(&grants.listable, AccessFs::ReadDir))?;
        let holds_any = |folder: &CStr, paths: &[PathBuf]| paths.iter().any(|path| path.starts_with(as_path(folder)));
        let is_listed = |folder: &CStr| grants.writable.iter().any(|path| as_path(folder).starts_with(path));
        // A new file system would cover what the config has granted in the host's.
        let is_unused = |folder: &&CStr| {
            !is_listed(folder) && !holds_any(folder, &grants.readable) && !holds_any(folder, &grants.writable)
        };
        let namespaces = Namespaces::if_allowed();
        let private =
            Vec::from_iter([TERMINALS, SHARED_MEMORY].into_iter().filter(is_unused).filter(|_| namespaces.is_some()));
        if !private.contains(&SHARED_MEMORY)
            && !grants.is_for_shared_chat
            && !holds_any(SHARED_MEMORY, &guarded.private)
        {
            // Without the right to list the folder, a command reaches only the segments whose names it can guess.
            let rights = AccessFs::ReadFile
                | AccessFs::WriteFile
                | AccessFs::Truncate
                | AccessFs::MakeReg
                | AccessFs::RemoveFile;
            sandbox.files = sandbox.files.add_rules(path_beneath_rules([as_path(SHARED_MEMORY)], rights))?;
        }
        sandbox.has_terminals = private.contains(&TERMINALS) || is_listed(TERMINALS);
        sandbox.terminal_broker = (!sandbox.has_terminals).then(TerminalBroker::start).and_then(Result::ok);
        sandbox.private_devices = namespaces.map(|namespaces| (namespaces, private));
        Ok(sandbox)
    }

    /// Denies the network. Landlock covers only TCP, so seccomp is used to refuse `socket` calls.
    ///
    /// A command's own processes may talk over Unix sockets, as those of Python's `multiprocessing` do. Those are
    /// allowed only where Landlock keeps the command from the sockets of others, which could relay to the network.
    pub fn without_network(self) -> Result<Self, BackendError> {
        let mut rules = Vec::new();
        if covers_path_sockets() && covers_abstract_sockets() {
            rules.push(unix_socket_rule(SeccompCmpOp::Ne)?);
        }
        Ok(Self { socket_filter: Some(socket_filter(rules)?), ..self })
    }

    /// Allows the network, but denies Unix sockets if they offer a way out of the sandbox.
    ///
    /// Where Landlock does not cover Unix sockets, a command could ask a service such as Docker to run anything.
    /// Seccomp cannot tell addresses apart, so the command then gets Unix sockets only from `socketpair`. A service
    /// whose socket is under `writable` is ignored, because Landlock would also let the command reach it.
    pub fn with_network(self, writable: &[PathBuf]) -> Result<Self, BackendError> {
        let mut services = Vec::new();
        if !covers_path_sockets() {
            let granted: Vec<_> = writable.iter().flat_map(|path| path.canonicalize()).collect();
            let sockets = escapes::reachable_sockets().into_iter();
            let sockets = sockets.filter(|socket| !granted.iter().any(|path| socket.starts_with(path)));
            services.extend(sockets.map(|socket| socket.display().to_string()));
        }
        if !covers_abstract_sockets() && escapes::has_abstract_session_bus() {
            services.push("the session bus".to_owned());
        }
        if services.is_empty() {
            return Ok(self);
        }
        let socket_filter = Some(socket_filter(vec![unix_socket_rule(SeccompCmpOp::Eq)?])?);
        Ok(Self { socket_filter, denies_unix_sockets_for: services, ..self })
    }

    #[expect(unsafe_code, reason = "only the child itself can enter the sandbox, between fork and exec")]
    pub(super) fn confine(self, command: &mut Command) {
        let Self { files, socket_filter, private_devices, terminal_broker, .. } = self;
        let (mut files, rights) = (Some(files), write_rights());
        let enter = move || {
            let refused = || io::Error::from(io::ErrorKind::PermissionDenied);
            let mut files = files.take().ok_or_else(refused)?;
            // A rule belongs to an inode, so one for a new mount can be added only here.
            let mut allow = |path: &CStr, rights: BitFlags<AccessFs>| -> io::Result<()> {
                let path = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                (&mut files).add_rule(PathBeneath::new(path, rights)).map(drop).map_err(|_| refused())
            };
            if devices::leave_controlling_terminal() {
                allow(c"/dev/tty", rights & AccessFs::from_file(NEWEST_LANDLOCK_ABI))?;
            }
            if let Some((namespaces, folders)) = &private_devices {
                namespaces.enter(folders)?;
                folders.iter().try_for_each(|folder| allow(folder, rights))?;
            }
            files.restrict_self().map_err(|_| refused())?;
            if let Some(broker) = &terminal_broker {
                broker.attach().ok();
            }
            socket_filter.iter().try_for_each(|filter| seccompiler::apply_filter(filter)).map_err(|_| refused())?;
            Ok(drop_capabilities()?)
        };
        // SAFETY: these make system calls only. They take no lock and do not allocate.
        unsafe { command.pre_exec(enter) };
    }
}

fn as_path(path: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(path.to_bytes()))
}

fn write_rights() -> BitFlags<AccessFs> {
    AccessFs::from_all(requested_abi()) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
}

fn covers_path_sockets() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    requested_abi() >= PATH_SOCKET_ABI && strict.handle_access(AccessFs::ResolveUnix).is_ok()
}

fn covers_abstract_sockets() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    requested_abi() >= ABSTRACT_SOCKET_ABI && strict.scope(Scope::AbstractUnixSocket).is_ok()
}

/// Returns the rule that compares the family of a new socket with that of Unix sockets.
fn unix_socket_rule(comparison: SeccompCmpOp) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, libc::AF_UNIX as u64)?])
}

fn requested_abi() -> ABI {
    probe::landlock_abi().map_or(NEWEST_LANDLOCK_ABI, ABI::from)
}

/// Refuses each `socket` call that meets one of `rules`, or every one if there are none. It also refuses io_uring,
/// which could make a socket by itself.
fn socket_filter(rules: Vec<SeccompRule>) -> Result<BpfProgram, BackendError> {
    let calls = [(libc::SYS_socket, rules), (libc::SYS_io_uring_setup, Vec::new())];
    let calls = calls.into_iter().flat_map(|(call, rules)| [(call, rules.clone()), (call | X32_SYSCALL_BIT, rules)]);
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    SeccompFilter::new(calls.collect(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// Drops all capabilities except those over files, which Landlock bounds. Root's other capabilities bypass Landlock,
/// for example to read the secrets in the gateway's `/proc/PID/environ`.
fn drop_capabilities() -> rustix::io::Result<()> {
    let over_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let kept = capabilities(None)?.effective & over_files;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })
}

/// Returns paths that cover `path` but exclude `private`. Landlock has no deny rules, so a folder that contains a
/// private path is replaced by its other entries.
fn paths_excluding(path: PathBuf, private: &[PathBuf]) -> Vec<PathBuf> {
    if private.contains(&path) {
        Vec::new()
    } else if private.iter().any(|private| private.starts_with(&path)) {
        let entries = fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|entry| !entry.is_symlink()).flat_map(|entry| paths_excluding(entry, private)).collect()
    } else {
        vec![path]
    }
}
