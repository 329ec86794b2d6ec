//! Drives the `tend` binary as a user would.

use std::{
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use chrono::Utc;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Database, PATIENCE, Value, json, millis, order, text, until, until_some};

/// A temporary folder with a config and a state folder, and the gateway process that runs there, if any.
pub struct Tend {
    folder: TempDir,
    gateway: Option<Child>,
    /// The database that the gateway uses when `TEND_DRIVER=postgres` is set, whatever its config says.
    database: Option<Database>,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Tend {
    pub fn new(config: &str) -> Self {
        let database = std::env::var("TEND_DRIVER").is_ok_and(|driver| driver == "postgres").then(Database::new);
        let tend = Self { folder: tempfile::tempdir().unwrap(), gateway: None, database };
        tend.write("config.toml", config);
        tend
    }

    pub fn serving(config: &str) -> Self {
        let mut tend = Self::new(config);
        tend.start();
        tend
    }

    pub fn serving_at(instant: &str, config: &str) -> Self {
        let mut tend = Self::new(config);
        tend.set_clock(instant, 1);
        tend.start();
        tend
    }

    /// Returns a path in the test's folder, which holds the config, the state, and whatever commands write.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Returns the file's complete lines only, since a command may still be writing the last one.
    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn first_line(&self, name: &str) -> String {
        until_some(|| self.lines(name).into_iter().next())
    }

    /// Sets the clock of a debug build, and how many times faster than real time it runs from now on.
    pub fn set_clock(&self, instant: &str, speed: u32) {
        self.write("clock.new", format!("{} {} {speed}", Utc::now().timestamp_millis(), millis(&json!(instant))));
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }

    /// Sets the clock of a running gateway and reloads it, so that it notices without waiting for its own clock check.
    pub fn jump_to(&self, instant: &str) {
        self.set_clock(instant, 1);
        self.run("reload");
    }

    /// Runs SQL directly on the database, bypassing the gateway.
    pub fn tamper(&self, sql: &str) {
        match &self.database {
            Some(database) => drop(database.query(sql)),
            None => rusqlite::Connection::open(self.path("state/tend.db")).unwrap().execute_batch(sql).unwrap(),
        }
    }

    /// Returns a `tend` command for this folder. `line` is split into arguments as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tend"));
        command.args(shlex::split(line).unwrap()).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("TZ", "UTC");
        command.env("TEND_CONFIG", self.path("config.toml")).env("TEND_STATE_DIR", self.path("state"));
        command.env("HOME", self.path("home")).env("TEND_TEST_CLOCK", self.path("clock"));
        command.envs(self.database.iter().map(|database| ("TEND_TEST_DATABASE", database.address())));
        command.env("TEND", env!("CARGO_BIN_EXE_tend"));
        // A debug build takes longer to read the system's certificates than to do the work of most tests. The live
        // tests and the benchmarks still read them.
        if env!("CARGO_CRATE_NAME") == "e2e" {
            command.env("SSL_CERT_FILE", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/root.pem"));
        }
        command
    }

    /// Starts a `tend` command that writes its stdout to the file `name`, and its stderr to `name.err`.
    pub fn run_in_background(&self, line: &str, name: &str) -> Child {
        let file = |name: &str| File::create(self.path(name)).unwrap();
        self.command(line).stdout(file(name)).stderr(file(&format!("{name}.err"))).spawn().unwrap()
    }

    pub fn try_run(&self, line: &str) -> Outcome {
        let child = self.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (pid, (done, ended)) = (Pid::from_child(&child), mpsc::channel());
        thread::spawn(move || done.send(child.wait_with_output().unwrap()));
        let output = ended.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            kill_process(pid, Signal::KILL).unwrap();
            panic!("tend {line} never ended");
        });
        let decode = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { code: output.status.code().unwrap(), stdout: decode(output.stdout), stderr: decode(output.stderr) }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let outcome = self.try_run(line);
        assert_eq!(outcome.code, 0, "tend {line}: {outcome:#?}");
        outcome.stdout
    }

    /// Runs a command, asserts that it exits with `code`, and returns its stderr.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32) -> String {
        let outcome = self.try_run(line);
        assert_eq!(outcome.code, code, "tend {line}: {outcome:#?}");
        outcome.stderr
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("--json {line}"))).unwrap()
    }

    /// Makes these tool calls in a chat, and returns their results. The gateway must use a `Model::obeying`.
    #[track_caller]
    pub fn call(&self, calls: &[(&str, Value)]) -> Vec<String> {
        self.call_with("", calls)
    }

    #[track_caller]
    pub fn call_with(&self, flags: &str, calls: &[(&str, Value)]) -> Vec<String> {
        serde_json::from_str(&self.run(&format!("chat {flags} {}", shlex::try_quote(&order(calls)).unwrap()))).unwrap()
    }

    /// Waits for the first run of this origin with this status, and returns it in full.
    #[track_caller]
    pub fn await_origin(&self, origin: &str, status: &str) -> Value {
        self.show(&until_some(|| self.runs_from(origin).into_iter().find(|run| run["status"] == status)))
    }

    #[track_caller]
    pub fn runs_from(&self, origin: &str) -> Vec<Value> {
        self.items("tasks?all=true").into_iter().filter(|run| run["origin"] == origin).collect()
    }

    /// Runs a listing command, and returns its items oldest first.
    #[track_caller]
    pub fn list(&self, line: &str) -> Vec<Value> {
        self.json(line).as_array().unwrap().iter().rev().cloned().collect()
    }

    #[track_caller]
    pub fn runs(&self, job: &str) -> Vec<Value> {
        self.items(&format!("jobs/{job}/runs"))
    }

    /// Waits for the job's first run with this status, and returns it in full.
    #[track_caller]
    pub fn await_run(&self, job: &str, status: &str) -> Value {
        self.show(&until_some(|| self.runs(job).into_iter().find(|run| run["status"] == status)))
    }

    #[track_caller]
    pub fn show(&self, run: &Value) -> Value {
        self.get(&format!("tasks/{}", text(&run["id"])))
    }

    /// Queues a message, and returns it once it has this status.
    #[track_caller]
    pub fn send_until(&self, arguments: &str, status: &str) -> Value {
        self.await_message(super::id(&self.json(&format!("send {arguments}"))), status)
    }

    #[track_caller]
    pub fn await_message(&self, id: &str, status: &str) -> Value {
        until_some(|| Some(self.get(&format!("outbox/{id}"))).filter(|message| message["status"] == status))
    }

    /// Waits until no slot is due, no run is open, and no message is pending.
    #[track_caller]
    pub fn settle(&self) {
        until(|| self.is_settled());
    }

    pub fn is_settled(&self) -> bool {
        let Some(status) = self.try_ask("GET", "status") else { return false };
        let has_due_slot =
            status["next"][0]["at"].is_string() && millis(&status["next"][0]["at"]) <= millis(&status["now"]);
        ["running", "queued", "waiting"].iter().all(|open| status["runs"][open] == 0)
            && status["messages"]["pending"] == 0
            && (!has_due_slot || status["scheduler_enabled"] == false)
    }

    /// Returns the texts of the results in the inbox, without the notices.
    pub fn results(&self) -> Vec<String> {
        self.inbox(false)
    }

    pub fn notices(&self) -> Vec<String> {
        self.inbox(true)
    }

    pub fn notices_with(&self, piece: &str) -> Vec<String> {
        self.notices().into_iter().filter(|notice| notice.contains(piece)).collect()
    }

    /// Returns the messages to all routes, without the notices.
    pub fn outbox(&self) -> Vec<Value> {
        self.items("outbox").into_iter().filter(|message| message["notice"] == false).collect()
    }

    fn inbox(&self, notice: bool) -> Vec<String> {
        let messages = self.items("inbox").into_iter().filter(|message| message["notice"] == notice);
        messages.map(|message| text(&message["text"]).to_owned()).collect()
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.start_with(&[]);
    }

    #[track_caller]
    pub fn start_with(&mut self, variables: &[(&str, &str)]) {
        assert!(self.try_start(variables), "the gateway did not start");
    }

    /// Starts the gateway, and returns whether it became ready.
    #[track_caller]
    pub fn try_start(&mut self, variables: &[(&str, &str)]) -> bool {
        let boots = self.boots();
        self.spawn(variables);
        until(|| self.boots() > boots || self.has_exited());
        self.boots() > boots
    }

    #[track_caller]
    pub fn spawn(&mut self, variables: &[(&str, &str)]) {
        assert!(self.gateway.is_none(), "the last gateway has not been waited for");
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.gateway = Some(self.command("serve").envs(variables.iter().copied()).stderr(log).spawn().unwrap());
    }

    /// Takes ownership of a gateway process that the test started itself.
    pub fn adopt(&mut self, gateway: Child) {
        assert!(self.gateway.replace(gateway).is_none(), "the last gateway has not been waited for");
    }

    /// Stops the gateway, sets the clock to `instant`, and starts the gateway again.
    #[track_caller]
    pub fn come_back_at(&mut self, instant: &str) {
        self.stop();
        self.set_clock(instant, 1);
        self.start();
    }

    pub fn boots(&self) -> usize {
        self.read("log").matches(" is ready: ").count()
    }

    pub fn has_exited(&mut self) -> bool {
        self.gateway.as_mut().is_none_or(|gateway| gateway.try_wait().unwrap().is_some())
    }

    pub fn pid(&self) -> u32 {
        self.gateway.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.gateway.as_ref().unwrap()), signal).unwrap();
    }

    #[track_caller]
    pub fn exit(&mut self) -> ExitStatus {
        until(|| self.has_exited());
        self.gateway.take().unwrap().wait().unwrap()
    }

    /// Waits for the gateway to die of SIGKILL, as it does at the crash point that it was started with.
    #[track_caller]
    pub fn crash(&mut self) {
        assert_eq!(self.exit().signal(), Some(Signal::KILL.as_raw()));
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.crash();
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exit().success());
    }
}

impl Drop for Tend {
    /// Stops the gateway. The second signal makes it kill its children at once.
    fn drop(&mut self) {
        if !self.has_exited() {
            self.signal(Signal::TERM);
            self.signal(Signal::INT);
            // A gateway that does not stop must fail its test, and not hang it.
            let signalled = Instant::now();
            while !self.has_exited() && signalled.elapsed() < PATIENCE {
                thread::sleep(Duration::from_millis(2));
            }
            if !self.has_exited() {
                self.kill();
                assert!(thread::panicking(), "the gateway did not stop at its second signal");
            }
        }
        if std::thread::panicking() {
            let log = self.lines("log");
            eprintln!("The end of the gateway's log:\n{}", log[log.len().saturating_sub(40)..].join("\n"));
        }
    }
}
