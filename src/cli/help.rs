//! Groups the commands in `tend --help` by purpose. Clap has no headings for subcommands, so the list is built here.

use std::ffi::OsString;

use clap::{Command, CommandFactory, Error, error::ErrorKind};

use super::Cli;

pub const MAX_WIDTH: usize = 110;

const GROUPS: [(&str, &[&str]); 8] = [
    ("Getting started", &["init", "serve", "status", "dashboard", "help"]),
    ("Jobs and runs", &["jobs", "run", "tasks", "resolve", "plan", "next"]),
    ("Agents and goals", &["chat", "goals", "heartbeat", "sessions", "recall", "approvals", "usage"]),
    ("Messages", &["send", "inbox", "outbox", "channels"]),
    ("Troubleshooting", &["why", "doctor", "logs"]),
    ("Running the gateway", &["pause", "resume", "reload", "restart", "stop", "config", "service"]),
    ("Data", &["backup", "restore", "move", "import"]),
    ("Integration", &["mcp", "gmail", "completions", "man"]),
];

/// Returns the grouped help if `error` is clap's way of showing help, and any other error as it is. The arguments are
/// parsed a second time for this, so that a command which shows no help does not pay for building the list.
pub fn with_groups(error: Error, words: impl IntoIterator<Item = OsString>) -> Error {
    if !matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand) {
        return error;
    }
    // Hiding the commands keeps clap's own list of them out of `{all-args}`.
    let grouped = Cli::command().help_template(template()).mut_subcommands(|command| command.hide(true));
    grouped.try_get_matches_from(words).err().filter(|help| help.kind() == error.kind()).unwrap_or(error)
}

fn template() -> String {
    let mut tend = Cli::command();
    // Rendering the usage also makes clap add its `help` command.
    let usage = tend.render_usage();
    let style = tend.get_styles().get_header();
    let groups = GROUPS.map(|(heading, names)| {
        let commands = names.iter().filter_map(|name| tend.find_subcommand(name).cloned());
        let list = Command::new("group")
            .subcommands(commands.enumerate().map(|(index, command)| command.display_order(index)))
            .disable_help_subcommand(true)
            .max_term_width(MAX_WIDTH)
            .help_template("{subcommands}")
            .render_help();
        format!("{style}{heading}:{style:#}\n{}\n", list.ansi())
    });
    format!("{{about-with-newline}}\n{}\n\n{}{{all-args}}", usage.ansi(), groups.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_exactly_one_group() {
        let tend = Cli::command();
        let mut commands: Vec<_> = tend.get_subcommands().map(Command::get_name).chain(["help"]).collect();
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, commands);
    }

    #[test]
    fn only_the_top_level_help_is_grouped() {
        for (line, is_grouped) in [
            ("tend --help", true),
            ("tend -h", true),
            ("tend help", true),
            ("tend jobs -h", false),
            ("tend help jobs", false),
        ] {
            let words = || line.split(' ').map(OsString::from);
            let help = with_groups(Cli::command().try_get_matches_from(words()).unwrap_err(), words()).to_string();
            assert_eq!(help.contains("\nJobs and runs:\n  jobs "), is_grouped, "{help}");
            assert_eq!(help.contains("\nCommands:\n"), !is_grouped, "{help}");
        }
    }
}
