//! Compares the names that users' programs depend on with the snapshots in `tests/data/snapshots`.
//!
//! A snapshot leaves out descriptions and the names of Rust types, so only a change to the interface fails a test.
//! After such a change, `TEND_UPDATE_SNAPSHOTS=1 cargo test --test e2e snapshots` rewrites the files.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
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
