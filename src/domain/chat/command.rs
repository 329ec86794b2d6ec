//! Parses chat commands such as `/status`.

use crate::{
    calendar::TimeDelta,
    domain::{
        agent::approval::Response,
        base::id::{ApprovalId, MessageId},
        goal::GoalCommand,
        run::resolution::Resolution,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub enum ChatCommand {
    Report(Report),
    Action(Action),
}

/// A command that only reads.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Help,
    Status,
    Tasks,
    /// Lists the jobs whose name contains this text.
    Jobs(String),
    Why(Option<String>),
    Logs(Option<String>),
    Usage,
}

/// A command that is carried out in the transaction which admits its message.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Goal(GoalCommand),
    New,
    Stop,
    /// Allows or denies a call, or answers a question.
    Respond(Option<ApprovalId>, Response),
    Owner(OwnerAction),
}

/// An action that only the gateway's owner may take.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerAction {
    Run(String),
    PauseJob(String),
    ResumeJob(String),
    PauseAll(Option<TimeDelta>),
    ResumeAll,
    /// Lists what waits for the owner's decision.
    ListOpen,
    /// Resolves a lost run, which is named by its id or its job.
    ResolveRun(String, Resolution),
    ResolveMessage(MessageId, MessageOutcome),
    /// Chooses the chat's model, or shows it.
    Model(Option<String>),
    Think(Option<String>),
    /// The arguments made no sense, so the reply is this explanation of them.
    Explain(&'static str),
}

/// What the owner says about a message that was not delivered for certain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageOutcome {
    Arrived,
    Retry,
    Dismiss,
}

const RUN_USAGE: &str = "Name one job, as in `/run backup`. `/jobs` lists them.";
const PAUSE_USAGE: &str = "Write `/pause JOB`, `/pause all`, or `/pause all 2h`. `/jobs` lists the jobs.";
const RESUME_USAGE: &str = "Write `/resume JOB` or `/resume all`. For a goal, write `/goal resume`.";
const RESOLVE_USAGE: &str = "After a lost run's id or job, write `happened`, `not-happened` or `abandon`. After a \
    message's id, write `arrived`, `retry` or `dismiss`. `/resolve` alone lists what is open.";

impl Report {
    pub fn is_for_owner(&self) -> bool {
        !matches!(self, Self::Help | Self::Status | Self::Tasks)
    }
}

impl ChatCommand {
    /// Parses a chat command. A command that takes no arguments must be alone in its message. A suffix of `@name` is
    /// ignored, because Telegram adds the bot's name to commands in a group.
    pub fn parse(text: &str) -> Option<Self> {
        let (word, rest) = first_word(text.trim().strip_prefix(['/', '!'])?);
        let name = word.split('@').next()?.to_lowercase();
        parse_report(&name, rest).map(Self::Report).or_else(|| parse_action(&name, rest).map(Self::Action))
    }
}

fn parse_report(name: &str, rest: &str) -> Option<Report> {
    let subject = || (!rest.is_empty()).then(|| unquoted(rest).to_owned());
    Some(match (name, rest) {
        ("help" | "start", "") => Report::Help,
        ("status", "") => Report::Status,
        ("tasks", "") => Report::Tasks,
        ("usage", "") => Report::Usage,
        ("jobs", _) => Report::Jobs(rest.to_owned()),
        ("why", _) => Report::Why(subject()),
        ("logs", _) => Report::Logs(subject()),
        _ => return None,
    })
}

fn parse_action(name: &str, rest: &str) -> Option<Action> {
    let (id, after_id) = first_word(rest).0.parse().map_or((None, rest), |id| (Some(id), first_word(rest).1));
    Some(match (name, after_id) {
        ("goal", _) => Action::Goal(GoalCommand::parse(rest)),
        ("new" | "reset", _) if rest.is_empty() => Action::New,
        ("stop", _) if rest.is_empty() => Action::Stop,
        ("allow", "") => Action::Respond(id, Response::Allow),
        ("deny", "") => Action::Respond(id, Response::Deny),
        ("answer", answer) => Action::Respond(id, Response::Answer(answer.to_owned())),
        _ => Action::Owner(parse_owner_action(name, &rest.split_whitespace().map(unquoted).collect::<Vec<_>>())?),
    })
}

fn parse_owner_action(name: &str, words: &[&str]) -> Option<OwnerAction> {
    let is_all = |word: &str| word.eq_ignore_ascii_case("all");
    let choice = || (!words.is_empty()).then(|| words.join(" "));
    Some(match (name, words) {
        ("run", [job]) => OwnerAction::Run((*job).to_owned()),
        ("run", _) => OwnerAction::Explain(RUN_USAGE),
        ("pause", []) => OwnerAction::PauseAll(None),
        ("pause", [all]) if is_all(all) => OwnerAction::PauseAll(None),
        ("pause", [all, length])
            if is_all(all)
                && let Ok(length) = length.parse() =>
        {
            OwnerAction::PauseAll(Some(length))
        }
        ("pause", [job]) => OwnerAction::PauseJob((*job).to_owned()),
        ("pause", _) => OwnerAction::Explain(PAUSE_USAGE),
        ("resume", []) => OwnerAction::ResumeAll,
        ("resume", [all]) if is_all(all) => OwnerAction::ResumeAll,
        ("resume", [job]) => OwnerAction::ResumeJob((*job).to_owned()),
        ("resume", _) => OwnerAction::Explain(RESUME_USAGE),
        ("resolve", []) => OwnerAction::ListOpen,
        ("resolve", [subject, outcome @ ..]) => parse_resolution(subject, &outcome.join("-")),
        ("model", _) => OwnerAction::Model(choice()),
        ("think", _) => OwnerAction::Think(choice()),
        _ => return None,
    })
}

/// The outcome may be written as the flag of `tend resolve`, whose two hyphens a phone turns into a dash.
fn parse_resolution(subject: &str, outcome: &str) -> OwnerAction {
    let outcome = outcome.trim_start_matches(['-', '–', '—']).to_lowercase().replace('_', "-");
    let run = |resolution| OwnerAction::ResolveRun(subject.to_owned(), resolution);
    match (subject.parse(), outcome.as_str()) {
        (Ok(id), "arrived" | "confirm" | "happened") => OwnerAction::ResolveMessage(id, MessageOutcome::Arrived),
        (Ok(id), "retry" | "not-happened") => OwnerAction::ResolveMessage(id, MessageOutcome::Retry),
        (Ok(id), "dismiss" | "abandon") => OwnerAction::ResolveMessage(id, MessageOutcome::Dismiss),
        (_, "happened") => run(Resolution::Happened),
        (_, "not-happened") => run(Resolution::NotHappened),
        (_, "abandon") => run(Resolution::Abandoned),
        _ => OwnerAction::Explain(RESOLVE_USAGE),
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// Removes the quotes that come with a name when it is copied from a notice.
fn unquoted(name: &str) -> &str {
    name.trim_matches(['"', '`', '\'', '“', '”'])
}

#[cfg(test)]
mod tests {
    use super::{OwnerAction::*, *};
    use crate::domain::chat::menu::MENU;

    #[test]
    fn every_command_of_the_menu_is_understood_and_is_the_owners_if_the_menu_says_so() {
        for entry in MENU {
            let is_for_owner = match ChatCommand::parse(&format!("/{}@TendBot", entry.name)).unwrap() {
                ChatCommand::Report(report) => report.is_for_owner(),
                ChatCommand::Action(action) => matches!(action, Action::Owner(_)),
            };
            assert_eq!(is_for_owner, entry.is_for_owner, "{}", entry.name);
        }
    }

    #[test]
    fn the_owners_actions_are_read_as_a_phone_writes_them() {
        let lost = |resolution| ResolveRun("run_1".to_owned(), resolution);
        for (text, expected) in [
            ("/Run  “backup” ", Run("backup".to_owned())),
            ("/run the backup", Explain(RUN_USAGE)),
            ("!pause", PauseAll(None)),
            ("/pause All 2h", PauseAll(Some(TimeDelta::hours(2)))),
            ("/pause backup", PauseJob("backup".to_owned())),
            ("/pause backup 2h", Explain(PAUSE_USAGE)),
            ("/resume all", ResumeAll),
            ("/resolve run_1 —happened", lost(Resolution::Happened)),
            ("/resolve run_1 Not happened", lost(Resolution::NotHappened)),
            ("/resolve run_1 --abandon", lost(Resolution::Abandoned)),
            ("/resolve run_1", Explain(RESOLVE_USAGE)),
            ("/resolve run_1 retry", Explain(RESOLVE_USAGE)),
            ("/resolve msg_1 arrived", ResolveMessage("msg_1".parse().unwrap(), MessageOutcome::Arrived)),
        ] {
            assert_eq!(ChatCommand::parse(text), Some(ChatCommand::Action(Action::Owner(expected))), "{text}");
        }
    }

    #[test]
    fn a_sentence_that_only_begins_like_a_command_is_for_the_agent() {
        for text in ["/stop the backup", "/allow me to explain", "/etc/hosts is odd", "!", "run backup"] {
            assert_eq!(ChatCommand::parse(text), None, "{text}");
        }
    }
}
