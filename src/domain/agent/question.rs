//! A question that a job puts to a person with the `ask` tool. It waits in the same way as a request for approval.

use serde::Deserialize;

use crate::domain::{
    base::{id::ApprovalId, text::start_of},
    message::button::Button,
};

/// These limits keep a question within one message on any channel.
const MAX_QUESTION_CHARS: usize = 1000;
const MAX_OPTIONS: usize = 10;
const MAX_OPTION_CHARS: usize = 200;
/// Slack allows a button's label 75 characters, and Discord 80.
const LABEL_CHARS: usize = 59;
const MAX_ANSWER_CHARS: usize = 8000;

/// The arguments of the `ask` tool.
#[derive(Debug, Deserialize)]
pub struct Question {
    question: String,
    options: Option<Vec<String>>,
}

impl Question {
    fn options(&self) -> &[String] {
        self.options.as_deref().unwrap_or_default()
    }

    pub fn check(&self) -> Result<(), String> {
        let fits = |text: &str, max_chars| !text.trim().is_empty() && text.chars().count() <= max_chars;
        if !fits(&self.question, MAX_QUESTION_CHARS) {
            Err(format!("`question` needs from 1 to {MAX_QUESTION_CHARS} characters"))
        } else if self.options().len() > MAX_OPTIONS || !self.options().iter().all(|it| fits(it, MAX_OPTION_CHARS)) {
            Err(format!("give up to {MAX_OPTIONS} `options`, each of 1 to {MAX_OPTION_CHARS} characters"))
        } else {
            Ok(())
        }
    }

    /// Returns the question, followed by its numbered options.
    pub fn text(&self) -> String {
        let options = self.options().iter().zip(1..).map(|(option, number)| format!("\n{number}. {option}"));
        format!("{}\n{}", self.question.trim(), options.collect::<String>()).trim_end().to_owned()
    }

    pub fn buttons(&self, id: &ApprovalId) -> Vec<Button> {
        let button = |(option, number): (&String, usize)| {
            Button::new(start_of(option.trim(), LABEL_CHARS), format!("/answer {id} #{number}"))
        };
        self.options().iter().zip(1..).map(button).collect()
    }

    /// Returns the answer that `given` stands for: an option, by its text or its number, or else the person's own words.
    /// The text comes first, because options may be numbers themselves. `#2` always means the second option.
    pub fn answer(&self, given: &str) -> Result<String, String> {
        let given = given.trim();
        if given.is_empty() || given.chars().count() > MAX_ANSWER_CHARS {
            return Err(format!("an answer has from 1 to {MAX_ANSWER_CHARS} characters"));
        }
        let numbered = |number: &str| self.options().get(number.parse::<usize>().ok()?.checked_sub(1)?);
        let by_text = || self.options().iter().find(|option| option.trim().to_lowercase() == given.to_lowercase());
        let option = given.strip_prefix('#').and_then(numbered).or_else(by_text).or_else(|| numbered(given));
        Ok(option.map_or(given, String::as_str).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn question(options: &[&str]) -> Question {
        Question { question: "How many?".to_owned(), options: Some(options.iter().map(|&it| it.to_owned()).collect()) }
    }

    #[test]
    fn an_answer_is_an_option_by_text_or_number_or_else_its_own_words() {
        for (given, expected) in
            [("#1", "2"), ("2", "2"), ("#2", "All"), ("all", "All"), ("1", "2"), ("7", "7"), ("#0", "#0")]
        {
            assert_eq!(question(&["2", "All"]).answer(given).as_deref(), Ok(expected), "{given}");
        }
        assert!(question(&[]).answer(" ").is_err());
    }

    #[test]
    fn the_options_are_limited_to_what_the_services_can_show() {
        for (options, is_accepted) in [(&["a"; 10][..], true), (&["a"; 11], false), (&[" "], false), (&[], true)] {
            assert_eq!(question(options).check().is_ok(), is_accepted, "{options:?}");
        }
    }
}
