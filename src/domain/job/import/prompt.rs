//! Guesses from an imported prompt's words whether it asks the agent to run a command.

const SCRIPT_ENDINGS: [&str; 8] = [".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb", ".pl"];
const PROGRAMS: [&str; 10] =
    ["bash", "python3", "npx", "npm", "curl", "git", "docker", "systemctl", "kubectl", "openclaw"];
const SHELL_FENCES: [&str; 3] = ["```sh", "```zsh", "```console"];

/// Returns the first word that suggests that `prompt` asks for a command to be run. This affects only the report.
pub fn command_in(prompt: &str) -> Option<&str> {
    let says = |verb: &str| prompt.split(|c: char| !c.is_alphabetic()).any(|word| word.eq_ignore_ascii_case(verb));
    let says_run = ["run", "execute", "exec"].into_iter().any(says);
    prompt.split_whitespace().find_map(|written| {
        let word = written.trim_start_matches(['`', '"', '\'', '(']);
        let word = word.trim_end_matches(['`', '"', '\'', ')', '.', ',', ';', ':']);
        // The test for lower case keeps a name such as "Node.js" from being taken for a file.
        let is_file = !word.contains("://") && (word.contains('/') || word == word.to_lowercase());
        let is_script = is_file && SCRIPT_ENDINGS.iter().any(|run_end| word.ends_with(run_end));
        let could_be_command = written.starts_with('`')
            || ["./", "~/", "/"].iter().any(|start| word.starts_with(start))
            || ["script", "command"].contains(&word);
        let is_command =
            is_script || PROGRAMS.contains(&word) || SHELL_FENCES.contains(&written) || says_run && could_be_command;
        (is_command && !word.is_empty()).then_some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_or_a_command_is_found_in_a_prompt() {
        for (prompt, command) in [
            ("Run scripts/digest.py, and send me what it prints.", Some("scripts/digest.py")),
            ("执行 bash /home/me/check 并汇报", Some("bash")),
            ("Execute `df -h`.", Some("df")),
            ("Run /usr/local/bin/dump.", Some("/usr/local/bin/dump")),
            ("Do this:\n```sh\nmake\n```", Some("sh")),
            ("Remind me to go for a run.", None),
            ("Sum up the news on Node.js from https://example.org/feed.js.", None),
            ("Read `notes.md` and /srv/todo.", None),
        ] {
            assert_eq!(command_in(prompt), command, "{prompt}");
        }
    }
}
