//! The quiet protocol, which decides whether the final answer of an unattended turn is worth sending.

use serde::{Deserialize, Serialize};

use crate::domain::base::string_enum;

/// The tokens that mean "nothing to report". Heartbeats are told to use the first and jobs the second. Both are
/// accepted everywhere, because a model sees both in a shared session.
const TOKENS: [&str; 2] = ["HEARTBEAT_OK", "NO_REPLY"];
/// The quotes and formatting that a model may put around a token.
const MARKUP: [&str; 20] = [
    "'",
    "“",
    "”",
    "*",
    "_",
    "`",
    "~",
    "\"",
    "<b>",
    "</b>",
    "<i>",
    "</i>",
    "<em>",
    "</em>",
    "<strong>",
    "</strong>",
    "<code>",
    "</code>",
    "<p>",
    "</p>",
];

string_enum! {
    #[derive(Default)]
    pub enum QuietMode {
        #[default]
        Token = "token",
        /// Only a call of `heartbeat_respond` sends an alert. The text of the answer never does.
        Structured = "structured",
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct QuietPolicy {
    pub mode: QuietMode,
    /// The longest remark that may come with the token and still be suppressed.
    pub ack_max_chars: usize,
}

impl QuietPolicy {
    /// Returns the part of `answer` to send, or `None` if nothing should be sent.
    pub fn text_to_send(self, answer: &str) -> Option<&str> {
        let answer = answer.trim();
        match strip_quiet_token(answer) {
            _ if self.mode == QuietMode::Structured || is_spaced_token(answer) => None,
            Some(remark) if remark.chars().count() <= self.ack_max_chars => None,
            Some(remark) => remark.contains(char::is_alphanumeric).then_some(remark),
            None => Some(answer),
        }
    }
}

/// Returns the answer without its quiet token, or `None` if there is no token at either end.
pub fn strip_quiet_token(answer: &str) -> Option<&str> {
    let after_opening = without_opening_token(answer.trim());
    without_closing_token(after_opening.unwrap_or(answer.trim())).or(after_opening)
}

/// Returns each token in its plain form and with the underscore escaped for Markdown, as some models write it. Callers
/// compare without regard to case.
fn token_spellings() -> impl Iterator<Item = String> {
    TOKENS.into_iter().flat_map(|token| [token.to_owned(), token.replace('_', "\\_")])
}

/// Returns whether the whole text is a token written with a space instead of the underscore. "NO REPLY" must be in
/// capitals, because "No reply." could be a real alert.
fn is_spaced_token(text: &str) -> bool {
    let words = text.trim_matches(|c: char| !c.is_alphanumeric());
    words == "NO REPLY" || words.eq_ignore_ascii_case("heartbeat ok")
}

fn without_opening_token(text: &str) -> Option<&str> {
    let text = strip_markup(text, &[" ", "\n", "#", ">", "[", "(", "<"], |text, mark| text.strip_prefix(mark));
    let starts_with = |token: &String| text.get(..token.len()).is_some_and(|start| start.eq_ignore_ascii_case(token));
    let (token, rest) = text.split_at(token_spellings().find(starts_with)?.len());
    // The match may be only the start of a longer name, or of an address such as NO_REPLY@example.org.
    let is_whole_word = !rest.trim_start_matches(['_', '@', '-']).starts_with(char::is_alphanumeric);
    let rest = strip_markup(rest, &["]", ")", "/>", ">"], |text, mark| text.strip_prefix(mark));
    let is_sentence =
        matches!(rest, "" | "." | "!") || ["\n", ".\n", ". ", "! "].iter().any(|end| rest.starts_with(end));
    let rest = strip_markup(rest, &[".", "!", ":", ","], |text, mark| text.strip_prefix(mark));
    (is_whole_word && (is_in_capitals(token) || is_sentence)).then(|| rest.trim())
}

/// Returns whether the token has no lower-case letter. A lower-case token may be a word in a real alert, as in
/// "heartbeat_ok: false", so it counts only if it is a whole sentence.
fn is_in_capitals(token: &str) -> bool {
    !token.contains(char::is_lowercase)
}

fn without_closing_token(text: &str) -> Option<&str> {
    let bare = strip_markup(text, &[" ", "\n", ".", "!", "]", ")", "/>", ">"], |text, mark| text.strip_suffix(mark));
    let start_of = |token: String| {
        let start = bare.len().checked_sub(token.len())?;
        bare.get(start..)?.eq_ignore_ascii_case(&token).then_some(start)
    };
    let (rest, token) = bare.split_at(token_spellings().find_map(start_of)?);
    let is_whole_word = !rest.trim_end_matches('_').ends_with(char::is_alphanumeric);
    let rest = strip_markup(rest, &["[", "(", "<"], |text, mark| text.strip_suffix(mark));
    let before = rest.trim_end_matches(' ');
    let is_sentence = before.is_empty() || before.ends_with('\n') || before != rest && before.ends_with(['.', '!']);
    (is_whole_word && (is_in_capitals(token) || is_sentence)).then(|| rest.trim())
}

/// Repeatedly strips markup and the strings in `also` from one end of `text`. `strip` determines which end.
fn strip_markup<'a>(mut text: &'a str, also: &[&str], strip: impl Fn(&'a str, &str) -> Option<&'a str>) -> &'a str {
    while let Some(rest) = MARKUP.iter().chain(also).find_map(|mark| strip(text, mark)) {
        text = rest;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEARTBEAT: QuietPolicy = QuietPolicy { mode: QuietMode::Token, ack_max_chars: 300 };

    #[test]
    fn the_token_at_either_end_is_silence_whatever_its_markup() {
        for answer in [
            "HEARTBEAT_OK",
            " **HEARTBEAT_OK** \n",
            "All fine. _HEARTBEAT_OK_.",
            "<b>HEARTBEAT_OK</b>: nothing new",
            "```\nNO_REPLY\n```",
            "## HEARTBEAT_OK",
            "heartbeat_ok",
            "All fine. No_Reply",
            "NO\\_REPLY",
            "[NO_REPLY]",
            "<no_reply/>",
            "'NO_REPLY'",
            "**Heartbeat OK.**",
        ] {
            assert_eq!(HEARTBEAT.text_to_send(answer), None, "{answer:?}");
        }
    }

    #[test]
    fn elsewhere_the_token_means_nothing() {
        for answer in [
            "I would say HEARTBEAT_OK but the disk is full",
            "HEARTBEAT_OKAY",
            "set MY_NO_REPLY",
            "NO_REPLY_2",
            "no_reply@bank.example wrote",
            "A mail from no_reply",
            "No reply.",
            "heartbeat_ok: false on db-2",
            "Your card was charged. Sender: no_reply",
            "no_reply.example.com is down",
        ] {
            assert_eq!(HEARTBEAT.text_to_send(answer), Some(answer));
        }
    }

    #[test]
    fn a_long_remark_is_sent_without_the_token() {
        let (short, long) = ("é".repeat(300), format!("*{}*", "é".repeat(299)));
        assert_eq!(HEARTBEAT.text_to_send(&format!("HEARTBEAT_OK {short}")), None);
        assert_eq!(HEARTBEAT.text_to_send(&format!("**HEARTBEAT_OK** {long}\n`HEARTBEAT_OK`")), Some(&*long));
    }

    #[test]
    fn for_a_job_any_words_beside_the_token_are_sent() {
        for (answer, alert) in [
            ("Your train is cancelled. NO_REPLY", Some("Your train is cancelled.")),
            ("NO_REPLY: the disk is full", Some("the disk is full")),
            ("**NO_REPLY**.", None),
            ("NO_REPLY ✅", None),
        ] {
            assert_eq!(QuietPolicy::default().text_to_send(answer), alert);
        }
    }

    #[test]
    fn in_structured_mode_text_never_alerts() {
        assert_eq!(
            QuietPolicy { mode: QuietMode::Structured, ..QuietPolicy::default() }.text_to_send("The disk is full!"),
            None
        );
    }
}
