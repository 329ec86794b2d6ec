//! Checks the source against the rules of `docs/architecture.md`: which code may import which, and how large a folder
//! may grow.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

/// The folders of `domain`, lowest first. Everything else in `domain` is above them all.
const DOMAIN_LAYERS: [&str; 8] = ["base", "message", "budget", "agent", "run", "job", "goal", "gateway"];
/// What every layer of the store may import from the top of `store`.
const STORE_BASICS: [&str; 5] = ["Result", "StoreError", "Store", "Page", "Paging"];
const MAX_FOLDER_ENTRIES: usize = 32;

/// A path from the root of the crate, such as `["store", "tables", "runs"]`.
type ModulePath = Vec<String>;

struct SourceFile {
    module: ModulePath,
    /// The file's text without its comments and its unit tests.
    code: String,
}

#[test]
fn imports_go_one_way() {
    let mut violations = Vec::new();
    for file in source_files() {
        let forbidden = file.imports().into_iter().filter(|import| !may_import(&file.module, import));
        violations.extend(forbidden.map(|import| format!("{} imports {}", file.module.join("::"), import.join("::"))));
    }
    assert_eq!(violations, [""; 0]);
}

#[test]
fn the_import_rules_refuse_what_goes_upwards() {
    let path = |text: &str| text.split("::").map(str::to_owned).collect::<Vec<_>>();
    for (module, import, is_allowed) in [
        ("cli::client", "domain::run::Status", true),
        ("store::db::tx", "api::wire", false),
        ("runner", "triggers::Scheduler", false),
        ("domain::job::spec", "domain::run::plan", true),
        ("domain::run::plan", "domain::job::spec", false),
        ("domain::run::plan", "domain::effect::Effect", true),
        ("domain::gateway::peer", "domain::chat", false),
        ("store::commands::run::claims", "store::queries::runs", true),
        ("store::queries::jobs", "store::cascade", false),
        ("store::tables::runs", "store::cascade", false),
        ("store::tables::runs", "store::ListedJob", false),
        ("store::db::commit", "store::tables::settings", false),
    ] {
        assert_eq!(may_import(&path(module), &path(import)), is_allowed, "{module} imports {import}");
    }
    let code = "use super::{b::{self, C}, d}; fn f() { crate::e::f() }".to_owned();
    let imports = SourceFile { module: path("store::a"), code }.imports();
    assert_eq!(imports, ["store::b", "store::b::C", "store::d", "e::f"].map(path));
}

#[test]
fn the_domain_does_no_io_and_reads_no_clock() {
    let outside = Regex::new(r"\b(tokio|rusqlite|reqwest|fs|SystemTime|Instant::now|Utc::now)\b").unwrap();
    for file in source_files().iter().filter(|file| file.is_in(&["domain"])) {
        assert_eq!(outside.find(&file.code).map(|found| found.as_str()), None, "in {}", file.module.join("::"));
    }
}

#[test]
fn only_commands_and_queries_are_methods_of_the_store() {
    for file in
        source_files().iter().filter(|file| file.is_in(&["store", "tables"]) || file.is_in(&["store", "cascade"]))
    {
        assert!(!file.code.contains("impl Store {"), "in {}", file.module.join("::"));
    }
}

#[test]
fn the_stores_only_cycle_of_more_than_a_few_files_is_the_cascade() {
    let files: Vec<_> =
        source_files().into_iter().filter(|file| file.is_in(&["store"]) && file.module.len() > 1).collect();
    let file_of = |import: ModulePath| {
        files
            .iter()
            .map(|file| &file.module)
            .filter(|module| import.starts_with(module))
            .max_by_key(|module| module.len())
    };
    let edges: BTreeMap<_, Vec<_>> =
        files.iter().map(|file| (&file.module, file.imports().into_iter().filter_map(file_of).collect())).collect();
    let reachable_from = |start| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(edges[module].iter().filter(|imported| reached.insert(**imported)));
        }
        reached
    };
    for file in files.iter().filter(|file| !file.is_in(&["store", "cascade"])) {
        let mut cycle = reachable_from(&file.module);
        cycle.retain(|other| reachable_from(other).contains(&file.module));
        assert!(cycle.len() <= 3, "these files import each other: {cycle:?}");
    }
}

#[test]
fn no_folder_is_too_large_to_take_in() {
    let mut entries = BTreeMap::<PathBuf, usize>::new();
    for path in ["src", "tests", "benches"].iter().flat_map(|root| paths_under(Path::new(root))) {
        *entries.entry(path.parent().unwrap().to_owned()).or_default() += 1;
    }
    entries.retain(|_, count| *count > MAX_FOLDER_ENTRIES);
    assert_eq!(entries, BTreeMap::new(), "split each of these folders by subject");
}

fn may_import(module: &[String], import: &[String]) -> bool {
    let [from, to] = [module, import].map(|path| path.iter().map(String::as_str).collect::<Vec<_>>());
    let domain_layer = |name| DOMAIN_LAYERS.iter().position(|layer| *layer == name).unwrap_or(DOMAIN_LAYERS.len());
    match (&from[..], &to[..]) {
        ([from, ..], [to, ..]) if from != to => top_layer(from) < top_layer(to),
        (["domain", ..], ["domain", "effect", ..]) => true,
        (["domain", from, ..], ["domain", to, ..]) => domain_layer(*to) <= domain_layer(*from),
        (["store", from, ..], ["store", to, ..]) if from != to && !STORE_BASICS.contains(to) => match *from {
            "db" | "error" => false,
            "page" => *to == "db",
            "tables" => ["db", "page"].contains(to),
            "cascade" | "queries" => ["db", "page", "tables"].contains(to),
            "commands" => !["open", "simulated"].contains(to),
            _ => true,
        },
        _ => true,
    }
}

/// Returns the index of the module's group in `lib.rs`, which lists the groups from the top layer down.
fn top_layer(module: &str) -> usize {
    let mut groups = include_str!("../../../src/lib.rs").split("\n\n");
    groups.position(|group| group.contains(&format!("mod {module};"))).unwrap_or_else(|| panic!("no module {module}"))
}

impl SourceFile {
    fn is_in(&self, folder: &[&str]) -> bool {
        self.module.iter().map(String::as_str).take(folder.len()).eq(folder.iter().copied())
    }

    /// Returns every path into this crate that starts with `crate`, `super` or `self`, with braces expanded.
    fn imports(&self) -> Vec<ModulePath> {
        let paths = Regex::new(r"\buse ((?:crate|super|self)::[^;]+);|\b((?:crate|super)(?:::\w+)+)").unwrap();
        let mut imports = Vec::new();
        for found in paths.captures_iter(&self.code) {
            let tree = found.get(1).or(found.get(2)).unwrap().as_str();
            // Each open brace remembers the path that led up to it.
            let (mut prefixes, mut path) = (vec![self.module.clone()], self.module.clone());
            for token in format!("{tree},").split_inclusive(['{', '}', ',', ':']) {
                let (name, separator) = token.split_at(token.len() - 1);
                let name = name.split_whitespace().next().unwrap_or_default();
                match name {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "" | "self" => {}
                    _ => path.push(name.to_owned()),
                }
                match separator {
                    ":" => continue,
                    "{" => prefixes.push(path.clone()),
                    _ if name.is_empty() => {}
                    _ => imports.push(path.clone()),
                }
                if separator == "}" {
                    prefixes.pop();
                }
                path.clone_from(prefixes.last().unwrap());
            }
        }
        imports
    }
}

/// Returns the modules under `src`, except for the crate's roots and the files that hold only tests.
fn source_files() -> Vec<SourceFile> {
    let read = |path: PathBuf| {
        let module = path.strip_prefix("src").unwrap().with_extension("");
        let module = module.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect();
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        SourceFile {
            module,
            code: lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
        }
    };
    let rust_files = paths_under(Path::new("src")).into_iter().filter(|path| path.extension() == Some("rs".as_ref()));
    let is_checked = |file: &SourceFile| {
        !file.is_in(&["lib"]) && !file.is_in(&["main"]) && !file.module.contains(&"tests".to_owned())
    };
    rust_files.map(read).filter(is_checked).collect()
}

/// Returns every file and folder below `folder`.
fn paths_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| paths_under(&path).into_iter().chain([path])).collect()
}
