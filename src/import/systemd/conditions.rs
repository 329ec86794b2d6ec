//! Turns a unit's conditions and assertions into lines of shell. Only those about a path can be carried over.

use super::{commands::quote, specifiers::Manager, unit::Unit};

/// The shell test for each kind of check, in which `{}` stands for the path.
const TESTS: [(&str, &str); 7] = [
    ("PathExists", "[ -e {} ]"),
    ("PathIsDirectory", "[ -d {} ]"),
    ("PathIsSymbolicLink", "[ -L {} ]"),
    ("PathIsMountPoint", "mountpoint -q -- {}"),
    ("DirectoryNotEmpty", "{ [ -d {} ] && [ -n \"$(ls -A {})\" ]; }"),
    ("FileNotEmpty", "{ [ -f {} ] && [ -s {} ]; }"),
    ("FileIsExecutable", "{ [ -f {} ] && [ -x {} ]; }"),
];

/// One setting as it was written, and its test, if it has one.
type Check = (String, Option<String>);

/// Returns the lines of a gate, which skip the run if a condition does not hold.
pub fn take_conditions(unit: &mut Unit, manager: &Manager) -> Result<Vec<String>, String> {
    Ok(take(unit, "Condition", manager)?.into_iter().map(|(_, test)| format!("{test} || exit 1")).collect())
}

/// Returns the lines that fail the run if an assertion does not hold.
pub fn take_assertions(unit: &mut Unit, manager: &Manager) -> Result<Vec<String>, String> {
    let line = |(written, test): (String, String)| {
        format!("{test} || {{ printf '%s does not hold\\n' {} >&2; exit 1; }}", quote(&written))
    };
    Ok(take(unit, "Assert", manager)?.into_iter().map(line).collect())
}

/// Returns the checks that must all hold, each as it was written and as a test.
fn take(unit: &mut Unit, prefix: &str, manager: &Manager) -> Result<Vec<(String, String)>, String> {
    let (mut checks, mut alternatives) = (Vec::<Check>::new(), Vec::<Check>::new());
    for setting in unit.take_group("Unit", |key| key.starts_with(prefix)) {
        let value = manager.expand(unit, &setting.value)?;
        let (list, rest) = match value.strip_prefix('|') {
            Some(rest) => (&mut alternatives, rest.trim_start()),
            None => (&mut checks, value.as_str()),
        };
        let (negation, path) = rest.strip_prefix('!').map_or(("", rest), |path| ("! ", path.trim_start()));
        let known = TESTS.iter().find(|(kind, _)| *kind == &setting.key[prefix.len()..] && path.starts_with('/'));
        let test = known.map(|(_, test)| format!("{negation}{}", test.replace("{}", &quote(path))));
        list.push((format!("{}={value}", setting.key), test));
    }
    // Only one of the checks with a `|` has to hold, so they are carried together or not at all.
    if !alternatives.is_empty() {
        let (written, tests): (Vec<_>, Vec<_>) = alternatives.into_iter().unzip();
        let tests: Option<Vec<_>> = tests.into_iter().collect();
        checks.push((written.join(" or "), tests.map(|tests| tests.join(" || "))));
    }
    let dropped: Vec<_> =
        checks.iter().filter(|(_, test)| test.is_none()).map(|(written, _)| written.as_str()).collect();
    if !dropped.is_empty() {
        unit.notes.push(format!(
            "dropped from {}, so it runs whether or not this holds: {}",
            unit.name,
            dropped.join(", ")
        ));
    }
    Ok(checks.into_iter().filter_map(|(written, test)| Some((written, test?))).collect())
}
