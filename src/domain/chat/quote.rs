//! What follows from a message being a reply: the model is shown the earlier message, or the reply answers it.

use super::{
    Action, ChatCommand,
    OwnerAction::{PauseJob, ResolveRun, ResumeJob, Run},
    Quote, Report, Speaker,
};
use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        agent::approval::Response,
        base::{
            id::{ApprovalId, GoalId, RunId},
            session_key::SessionKey,
            text::truncate_middle,
            untrusted::{OWN_MESSAGE, wrap_untrusted},
        },
        goal::GoalCommand,
    },
};

/// Limits a quoted message, which stays in the session's history with the reply.
const MAX_QUOTE_BYTES: usize = 8 * 1024;

/// A message of Tend's that someone has replied to, as found through its receipt.
#[derive(Clone, Debug)]
pub struct RepliedMessage {
    pub text: String,
    pub at: Timestamp,
    pub job: Option<String>,
    pub run: Option<RunId>,
    /// Whether the run that wrote it had read outside text.
    pub has_outside_text: bool,
    pub asks: Option<Asking>,
}

/// What a message of Tend's asks of its reader.
#[derive(Clone, Debug)]
pub enum Asking {
    /// The request of a chat or a goal, or any request that is settled.
    Approval(ApprovalId),
    /// A job's request that is still open. Unlike a chat's, it is not denied by another message.
    JobApproval(ApprovalId),
    /// A job's question that has no answer yet.
    Question(ApprovalId),
    /// The question that a goal in this session is still waiting on.
    Goal(GoalId, SessionKey),
}

impl RepliedMessage {
    /// Returns the command that the reply `text` amounts to. A bare command is completed with what the message is about.
    pub fn command_in_reply(&self, text: &str, by: &Speaker, session: &SessionKey) -> Option<ChatCommand> {
        use ChatCommand::{Action as Act, Report as Ask};
        let subject = || self.run.as_ref().map(ToString::to_string).or_else(|| self.job.clone());
        let text = text.trim();
        let of_job = self.job.clone().filter(|_| !text.contains(char::is_whitespace));
        let about_job = of_job.and_then(|job| ChatCommand::parse(&format!("{text} {job}")));
        if let Some(Act(Action::Owner(Run(_) | PauseJob(_) | ResumeJob(_)))) = about_job {
            return about_job;
        }
        let of_run = self.run.as_ref().zip(text.split_once(' '));
        let about_run =
            of_run.and_then(|(run, (command, rest))| ChatCommand::parse(&format!("{command} {run} {rest}")));
        if let Some(Act(Action::Owner(ResolveRun(..)))) = about_run {
            return about_run;
        }
        Some(match (ChatCommand::parse(text), self.asks.clone()) {
            (Some(Ask(Report::Why(None))), _) => Ask(Report::Why(subject())),
            (Some(Ask(Report::Logs(None))), _) => Ask(Report::Logs(subject())),
            (
                Some(Act(Action::Respond(None, response))),
                Some(Asking::Approval(id) | Asking::JobApproval(id) | Asking::Question(id)),
            ) => Act(Action::Respond(Some(id), response)),
            (Some(command), _) => command,
            (None, Some(Asking::Approval(id) | Asking::JobApproval(id))) => {
                Act(Action::Respond(Some(id), decision_in(text)?))
            }
            (None, Some(Asking::Question(id))) if by.is_owner => {
                Act(Action::Respond(Some(id), Response::Answer(text.to_owned())))
            }
            (None, Some(Asking::Goal(id, its_session))) if by.is_owner || its_session == *session => {
                Act(Action::Goal(GoalCommand::Resume(Some(id), Some(text.to_owned()))))
            }
            (None, _) => return None,
        })
    }

    /// Returns what to say if the message waits for an answer, and a reply to it has given none.
    pub fn reminder(&self) -> Option<&'static str> {
        match self.asks.as_ref()? {
            Asking::Approval(_) => None,
            Asking::JobApproval(_) => Some("That request still waits. To decide it, reply to it with only yes or no."),
            Asking::Question(_) | Asking::Goal(..) => {
                Some("That does not answer the question. Reply to it with text alone.")
            }
        }
    }
}

/// Reads a plain yes or no. Anything longer could carry a condition, so it decides nothing.
fn decision_in(text: &str) -> Option<Response> {
    match text.trim_end_matches(['.', '!']).to_lowercase().as_str() {
        "yes" | "yes please" | "yes, please" | "ok" | "okay" | "👍" | "allow" => Some(Response::Allow),
        "no" | "no thanks" | "no, thanks" | "👎" | "deny" => Some(Response::Deny),
        _ => None,
    }
}

/// Describes the quoted message to the model. Its text is fenced unless the sender wrote it, so that the sites in it do
/// not count as named by the owner.
pub fn describe(quote: &Quote, replied: Option<&RepliedMessage>, zone: &Zone) -> String {
    let whole = truncate_middle(replied.map_or(&quote.text, |replied| &replied.text).trim(), MAX_QUOTE_BYTES);
    let text = match &quote.excerpt {
        Some(excerpt) => {
            format!("{whole}\n\n[The part that is quoted:]\n{}", truncate_middle(excerpt, MAX_QUOTE_BYTES))
        }
        None => whole,
    };
    match replied {
        Some(RepliedMessage { at, job, has_outside_text, .. }) => {
            let from = job.as_ref().map_or_else(|| "you".to_owned(), |job| format!("job {job}"));
            let source =
                if *has_outside_text { "a message that was written after reading outside text" } else { OWN_MESSAGE };
            format!("(In reply to this, sent by {from}, {}.)\n{}\n", zone.show(*at), wrap_untrusted(source, &text))
        }
        None if text.is_empty() => "(In reply to a message whose text you cannot see.)\n".to_owned(),
        None if quote.is_senders_own => format!("(In reply to the sender's own message:\n{text})\n"),
        None => format!("(In reply to this.)\n{}\n", wrap_untrusted("someone else's message", &text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        base::untrusted::{contains_outside_text, without_untrusted},
        fixtures::{NOW, OWNER_CHAT, guest_in, owner_in, session},
    };

    fn message(asks: Option<Asking>) -> RepliedMessage {
        let (text, job) = ("See example.org".to_owned(), Some("brief".to_owned()));
        RepliedMessage { text, at: NOW, job, run: "run_1".parse().ok(), has_outside_text: false, asks }
    }

    #[test]
    fn a_reply_answers_what_its_message_asks() {
        let (request, goal): (ApprovalId, GoalId) = ("apr_1".parse().unwrap(), "goal_1".parse().unwrap());
        let approval = || Some(Asking::Approval(request.clone()));
        let question = || Some(Asking::Question(request.clone()));
        let of_goal = || Some(Asking::Goal(goal.clone(), session("main/goal_1")));
        for (asks, by, text, same_as) in [
            (None, owner_in(OWNER_CHAT), "/why", Some("/why run_1")),
            (None, owner_in(OWNER_CHAT), "/resolve not happened", Some("/resolve run_1 not-happened")),
            (None, owner_in(OWNER_CHAT), "/resolve run_2 abandon", Some("/resolve run_2 abandon")),
            (None, owner_in(OWNER_CHAT), "/pause", Some("/pause brief")),
            (None, owner_in(OWNER_CHAT), "/pause all", Some("/pause all")),
            (None, owner_in(OWNER_CHAT), "/run", Some("/run brief")),
            (None, owner_in(OWNER_CHAT), "yes", None),
            (approval(), owner_in(OWNER_CHAT), "Yes.", Some("/allow apr_1")),
            (approval(), owner_in(OWNER_CHAT), "/deny", Some("/deny apr_1")),
            (approval(), owner_in(OWNER_CHAT), "yes, but only half", None),
            (question(), owner_in(OWNER_CHAT), "The blue one", Some("/answer apr_1 The blue one")),
            (question(), guest_in(OWNER_CHAT), "The blue one", None),
            (of_goal(), owner_in(OWNER_CHAT), "Use port 80", Some("/goal resume goal_1 Use port 80")),
            (of_goal(), owner_in(OWNER_CHAT), "/status", Some("/status")),
            (of_goal(), guest_in(OWNER_CHAT), "Use port 80", None),
        ] {
            let command = message(asks).command_in_reply(text, &by, &session("main/main"));
            assert_eq!(command, same_as.and_then(ChatCommand::parse), "{text}");
        }
    }

    #[test]
    fn only_the_senders_own_words_name_sites_and_only_outside_text_exposes_the_turn() {
        let quote = |is_senders_own| Quote { text: "See example.org".to_owned(), is_senders_own, ..Quote::default() };
        let exposed = RepliedMessage { has_outside_text: true, ..message(None) };
        for (quote, replied, names_site, is_exposed) in [
            (quote(true), None, true, false),
            (quote(false), None, false, true),
            (quote(false), Some(message(None)), false, false),
            (quote(false), Some(exposed), false, true),
        ] {
            let shown = describe(&quote, replied.as_ref(), &Zone::utc());
            assert!(shown.contains("example.org"));
            assert_eq!(without_untrusted(&shown).contains("example.org"), names_site, "{shown}");
            assert_eq!(contains_outside_text(&shown), is_exposed, "{shown}");
        }
    }
}
