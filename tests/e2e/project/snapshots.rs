//! Compares the names that users' programs and later versions depend on with the snapshots in `tests/data/snapshots`.
//!
//! A snapshot leaves out descriptions and the names of Rust types, so only a change to the interface fails a test.
//! After such a change, `TEND_UPDATE_SNAPSHOTS=1 cargo test --test e2e snapshots` rewrites the files.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::PathBuf,
};

use crate::support::*;

#[test]
fn the_api_matches_its_snapshot() {
    let document = Tend::serving("").ask("GET /api/v1/openapi.json", "").1;
    let mut outline = Outline::new(&document);
    for (path, operations) in sorted(&document["paths"]) {
        for (method, operation) in sorted(operations) {
            outline.add(&format!("{} {path}", method.to_uppercase()), operation, 0);
        }
    }
    assert_matches_snapshot("api.txt", &outline.lines);
}

#[test]
fn the_config_schema_matches_its_snapshot() {
    let schema = Tend::new("").json("config schema");
    let mut outline = Outline::new(&schema);
    outline.add("config", &schema, 0);
    assert_matches_snapshot("config.txt", &outline.lines);
}

#[test]
fn the_commands_and_flags_match_their_snapshot() {
    let (tend, mut lines) = (Tend::new(""), Vec::new());
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let help = tend.run(&format!("{command} --help"));
        let (mut flags, mut subcommands) = (BTreeSet::new(), BTreeSet::new());
        for line in help.lines() {
            // An entry is indented by two spaces, or by six if it is a flag without a short form.
            let Some(entry) = line.strip_prefix("      --").map(|_| &line[6..]).or(line.strip_prefix("  ")) else {
                continue;
            };
            match entry.split("  ").next().unwrap() {
                flag if flag.starts_with('-') => drop(flags.insert(format!("  {flag}"))),
                name if name.starts_with(char::is_lowercase) && name != "help" => drop(subcommands.insert(name)),
                _ => {}
            }
        }
        lines.extend(help.lines().find_map(|line| line.strip_prefix("Usage: ")).map(str::to_owned));
        lines.extend(flags);
        commands.extend(subcommands.iter().rev().map(|name| format!("{command} {name}")));
    }
    assert_matches_snapshot("commands.txt", &lines);
}

/// A later version reads this record, so a change to its keys needs a new `VERSION` once this one is released.
#[test]
fn the_record_of_a_restart_matches_the_snapshot_of_its_version() {
    let model = Model::scripted(Ask::obey_at_once);
    let print = |file: &str| format!("echo out; echo error >&2; echo >> {file}; exec sleep 600");
    let endpoint = HttpEndpoint::default();
    let tend = Tend::installed(&format!(
        "{}{}[agents.main]\nworkspace = 'work'\ntools = ['exec']\nsandbox = false\n{}\
         [jobs.follow]\nstream = '{}'\nsay = 'Seen.'\n\
         [jobs.watch]\non_exit = '{}'\nsay = 'Over.'\n\
         [jobs.deaf]\nat = '0s'\nkill_after = '1m'\n\
         run = 'trap \"echo >> signalled\" TERM; echo >> deaf; until [ -e go ]; do sleep 0.1; done'\
         {}run = '{}'",
        endpoint.config(),
        model.config(),
        job_calling("work", &[("exec", json!({"command": print("../exec")}))]),
        print("follow"),
        print("watch"),
        hook("upload"),
        print("upload"),
    ));
    endpoint.call("upload", "", "x".repeat(200_000));
    for file in ["exec", "follow", "watch", "deaf", "upload"] {
        tend.first_line(file);
    }
    let _cancel = tend.open("POST /api/v1/tasks/deaf/cancel", &tend.read("state/control.token"), "");
    tend.first_line("signalled");
    let mut record = String::new();
    tend.restart_around(|| {
        let is_record = |path: &PathBuf| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("carryover"));
        let mut open = fs::read_dir(format!("/proc/{}/fd", tend.pid())).unwrap().map(|entry| entry.unwrap().path());
        record = fs::read_to_string(open.find(is_record).unwrap()).unwrap();
    });
    tend.write("go", "");
    let lines: Vec<Value> = record.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut keys = BTreeSet::new();
    add_key_paths("header", &lines[0], &mut keys);
    add_key_paths("body", &lines[1], &mut keys);
    assert_matches_snapshot(&format!("carryover-{}.txt", lines[0]["version"]), &Vec::from_iter(keys));
}

fn add_key_paths(path: &str, value: &Value, paths: &mut BTreeSet<String>) {
    for item in value.as_array().into_iter().flatten() {
        add_key_paths(&format!("{path}[]"), item, paths);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        paths.insert(format!("{path}.{key}"));
        add_key_paths(&format!("{path}.{key}"), field, paths);
    }
}

fn assert_matches_snapshot(name: &str, lines: &[String]) {
    let path = format!("tests/data/snapshots/{name}");
    if env::var_os("TEND_UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, lines.join("\n") + "\n").unwrap();
    }
    let snapshot = fs::read_to_string(&path).unwrap();
    let first_difference = snapshot.lines().zip(lines).position(|(old, new)| old != new);
    assert!(
        first_difference.is_none() && snapshot.lines().count() == lines.len(),
        "{path} differs from line {}. Run this test with TEND_UPDATE_SNAPSHOTS=1, and read the diff of that file.",
        first_difference.unwrap_or(lines.len()) + 1,
    );
}

/// A JSON document with schemas in it, as indented lines.
struct Outline<'a> {
    document: &'a Value,
    lines: Vec<String>,
    /// The keys that lead to the current value.
    path: Vec<String>,
    /// For each `$ref`, the place where its definition is written out. Later uses name that place.
    first_uses: BTreeMap<&'a str, String>,
}

impl<'a> Outline<'a> {
    fn new(document: &'a Value) -> Self {
        Self { document, lines: Vec::new(), path: Vec::new(), first_uses: BTreeMap::new() }
    }

    fn add(&mut self, key: &str, value: &'a Value, depth: usize) {
        const PROSE: [&str; 4] = ["description", "summary", "title", "definitions"];
        self.path.push(key.to_owned());
        let line = self.lines.len();
        self.lines.push(format!("{}{key}:", " ".repeat(depth)));
        let mut entries = sorted(value);
        if let Some(reference) = value["$ref"].as_str() {
            match self.first_uses.get(reference) {
                Some(place) => self.lines[line] += &format!(" as {place}"),
                None => {
                    self.first_uses.insert(reference, self.place());
                    entries.extend(sorted(self.document.pointer(&reference[1..]).unwrap()));
                }
            }
        }
        entries.retain(|name, _| key == "properties" || name != "$ref" && !PROSE.contains(&name.as_str()));
        if entries.is_empty() && !value.is_object() {
            self.lines[line] += &format!(" {value}");
        }
        for (name, inner) in entries {
            if is_plain(inner) && key != "properties" {
                self.lines[line] += &format!(" {name}={inner}");
            } else {
                self.add(&name, inner, depth + 1);
            }
        }
        self.path.pop();
    }

    /// Returns the operation and the last key that users see, such as `GET /api/v1/jobs every`.
    fn place(&self) -> String {
        let property = self.path.windows(2).rfind(|pair| pair[0] == "properties").map_or("", |pair| &pair[1]);
        format!("{} {property}", self.path[0]).trim_end().to_owned()
    }
}

fn is_plain(value: &Value) -> bool {
    value.as_array().map_or(!value.is_object(), |items| items.iter().all(is_plain))
}

/// Returns the entries of an object by key, or the items of an array by index.
fn sorted(value: &Value) -> BTreeMap<String, &Value> {
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (format!("{index:02}"), item));
    value.as_object().into_iter().flatten().map(|(key, inner)| (key.clone(), inner)).chain(items).collect()
}
