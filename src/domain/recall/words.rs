//! Decides which words find a passage, and which terms a query looks for. The index then stems both, and ignores their
//! case and their accents.

use std::sync::LazyLock;

use chrono::{Month, NaiveDate};
use regex::{Captures, Regex};
use unicode_segmentation::UnicodeSegmentation;

use super::{Document, Passage, Source};
use crate::calendar::Zone;

/// Limits the work of one search, whatever is pasted as its query.
const MAX_TERMS: usize = 48;
/// A label such as `Alice:` or `- **Dentist:**` ends within this many bytes of its passage's start.
const MAX_LABEL_BYTES: usize = 48;
/// The English words that only shape a question. The like of other languages count for little, because they are common.
const STOP_WORDS: &str = "a about after again all also am an and any are as at be because been before being both but \
    by can could d did do does doing during each for from had has have having he her here hers him his how i if in \
    into is it its just ll m me more most my no nor not of on or other our out over re s she should so some such t \
    than that the their them then there these they this those through to too up us ve very was we were what when \
    where which while who whom whose why will with would you your";
const DATE_IN_WORDS: &str = "%-d %B %Y";
static ISO_DATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9]{4}-[01][0-9]-[0-3][0-9]").expect("the pattern is valid"));

/// What a query looks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    /// One word, or several that must follow each other.
    pub phrase: String,
    /// Whether the term matches only a passage that is labelled with the word, or begins with it.
    pub is_subject: bool,
}

/// Returns the words of `text` with their offsets. Each character of a script without spaces counts as a word.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.unicode_word_indices()
}

/// Respells the text where the index alone would miss a match: letters that are not a plain one with an accent, the
/// commas in `1,250`, and Korean, which joins particles to its words and is therefore searched by syllable.
fn respell(text: &str) -> String {
    let mut spelt = String::with_capacity(text.len());
    for (index, letter) in text.char_indices() {
        let digits_after = || text[index + 1..].bytes().take_while(u8::is_ascii_digit).count();
        match letter {
            'ß' | 'ẞ' => spelt.push_str("ss"),
            'æ' | 'Æ' => spelt.push_str("ae"),
            'œ' | 'Œ' => spelt.push_str("oe"),
            'ø' | 'Ø' => spelt.push('o'),
            'ł' | 'Ł' => spelt.push('l'),
            'đ' | 'Đ' => spelt.push('d'),
            'ı' => spelt.push('i'),
            '가'..='힣' => spelt.extend([letter, '/']),
            ',' if spelt.ends_with(|c: char| c.is_ascii_digit()) && digits_after() == 3 => {}
            _ => spelt.push(letter),
        }
    }
    spelt
}

/// Returns the phrase by which the index knows a day that two words name, as in `5 November` or `Nov 5th`.
fn day_phrase(one: &str, other: &str) -> Option<String> {
    let day = |word: &str| word.trim_end_matches(char::is_alphabetic).parse().ok().filter(|day: &u8| *day <= 31);
    let (day, month): (_, Month) = day(one).zip(other.parse().ok()).or_else(|| day(other).zip(one.parse().ok()))?;
    Some(format!("{day} {}", month.name().to_lowercase()))
}

/// Returns the word that stands in the index for the subject `word`.
fn subject(word: &str) -> String {
    format!("0{word}")
}

/// Returns the words that a passage is found by: its own, those of its heading, and its subject.
pub fn of_passage(Passage { text, heading, .. }: &Passage) -> String {
    let (text, heading) = (&respell(text), &respell(heading));
    let body = text.lines().find(|line| !line.starts_with('#')).unwrap_or(text);
    let subjects: Vec<_> = match body.replace('*', "").split_once(": ") {
        Some((label, _)) if label.len() <= MAX_LABEL_BYTES => words(label).map(|(_, word)| subject(word)).collect(),
        _ => words(body).take(1).map(|(_, word)| subject(word)).collect(),
    };
    let own = words(text).chain(words(heading)).map(|(_, word)| word);
    own.chain(subjects.iter().map(String::as_str)).collect::<Vec<_>>().join(" ")
}

/// Returns the words that find every passage of a document: its date, and the name of its file or its job.
pub fn of_document(Document { source, at, .. }: &Document, zone: &Zone) -> String {
    let name = match source {
        Source::Note { path, .. } => path.rsplit('/').next().and_then(|name| name.split('.').next()),
        Source::Result { job, .. } => job.as_deref(),
        Source::Turn { .. } => None,
    };
    // The date in a daily note's name would match every number up to 12 as well.
    let name = name.unwrap_or_default().trim_start_matches(|c: char| c.is_ascii_digit() || c == '-');
    let name = respell(name);
    let name: Vec<_> = words(&name).map(|(_, word)| word).collect();
    format!("{} {}", zone.wall_clock(*at).format(DATE_IN_WORDS), name.join(" "))
}

/// Returns the terms of a query. Nothing in a query is syntax, so any text has some terms or none.
pub fn of_query(query: &str) -> Vec<Term> {
    let query = respell(query).to_lowercase().replace(['\'', '’'], " ");
    // A date such as `2026-11-05` is looked for whole, since each of its numbers is in many other dates too.
    let mut terms = Vec::new();
    let query = ISO_DATE.replace_all(&query, |found: &Captures| {
        let in_words = found[0].parse().ok().map(|date: NaiveDate| date.format(DATE_IN_WORDS).to_string());
        let phrases = in_words.into_iter().chain([found[0].to_owned()]).take(MAX_TERMS.saturating_sub(terms.len()));
        terms.extend(phrases.map(|phrase| Term { phrase, is_subject: false }));
        " "
    });
    let all: Vec<_> = words(&query).collect();
    let is_stop_word = |word: &str| STOP_WORDS.split(' ').any(|stop| stop == word);
    let has_other_words = !terms.is_empty() || all.iter().any(|(_, word)| !is_stop_word(word));
    for (index, &(start, word)) in all.iter().enumerate() {
        // Words with no space between them, as in `INV-42` or in Chinese, count for more where they stand together.
        let following = all.get(index + 1);
        let joined = following.filter(|(next, _)| !query[start..*next].contains(char::is_whitespace));
        let counts = !has_other_words || !is_stop_word(word);
        let found = [
            counts.then(|| Term { phrase: word.to_owned(), is_subject: false }),
            counts.then(|| Term { phrase: subject(word), is_subject: true }),
            joined.map(|(_, next)| Term { phrase: format!("{word} {next}"), is_subject: false }),
            following.and_then(|(_, next)| day_phrase(word, next)).map(|phrase| Term { phrase, is_subject: false }),
        ];
        for term in found.into_iter().flatten() {
            terms.extend((!terms.contains(&term)).then_some(term));
        }
        if terms.len() >= MAX_TERMS {
            break;
        }
    }
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_looks_for_the_words_that_matter() {
        for (query, expected) in [
            ("When is Alice's birthday?", "alice|birthday"),
            ("to be or not to be", "to|be|or|not"),
            ("INV-42 inv", "inv|inv 42|42"),
            ("\"rent\" AND NEAR( text:*", "rent|near|text"),
            ("牙医", "牙|牙 医|医"),
            ("서울", "서|서 울|울"),
            ("Straße Łódź €1,250.50 1,5", "strasse|lódź|1250.50|1,5"),
            ("rain on 2026-11-05", "5 November 2026|2026-11-05|rain"),
            ("on Dec 12th", "dec|12 december|12th"),
            ("?! 🙂", ""),
        ] {
            let terms = of_query(query).into_iter().filter(|term| !term.is_subject);
            assert_eq!(terms.map(|term| term.phrase).collect::<Vec<_>>().join("|"), expected);
        }
        assert!(of_query(&(0..10_000).map(|number| format!("{number}-")).collect::<String>()).len() < MAX_TERMS + 4);
    }

    #[test]
    fn a_passages_subject_is_its_label_or_its_first_word() {
        for (text, expected) in [
            ("Alice: hello", "Alice hello 0Alice"),
            ("- **Dr Lee:** teeth", "Dr Lee teeth 0Dr 0Lee"),
            ("# Car\nTyres at 10:30", "Car Tyres at 10 30 0Tyres"),
        ] {
            let passage = Passage { text: text.to_owned(), heading: String::new(), speaker: None, is_exposed: false };
            assert_eq!(of_passage(&passage), expected);
        }
    }
}
