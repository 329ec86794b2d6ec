//! Tests the time in which a restart waits for the calls that it cannot carry over.

use std::{fs, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use super::*;

const MCP_SERVER: &str =
    concat!("[mcp.shop]\ncommand = ['sh', '", env!("CARGO_MANIFEST_DIR"), "/tests/data/mcp_server.sh']\n");

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Model,
    Mcp,
    Send,
}

/// A gateway that runs `BACKUP`, and has one call in flight until the test releases it.
struct Busy {
    tend: Tend,
    endpoint: HttpEndpoint,
    model: Model,
    receiver: Server,
    latch: Latch,
}

impl Busy {
    /// `more` is appended to the `[gateway]` table.
    fn with(call: Call, more: &str) -> Self {
        let (latch, endpoint) = (Latch::default(), HttpEndpoint::default());
        let (for_model, for_receiver) = (latch.clone(), latch.clone());
        let model = Model::scripted(move |ask| match ask.number {
            0 if call == Call::Model => ask.obey().after(&for_model),
            _ => ask.obey(),
        });
        let receiver = Server::scripted(move |_, _| Answer::After(for_receiver.clone(), Answer::Status(200).into()));
        let held = match call {
            Call::Model => job_calling("held", &[exec("echo >> held")]),
            Call::Mcp => job_calling("held", &[("shop.get.it", json!({})), ("shop.get.it", json!({}))]) + MCP_SERVER,
            Call::Send => "[jobs.held]\nat = '0s'\nsay = 'Hello.'\nto = 'ops'\n".to_owned(),
        };
        let outside = format!("{}{}timeout = '10m'\n", model.config(), receiver.channel("ops"));
        let mut tend = Tend::new(&format!("{}{more}{BACKUP}{outside}{AGENT}{held}", endpoint.config()));
        tend.write("busy", "");
        tend.start_installed(&[]);
        tend.first_line("backup");
        match call {
            Call::Model => model.await_count(1),
            Call::Mcp => until(|| tend.read("mcp.log").contains("call")),
            Call::Send => receiver.await_count(1),
        }
        Self { tend, endpoint, model, receiver, latch }
    }

    fn release(&self) {
        self.latch.open();
        fs::remove_file(self.tend.path("busy")).unwrap();
    }
}

/// Returns a job whose turn has two commands. The first runs until `work/go` exists.
fn two_steps() -> String {
    job_calling("steps", &[exec(&two_lines("first")), exec("echo >> second")]).replace("at = '0s'", "every = '1d'")
}

/// Lets the first command of `two_steps` end, and waits until its turn has parked.
#[track_caller]
fn await_park(tend: &Tend) {
    tend.write("work/go", "");
    assert_eq!(tend.await_run("steps", "queued")["waits_for"], "restart");
    assert!(!tend.path("work/second").exists());
}

#[test]
fn while_a_restart_waits_for_a_call_jobs_and_hooks_are_served_and_turns_park() {
    for_each([Call::Model, Call::Mcp, Call::Send], |call| {
        let jobs = format!(
            "{}[jobs.late]\nevery = '1d'\nprompt = 'Late.'\n[jobs.words]\nevery = '1d'\nsay = 'Words.'{}run = 'cat'",
            two_steps(),
            hook("echo")
        );
        let busy = Busy::with(call, &jobs);
        let Busy { tend, endpoint, model, receiver, .. } = &busy;
        tend.run("jobs run steps");
        tend.first_line("work/first");
        let (old, asked) = (tend.begin_restart(), model.count());
        await_state(tend, "restarting");
        assert_eq!(endpoint.status_of("/readyz"), 200);
        assert_has(&tend.fails("restart", 1), &["under way"]);

        await_park(tend);
        tend.run("jobs run late");
        endpoint.call("echo", "", "Echo.");
        tend.run("jobs run words");
        until(|| ["Echo.", "Words."].iter().all(|said| tend.results().iter().any(|result| result == said)));
        assert_has(&tend.run("why steps"), &["restart"]);
        assert_eq!((&tend.get("status")["gateway"], model.count()), (&old, asked));

        busy.release();
        assert_carried_over(&tend.await_restart(&old), &["backup"]);
        ["held", "steps", "late"].iter().for_each(|job| drop(tend.await_run(job, "succeeded")));
        tend.finish_backup();
        tend.settle();
        assert_eq!([tend.lines("work/first").len(), tend.lines("work/second").len()], [1, 1]);
        assert_eq!((tend.boots(), tend.notices()), (2, Vec::new()));
        match call {
            Call::Model => assert_eq!((model.count(), tend.lines("work/held").len()), (6, 1)),
            Call::Send => assert_eq!((receiver.count(), text(&only(tend.runs("held"))["delivery"])), (1, "delivered")),
            Call::Mcp => {
                let log = tend.lines("mcp.log");
                let servers: Vec<_> = log.iter().filter_map(|line| line.strip_prefix("start ")).collect();
                assert!(servers.len() == 2 && log.len() == 4 && is_reaped(servers[0]), "{log:?}");
            }
        }
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn an_outside_agent_gets_to_finish_its_turn() {
    let agent = json!(["sh", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/acp_agent.sh")]);
    let job = "[jobs.ship]\nat = '0s'\nprompt = 'WAIT'";
    let tend = Tend::serving(&format!("{BACKUP}[agents.main]\nacp = {agent}\nworkspace = 'work'\n{job}"));
    ["backup", "work/prompts"].iter().for_each(|file| drop(tend.first_line(file)));
    let old = tend.begin_restart();
    await_state(&tend, "restarting");
    tend.write("work/go", "");
    tend.await_restart(&old);
    assert_eq!(tend.await_run("ship", "succeeded")["output"], "It is deployed.");
    assert_eq!([tend.lines("work/prompts").len(), tend.lines("work/done").len()], [1, 1]);
    tend.finish_backup();
}

#[test]
fn a_park_is_not_charged_as_a_resume() {
    const PARKS: usize = 12;
    let latches: [Latch; PARKS] = std::array::from_fn(|_| Latch::default());
    let held = latches.clone();
    let model = Model::scripted(move |ask| match held.get(ask.number) {
        Some(latch) => Say::call("write", json!({"path": ask.number.to_string(), "content": "x"})).after(latch),
        None => Say::text("Done."),
    });
    let mut tend = Tend::serving(&(model.config() + "[jobs.long]\nat = '0s'\nprompt = 'Work.'"));
    for (number, latch) in latches.iter().enumerate() {
        model.await_count(number + 1);
        let old = tend.begin_restart();
        if number == PARKS - 1 {
            // The turn can still be resumed after a real crash.
            tend.kill();
            tend.start();
        } else {
            latch.open();
            tend.await_restart(&old);
        }
    }
    assert_eq!(tend.await_run("long", "succeeded")["output"], "Done.");
    assert_eq!((model.count(), tend.notices()), (PARKS + 1, Vec::new()));
}

#[test]
fn at_the_end_of_the_drain_a_call_is_interrupted_and_recovered_but_a_command_is_carried_over() {
    for_each([Call::Model, Call::Mcp, Call::Send], |call| {
        let Busy { tend, model, receiver, .. } = &Busy::with(call, "drain = '1s'");
        assert_carried_over(&tend.restart(), &["backup"]);
        match call {
            Call::Model => {
                tend.await_run("held", "succeeded");
                assert_eq!((model.count(), tend.lines("work/held").len()), (3, 1));
            }
            Call::Mcp => {
                let run = tend.await_run("held", "lost");
                only(tend.notices_with(id(&run)));
                assert!(!is_alive(tend.first_line("mcp.log").strip_prefix("start ").unwrap()));
            }
            Call::Send => {
                until(|| tend.notices_with("unknown").len() == 1);
                assert_eq!((receiver.count(), text(&only(tend.runs("held"))["delivery"])), (1, "unknown"));
            }
        }
        tend.finish_backup();
    });
}

#[test]
fn sigterm_during_the_wait_makes_the_restart_a_clean_stop() {
    let mut busy = Busy::with(Call::Model, "");
    let restart = busy.tend.run_in_background("restart", "said");
    until(|| busy.tend.read("said.err").contains("for held"));
    busy.tend.signal(Signal::TERM);
    assert_eq!(exit_code(restart), Some(1));
    assert_has(&busy.tend.read("said.err"), &["told to stop"]);
    busy.release();
    let tend = &mut busy.tend;
    tend.write("finish", "");
    assert!(tend.exit().success());
    assert_eq!(tend.boots(), 1);
    tend.start();
    tend.finish_backup();
    tend.await_run("held", "succeeded");
    assert_eq!((busy.model.count(), tend.notices()), (2, Vec::new()));
}

#[test]
fn a_restart_that_turns_out_to_be_impossible_after_the_wait_leaves_the_old_gateway_at_work() {
    for_each(["line 2", "No such file"], |cause| {
        let busy = Busy::with(Call::Model, &two_steps());
        let (tend, config) = (&busy.tend, busy.tend.read("config.toml"));
        tend.run("jobs run steps");
        tend.first_line("work/first");
        let outcome = thread::scope(|scope| {
            let restart = scope.spawn(|| tend.try_run("restart"));
            await_state(tend, "restarting");
            await_park(tend);
            match cause {
                "line 2" => tend.write("config.toml", "[jobs.a]\nevry = '1h'"),
                _ => tend.uninstall(),
            }
            busy.release();
            restart.join().unwrap()
        });
        assert!(outcome.code != 0 && outcome.stderr.contains(cause), "{outcome:#?}");
        await_state(tend, "ready");
        assert_has(text(&tend.get("status")["restart_error"]), &[cause]);
        ["held", "steps"].iter().for_each(|job| drop(tend.await_run(job, "succeeded")));
        assert!(!tend.results().concat().contains("Tend restarted"));

        tend.write("config.toml", config);
        tend.install_real_binary();
        tend.restart();
        tend.finish_backup();
    });
}

#[test]
fn a_restart_is_given_up_on_a_full_disk_and_is_never_reported_as_done() {
    let mut busy = Busy::with(Call::Model, "drain = '3s'");
    let pid = Pid::from_raw(busy.tend.pid().cast_signed());
    let limit_files = |bytes| prlimit(pid, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    busy.tend.run("restart --no-wait --continue 'Check the upgrade.'");
    limit_files(Some(0));
    busy.release();
    until(|| busy.tend.get("status")["restart_error"].is_string());
    limit_files(None);
    let tend = &mut busy.tend;
    tend.await_run("held", "succeeded");
    tend.finish_backup();
    until(|| tend.results().concat().contains("Tend did not restart"));
    tend.stop();
    tend.start();
    tend.settle();
    assert!(!tend.results().concat().contains("Tend restarted") && tend.runs_from("restart").is_empty());
}

#[test]
fn a_parked_turn_is_finished_even_if_its_job_is_removed_meanwhile() {
    let follower = two_steps().replace("every = '1d'", "after = 'words'\ntools = ['exec']");
    let busy = Busy::with(Call::Model, &format!("[jobs.words]\nevery = '1d'\nsay = 'Words.'\n{follower}"));
    let tend = &busy.tend;
    tend.run("jobs run words");
    tend.first_line("work/first");
    let (old, run) = (tend.begin_restart(), only(tend.runs("steps")));
    await_park(tend);
    tend.run("jobs disable steps");
    tend.write("config.toml", tend.read("config.toml").replace(&follower, ""));
    tend.run("reload");
    busy.release();
    tend.await_restart(&old);
    until(|| tend.show(&run)["ended_at"].is_string());
    assert_eq!((text(&tend.show(&run)["status"]), tend.lines("work/second").len()), ("succeeded", 1));
}

#[test]
fn a_turn_that_called_restart_finishes_first() {
    let model = Model::obeying();
    let job = job_calling("upgrade", &[("restart", json!({})), exec(&two_lines("pids")), exec("echo >> last")]);
    let mut tend = Tend::new(&format!("{BACKUP}{}{AGENT}", model.config()));
    tend.start();
    tend.first_line("backup");
    let old = tend.get("status")["gateway"].clone();
    tend.write("config.toml", tend.read("config.toml") + &job);
    tend.run("reload");
    tend.first_line("work/pids");
    await_state(&tend, "restarting");
    tend.write("work/go", "");
    let status = tend.await_restart(&old);
    let run = tend.show(&only(tend.runs("upgrade")));
    assert!(run["status"] == "succeeded" && millis(&run["ended_at"]) <= millis(&status["started_at"]), "{run:#}");
    assert_eq!((attempts(&run).len(), tend.lines("work/last").len()), (1, 1));
    tend.finish_backup();
}
