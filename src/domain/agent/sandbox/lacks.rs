//! Reads from a command's output what its sandbox did not give it. The kernel does not report a refusal, so the words
//! of the output are the only evidence, and each path among them is checked against the sandbox's rules.

use std::path::PathBuf;

/// A long list would bury the first cause, from which the others usually follow.
const MAX_LACKS: usize = 3;
/// How many lines before a refusal may name what was refused. Cargo and Python's tracebacks name it there.
const CONTEXT_LINES: usize = 3;
/// The limit on the paths that are looked up for one output, since each lookup touches the disk.
const MAX_LOOKUPS: usize = 200;
const REFUSED: [&str; 3] = ["permission denied", "eacces", "read-only file system"];
const ABSENT: [&str; 5] = ["no such file", "not found", "enoent", "cannot open", "can't cd"];
const SOCKET_WORDS: [&str; 4] = ["socket", "connect", "dial ", "listen"];
const OFFLINE: [&str; 9] = [
    "could not resolve",
    "couldn't resolve",
    "unable to resolve",
    "name resolution",
    "name or service not known",
    "eai_again",
    "failed to connect",
    "couldn't connect",
    "unable to look up",
];
const NO_TERMINAL: [&str; 5] = ["out of pty", "pseudo-terminal", "openpty", "forkpty", "no more ptys"];
/// The tools that are run as `python -m NAME`. Any other missing module may be one that the work has yet to write.
const PYTHON_TOOLS: [&str; 9] = ["black", "coverage", "flake8", "mypy", "pip", "pylint", "pytest", "ruff", "tox"];

#[derive(Clone, Debug, PartialEq)]
pub enum Lack {
    Program(String),
    /// A path that the command can neither read nor write.
    Reading(PathBuf),
    /// A path that the command can read, or that does not exist yet.
    Writing(PathBuf),
    Credential(PathBuf),
    /// One of Tend's own files.
    Protected(PathBuf),
    Network,
    Terminal,
}

/// What a line of output says about a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Complaint {
    Refused,
    Absent,
}

/// What the command's sandbox offered, apart from files.
#[derive(Clone, Copy)]
pub struct Offered {
    pub network: bool,
    pub terminals: bool,
}

impl Lack {
    /// Says what is lacking, and which of `agent`'s keys gives it.
    pub fn explain(&self, agent: &str) -> String {
        let table = format!("under [agents.{agent}]");
        match self {
            Self::Program(name) => format!(
                "There is no program {name}. If it is installed, the owner can add its folder to PATH in `env` {table}."
            ),
            Self::Reading(path) => format!(
                "The sandbox hides {}. The owner can add it to `readable` {table}, or to `writable` if it must change.",
                path.display()
            ),
            Self::Writing(path) => {
                format!(
                    "The sandbox cannot write {}. The owner can add its folder to `writable` {table}.",
                    path.display()
                )
            }
            Self::Credential(path) => format!(
                "The sandbox hides {}, which may hold credentials. The owner can add that exact path to `readable` \
                 {table}.",
                path.display()
            ),
            Self::Protected(path) => {
                format!(
                    "The sandbox protects {}, which is Tend's own. Only sandbox = false {table} lifts that.",
                    path.display()
                )
            }
            Self::Network => format!("The sandbox has no network. The owner can set network = true {table}."),
            Self::Terminal => format!(
                "The sandbox cannot open this terminal. The owner can add /dev/pts to `writable` {table}, which also \
                 opens the owner's own terminals to it."
            ),
        }
    }
}

/// Returns what the command that printed `output` lacked. `judge` is given each path that the output complains about,
/// and returns a lack only if the sandbox is the cause.
pub fn find(output: &str, offered: Offered, judge: impl Fn(&str, Complaint) -> Option<Lack>) -> Vec<Lack> {
    let (lines, mut lacks, mut lookups) = (Vec::from_iter(output.lines()), Vec::new(), 0..MAX_LOOKUPS);
    let has = |line: &str, words: &[&str]| {
        let line = line.to_lowercase();
        words.iter().any(|word| line.contains(word))
    };
    for (at, line) in lines.iter().enumerate() {
        let mut judge_paths = |line: &str, complaint| {
            let program = refused_program(line).filter(|_| complaint == Complaint::Refused);
            paths_in(line).chain(program).zip(&mut lookups).find_map(|(path, _)| judge(path, complaint))
        };
        let context = &lines[at.saturating_sub(CONTEXT_LINES)..=at];
        let lack = if !offered.terminals && has(line, &NO_TERMINAL) {
            Some(Lack::Terminal)
        } else if !offered.network && has(line, &OFFLINE) {
            Some(Lack::Network)
        } else if has(line, &REFUSED) {
            let is_about_network = !offered.network && context.iter().any(|line| has(line, &SOCKET_WORDS));
            // A traceback's earlier lines name source files, which are not what was refused.
            let introduces_it = |line: &&&str| has(line, &["failed to", "could not", "unable to", "cannot"]);
            let mut earlier = context.iter().rev().skip(1).filter(introduces_it);
            is_about_network
                .then_some(Lack::Network)
                .or_else(|| judge_paths(line, Complaint::Refused))
                .or_else(|| {
                    // Python names no path when it is refused the shared memory for a lock.
                    context.iter().find(|line| has(line, &["semlock"]))?;
                    Some(Lack::Writing("/dev/shm/sem".into()))
                })
                .or_else(|| earlier.find_map(|line| judge_paths(line, Complaint::Refused)))
        } else if has(line, &ABSENT) {
            missing_program(line).map(Lack::Program).or_else(|| judge_paths(line, Complaint::Absent))
        } else {
            let module = line.split_once(": No module named ").map(|(_, name)| name.trim());
            module.filter(|name| PYTHON_TOOLS.contains(name)).map(|name| Lack::Program(name.to_owned()))
        };
        if let Some(lack) = lack.filter(|lack| lacks.len() < MAX_LACKS && !lacks.contains(lack)) {
            lacks.push(lack);
        }
    }
    lacks
}

/// Returns the paths in a line, last first, because a line often begins with the path of the program that printed it.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let is_quote = |c| "'\"`‘’“”".contains(c);
    let quoted = line.split(is_quote).skip(1).step_by(2).filter(|it| it.starts_with('/') && !it.contains(':'));
    let words = line.split(move |c: char| c.is_whitespace() || is_quote(c) || ":,()[]".contains(c));
    let words =
        words.enumerate().filter(|&(at, word)| word.contains('/') && (at > 0 || line.matches(": ").count() < 2));
    let words = Vec::from_iter(words.map(|(_, word)| word));
    quoted.chain(words.into_iter().rev())
}

/// Returns the name in a line such as `make: cc: Permission denied`, which may be that of a program on the `PATH`.
fn refused_program(line: &str) -> Option<&str> {
    line.rsplit(": ").nth(1).map(|name| name.trim_matches(['\'', '‘', '’'])).filter(|name| !name.contains(['/', ' ']))
}

/// Returns the program that a shell, `make` or `env` did not find. A name with a slash is a file that the work may
/// still create, so it does not count.
fn missing_program(line: &str) -> Option<String> {
    let parts = Vec::from_iter(line.trim().split(": "));
    let [reporter, .., name, complaint] = parts[..] else { return None };
    let reporter = reporter.rsplit('/').next()?;
    let is_missing = match complaint {
        "command not found" => true,
        "not found" => reporter.ends_with("sh") || parts[1].parse::<u32>().is_ok(),
        "No such file or directory" => reporter == "env" || reporter.starts_with("make"),
        _ => false,
    };
    let name = name.trim_matches(['\'', '‘', '’']);
    (is_missing && !name.contains(['/', ' '])).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_sandbox_withholds_is_a_lack() {
        let program = |name: &str| Some(Lack::Program(name.to_owned()));
        let hidden = |path: &str| Some(Lack::Reading(path.into()));
        let cases = [
            ("/bin/sh: 1: pytest: not found", true, program("pytest")),
            ("run.sh: line 3: jq: command not found", true, program("jq")),
            ("make: cargo: No such file or directory", true, program("cargo")),
            ("/usr/bin/env: ‘node’: No such file or directory", true, program("node")),
            ("/usr/bin/python3: No module named pytest", true, program("pytest")),
            ("/usr/bin/python3: No module named shop", true, None),
            ("/bin/sh: 1: ./built: not found", true, None),
            ("cat: report: No such file or directory", true, None),
            ("error: user: not found", true, None),
            ("cat: /srv/a: Permission denied\ncat: /srv/a: Permission denied", true, hidden("/srv/a")),
            ("PermissionError: [Errno 13] Permission denied: '/srv/my data'", true, hidden("/srv/my data")),
            ("failed to read `/srv/a`\n\nCaused by:\n  Permission denied (os error 13)", true, hidden("/srv/a")),
            ("/srv/tool: /work/own: Permission denied", true, None),
            ("FAIL: expected permission denied for /api/admin", true, None),
            ("curl: (6) Could not resolve host: example.org", false, Some(Lack::Network)),
            ("curl: (6) Could not resolve host: example.org", true, None),
            ("  _socket.socket.__init__(self)\nPermissionError: Permission denied", false, Some(Lack::Network)),
            ("test_connect FAILED: 2 != 3", false, None),
            ("  _multiprocessing.SemLock(\nPermission denied", true, Some(Lack::Writing("/dev/shm/sem".into()))),
            ("OSError: out of pty devices", false, Some(Lack::Terminal)),
        ];
        for (output, is_offered, expected) in cases {
            let judge = |path: &str, _| hidden(path).filter(|_| path.starts_with("/srv"));
            let offered = Offered { network: is_offered, terminals: is_offered };
            assert_eq!(find(output, offered, judge), Vec::from_iter(expected), "{output}");
        }
    }
}
