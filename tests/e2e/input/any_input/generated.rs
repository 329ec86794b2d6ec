//! Sends seeded random input to the real handlers. The input is generated from the schemas that the gateway publishes,
//! so a new route, key or tool is covered as soon as it exists. `TEND_INPUTS` sets the number of cases for each route
//! and each tool.

use std::{io::Read, sync::Mutex};

use fastrand::Rng;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

const DURATIONS: &str = "0s|1ns|1ms|999ms|1s|90s|1h 30m|1d|36500d|100y|0.5h|-1s|1e9s|5M|9223372036854775807ms|\
    18446744073709551615s 1000ms|18446744073709551615s 0.5s 500ms|584542046090y 229d|1 2 3s|٣s";
const TIMES: &str = "0s|20m|36500d|07:00|24:00|23:59:60|2027-03-14 02:30|2027-11-07 01:30|2028-02-29 00:00|\
    9999-12-31 23:59|9999-12-31T23:59:59.999Z|9999-12-31T23:59:60Z|9999-12-31T23:59:00-23:59|0000-01-01 00:00|\
    0000-01-01T00:00:00Z|0000-01-01T00:00:00+23:59|1969-12-31T23:59:59Z|1970-01-01T00:00:00Z|+262142-12-31 23:59";
const CRONS: &str = "0 7 * * 1-5|* * * * *|0 0 29 2 MON#5|0 0 31 2 *|30 2 L * *|59 23 31 12 *|@yearly|*/0 * * * *";
const ZONES: &str = "UTC|America/New_York|Pacific/Kiritimati|Etc/GMT+12|Australia/Lord_Howe|Mars/Base";
const HOURS: &str = "09:00-22:00|00:00-24:00|02:00-02:01|23:59-00:00|07:00-07:00";
const ROUTES: &str = "owner|inbox|none|last|inbox:|:";
const NAMES: &str = "main|timed|once|fresh|other";
const TEXTS: &str = "| |a|-1|0|18446744073709551616|é日👩‍👩‍👧|\0|\r\n|%|{}|[secret]|NO_REPLY|/status|/goal|```|(?<|a/b";

/// A generated case may name only this command and the unusable addresses below, so that it can do no harm.
const HARMLESS_COMMAND: &str = "true";
const UNUSABLE_ADDRESSES: &str = "|http://|http://[|nothing:|http://:99999";

struct Generator {
    random: Rng,
    /// The ids of the runs, messages and goals that have appeared in responses so far.
    ids: Vec<String>,
}

impl Generator {
    fn pick(&mut self, choices: &str) -> String {
        self.random.choice(choices.split('|').collect::<Vec<_>>()).unwrap().to_owned()
    }

    fn once_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    /// Generates a value for `key`. Most values fit the schema, so that they get past the parser.
    fn value(&mut self, key: &str, schema: &Value) -> Value {
        match key {
            "run" | "gate" | "stream" | "on_exit" | "check" | "command" => return json!(HARMLESS_COMMAND),
            "checks" => return json!([HARMLESS_COMMAND]),
            "url" => return json!(self.pick(UNUSABLE_ADDRESSES)),
            "gmail" => return json!(null),
            _ if self.once_in(20) => return self.mistyped_value(),
            _ => {}
        }
        let variants = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        if let Some(variant) = variants.and_then(|all| self.choose(all, |one| one["type"] != "null")) {
            return self.value(key, variant);
        }
        if let Some(word) = schema["enum"].as_array().and_then(|words| self.choose(words, |word| !word.is_null())) {
            return word.clone();
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("object") => self.object(schema),
            Some("array") => (0..self.random.usize(..3)).map(|_| self.value(key, &schema["items"])).collect(),
            Some("boolean") => json!(self.random.bool()),
            Some("integer" | "number") => self.number(),
            _ => json!(self.text(key, schema["description"].as_str().unwrap_or_default())),
        }
    }

    fn choose<'a>(&mut self, all: &'a [Value], is_wanted: impl Fn(&Value) -> bool) -> Option<&'a Value> {
        self.random.choice(all.iter().filter(|one| is_wanted(one)).collect::<Vec<_>>())
    }

    fn object(&mut self, schema: &Value) -> Value {
        let (keys, mut object) = (schema["properties"].as_object().cloned().unwrap_or_default(), json!({}));
        let mut wanted: Vec<_> =
            schema["required"].as_array().into_iter().flatten().map(|key| text(key).to_owned()).collect();
        // Few combinations of keys make a valid job, so these keys are chosen more often than chance would choose them.
        if keys.contains_key("cron") {
            wanted.extend(["name".to_owned(), self.pick("at|every|cron"), self.pick("say|prompt")]);
            object["name"] = json!(self.pick(NAMES));
        }
        for (key, schema) in &keys {
            if wanted.contains(key) || self.once_in(2 + keys.len() as u32 / 3) {
                object[key] = self.value(key, schema);
            }
        }
        object
    }

    fn text(&mut self, key: &str, description: &str) -> String {
        let choices = match key {
            _ if self.once_in(12) => TEXTS,
            "at" | "start" | "from" | "until" | "since" | "deadline" => TIMES,
            "every" | "for" | "timeout" | "offset" | "stagger" | "max_late" | "min_gap" | "past" => DURATIONS,
            _ if description.contains("duration") => DURATIONS,
            _ if description.contains("a time") || description.contains("instant") => TIMES,
            "cron" => CRONS,
            "timezone" => ZONES,
            "active_hours" => HOURS,
            "to" | "alert" | "route" => ROUTES,
            "action" => "add|add|edit|list|remove",
            "agent" => "main",
            "name" | "job" | "after" | "session" | "subject" | "path" => NAMES,
            "id" | "replay" | "cursor" => return self.random.choice(&self.ids).cloned().unwrap_or_default(),
            _ if self.once_in(20) => return "é ".repeat(20_000),
            _ => TEXTS,
        };
        self.pick(choices)
    }

    fn number(&mut self) -> Value {
        let edges = json!([0, 1, 1, 2, 1000, -1, u32::MAX, i64::MAX, i64::MIN, u64::MAX, 0.5, 1e308]);
        self.choose(edges.as_array().unwrap(), |_| true).unwrap().clone()
    }

    fn mistyped_value(&mut self) -> Value {
        let deep = (0..self.random.usize(100..123)).fold(json!(1), |inner, _| json!([inner]));
        self.random.choice([json!(null), json!(true), json!(-1), json!(""), json!([]), json!({"": {}}), deep]).unwrap()
    }

    /// Generates a request, and returns its request line and its body.
    fn request(&mut self, method: &str, path: &str, operation: &Value) -> (String, String) {
        let mut target = format!("{path}?");
        for parameter in operation["parameters"].as_array().unwrap() {
            let name = text(&parameter["name"]);
            let value = match (name, text(&parameter["in"])) {
                // The `wait` parameter is left out, because it is meant to make the request block.
                ("wait", _) => continue,
                ("id", "path") => json!(self.id_for(path)),
                (_, "path") => json!(self.text(name, "")),
                _ if self.once_in(2) => continue,
                _ => self.value(name, &parameter["schema"]),
            };
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let value = utf8_percent_encode(&value[..value.floor_char_boundary(1000)], NON_ALPHANUMERIC).to_string();
            match parameter["in"] == "path" {
                true => target = target.replace(&format!("{{{name}}}"), &value),
                false => target += &format!("{name}={value}&"),
            }
        }
        let schema = &operation["requestBody"]["content"]["application/json"]["schema"];
        let body = if schema.is_null() { String::new() } else { self.value("", schema).to_string() };
        (format!("{} {target}", method.to_uppercase()), body)
    }

    fn id_for(&mut self, path: &str) -> String {
        let kinds = [("goals", "goal_"), ("outbox", "msg_"), ("", "run_")];
        let (_, prefix) = kinds.into_iter().find(|(word, _)| path.contains(word)).unwrap();
        let ids: Vec<_> = self.ids.iter().filter(|id| id.starts_with(prefix)).collect();
        self.random.choice(ids).cloned().unwrap_or_else(|| format!("{prefix}0"))
    }
}

fn serving(model: &Model) -> Tend {
    let agent = "[agents.main]\ntools = ['*']\nsandbox = false\n";
    let tend = Tend::serving(&format!("timezone = 'America/New_York'\n{}{agent}", model.config()));
    tend.run("jobs add timed --every 1h --say hello");
    tend.run("jobs add once --at 1h --prompt Hello.");
    tend
}

/// Asserts that nothing has panicked, that everything stored can be read back, and that the gateway still works.
#[track_caller]
fn assert_unharmed(tend: &Tend) {
    for line in ["resume", "status", "jobs list --all", "tasks list --all", "outbox list", "goals list", "usage"] {
        tend.json(line);
    }
    assert_eq!(tend.run("run --cwd . --wait -- echo alive"), "alive\n");
    let log = tend.run("logs --limit 100000");
    let harm: Vec<_> = log.lines().filter(|line| line.contains("panicked") || line.contains("store failed")).collect();
    assert!(harm.is_empty() && tend.boots() == 1, "{harm:#?}");
}

#[test]
fn no_request_makes_the_gateway_panic_or_hang() {
    // These routes stop the gateway, never finish, or store a Google sign-in.
    const LEFT_OUT: [&str; 6] = ["/stop", "/restart", "/api/v1/events", "/follow", "/backup", "{account}"];
    let model = Model::saying("Fine.");
    let tend = serving(&model);
    let (token, document) = (tend.read("state/control.token"), tend.ask("GET /api/v1/openapi.json", "").1);
    let mut operations = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            // A body can be wrong in more ways than a URL, so routes with a body get more cases.
            let weight = if operation["requestBody"].is_null() { 1 } else { 4 };
            operations.extend([(method, path, operation)].repeat(weight));
        }
    }
    operations.retain(|(_, path, _)| !LEFT_OUT.iter().any(|end| path.ends_with(end)));
    let (mut generator, mut accepted) =
        (Generator { random: Rng::with_seed(amount("TEND_SEED", 1) as u64), ids: Vec::new() }, 0);
    let cases = operations.len() * amount("TEND_INPUTS", 4);
    for _ in 0..cases {
        let (method, path, operation) = *generator.random.choice(&operations).unwrap();
        let (request, body) = generator.request(method, path, operation);
        let (mut socket, mut answer) = (tend.open(&request, &token, &body), String::new());
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        socket.read_to_string(&mut answer).unwrap_or_else(|error| panic!("{request} {body:.2000}: {error}"));
        assert!(matches!(answer.get(9..10), Some("2" | "4")), "{request} {body:.2000}\n{answer:.2000}");
        accepted += usize::from(answer.get(9..10) == Some("2"));
        let json: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap_or_default();
        generator.ids.extend(json["id"].as_str().map(str::to_owned));
    }
    assert!(accepted > cases / 5, "only {accepted} of {cases} got past the checks");
    assert_unharmed(&tend);
}

#[test]
fn no_tool_call_makes_the_gateway_panic_or_hang() {
    let model = Model::obeying();
    let tend = serving(&model);
    tend.run("chat hello");
    let offered = model.requests().pop().unwrap().body["tools"].as_array().unwrap().clone();
    let tools: Vec<_> = offered.iter().map(|tool| &tool["function"]).filter(|tool| tool["name"] != "restart").collect();
    assert!(tools.len() >= 8, "{tools:?}");
    let mut generator = Generator { random: Rng::with_seed(amount("TEND_SEED", 1) as u64), ids: Vec::new() };
    for round in 0..amount("TEND_INPUTS", 4) {
        let mut calls: Vec<_> = tools.iter().map(|tool| (text(&tool["name"]), &tool["parameters"])).collect();
        calls.extend([*calls.iter().find(|(name, _)| *name == "schedule").unwrap()].repeat(5));
        for (turn, calls) in calls.chunks(5).enumerate() {
            let calls: Vec<_> = calls.iter().map(|(name, schema)| (*name, generator.value("", schema))).collect();
            let chat = json!({"text": order(&calls), "session": format!("case-{round}-{turn}")});
            let (status, run) = tend.ask("POST /api/v1/agents/main/chat", &chat.to_string());
            assert!(status < 300, "{run}");
            let run = until_some(|| Some(tend.show(&run)).filter(|run| run["ended_at"].is_string()));
            assert!(run["status"] != "lost" && run["reason"] != "internal_error", "{run}");
        }
    }
    assert_unharmed(&tend);
}

/// Only a goal's turn has `wait` and the goal tools, and only a structured heartbeat has `heartbeat_respond`.
#[test]
fn no_call_of_a_goal_or_a_heartbeat_makes_the_gateway_panic_or_hang() {
    const TOOLS: [&str; 5] = ["add_goal_criterion", "get_goal_status", "wait", "complete_goal", "heartbeat_respond"];
    let generator = Mutex::new(Generator { random: Rng::with_seed(amount("TEND_SEED", 1) as u64), ids: Vec::new() });
    let model = Model::scripted(move |ask| {
        let (mut generator, request) = (generator.lock().unwrap(), serde_json::from_str::<Value>(&ask.raw).unwrap());
        let offered = request["tools"].as_array().cloned().unwrap_or_default();
        match generator.choose(&offered, |tool| TOOLS.contains(&text(&tool["function"]["name"]))) {
            Some(tool) if ask.results().len() < 5 => {
                Say::call(text(&tool["function"]["name"]), generator.value("", &tool["function"]["parameters"]))
            }
            _ => Say::text("Done."),
        }
    });
    let tend = serving(&model);
    tend.run("jobs add check --every 1d --prompt Look. --quiet structured");
    for _ in 0..amount("TEND_INPUTS", 4) {
        let goal = tend.json("goals set Work. --check false --turns 1");
        until(|| {
            tend.list("tasks list --all").iter().any(|run| run["goal"] == goal["id"] && run["ended_at"].is_string())
        });
        tend.try_run(&format!("goals abandon {}", id(&goal)));
        tend.try_run("jobs run check --wait");
    }
    assert!(tend.list("tasks list --all").iter().all(|run| run["reason"] != "internal_error"));
    assert_unharmed(&tend);
}
