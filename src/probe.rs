//! Test hooks. They control where the program crashes, what time it is, what it migrates, which database it uses, how
//! long it waits for a half-saved config and, in the simulation, the whole outside world. A release build has none of
//! them.

#[cfg(debug_assertions)]
pub use self::enabled::{
    crash_point, database, denies_namespaces, extra_migration, hang_at, host_boot, landlock_abi, max_file_wait,
    panic_point, partial_config_settle_time, socket_root, system_root, test_clock,
};
#[cfg(test)]
pub use self::simulated::{World, set_world, world};

#[cfg(not(debug_assertions))]
pub fn crash_point(_when: &str, _what: &str) {}

#[cfg(not(debug_assertions))]
pub fn test_clock(real_millis: i64) -> (i64, u32) {
    (real_millis, 1)
}

#[cfg(not(debug_assertions))]
pub fn extra_migration() -> Option<String> {
    None
}

#[cfg(not(debug_assertions))]
pub fn database() -> Option<String> {
    None
}

#[cfg(not(debug_assertions))]
pub fn partial_config_settle_time() -> Option<std::time::Duration> {
    None
}

#[cfg(not(debug_assertions))]
pub fn max_file_wait() -> Option<std::time::Duration> {
    None
}

#[cfg(not(debug_assertions))]
pub fn panic_point(_when: &str, _what: &str) {}

#[cfg(not(debug_assertions))]
pub fn host_boot() -> Option<(String, std::time::Duration)> {
    None
}

#[cfg(not(debug_assertions))]
pub fn landlock_abi() -> Option<i32> {
    None
}

#[cfg(not(debug_assertions))]
pub fn denies_namespaces() -> bool {
    false
}

#[cfg(not(debug_assertions))]
pub fn socket_root() -> Option<std::path::PathBuf> {
    None
}

#[cfg(not(debug_assertions))]
pub fn system_root() -> Option<std::path::PathBuf> {
    None
}

#[cfg(not(debug_assertions))]
pub fn hang_at(_path: &std::path::Path) {}

#[cfg(debug_assertions)]
mod enabled {
    use std::{
        env, fs,
        sync::{
            LazyLock,
            atomic::{AtomicU32, Ordering},
        },
        time::Duration,
    };

    use rustix::process::{Signal, getpid, kill_process};

    /// `TEND_TEST_CRASH="before begin_step 2"` sends SIGKILL at the second such point. `*` matches any word.
    pub fn crash_point(when: &str, what: &str) {
        panic_point(when, what);
        static WANTED: LazyLock<String> = LazyLock::new(|| env::var("TEND_TEST_CRASH").unwrap_or_default());
        static PASSED: AtomicU32 = AtomicU32::new(0);
        if let [wanted_when, wanted_what, nth] = WANTED.split(' ').collect::<Vec<_>>()[..]
            && [when, "*"].contains(&wanted_when)
            && [what, "*"].contains(&wanted_what)
            && nth.parse() == Ok(PASSED.fetch_add(1, Ordering::SeqCst) + 1)
        {
            eprintln!("crash point: {when} {what}");
            kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
        }
    }

    /// Panics at this point for as long as the file that `TEND_TEST_PANIC` names holds the point's name, such as
    /// `in admit_run`.
    pub fn panic_point(when: &str, what: &str) {
        let wanted = env::var_os("TEND_TEST_PANIC").and_then(|path| fs::read_to_string(path).ok());
        assert!(wanted.is_none_or(|wanted| wanted != format!("{when} {what}")), "a test asked for this panic");
    }

    /// `TEND_TEST_BOOT="second 5s"` stands in for the id of the host's boot and its uptime, for `at = "boot"`.
    pub fn host_boot() -> Option<(String, Duration)> {
        let boot = env::var("TEND_TEST_BOOT").ok()?;
        let (id, uptime) = boot.split_once(' ')?;
        Some((id.to_owned(), humantime::parse_duration(uptime).ok()?))
    }

    /// `TEND_TEST_LANDLOCK_ABI=6` limits the sandbox to the Landlock features of that ABI version.
    pub fn landlock_abi() -> Option<i32> {
        env::var("TEND_TEST_LANDLOCK_ABI").ok()?.parse().ok()
    }

    /// `TEND_TEST_NO_NAMESPACES` builds the sandbox as on a host that allows no namespaces.
    pub fn denies_namespaces() -> bool {
        env::var_os("TEND_TEST_NO_NAMESPACES").is_some()
    }

    /// `TEND_TEST_SOCKET_ROOT` stands in for `/` where the sandbox looks for the sockets of Docker and the like.
    pub fn socket_root() -> Option<std::path::PathBuf> {
        env::var_os("TEND_TEST_SOCKET_ROOT").map(Into::into)
    }

    /// `TEND_TEST_SYSTEM_ROOT` stands in for `/` where the CLI looks for the system service's config and state.
    pub fn system_root() -> Option<std::path::PathBuf> {
        env::var_os("TEND_TEST_SYSTEM_ROOT").map(Into::into)
    }

    /// Makes this build act as the next version, with `TEND_TEST_MIGRATION` as its additional migration.
    pub fn extra_migration() -> Option<String> {
        env::var("TEND_TEST_MIGRATION").ok()
    }

    /// `TEND_TEST_DATABASE` stands in for a `gateway.database` that is not set.
    pub fn database() -> Option<String> {
        env::var("TEND_TEST_DATABASE").ok()
    }

    /// `TEND_TEST_HALF_FILE_SETTLES="1h"` sets how long a config that may be half saved has to stay unchanged.
    pub fn partial_config_settle_time() -> Option<Duration> {
        humantime::parse_duration(&env::var("TEND_TEST_HALF_FILE_SETTLES").ok()?).ok()
    }

    /// `TEND_TEST_MAX_FILE_WAIT="2s"` sets the timeout for work on a path.
    pub fn max_file_wait() -> Option<Duration> {
        humantime::parse_duration(&env::var("TEND_TEST_MAX_FILE_WAIT").ok()?).ok()
    }

    /// Never returns for a path under `TEND_TEST_HUNG_PATH`, which stands in for a dead mount.
    pub fn hang_at(path: &std::path::Path) {
        while env::var_os("TEND_TEST_HUNG_PATH").is_some_and(|hung| path.starts_with(hung)) {
            std::thread::park();
        }
    }

    /// Returns the time to show, and how many times faster than real time it passes. `TEND_TEST_CLOCK` names a file of
    /// three numbers: a real time, the time to show at that instant, and the speed from then on, which is 0 for a
    /// stopped clock.
    pub fn test_clock(real_millis: i64) -> (i64, u32) {
        let file = env::var_os("TEND_TEST_CLOCK").and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        match file.split(' ').flat_map(str::parse).collect::<Vec<i64>>()[..] {
            [real, shown, speed] => (shown + (real_millis - real) * speed, speed.max(1) as u32),
            _ => (real_millis, 1),
        }
    }
}

#[cfg(test)]
mod simulated {
    use std::{cell::RefCell, sync::Arc};

    use futures_util::future::BoxFuture;

    use crate::{
        calendar::Timestamp,
        domain::{
            base::id::RunId,
            message::sending::{self, SendOutcome},
            run::{
                journal::{Exit, StepResult},
                turn::request::Message,
            },
        },
    };

    /// The simulated outside world. Each effect begins when its method is called, not when its future is first polled.
    pub trait World: Send + Sync {
        fn now(&self) -> Timestamp;
        fn command(&self, run: &RunId, script: &str, key: Option<&str>) -> BoxFuture<'static, Exit>;
        fn ask(&self, messages: &[Message]) -> BoxFuture<'static, StepResult>;
        fn send(&self, send: &sending::SendAttempt) -> BoxFuture<'static, SendOutcome>;
    }

    thread_local!(static WORLD: RefCell<Option<Arc<dyn World>>> = RefCell::default());

    pub fn set_world(world: Arc<dyn World>) {
        WORLD.set(Some(world));
    }

    pub fn world() -> Option<Arc<dyn World>> {
        WORLD.with_borrow(Clone::clone)
    }
}
