//! Decides which voice note a turn transcribes next, and adds the transcripts to the person's message.

use serde_json::Value;

use super::files::ChatFile;
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::untrusted::wrap_untrusted,
        budget::spend::{Cost, Spend, Tokens},
        message::attachment::{Attachment, File},
        run::journal::{Step, StepAction, StepResult},
    },
};

/// The waits between tries at a busy service. They are short, because a person is waiting.
const RETRY_DELAYS: [TimeDelta; 3] = [TimeDelta::seconds(1), TimeDelta::seconds(4), TimeDelta::seconds(15)];
/// A service that asks for a longer wait than this is not tried again.
const MAX_RETRY_AFTER: TimeDelta = TimeDelta::minutes(1);

/// The services that count speech in tokens report about this many a second.
const ESTIMATED_TOKENS_PER_SECOND: f64 = 10.0;
/// Bounds a reported amount, so that an absurd one cannot overflow a sum.
const MAX_REPORTED: f64 = 1e6;

#[derive(Debug, PartialEq)]
pub enum SpeechStep<'a> {
    Transcribe(&'a Attachment),
    Wait(TimeDelta),
    /// The sender's own voice note has no transcript, so there is no message to answer.
    Fail(String),
    Done,
}

/// Returns what to do next about the speech among `files`.
pub fn next<'a>(files: &'a [ChatFile], steps: &[Step], now: Timestamp) -> SpeechStep<'a> {
    for file in files.iter().filter(|file| file.is_speech()) {
        let tries: Vec<_> = tries_at(&file.attachment, steps).collect();
        let Some(&(result, at)) = tries.last() else { return SpeechStep::Transcribe(&file.attachment) };
        if let StepResult::Busy { retry_after, .. } = result
            && let Some(&delay) = RETRY_DELAYS.get(tries.len() - 1)
            && let wait = delay.max(retry_after.unwrap_or_default())
            && wait <= MAX_RETRY_AFTER
        {
            // `at` is in the future if the clock has been stepped back.
            let is_due = (now - at).abs() >= wait;
            return if is_due { SpeechStep::Transcribe(&file.attachment) } else { SpeechStep::Wait(at + wait - now) };
        }
        if let Some(error) = result.error().filter(|_| file.is_senders_voice()) {
            return SpeechStep::Fail(format!("the voice note could not be transcribed: {error}"));
        }
    }
    SpeechStep::Done
}

/// Returns the written message, followed by what was said in each of its files.
pub fn with_transcripts(written: &str, files: &[ChatFile], steps: &[Step]) -> String {
    let transcript = |file: &ChatFile| {
        Some(match tries_at(&file.attachment, steps).last()?.0 {
            StepResult::Output(words) if words.is_empty() => {
                "(A recording came, in which no words were heard.)".to_owned()
            }
            StepResult::Output(words) if file.is_senders_voice() => format!("(Said in a voice note:) {words}"),
            StepResult::Output(words) => wrap_untrusted("the transcript of a recording", words),
            _ => "(A recording came, which could not be transcribed. Say so.)".to_owned(),
        })
    };
    let parts: Vec<_> = [written.to_owned()].into_iter().chain(files.iter().filter_map(transcript)).collect();
    parts.join("\n").trim_start().to_owned()
}

pub fn has_transcript(file: &Attachment, steps: &[Step]) -> bool {
    tries_at(file, steps).any(|(result, _)| matches!(result, StepResult::Output(_)))
}

/// Returns why the last try at transcribing `file` failed, if it did.
pub fn last_error<'a>(file: &Attachment, steps: &'a [Step]) -> Option<&'a str> {
    tries_at(file, steps).last()?.0.error()
}

/// Returns the form's field for the spoken language. OpenAI's `gpt-transcribe` takes a list in place of one language.
pub fn language_field(model: &str) -> &'static str {
    if model.starts_with("gpt-transcribe") { "languages[]" } else { "language" }
}

/// Returns the name under which a recording is uploaded. OpenAI tells its format by the extension alone, and knows
/// Opus only as Ogg.
pub fn upload_name(file: &File) -> String {
    match infer::get(&file.content).map(|found| found.extension()) {
        Some("opus") => "speech.ogg".to_owned(),
        Some(extension) => format!("speech.{extension}"),
        None => file.attachment.name.clone(),
    }
}

/// Returns what a transcription used, from the service's `answer`. Some services report seconds, some tokens and many
/// neither, so whatever is missing is estimated.
pub fn spend(file: &Attachment, answer: &Value, price_per_minute: Option<Cost>) -> Spend {
    let number = |value: &Value| value.as_f64().map(|number| number.clamp(0.0, MAX_REPORTED));
    let usage = &answer["usage"];
    let reported_seconds = number(&usage["seconds"]).or(number(&answer["duration"]));
    let seconds = reported_seconds.unwrap_or(file.bytes as f64 / usual_bytes_per_second(file));
    let estimate = Tokens::estimate(0, answer["text"].as_str().map_or(0, str::len));
    let tokens = Tokens {
        input: number(&usage["input_tokens"]).unwrap_or(seconds * ESTIMATED_TOKENS_PER_SECOND).ceil() as i64,
        output: number(&usage["output_tokens"]).map_or(estimate.output, |count| count as i64),
        ..estimate
    };
    let cost = price_per_minute.map(|price| Cost((price.0 as f64 * seconds / 60.0).ceil() as i64));
    let estimated = reported_seconds.is_none() && (cost.is_some() || usage["input_tokens"].is_null());
    Spend { tokens, cost, estimated }
}

fn usual_bytes_per_second(file: &Attachment) -> f64 {
    match file.media_type.as_str() {
        // A voice note has about 32 kbit/s.
        "audio/opus" | "audio/ogg" => 4000.0,
        // Uncompressed speech has at least 16,000 samples of two bytes.
        "audio/x-wav" => 32_000.0,
        // MP3 and AAC commonly have 128 kbit/s.
        _ => 16_000.0,
    }
}

/// Returns the result and the end of each finished try at transcribing `file`.
fn tries_at<'a>(file: &Attachment, steps: &'a [Step]) -> impl Iterator<Item = (&'a StepResult, Timestamp)> {
    steps.iter().filter_map(|step| match &step.action {
        StepAction::Transcription { hash, .. } if *hash == file.hash => step.result.as_ref().zip(step.ended_at),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::{
        agent::tool::EffectClass,
        base::untrusted::contains_outside_text,
        fixtures::{self, NOW},
    };

    fn note(is_forwarded: bool) -> [ChatFile; 1] {
        let [name, media_type, hash] = ["voice.ogg", "audio/ogg", "1"].map(str::to_owned);
        [ChatFile { attachment: Attachment { name, media_type, bytes: 1, hash }, is_voice: true, is_forwarded }]
    }

    fn tried(result: Option<StepResult>) -> Step {
        let action = StepAction::Transcription { model: "whisper".to_owned(), hash: "1".to_owned() };
        Step { ended_at: result.as_ref().map(|_| NOW), ..fixtures::step(action, EffectClass::Read, result) }
    }

    #[test]
    fn a_voice_note_is_transcribed_once_and_a_busy_service_is_tried_a_few_times() {
        let busy = || tried(Some(StepResult::Busy { error: "busy".to_owned(), retry_after: None }));
        let asking_for = |seconds| {
            tried(Some(StepResult::Busy { error: "busy".to_owned(), retry_after: Some(TimeDelta::seconds(seconds)) }))
        };
        let (own, forwarded) = (note(false), note(true));
        let transcribe = || SpeechStep::Transcribe(&own[0].attachment);
        let failed = || SpeechStep::Fail("the voice note could not be transcribed: busy".to_owned());
        for (files, steps, seconds_later, expected) in [
            (&own, vec![], 0, transcribe()),
            (&own, vec![tried(None)], 0, transcribe()),
            (&own, vec![tried(Some(StepResult::Output("Hi".to_owned())))], 0, SpeechStep::Done),
            (&own, vec![busy(); 2], 1, SpeechStep::Wait(TimeDelta::seconds(3))),
            (&own, vec![busy(); 3], 15, transcribe()),
            (&own, vec![busy(); 4], 0, failed()),
            (&own, vec![asking_for(20)], 5, SpeechStep::Wait(TimeDelta::seconds(15))),
            (&own, vec![asking_for(61)], 0, failed()),
            (&forwarded, vec![busy(); 4], 0, SpeechStep::Done),
        ] {
            assert_eq!(next(files, &steps, NOW + TimeDelta::seconds(seconds_later)), expected, "{steps:?}");
        }
    }

    #[test]
    fn a_minute_is_priced_by_the_reported_length_or_else_by_the_size() {
        for (media_type, bytes, answer, expected) in [
            ("audio/opus", 1, json!({"usage": {"type": "duration", "seconds": 30}}), (3000, false)),
            ("audio/opus", 1, json!({"duration": 60.0}), (6000, false)),
            ("audio/opus", 240_000, json!({"usage": {"type": "tokens", "input_tokens": 9}}), (6000, true)),
            ("audio/x-wav", 1_920_000, json!({}), (6000, true)),
            ("audio/mpeg", 960_000, json!({}), (6000, true)),
        ] {
            let file = Attachment { media_type: media_type.to_owned(), bytes, ..note(false)[0].attachment.clone() };
            let spend = spend(&file, &answer, Some(Cost(6000)));
            assert_eq!((spend.cost.unwrap().0, spend.estimated), expected, "{media_type} {answer}");
        }
    }

    #[test]
    fn only_the_senders_own_voice_is_their_words() {
        let steps = [tried(Some(StepResult::Output("Pay it".to_owned())))];
        for is_forwarded in [false, true] {
            let text = with_transcripts("", &note(is_forwarded), &steps);
            assert!(text.contains("Pay it"));
            assert_eq!(contains_outside_text(&text), is_forwarded);
        }
    }
}
