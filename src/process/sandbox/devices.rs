//! Gives a command terminals and shared memory, without opening those of the user's other programs.
//!
//! Landlock can allow a folder only as a whole, and `/dev/pts` and `/dev/shm` are common to all programs. So where the
//! host allows it, the command gets a mount namespace in which both folders are new and empty.

use std::{
    ffi::CStr,
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    ptr,
    sync::OnceLock,
};

use rustix::{
    fs::{Mode, OFlags, open},
    io::{Errno, write},
    process::{Pid, getegid, geteuid},
};

use crate::{probe, process::reaper::Ownership};

pub const TERMINALS: &CStr = c"/dev/pts";
pub const SHARED_MEMORY: &CStr = c"/dev/shm";

/// The means to enter new namespaces. It is prepared before the fork, because a child must not allocate.
pub struct Namespaces {
    /// The maps of the user's and the group's id, each to itself. Root needs no user namespace, and in one it would
    /// lose its rights over other users' files.
    id_maps: Option<[String; 2]>,
}

impl Namespaces {
    /// Returns `None` if the host does not allow them, as under `RestrictNamespaces` or in most containers.
    pub fn if_allowed() -> Option<Self> {
        static IS_ALLOWED: OnceLock<bool> = OnceLock::new();
        let is_allowed = IS_ALLOWED.get().copied().or_else(|| {
            let outcome = Self::new().try_in_a_child()?;
            Some(*IS_ALLOWED.get_or_init(|| outcome))
        });
        (is_allowed? && !probe::denies_namespaces()).then(Self::new)
    }

    fn new() -> Self {
        let ids = [geteuid().as_raw(), getegid().as_raw()];
        Self { id_maps: (!geteuid().is_root()).then(|| ids.map(|id| format!("{id} {id} 1"))) }
    }

    /// Returns whether a child can enter the namespaces, or `None` if the host is short of resources just now.
    ///
    /// A command cannot find out for itself. AppArmor lets it enter a user namespace and only then refuses it
    /// everything there, and there is no way back.
    #[expect(unsafe_code, reason = "only a child can try this, between fork and exec")]
    fn try_in_a_child(self) -> Option<bool> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", ":"]).env_clear().current_dir("/").stdin(Stdio::null());
        // SAFETY: `enter` makes system calls only.
        unsafe { command.pre_exec(move || self.enter(&[TERMINALS, SHARED_MEMORY])) };
        let mut ownership = Ownership::for_new_child();
        match command.spawn() {
            Ok(mut child) => {
                ownership.set_pid(Pid::from_child(&child));
                child.wait().ok().map(|status| status.success())
            }
            Err(error) => {
                let shortages = [Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE];
                (!Errno::from_io_error(&error).is_some_and(|it| shortages.contains(&it))).then_some(false)
            }
        }
    }

    /// Enters the namespaces, and mounts a new file system on each of `folders`. It is called between fork and exec.
    #[expect(unsafe_code, reason = "unshare is unsafe in a process with other threads, and a forked child has none")]
    pub fn enter(&self, folders: &[&CStr]) -> io::Result<()> {
        let user = if self.id_maps.is_some() { libc::CLONE_NEWUSER } else { 0 };
        // SAFETY: the call takes no pointer, and leaves the descriptors as they are.
        check(unsafe { libc::unshare(user | libc::CLONE_NEWNS | libc::CLONE_NEWIPC) })?;
        if let Some([users, groups]) = &self.id_maps {
            let files =
                [(c"/proc/self/setgroups", "deny"), (c"/proc/self/uid_map", users), (c"/proc/self/gid_map", groups)];
            for (file, text) in files {
                write(open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes())?;
            }
        }
        let mount = |kind: &CStr, folder: &CStr, flags, options: Option<&CStr>| {
            let options = options.map_or(ptr::null(), |options| options.as_ptr().cast());
            // SAFETY: each pointer is null or points to a string that outlives the call.
            check(unsafe { libc::mount(kind.as_ptr(), folder.as_ptr(), kind.as_ptr(), flags, options) })
        };
        // Without this, the mounts below would spread to the host's own namespace.
        mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE, None)?;
        folders.iter().try_for_each(|&folder| match folder == TERMINALS {
            true => mount(c"devpts", folder, libc::MS_NOSUID, Some(c"newinstance,ptmxmode=0666,mode=0600")),
            false => mount(c"tmpfs", folder, libc::MS_NOSUID | libc::MS_NODEV, None),
        })
    }
}

/// Gives up the terminal in which the gateway may have been started, and returns whether the process now has none.
/// Only then is `/dev/tty` safe to allow. It is called between fork and exec.
#[expect(unsafe_code, reason = "rustix has no safe form of this ioctl")]
pub fn leave_controlling_terminal() -> bool {
    let open_terminal = || open(c"/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    if let Ok(terminal) = open_terminal() {
        // SAFETY: the descriptor is open, and the request takes no argument.
        unsafe { libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&terminal), libc::TIOCNOTTY) };
    }
    open_terminal().is_err_and(|error| error == Errno::NXIO)
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
