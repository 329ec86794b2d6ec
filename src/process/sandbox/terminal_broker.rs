//! Lets a command open its own terminals on a host that allows no namespaces.
//!
//! A program creates a terminal by opening `/dev/ptmx`, and then asks for the other end with the ioctl `TIOCGPTPEER`.
//! Landlock refuses that, because the other end is in `/dev/pts` among the user's other terminals. So seccomp passes
//! that one request to a thread of the gateway, which opens the other end if the command holds the first.

#![expect(unsafe_code, reason = "no crate in use wraps seccomp's notifications")]

use std::{
    fs,
    io::{self, IoSlice, IoSliceMut},
    mem::{self, MaybeUninit, offset_of},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    thread,
};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, seccomp_notif, sock_filter};
use rustix::{
    cmsg_space,
    fs::{Mode, OFlags, open},
    io::retry_on_intr,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
        recvmsg, sendmsg,
    },
};

/// The child's end of the socket over which it hands its requests to the broker's thread.
pub struct TerminalBroker(UnixStream);

impl TerminalBroker {
    /// Starts the thread. It ends with the command's last process, or when this value is dropped unused.
    pub fn start() -> io::Result<Self> {
        let (childs_end, own_end) = UnixStream::pair()?;
        thread::Builder::new().spawn(move || receive_listener(own_end).inspect(serve))?;
        Ok(Self(childs_end))
    }

    /// Sends this process's requests to the broker. It is called between fork and exec, once `no_new_privs` is set. It
    /// fails if the gateway itself runs under such a listener, and the command then has no terminals.
    pub fn attach(&self) -> io::Result<()> {
        let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
        let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
        let request = offset_of!(seccomp_data, args) + size_of::<u64>() + low_half;
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, offset_of!(seccomp_data, nr) as u32, 0),
            step(BPF_JMP | BPF_JEQ, libc::SYS_ioctl as u32, 3),
            step(BPF_LD | BPF_W | BPF_ABS, request as u32, 0),
            step(BPF_JMP | BPF_JEQ, libc::TIOCGPTPEER as u32, 1),
            step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: `program` outlives the call, which returns a new descriptor that nothing else owns.
        let listener = match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) }
        {
            ..0 => return Err(io::Error::last_os_error()),
            listener => unsafe { OwnedFd::from_raw_fd(listener as i32) },
        };
        let (mut space, descriptors) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [listener.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

fn receive_listener(socket: UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)).ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }
}

/// Answers requests until no process is left that could make one.
fn serve(listener: &OwnedFd) {
    let fd = listener.as_raw_fd();
    loop {
        let mut waiting = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: `waiting` is one valid entry.
        match unsafe { libc::poll(&mut waiting, 1, -1) } {
            ..0 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => continue,
            _ if waiting.revents & libc::POLLIN == 0 => return,
            _ => {}
        }
        // SAFETY: the structure is plain numbers, and the kernel requires it to be zeroed.
        let mut request: seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the structure is the one that this ioctl fills.
        if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } != 0 {
            // A request is gone if its process has just died.
            match io::Error::last_os_error().kind() {
                io::ErrorKind::NotFound | io::ErrorKind::Interrupted => continue,
                _ => return,
            }
        }
        let is_answered = open_other_end(&request).is_some_and(|terminal| {
            let answer = libc::seccomp_notif_addfd {
                id: request.id,
                flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
                srcfd: terminal.as_raw_fd() as u32,
                newfd: 0,
                newfd_flags: request.data.args[2] as u32 & libc::O_CLOEXEC as u32,
            };
            // SAFETY: the structure is the one that this ioctl reads.
            unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &answer) >= 0 }
        });
        if !is_answered {
            let refusal = libc::seccomp_notif_resp { id: request.id, val: 0, error: -libc::EACCES, flags: 0 };
            // SAFETY: the structure is the one that this ioctl reads.
            unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &refusal) };
        }
    }
}

/// Opens the other end of the terminal whose first end the request names.
fn open_other_end(request: &seccomp_notif) -> Option<OwnedFd> {
    let held_number = || -> Option<u32> {
        let facts = fs::read_to_string(format!("/proc/{}/fdinfo/{}", request.pid, request.data.args[0] as u32)).ok()?;
        facts.lines().find_map(|line| line.strip_prefix("tty-index:")?.trim().parse().ok())
    };
    let number = held_number()?;
    let asked = OFlags::from_bits_truncate(request.data.args[2] as u32) & (OFlags::RWMODE | OFlags::NONBLOCK);
    let terminal = open(format!("/dev/pts/{number}"), asked | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    // Another thread of the command may have closed its end meanwhile, and the number may have gone to someone else's
    // terminal. No number is reused while either end is open, so a second look settles it.
    (held_number()? == number).then_some(terminal)
}
