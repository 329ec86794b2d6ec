//! Restarts a gateway, and replaces its binary as an upgrade would.

use std::{
    fs::{self, File},
    os::unix::{fs::symlink, process::CommandExt},
    process::Command,
};

use super::{Tend, Value, only, until, until_some};

/// A job whose command runs until `finish_backup` is called. It writes its process id to the file `backup`.
pub const BACKUP: &str = "\n[jobs.backup]\nat = '0s'\nto = 'none'\n\
                          run = 'echo before; echo $$ >> backup; until [ -e finish ]; do sleep 0.05; done; echo after'\n";

const REAL_BINARY: &str = env!("CARGO_BIN_EXE_tend");

impl Tend {
    /// Starts a gateway whose binary the test can replace.
    #[track_caller]
    pub fn installed(config: &str) -> Self {
        let mut tend = Self::new(config);
        tend.start_installed(&[]);
        tend
    }

    /// Starts the gateway as `bin/tend` in the test's folder, which is the file that a restart then executes.
    #[track_caller]
    pub fn start_installed(&mut self, variables: &[(&str, &str)]) {
        self.install_real_binary();
        let (boots, log) = (self.boots(), File::options().create(true).append(true).open(self.path("log")).unwrap());
        let mut serve = self.command("serve");
        serve.arg0(self.path("bin/tend")).envs(variables.iter().copied()).stderr(log);
        self.adopt(serve.spawn().unwrap());
        until(|| self.boots() > boots);
    }

    pub fn uninstall(&self) {
        fs::create_dir_all(self.path("bin")).unwrap();
        fs::remove_file(self.path("bin/tend")).ok();
    }

    pub fn install_real_binary(&self) {
        self.uninstall();
        symlink(REAL_BINARY, self.path("bin/tend")).unwrap();
    }

    /// Replaces the binary. Another process writes the file, because a file cannot be executed while it is open for
    /// writing, and a child that another test is just starting would keep this process's descriptor open.
    pub fn install(&self, content: impl AsRef<[u8]>, mode: &str) {
        self.uninstall();
        self.write("bin/next", content);
        let mut install = Command::new("install");
        assert!(install.args(["-m", mode, "next", "tend"]).current_dir(self.path("bin")).status().unwrap().success());
    }

    /// Replaces the binary with a script that runs this Perl code, and then executes the real binary. In the code,
    /// `$is_check` tells the check from the boot, and `hold()` waits for `release_binary`.
    ///
    /// A shell cannot do this job, because it would reap the gateway's children and so take their exit statuses.
    pub fn install_wrapper(&self, code: &str) {
        let held = self.path("held").display().to_string();
        let script = format!(
            "#!/usr/bin/perl\n\
             my $is_check = grep {{ $_ eq '--restart-check' }} @ARGV;\n\
             sub hold {{\n\
                 open(my $file, '>', '{held}') or die $!;\n\
                 close $file;\n\
                 select(undef, undef, undef, 0.01) while -e '{held}' && time < $^T + 90;\n\
             }}\n\
             {code};\n\
             exec {{ '{REAL_BINARY}' }} $0, @ARGV;\n\
             die $!;\n"
        );
        self.install(script, "755");
    }

    /// Makes the new binary act as the next version, with this SQL as its migration.
    pub fn install_migration(&self, sql: &str) {
        self.install_wrapper(&format!("$ENV{{TEND_TEST_MIGRATION}} = q{{{sql}}}"));
    }

    #[track_caller]
    pub fn await_held_binary(&self) {
        until(|| self.path("held").exists());
    }

    pub fn release_binary(&self) {
        fs::remove_file(self.path("held")).unwrap();
    }

    /// Asks for a restart, and returns the id of the gateway that is to be replaced.
    #[track_caller]
    pub fn begin_restart(&self) -> Value {
        let (code, status) = self.ask("POST /api/v1/restart", "{}");
        assert_eq!(code, 200, "{status}");
        status["gateway"].clone()
    }

    /// Waits until another gateway than `old` answers, and returns its status. Asserts that every request until then
    /// is answered, and that the process is the same.
    #[track_caller]
    pub fn await_restart(&self, old: &Value) -> Value {
        let status = until_some(|| Some(self.get("status")).filter(|status| status["gateway"] != *old));
        assert!(status["pid"] == self.pid() && status["restart_error"].is_null(), "{status:#}");
        status
    }

    /// Restarts the gateway, and returns its new status.
    #[track_caller]
    pub fn restart(&self) -> Value {
        self.await_restart(&self.begin_restart())
    }

    /// Restarts the gateway, and calls `meanwhile` after the old binary has gone and before the new one starts.
    #[track_caller]
    pub fn restart_around(&self, meanwhile: impl FnOnce()) -> Value {
        self.install_wrapper("hold() unless $is_check");
        let old = self.begin_restart();
        self.await_held_binary();
        self.install_real_binary();
        meanwhile();
        self.release_binary();
        self.await_restart(&old)
    }

    /// Lets the command of `BACKUP` end. Asserts that it ran once, in one attempt, and that all its output was kept.
    #[track_caller]
    pub fn finish_backup(&self) {
        self.write("finish", "");
        until(|| only(self.runs("backup"))["status"] != "running");
        let run = self.show(&only(self.runs("backup")));
        assert!(run["status"] == "succeeded" && run["output"] == "before\nafter\n", "{run:#}");
        let counts = ["attempts", "steps"].map(|list| run[list].as_array().unwrap().len());
        assert_eq!((counts, self.lines("backup").len()), ([1, 1], 1), "{run:#}");
    }
}
