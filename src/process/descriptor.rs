//! Passes file descriptors to the binary that replaces this one in a restart.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use tokio::net::unix::pipe;

/// A descriptor that is written into a restart's record as its number.
///
/// Serialising it clears its close-on-exec flag, so that must be the last thing before the `exec`. Deserialising takes
/// ownership of the descriptor with that number, so a record may be read only once.
pub struct Descriptor<T = OwnedFd>(pub T);

/// A type that can wrap an inherited descriptor.
pub trait FromInherited: Sized {
    fn from_inherited(descriptor: OwnedFd) -> io::Result<Self>;
}

impl FromInherited for OwnedFd {
    fn from_inherited(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(descriptor)
    }
}

impl FromInherited for pipe::Receiver {
    fn from_inherited(descriptor: OwnedFd) -> io::Result<Self> {
        Self::from_owned_fd_unchecked(descriptor)
    }
}

impl FromInherited for pipe::Sender {
    fn from_inherited(descriptor: OwnedFd) -> io::Result<Self> {
        Self::from_owned_fd_unchecked(descriptor)
    }
}

impl<T: AsFd> Serialize for Descriptor<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fcntl_setfd(&self.0, FdFlags::empty()).map_err(ser::Error::custom)?;
        self.0.as_fd().as_raw_fd().serialize(serializer)
    }
}

impl<'de, T: FromInherited> Deserialize<'de> for Descriptor<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        take(RawFd::deserialize(deserializer)?).and_then(T::from_inherited).map(Self).map_err(de::Error::custom)
    }
}

/// Takes ownership of the descriptor that the previous binary left open under `number`.
#[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
pub fn take(number: RawFd) -> io::Result<OwnedFd> {
    with_number(number, |descriptor| fcntl_getfd(descriptor))?;
    // SAFETY: the descriptor is open, and nothing else owns it, because a record names each descriptor once.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// The descriptors that this process inherited, apart from stdin, stdout and stderr.
pub struct InheritedDescriptors(Vec<RawFd>);

impl InheritedDescriptors {
    /// Finds them, and sets their close-on-exec flag, so that no child inherits them in turn.
    pub fn close_on_exec() -> io::Result<Self> {
        let entries = fs::read_dir("/proc/self/fd")?.flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let is_inherited = |&number: &RawFd| {
            number > libc::STDERR_FILENO
                && with_number(number, |descriptor| fcntl_getfd(descriptor)).is_ok_and(|flags| flags.is_empty())
        };
        let inherited = Self(numbers.filter(is_inherited).collect());
        inherited.set_flags(FdFlags::CLOEXEC).map(|()| inherited)
    }

    /// Lets the next `exec` inherit them again.
    pub fn keep_on_exec(&self) -> io::Result<()> {
        self.set_flags(FdFlags::empty())
    }

    fn set_flags(&self, flags: FdFlags) -> io::Result<()> {
        self.0.iter().try_for_each(|&number| with_number(number, |descriptor| fcntl_setfd(descriptor, flags)))
    }
}

#[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
fn with_number<T>(number: RawFd, fcntl: impl FnOnce(BorrowedFd) -> rustix::io::Result<T>) -> io::Result<T> {
    if number < 0 {
        return Err(rustix::io::Errno::BADF.into());
    }
    // SAFETY: the borrow is used for one `fcntl`, which fails harmlessly if the descriptor is not open.
    Ok(fcntl(unsafe { BorrowedFd::borrow_raw(number) })?)
}
