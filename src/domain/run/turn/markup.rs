//! Handles the tags in which open-weight models write their reasoning and tool calls. Some servers leave these tags in
//! the reply's text.

/// The pairs of tags that open and close reasoning.
const REASONING_TAGS: [(&str, &str); 8] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
];
const CALL_TAGS: [&str; 9] = [
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<minimax:tool_call>",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_calls_section_begin|>",
    "<｜tool▁calls▁begin｜>",
    "<｜DSML｜",
];
/// Every tag starts with one of these.
const TAG_STARTS: [char; 3] = ['<', '[', '◁'];

/// Returns whether the name may be that of an open-weight model, whose server may leave markup in the text. The text of
/// any other model is taken literally, so that none of it is lost and a call that it quotes is never executed.
pub fn may_be_open_weight(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains("oss") || !["claude", "gemini", "gpt-", "grok"].iter().any(|closed| name.contains(closed))
}

/// Returns `text` without its reasoning. Any model may begin with reasoning in tags. An open-weight model may also
/// reason in the middle of its answer, or write only the closing tag if its server's template wrote the opening one.
pub fn without_reasoning(text: &str, is_open: bool) -> String {
    let mut rest = text.trim();
    while let Some((_, closing)) = REASONING_TAGS.iter().find(|(opening, _)| rest.starts_with(opening)) {
        rest = rest.split_once(closing).map_or("", |(_reasoning, after)| after).trim_start();
    }
    if !is_open {
        return rest.to_owned();
    }
    // From here on only the "think" tags count, because an answer in XML may use the other names for its own elements.
    let pairs = || REASONING_TAGS.iter().filter(|(opening, _)| opening.to_lowercase().contains("think"));
    let tags: Vec<_> = pairs().flat_map(|&(opening, closing)| [opening, closing]).collect();
    let (mut answer, mut is_at_start) = (String::new(), rest.len() == text.trim().len());
    while let Some((before, tag, after)) = split_at_tag(rest, &tags) {
        rest = match pairs().find(|(opening, _)| *opening == tag) {
            None if is_at_start => after,
            Some((_, closing)) if let Some((_reasoning, after)) = after.split_once(closing) => {
                answer += before;
                after.trim_start()
            }
            _ => break,
        };
        is_at_start = false;
    }
    (answer + rest).trim().to_owned()
}

/// Splits `text` where the first tool call that is written as markup begins.
pub fn split_at_call(text: &str) -> Option<(&str, &str)> {
    split_at_tag(text, &CALL_TAGS).map(|(before, ..)| text.split_at(before.len()))
}

/// Returns the text before the first of `tags`, that tag, and the text after it. Tags in code or in the middle of a
/// sentence are skipped, because the text only mentions them.
fn split_at_tag<'a>(text: &'a str, tags: &[&'static str]) -> Option<(&'a str, &'static str, &'a str)> {
    let (mut is_in_fence, mut is_in_backticks) = (false, false);
    text.char_indices().find_map(|(place, c)| {
        let (before, rest) = text.split_at(place);
        match c {
            '`' if rest.starts_with("```") && !before.ends_with('`') => is_in_fence = !is_in_fence,
            '`' => is_in_backticks = !is_in_backticks,
            '\n' => is_in_backticks = false,
            _ => {}
        }
        let may_be_tag = !is_in_fence && !is_in_backticks && TAG_STARTS.contains(&c);
        let tag = may_be_tag.then(|| tags.iter().find(|tag| rest.starts_with(**tag)))??;
        let after = &rest[tag.len()..];
        (!is_only_mentioned(before, tag, after)).then_some((before, *tag, after))
    })
}

fn is_only_mentioned(before: &str, tag: &str, after: &str) -> bool {
    let opens_call =
        CALL_TAGS.contains(&tag) && (tag.ends_with('=') || after.trim_start().starts_with(['{', '[', '<']));
    let follows_sentence = [". ", "! ", "? ", ".\" ", "  "].iter().any(|end| before.ends_with(end));
    let sentence_goes_on = after.strip_prefix(' ').is_some_and(|word| word.starts_with(char::is_lowercase));
    !opens_call && before.ends_with([' ', '(', '"', '\'']) && (sentence_goes_on || !follows_sentence)
}

/// Filters a reply while it streams, so that its text is shown without reasoning or tool-call markup.
#[derive(Default)]
pub struct Preview {
    /// How many bytes of the text have been shown or skipped.
    seen: usize,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Answer,
    Reasoning {
        closing: &'static str,
    },
    Call,
}

impl Preview {
    /// Returns the next piece of text to show. `text` is the whole reply so far.
    pub fn advance(&mut self, text: &str) -> String {
        let mut shown = String::new();
        loop {
            let rest = &text[self.seen..];
            match self.state {
                State::Call => return shown,
                State::Reasoning { closing } => {
                    let Some(place) = rest.find(closing) else {
                        self.seen += rest.floor_char_boundary(rest.len().saturating_sub(closing.len()));
                        return shown;
                    };
                    self.seen += place + closing.len();
                    self.state = State::Answer;
                }
                State::Answer => {
                    let (plain, rest) = rest.split_at(rest.find(TAG_STARTS).unwrap_or(rest.len()));
                    shown += plain;
                    self.seen += plain.len();
                    let openings = || REASONING_TAGS.iter().map(|(opening, _)| *opening).chain(CALL_TAGS);
                    if let Some(&(_, closing)) = REASONING_TAGS.iter().find(|(opening, _)| rest.starts_with(opening)) {
                        self.state = State::Reasoning { closing };
                    } else if CALL_TAGS.iter().any(|tag| rest.starts_with(tag)) {
                        self.state = State::Call;
                    } else if openings().any(|tag| tag.starts_with(rest)) {
                        // The text has ended, or it may be in the middle of a tag.
                        return shown;
                    } else {
                        let bracket = &rest[..rest.ceil_char_boundary(1)];
                        shown += bracket;
                        self.seen += bracket.len();
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_is_taken_out_and_a_tag_that_is_only_spoken_of_stays() {
        for (text, answer) in [
            ("<think>Hm.</think>\n\nFine.", "Fine."),
            (" <thinking>Is `it?</thinking><think></think>Fine.", "Fine."),
            ("The user asks. So:\n</think>\n\nFine.", "Fine."),
            ("So be it. </think> Fine.", "Fine."),
            ("One.\n<thinking>Hm.</thinking>\nTwo.", "One.\nTwo."),
            ("[THINK]Hm.[/THINK]Fine.", "Fine."),
            ("So I answer \"fine.\" </think> Fine.", "Fine."),
            ("<think>It never ends", ""),
            ("Is it `x?\n</think>Fine.", "Fine."),
        ] {
            assert_eq!(without_reasoning(text, true), answer);
        }
        for text in [
            "It ends with `</think>`",
            "The disk is full. The log has a stray </think> (harmless).",
            "1. Qwen now emits <think> XML tags.\n2. The disk is full.",
            "The disk is full. </think> shows up in the log.",
            "One.\n<think>\nThe disk is full.",
            "It wrote:\n```\nHm.\n</think>\n```",
            "<verdict>spam</verdict>\n<reasoning>The sender is forged.</reasoning>",
        ] {
            assert_eq!(without_reasoning(text, true), text);
        }
        assert_eq!(without_reasoning("<thinking>Hm.</thinking>One.\n</think>\nTwo.", false), "One.\n</think>\nTwo.");
    }

    #[test]
    fn a_preview_shows_the_same_wherever_the_stream_is_cut() {
        let text = "<think>Hm, é < 2.</think>It is <b>[é]</b>.\n<tool_call>{}</tool_call>";
        for step in 1..text.len() {
            let (mut preview, mut shown) = (Preview::default(), String::new());
            for end in (0..text.len()).step_by(step).chain([text.len()]) {
                shown += &preview.advance(&text[..text.floor_char_boundary(end)]);
            }
            assert_eq!(shown, "It is <b>[é]</b>.\n", "{step}");
        }
    }
}
