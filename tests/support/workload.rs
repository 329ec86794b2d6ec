//! A mixed workload for the crash tests, and the checks that compare its ledger with what the outside world saw.
//!
//! When a feature has its own kind of effect, add a job to `JOBS` and the matching assertions to `assert_promise_kept`.

use std::{collections::HashMap, fs, hash::Hash};

use super::*;

/// This script keeps a command running if its gateway has died, so that only the next boot can kill it.
const LINGER: &str = "sleep 0.02; kill -0 $PPID || sleep 600";

/// Each job's name and payload. A job that writes its key to `effects` must never write the same key twice.
const JOBS: [(&str, &str); 8] = [
    ("command", "run = 'echo $TEND_IDEMPOTENCY_KEY >> effects; LINGER; echo $TEND_IDEMPOTENCY_KEY'"),
    ("gated", "gate = 'echo $TEND_IDEMPOTENCY_KEY; LINGER'\nrun = 'tee -a effects'"),
    ("retried", "retries = 1\nrun = 'mkdir tried-$TEND_RUN && exit 1; echo $TEND_IDEMPOTENCY_KEY | tee -a effects'"),
    ("idempotent", "idempotent = true\nrun = 'echo $TEND_IDEMPOTENCY_KEY | tee -a repeatable; LINGER'"),
    ("failing", "run = 'echo $TEND_IDEMPOTENCY_KEY >> effects; false'"),
    ("turn", "prompt = 'Work.'"),
    ("delegating", "prompt = 'Delegate.'\ntools = ['*', 'schedule']"),
    ("say", "say = 'hello'\nto = 'room'"),
];

const CHAT_MESSAGES: [&str; 2] = ["A question.", "/help"];

/// Scripts the model. The job `turn` causes an external effect and writes a file. The job `delegating` uses each
/// internal tool, and its subagent causes the effect. The chat turn makes an edit that needs approval, and starts a
/// subagent whose result wakes the session.
fn script(ask: &Ask) -> Say {
    let effect = |key: &str| json!({"command": format!("echo {key} >> ../effects; {LINGER}")});
    let (asked, done) = (ask.opening(), ask.results().len());
    match (key_in(ask), asked.lines().find_map(|line| line.strip_prefix("See to ")), done) {
        (Some(key), _, 0) if key.starts_with("delegating") => {
            Say::call("message", json!({"text": format!("note {key}")}))
        }
        (Some(key), _, 1) if key.starts_with("delegating") => {
            Say::call("schedule", json!({"action": "add", "name": "own", "cron": "0 0 29 2 *", "say": key}))
        }
        (Some(key), _, 2) if key.starts_with("delegating") => {
            Say::call("spawn", json!({"task": format!("See to {key}")}))
        }
        (_, Some("the chat"), _) => Say::text("The chat's task is done."),
        (Some(key), _, 0) | (_, Some(key), 0) => Say::call("exec", effect(key)),
        (Some(key), _, 1) => Say::call("write", json!({"path": "note", "content": key})),
        (Some(key), ..) | (_, Some(key), _) => Say::text(key),
        (.., 0) if asked.ends_with(CHAT_MESSAGES[0]) => {
            Say::call("edit", json!({"path": "approved", "old": ".", "new": ".x"}))
        }
        (.., 1) if asked.ends_with(CHAT_MESSAGES[0]) => Say::call("spawn", json!({"task": "See to the chat"})),
        _ if asked.contains("System event from task") => Say::text("The result came."),
        _ => Say::text("It is seen to."),
    }
}

pub struct Workload {
    pub tend: Tend,
    pub model: Model,
    pub receiver: Server,
    /// A Telegram service with two messages waiting. It cannot drop a repeated send, nor be asked whether a send
    /// arrived.
    pub phone: Chat,
    /// A Matrix service, which drops a repeated send.
    pub room: Chat,
}

impl Default for Workload {
    fn default() -> Self {
        let model = Model::scripted(script);
        let phone = Chat::new(Kind::Telegram);
        CHAT_MESSAGES.iter().for_each(|text| phone.owner_says(text));
        Self { tend: Tend::new(""), model, receiver: Server::accepting(), phone, room: Chat::new(Kind::Matrix) }
    }
}

impl Workload {
    /// Writes the config. Every job gets `trigger`, and `more` is appended after the jobs.
    pub fn declare(&self, trigger: &str, more: &str) {
        let jobs = JOBS.map(|(name, keys)| format!("[jobs.{name}]\n{trigger}\n{}\n", keys.replace("LINGER", LINGER)));
        let head = "owner = 'ops'\n[scheduler]\nboot_delay = '0s'\n[job_defaults]\ndisable_after = 0\n\
                    [agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\napprove = ['edit']\n";
        let outside = self.model.config()
            + &self.receiver.channel("ops")
            + &self.phone.listening_channel("phone")
            + &self.room.channel("room");
        self.tend.write("work/approved", ".");
        self.tend.write("config.toml", format!("{head}{outside}{}{more}", jobs.concat()));
    }

    pub fn jobs() -> [&'static str; JOBS.len()] {
        JOBS.map(|(name, _)| name)
    }

    /// Returns whether the gateway has read the chat and has nothing more to do. Also allows any pending approvals.
    pub fn is_done(&self) -> bool {
        let waiting = self.tend.try_ask("GET", "approvals").unwrap_or_default();
        for approval in waiting["items"].as_array().into_iter().flatten() {
            self.tend.try_run(&format!("approvals allow {}", id(approval)));
        }
        self.phone.record().confirmed == CHAT_MESSAGES.len() && self.tend.is_settled()
    }

    /// Asserts all the workload's guarantees, and returns the runs. Call this once `is_done` returns true.
    pub fn assert_promise_kept(&self) -> Vec<Value> {
        let (runs, messages) = (self.tend.items("tasks?all=true"), self.tend.items("outbox"));
        self.assert_effects(&runs);
        self.assert_model_calls(&runs);
        self.assert_losses_were_needed(&runs);
        self.assert_internal_tools(&runs, &messages);
        self.assert_sends(&messages);
        self.assert_chats(&runs, &messages);
        assert_reported(&runs, &messages);
        assert_eq!(self.children(), Vec::<String>::new(), "something was left running");
        assert_has(&self.tend.try_run("doctor").stdout, &["the database is whole"]);
        runs
    }

    fn assert_effects(&self, runs: &[Value]) {
        let (effects, repeatable) = (count_each(self.tend.lines("effects")), count_each(self.tend.lines("repeatable")));
        let by_key: HashMap<_, _> =
            runs.iter().filter(|run| run["due_at"].is_string()).map(|run| (key_of(run), run)).collect();
        for (key, times) in &effects {
            assert_eq!(*times, 1, "the effect of {key} was repeated");
            let status = by_key.get(key).map(|run| text(&run["status"]));
            assert!(matches!(status, Some("succeeded" | "failed" | "lost")), "{key} had an effect, and is {status:?}");
        }
        for (key, run) in by_key.iter().filter(|(_, run)| run["status"] == "succeeded") {
            let has_a_lost_task = runs.iter().any(|task| task["parent"] == run["id"] && task["status"] == "lost");
            let has_no_file = run["job"] == "say" || run["job"] == "event" || has_a_lost_task;
            assert!(
                has_no_file || effects.contains_key(key) || repeatable.contains_key(key),
                "{key} succeeded with no effect"
            );
        }
    }

    /// Asserts that every model call was journalled first, and that no finished call was repeated.
    fn assert_model_calls(&self, runs: &[Value]) {
        let mut asked = count_each(
            self.model.asks().iter().filter_map(key_in).filter(|key| key.starts_with("turn")).map(str::to_owned),
        );
        for run in runs.iter().filter(|run| run["job"] == "turn" && run["status"] != "skipped") {
            let shown = self.tend.show(run);
            let calls: Vec<_> =
                shown["steps"].as_array().unwrap().iter().filter(|step| step["kind"] == "model").collect();
            assert!(
                asked.remove(&key_of(run)).unwrap_or(0) <= calls.len(),
                "a model call was not journalled: {shown:#}"
            );
            assert!(
                calls.iter().filter(|step| !step["result"].is_null()).count() <= 3,
                "a model call was paid twice: {shown:#}"
            );
        }
        assert!(asked.is_empty(), "the model was asked for no run: {asked:?}");
    }

    /// Asserts that each lost run could not have been recovered. Giving a run up is always safe, so the other checks
    /// would not notice a needless loss.
    fn assert_losses_were_needed(&self, runs: &[Value]) {
        for run in runs.iter().filter(|run| run["status"] == "lost").map(|run| self.tend.show(run)) {
            let last_step = run["steps"].as_array().unwrap().last();
            let had_unknown_outcome =
                last_step.is_some_and(|step| step["effect"] == "external" && step["result"].is_null());
            let was_exhausted = run["reason"] == "recovery_exhausted" && run["attempts"].as_array().unwrap().len() > 3;
            assert!(had_unknown_outcome || was_exhausted, "a run was lost for no need: {run:#}");
        }
    }

    /// Asserts that each internal tool call took effect once, and that each task's result was handed over once. Turns
    /// that were lost are exempt.
    fn assert_internal_tools(&self, runs: &[Value], messages: &[Value]) {
        let finished: Vec<_> =
            runs.iter().filter(|run| run["job"] == "delegating" && run["status"] == "succeeded").collect();
        let changes = self.tend.items("job-changes?job=own").len();
        assert!(changes >= usize::from(!finished.is_empty()));
        assert!(changes <= 1);
        for run in finished {
            let task = only(runs.iter().filter(|task| task["parent"] == run["id"]).collect());
            only(messages.iter().filter(|message| message["text"] == format!("note {}", key_of(run))).collect());
            let steps = self.tend.show(run)["steps"].as_array().unwrap().clone();
            let inputs = steps.iter().filter(|step| step["kind"] == "input").map(Value::to_string);
            let (restarts, results): (Vec<_>, Vec<_>) = inputs.partition(|input| input.contains("Tend was restarted"));
            assert_has(&only(results), &[id(task)]);
            assert!(restarts.len() <= 1, "{restarts:?}");
            assert_eq!(task["delivery"], "delivered");
        }
    }

    fn assert_sends(&self, messages: &[Value]) {
        let requests = self.receiver.requests();
        let is_marked = |request: &&Request| {
            request.body["notice"] == true && text(&request.body["text"]).starts_with("(Possible repeat)")
        };
        let mut unmarked =
            count_each(requests.iter().filter(|request| !is_marked(request)).map(|request| id(&request.body)));
        let arrived = count_each(requests.iter().map(|request| id(&request.body)));
        for message in messages.iter().filter(|message| message["route"] == "ops") {
            assert!(unmarked.remove(id(message)) <= Some(1), "a message was sent twice: {message:#}");
            match text(&message["status"]) {
                "delivered" => {
                    assert!(arrived.contains_key(id(message)), "a delivered message never arrived: {message:#}")
                }
                status => assert_eq!(status, "unknown", "{message:#}"),
            }
        }
        assert!(unmarked.is_empty(), "these were sent with no record: {unmarked:?}");
    }

    fn assert_chats(&self, runs: &[Value], messages: &[Value]) {
        let turn = only(runs.iter().filter(|run| run["origin"] == "chat").collect());
        let to =
            |channel: &'static str| messages.iter().filter(move |message| text(&message["route"]).starts_with(channel));
        let replies: Vec<_> = to("phone:").filter(|message| message["notice"] == false).collect();
        let is_lost = |origin: &str| runs.iter().any(|run| run["origin"] == origin && run["status"] == "lost");
        let (tasks, edited) =
            (runs.iter().filter(|task| task["parent"] == turn["id"]).count(), self.tend.read("work/approved"));
        let approvals = self.tend.items("approvals?all=true");
        assert!(
            approvals.len() <= 1 && (edited == "." || edited == ".x" && approvals[0]["status"] == "allowed"),
            "{edited}"
        );
        assert!(is_lost("chat") || (tasks, &*edited) == (1, ".x"), "{turn:#}");
        assert!(is_lost("chat") || is_lost("wake") || replies.len() == CHAT_MESSAGES.len() + 1, "{replies:#?}");
        for reply in replies {
            let start = &text(&reply["text"])[..10];
            let deliveries = self.phone.texts().iter().filter(|arrived| arrived.starts_with(start)).count();
            assert!(
                deliveries == 1 || deliveries == 0 && reply["status"] == "unknown",
                "it arrived {deliveries} times: {reply:#}"
            );
        }
        let keys: Vec<_> = self.room.record().posted.iter().flat_map(|posted| posted.key.clone()).collect();
        assert!(to("room:").all(|message| message["status"] == "delivered"), "a send that could be settled was not");
        assert_eq!(keys, to("room:").map(id).collect::<Vec<_>>());
    }

    /// Returns the ids of the live processes that belong to any run of this state folder.
    pub fn children(&self) -> Vec<String> {
        let ours = format!("TEND_STATE_DIR={}\0", self.tend.path("state").display());
        let processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().display().to_string());
        let is_ours = |pid: &String| {
            let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.contains(&ours) && environment.contains("TEND_RUN=")
        };
        processes.filter(is_ours).collect()
    }
}

/// Asserts that each result is queued once, and that everything lost, failed or unknown has a notice in the inbox.
fn assert_reported(runs: &[Value], messages: &[Value]) {
    let (notices, results): (Vec<_>, Vec<_>) = messages.iter().partition(|message| message["notice"] == true);
    let notices: Vec<_> = notices.into_iter().filter(|notice| notice["route"] == "inbox").collect();
    let told = |piece: &str| notices.iter().filter(|notice| text(&notice["text"]).contains(piece)).count();
    let answers = results.iter().filter(|message| !text(&message["text"]).starts_with("note "));
    let queued = count_each(answers.filter_map(|message| message["run"].as_str()));
    for run in runs {
        let has_a_result = run["status"] == "succeeded" && run["output"].is_string() && run["parent"].is_null();
        assert_eq!(queued.get(id(run)), has_a_result.then_some(&1), "a result is missing or doubled: {run:#}");
        match text(&run["status"]) {
            "lost" => {
                // A message that the run sent before it was lost may have its own notice, which is not counted.
                let of_runs = notices.iter().filter(|notice| !text(&notice["text"]).contains("tend outbox"));
                assert_eq!(of_runs.filter(|notice| notice["run"] == run["id"]).count(), 1, "{run:#}");
            }
            "failed" => assert!(run["job"] == "failing" && told("\"failing\" failed") > 0, "{run:#}"),
            status => assert!(
                matches!(status, "succeeded" | "skipped") || text(&run["reason"]).ends_with("withdrawn"),
                "{run:#}"
            ),
        }
    }
    assert!(results.iter().all(|message| message["status"] != "unknown") || told("is unknown") > 0);
}

fn key_of(run: &Value) -> String {
    format!("{}@{}", text(&run["job"]), text(&run["due_at"]))
}

fn key_in(ask: &Ask) -> Option<&str> {
    ask.opening().split_once(", key ")?.1.split(']').next()
}

fn count_each<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
