//! Parses the evaluator's verdict, and accepts only the claims that cite recorded evidence.

use serde_json::{Deserializer, Value};

use super::Criterion;
use crate::domain::base::text::one_line_excerpt;

/// Limits the search for JSON, so that a reply full of braces cannot take long to parse.
const MAX_BRACES: usize = 500;

/// The evaluator's judgement of a goal. `gap` describes what is still missing.
#[derive(Debug, PartialEq)]
pub struct EvaluatorVerdict {
    pub score: f64,
    pub gap: String,
    pub completed: bool,
    /// The id of each criterion that the evaluator passed, with the evidence that it gave.
    pub passed_criteria: Vec<(usize, String)>,
}

impl EvaluatorVerdict {
    /// Parses the last JSON object with a score that comes after any reasoning. Earlier objects are treated as drafts.
    pub fn parse(reply: &str) -> Option<Self> {
        let mut rest = reply.rsplit("</think>").next().filter(|answer| !answer.contains("<think>"))?;
        let mut last = None;
        for _ in 0..MAX_BRACES {
            let Some(start) = rest.find('{') else { return Self::from_json(&last?) };
            let mut values = Deserializer::from_str(&rest[start..]).into_iter::<Value>();
            rest = match values.next() {
                Some(Ok(object)) => {
                    last = Some(object).filter(|object| object.get("score").is_some()).or(last);
                    &rest[start + values.byte_offset()..]
                }
                // The reply was truncated, and the unfinished object may have been about to overrule an earlier one.
                Some(Err(error)) if error.is_eof() => return None,
                _ => {
                    // A malformed verdict also invalidates any earlier draft.
                    last = last.filter(|_| !rest[start..].contains("score"));
                    &rest[start + 1..]
                }
            };
        }
        None
    }

    fn from_json(json: &Value) -> Option<Self> {
        let pass = |criterion: &Value| {
            let id = first_number(&as_text(&criterion["id"])).filter(|_| criterion["passed"] == true)?;
            Some((id.try_into().ok()?, one_line_excerpt(&as_text(&criterion["evidence"]))))
        };
        Some(Self {
            score: json["score"].as_f64().filter(|score| (0.0..=1.0).contains(score))?,
            completed: json["completed"].as_bool()?,
            gap: as_text(&json["gap"]).trim().to_owned(),
            passed_criteria: json["criteria"].as_array().into_iter().flatten().filter_map(pass).collect(),
        })
    }

    /// Marks a criterion as passed if its evidence cites a recorded step. Returns what is still missing, or `None` if
    /// the goal has been reached.
    pub(super) fn apply(&self, criteria: &mut [Criterion], steps_recorded: i64, min_score: f64) -> Option<String> {
        for criterion in criteria.iter_mut() {
            if let Some((_, evidence)) = self.passed_criteria.iter().find(|(id, _)| *id == criterion.id)
                && let Some(step) = cited_step(evidence).filter(|step| (1..=steps_recorded).contains(step))
            {
                (criterion.passed, criterion.step, criterion.evidence) = (true, Some(step), Some(evidence.clone()));
            }
        }
        let is_satisfied = self.completed && self.score >= min_score;
        match criteria.iter().find(|criterion| !criterion.passed) {
            None if is_satisfied && steps_recorded > 0 => None,
            _ if !is_satisfied && !self.gap.is_empty() => Some(self.gap.clone()),
            Some(Criterion { id, text, .. }) => Some(format!("No recorded tool result shows criterion {id}: {text}")),
            None if is_satisfied => Some("No tool result is recorded, and a claim alone is no proof.".to_owned()),
            None => Some("The evaluator does not find the objective reached.".to_owned()),
        }
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Returns the step that `evidence` cites, as "step 3", "#3" or a bare number. The 3 in "3 tests pass" is not a
/// citation.
fn cited_step(evidence: &str) -> Option<i64> {
    let evidence = evidence.to_lowercase();
    let after = |mark| {
        let follows =
            |rest: &str| rest.trim_start_matches(['s', ' ', '#', ':', '"', '_']).starts_with(char::is_numeric);
        evidence.split(mark).skip(1).find(|rest| follows(rest)).and_then(first_number)
    };
    after("step").or_else(|| after("#")).or_else(|| evidence.trim_matches(['[', ']']).split(',').next()?.parse().ok())
}

fn first_number(text: &str) -> Option<i64> {
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: &str = r#"{"score": 1, "gap": "", "completed": true}"#;
    const HALF: &str = r#"{"score": 0.5, "gap": "a } brace", "completed": false, "criteria": [{"id": 1}]}"#;

    #[test]
    fn a_verdict_is_found_in_a_fence_or_after_reasoning_and_the_last_one_counts() {
        for reply in [
            HALF.to_owned(),
            format!("```json\n{HALF}\n```\n"),
            format!("Let me think {{ about it. {{\"a\": 1}}\r\n{HALF} That is all."),
            format!("<think>{DONE}</think>{HALF}"),
            format!("The agent wrote {DONE}, but:\n{HALF}"),
        ] {
            assert_eq!(EvaluatorVerdict::parse(&reply).map(|verdict| verdict.score), Some(0.5), "{reply}");
        }
    }

    #[test]
    fn anything_unreadable_is_no_verdict() {
        for reply in [
            "Completed: true".to_owned(),
            r#"{"score": 95, "completed": true}"#.to_owned(),
            r#"{"score": 1, "completed": "no"}"#.to_owned(),
            r#"{"completed": true}"#.to_owned(),
            format!("<think>{DONE}"),
            format!("<think>{DONE}</think>Yes."),
            format!("{DONE} No, rather {}", &HALF[..30]),
            format!("Draft: {DONE} No: {{\"score\": 0.1, \"completed\": false,}}"),
            "{x".repeat(100_000) + DONE,
        ] {
            assert_eq!(EvaluatorVerdict::parse(&reply), None, "{}", one_line_excerpt(&reply));
        }
    }

    #[test]
    fn only_a_step_is_cited() {
        for (evidence, step) in [
            ("3", Some(3)),
            ("[3,4]", Some(3)),
            ("Step 12: wrote 2 files", Some(12)),
            ("the next step is shown by steps 4 and 5", Some(4)),
            ("see #7", Some(7)),
            ("3 tests pass", None),
            ("the agent says so", None),
        ] {
            assert_eq!(cited_step(evidence), step, "{evidence}");
        }
    }
}
