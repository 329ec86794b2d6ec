//! The tags in which open models write their reasoning and their calls, and which some servers leave in the text.

/// Each with the tag that ends it.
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

/// The answer alone. Where a server's template opens the reasoning for the model, only its closing tag is in the text.
pub fn without_reasoning(text: &str) -> String {
    let tags = || REASONING_TAGS.iter().flat_map(|&(opening, closing)| [opening, closing]);
    let (mut answer, mut rest) = (String::new(), text);
    while let Some((before, tag, after)) = split_at_a_tag(rest, tags) {
        rest = match REASONING_TAGS.iter().find(|(opening, _)| *opening == tag) {
            Some((_, closing)) => {
                answer += before;
                after.split_once(closing).map_or("", |(_reasoning, after)| after).trim_start()
            }
            None if rest.len() == text.len() => after,
            None => {
                answer += before;
                after
            }
        };
    }
    (answer + rest).trim().to_owned()
}

/// The text before the first call that is written as markup, and all from that call on.
pub fn split_at_a_call(text: &str) -> Option<(&str, &str)> {
    split_at_a_tag(text, || CALL_TAGS.into_iter()).map(|(before, ..)| text.split_at(before.len()))
}

/// Passes over the tags that the text only speaks of: those in code, and those in the middle of a sentence.
fn split_at_a_tag<Tags: Iterator<Item = &'static str>>(
    text: &str,
    tags: impl Fn() -> Tags,
) -> Option<(&str, &'static str, &str)> {
    let mut is_in_code = false;
    text.char_indices().find_map(|(place, c)| {
        is_in_code ^= c == '`';
        let (before, rest) = text.split_at(place);
        let tag = (!is_in_code && TAG_STARTS.contains(&c)).then(|| tags().find(|tag| rest.starts_with(tag)))??;
        let after = &rest[tag.len()..];
        let sentence_goes_on = after.starts_with(['.', ',', ')', '"', '\''])
            || after.strip_prefix(' ').is_some_and(|word| word.starts_with(char::is_lowercase));
        let is_mentioned = before.ends_with([' ', '(', '"', '\'']) && (sentence_goes_on || after.is_empty());
        (!is_mentioned).then_some((before, tag, after))
    })
}

/// Chooses what is shown of a reply while it streams: its text, but nothing inside the tags.
#[derive(Default)]
pub struct Preview {
    /// How much of the text has been shown or passed over.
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
    /// `text` is all of the reply so far. Returns what is newly to be shown.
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
            ("<think>It never ends", ""),
        ] {
            assert_eq!(without_reasoning(text), answer);
        }
        for text in ["It ends with `</think>`", "Strip the </think> tag.", "Look for <think>, then stop.", "a <b> [c]"]
        {
            assert_eq!(without_reasoning(text), text);
        }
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
