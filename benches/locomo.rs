//! Measures how much of the evidence for LoCoMo's questions `tend recall` returns. The argument is the path of
//! `locomo10.json`, from <https://github.com/snap-research/locomo> (Maharana and others, 2024; CC BY-NC 4.0).

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDateTime;
use regex::Regex;
use support::*;

/// The other five are held out.
const CONVERSATIONS: usize = 5;
const TURNS_RETURNED: usize = 25;
/// The questions of category 5 have no answer.
const LAST_CATEGORY: u64 = 4;

/// A turn as `tend recall` returns it: its note and its text.
type Turn = (String, String);

/// How many of one question's evidence turns came back, and how many it has.
type Score = (usize, usize);

fn main() {
    let Some(path) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        return println!("Give the data's path: cargo bench --bench locomo -- PATH/locomo10.json");
    };
    let data: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut scores = BTreeMap::<u64, Vec<Score>>::new();
    for (category, score) in data.iter().take(CONVERSATIONS).flat_map(ask_questions) {
        scores.entry(category).or_default().push(score);
    }
    println!("{:<12}{:>10}{:>20}{:>16}", "", "questions", "mean of questions", "all evidence");
    scores.iter().for_each(|(category, scores)| print_row(&format!("category {category}"), scores));
    print_row("all", &scores.into_values().flatten().collect::<Vec<_>>());
}

fn print_row(name: &str, scores: &[Score]) {
    let mean = scores.iter().map(|&(found, all)| found as f64 / all as f64).sum::<f64>() / scores.len() as f64;
    let (found, all) = scores.iter().fold((0, 0), |sum, score| (sum.0 + score.0, sum.1 + score.1));
    println!("{name:<12}{:>10}{:>19.1}%{:>15.1}%", scores.len(), mean * 100.0, found as f64 / all as f64 * 100.0);
}

fn ask_questions(sample: &Value) -> Vec<(u64, Score)> {
    let tend = Tend::serving("[agents.main]\nworkspace = 'work'");
    let turns = write_notes(&tend, &sample["conversation"]);
    let turn_id = Regex::new(r"D\d+:\d+").unwrap();
    let score = |question: &Value| {
        let category = question["category"].as_u64().filter(|&category| category <= LAST_CATEGORY)?;
        let ids = question["evidence"].to_string();
        let evidence: BTreeSet<_> = turn_id.find_iter(&ids).filter_map(|id| turns.get(id.as_str())).collect();
        let query = shlex::try_quote(text(&question["question"])).unwrap();
        let hits = tend.list(&format!("recall {query} --limit {TURNS_RETURNED}"));
        let is_returned = |turn: &&&Turn| hits.iter().any(|hit| hit["source"] == turn.0 && hit["text"] == turn.1);
        (!evidence.is_empty()).then(|| (category, (evidence.iter().filter(is_returned).count(), evidence.len())))
    };
    sample["qa"].as_array().unwrap().iter().filter_map(score).collect()
}

/// Writes each day's turns as the paragraphs of a daily note, and returns the turns by their ids.
fn write_notes(tend: &Tend, conversation: &Value) -> BTreeMap<String, Turn> {
    let (mut turns, mut notes) = (BTreeMap::new(), BTreeMap::<String, String>::new());
    for number in 1.. {
        let Some(session) = conversation[format!("session_{number}")].as_array() else { break };
        let held_at = text(&conversation[format!("session_{number}_date_time")]);
        let day = NaiveDateTime::parse_from_str(held_at, "%I:%M %P on %d %B, %Y").unwrap().date();
        let path = format!("memory/{day}.md");
        for turn in session {
            let said = text(&turn["text"]).split_whitespace().collect::<Vec<_>>().join(" ");
            let paragraph = format!("{}: {said}", text(&turn["speaker"]));
            *notes.entry(path.clone()).or_default() += &format!("{paragraph}\n\n");
            turns.insert(text(&turn["dia_id"]).to_owned(), (path.clone(), paragraph));
        }
    }
    notes.iter().for_each(|(path, note)| tend.write(&format!("work/{path}"), note));
    turns
}
