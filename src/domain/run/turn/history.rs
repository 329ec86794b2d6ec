//! Decides how much of a conversation is sent to a model. The model gets everything that fits its window. If the
//! provider rejects that, Tend retries with less, and each such retry is called a repair.
//!
//! Each call's step records what its request left out, so that the next request can start with exactly the same
//! content.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{
    conversation::{Entry, Omission, drop_originals, estimated_bytes},
    files::{self, FileTrim, MAX_REQUEST_FILE_BYTES},
    result_images,
    window::{self, PastTurn, SessionHistory},
};
use crate::domain::{base::id::RunId, message::attachment::Attachment};

/// How often a rejected history may be halved. This is enough for a window that is configured as 128,000 tokens but
/// really holds 2,000.
pub const MAX_HALVINGS: usize = 6;
/// A repair leaves at least this much room for the current turn's results, since cutting further would not help with
/// any window.
const MIN_CURRENT_TURN_BYTES: usize = 1024;

/// How a call's request was put together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequestLayout {
    /// The hash of the system prompt and the tools.
    pub preamble: String,
    /// The number of the session's newest turn at the time when this turn started.
    pub last_turn: i64,
    pub trim: Trim,
    /// The names of the prompt's files that the request leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unshown_files: Vec<String>,
}

/// What a request leaves out of the conversation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Trim {
    /// The session's turns up to and including this number are left out.
    pub until_turn: i64,
    /// If set, the turn with this number is left out too. It is the newest earlier turn that the model has not refused.
    pub previous_turn: Option<i64>,
    pub summary: bool,
    /// Whether the replies' original blocks, and with them the reasoning, are left out. The replies are then sent in a
    /// form that every provider accepts.
    pub reasoning: bool,
    #[serde(default, skip_serializing_if = "FileTrim::is_nothing")]
    pub files: FileTrim,
    /// How many bytes are cut from the current turn's tool results, oldest first.
    pub result_bytes: usize,
}

impl Trim {
    fn leaves_out(self, turn: &PastTurn) -> bool {
        turn.number <= self.until_turn || self.previous_turn == Some(turn.number)
    }

    fn shows(self, (file, is_taken): &(Attachment, bool)) -> bool {
        *is_taken && !self.files.leaves_out(file, false)
    }

    /// Returns what is sent of the entries that come before the current turn.
    fn of_earlier(self, entries: &[Entry]) -> Vec<Entry> {
        let stays = |entry: &&Entry| !matches!(entry, Entry::File(file) if self.files.leaves_out(file, true));
        without_reasoning_if(self.reasoning, entries.iter().filter(stays).cloned().collect())
    }
}

/// The conversation before and after a turn's prompt, prepared for one model.
pub struct History {
    summary: Vec<Entry>,
    /// The session's earlier turns, oldest first.
    turns: Vec<PastTurn>,
    /// The prompt's files, each with whether the model can take it.
    files: Vec<(Attachment, bool)>,
    /// The current turn's entries after its prompt.
    own: Vec<Entry>,
    /// How many of the newest turns the model has refused.
    refused_turns: usize,
}

impl History {
    /// `model` is the model's name in the config, and `source` is the identifier that its replies are marked with.
    pub fn new(model: &str, source: &str, past: &SessionHistory, mut own: Vec<Entry>) -> Self {
        let mut turns = past.shown_to(model).turns;
        let refused_turns =
            turns.iter().take_while(|turn| turn.exchange.omitted.get(model) == Some(&Omission::Refused)).count();
        turns.reverse();
        for entries in turns.iter_mut().map(|turn| &mut turn.exchange.entries).chain([&mut own]) {
            drop_originals(entries, |original| original.source != source);
        }
        Self { summary: past.summary_entries(), turns, files: Vec::new(), own, refused_turns }
    }

    /// Adds the prompt's files. Of those, the images of this turn's tools and the files of earlier turns, it keeps the
    /// ones that the model `takes`, in that order and newest first, as far as they fit in one request.
    pub fn with_files(mut self, of_prompt: &[Attachment], takes: impl Fn(&Attachment) -> bool) -> Self {
        let mut room = MAX_REQUEST_FILE_BYTES;
        let mut keeps = |file: &Attachment| {
            takes(file) && room.checked_sub(files::request_bytes(file)).map(|left| room = left).is_some()
        };
        self.files = of_prompt.iter().map(|file| (file.clone(), keeps(file))).collect();
        result_images::limit(&mut self.own);
        result_images::retain(&mut self.own, |image, _| keeps(image));
        for turn in self.turns.iter_mut().rev() {
            turn.exchange.entries.retain(|entry| if let Entry::File(file) = entry { keeps(file) } else { true });
        }
        self
    }

    /// Returns the hashes of the prompt's files that a request with `trim` leaves out.
    pub fn unshown_files(&self, trim: Trim) -> Vec<String> {
        self.files.iter().filter(|file| !trim.shows(file)).map(|(file, _)| file.hash.clone()).collect()
    }

    /// Returns the conversation to send: the earlier turns, the prompt and the current turn, less what `trim` leaves
    /// out.
    pub fn entries(&self, prompt: &str, trim: Trim) -> Vec<Entry> {
        let prompt = files::with_prompt(prompt, self.shown_files(trim).collect(), self.files.len());
        [self.earlier_entries(trim), prompt, self.own(trim)].concat()
    }

    /// Returns the size of the current turn's files, and of its entries after its prompt.
    pub fn current_turn_bytes(&self, trim: Trim) -> usize {
        let files: Vec<_> = self.shown_files(trim).cloned().map(Entry::File).collect();
        estimated_bytes(&files) + estimated_bytes(&self.own(trim))
    }

    /// Returns `trim` if the result fits in `room` bytes. Otherwise returns a trim that leaves a quarter of `room`
    /// free, so that the next requests can grow again, or `None` if nothing fits.
    pub fn fit(&self, trim: Trim, room: usize) -> Option<Trim> {
        let fits = |trim: &Trim| self.bytes(*trim) <= room;
        let shrunk = |trim| Some(self.shrink(trim, room / 4 * 3, false)).filter(fits);
        Some(trim)
            .filter(fits)
            .or_else(|| shrunk(trim))
            .or_else(|| shrunk(Trim { reasoning: true, ..trim }))
            .or_else(|| {
                trim.files.is_nothing().then(|| shrunk(Trim { reasoning: true, files: FileTrim::Earlier, ..trim }))?
            })
            .or_else(|| shrunk(Trim { reasoning: true, files: FileTrim::All, ..trim }))
    }

    /// Returns the trims to try, in order, after the provider has rejected a request that used `rejected`. Each kind of
    /// repair starts again from `rejected`, except for the last, which leaves out everything that it can.
    pub fn repairs(&self, rejected: Trim) -> Vec<Trim> {
        let has_original = |entry: &Entry| matches!(entry, Entry::Assistant(reply) if reply.original.is_some());
        let reasoning = rejected.reasoning || self.entries("", rejected).iter().any(has_original);
        // Nothing tells Tend beforehand whether a model can see, so files are the first suspect.
        let mut repairs = vec![rejected];
        for files in FileTrim::REPAIRS {
            let repair = Trim { files, ..rejected };
            if repairs.iter().all(|earlier| self.bytes(repair) < self.bytes(*earlier)) {
                repairs.push(repair);
            }
        }
        repairs.push(Trim { reasoning, ..rejected });
        let (size, mut halved) = (self.bytes(rejected), rejected);
        for halvings in 1..=MAX_HALVINGS {
            halved = self.shrink(halved, size >> halvings, true);
            repairs.push(halved);
        }
        let previous = self.previous_turn().filter(|turn| !rejected.leaves_out(turn)).map(|turn| turn.number);
        repairs.extend(previous.map(|number| Trim { previous_turn: Some(number), ..rejected }));
        let until_turn = self.kept_turns(halved).last().map_or(halved.until_turn, |turn| turn.number);
        let has_images = self.own(rejected).iter().any(|entry| matches!(entry, Entry::File(_)));
        let files =
            if has_images || self.shown_files(rejected).next().is_some() { FileTrim::All } else { rejected.files };
        repairs.push(Trim { until_turn, summary: !self.summary.is_empty(), reasoning, files, ..halved });
        let mut seen = HashSet::from([rejected]);
        repairs.retain(|repair| seen.insert(*repair));
        repairs
    }

    /// Returns whether an earlier turn may have caused a refusal, in which case the history is repaired.
    ///
    /// A refusal is normally not retried, but when it follows other refusals its cause may be in the history. The
    /// repair is tried less and less often, because the cause may equally be a recurring prompt. If the current turn
    /// has already had a reply, the cause is in the turn itself.
    pub fn may_have_caused_refusal(&self) -> bool {
        self.refused_turns.is_power_of_two() && self.previous_turn().is_some() && self.own.is_empty()
    }

    /// Returns what later turns must also leave out, once `repair` has succeeded in place of `rejected`. Each turn that
    /// the repair dropped is marked with `mark`.
    pub fn omissions(&self, rejected: Trim, repair: Trim, mark: Omission) -> Vec<(RunId, Omission)> {
        let omission = |turn: &PastTurn| match repair.leaves_out(turn) {
            true => Some((turn.exchange.run.clone(), mark)),
            false => repair.reasoning.then(|| (turn.exchange.run.clone(), Omission::Reasoning)),
        };
        self.kept_turns(rejected).filter_map(omission).collect()
    }

    /// Extends `trim` to bring the conversation down to `room` bytes. The current turn's results are cut before earlier
    /// turns are dropped, but only down to half of `room`. Earlier turns are dropped whole, so that no call is
    /// separated from its result.
    fn shrink(&self, mut trim: Trim, room: usize, is_repair: bool) -> Trim {
        let mut earlier = estimated_bytes(&self.earlier_entries(trim));
        let own_room = (room - earlier.min(room / 2)).max(if is_repair { MIN_CURRENT_TURN_BYTES } else { 0 });
        let mut uncut = self.own(Trim { result_bytes: 0, ..trim });
        // The model has not seen the newest results yet. They keep a quarter of the room, even at the cost of earlier
        // turns.
        let seen = uncut.iter().rposition(|entry| matches!(entry, Entry::Assistant(_))).map_or(0, |place| place + 1);
        let max_cut = window::truncate_results(&mut uncut[..seen].to_vec(), usize::MAX)
            + estimated_bytes(&uncut[seen..]).saturating_sub(room / 4);
        let excess = estimated_bytes(&uncut).saturating_sub(own_room).min(max_cut);
        trim.result_bytes = trim.result_bytes.max(window::truncate_results(&mut uncut, excess));

        let room = room.saturating_sub(self.current_turn_bytes(trim));
        // A repair keeps the previous turn, which is the one that the person is most likely to refer to.
        let excluded_owners = self.previous_turn().filter(|_| is_repair).map(|turn| turn.number);
        for turn in self.kept_turns(trim) {
            if earlier <= room || excluded_owners == Some(turn.number) {
                break;
            }
            earlier -= estimated_bytes(&trim.of_earlier(&turn.exchange.entries));
            trim.until_turn = turn.number;
        }
        Trim { summary: trim.summary || earlier > room && !self.summary.is_empty(), ..trim }
    }

    /// Returns the newest earlier turn that the model has not refused.
    fn previous_turn(&self) -> Option<&PastTurn> {
        self.turns.iter().rev().nth(self.refused_turns)
    }

    fn bytes(&self, trim: Trim) -> usize {
        estimated_bytes(&self.earlier_entries(trim)) + self.current_turn_bytes(trim)
    }

    fn kept_turns(&self, trim: Trim) -> impl Iterator<Item = &PastTurn> {
        self.turns.iter().filter(move |turn| !trim.leaves_out(turn))
    }

    fn earlier_entries(&self, trim: Trim) -> Vec<Entry> {
        let summary = self.summary.iter().filter(|_| !trim.summary).cloned();
        summary.chain(self.kept_turns(trim).flat_map(|turn| trim.of_earlier(&turn.exchange.entries))).collect()
    }

    fn shown_files(&self, trim: Trim) -> impl Iterator<Item = &Attachment> {
        self.files.iter().filter(move |file| trim.shows(file)).map(|(file, _)| file)
    }

    fn own(&self, trim: Trim) -> Vec<Entry> {
        let mut own = without_reasoning_if(trim.reasoning, self.own.clone());
        result_images::retain(&mut own, |image, was_seen| !trim.files.leaves_out(image, was_seen));
        window::truncate_results(&mut own, trim.result_bytes);
        own
    }
}

fn without_reasoning_if(is_left_out: bool, mut entries: Vec<Entry>) -> Vec<Entry> {
    drop_originals(&mut entries, |_| is_left_out);
    entries
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        calendar::Timestamp,
        domain::run::{
            Origin,
            journal::Reply,
            turn::{
                conversation::Exchange,
                request::{Preamble, Request},
            },
        },
    };

    fn reply(reasoning_bytes: usize) -> Entry {
        let original = Request::new("a", &Preamble::default(), Vec::new()).seal(json!([]), reasoning_bytes);
        Entry::Assistant(Reply { original: Some(original), ..Reply::default() })
    }

    fn result(bytes: usize) -> Entry {
        Entry::Tool { call: String::new(), name: String::new(), text: "é".repeat(bytes / 2) }
    }

    /// Returns a history whose earlier turns are 1,000 bytes each and are numbered from 1.
    fn history(turns: i64, own: Vec<Entry>) -> History {
        let turn = |number| {
            let (run, entries) = (RunId::random(), vec![Entry::User("x".repeat(936)), Entry::answer("")]);
            let exchange = Exchange {
                run,
                origin: Origin::Chat,
                said: None,
                follow_up: false,
                entries,
                omitted: [].into(),
                is_exposed: false,
                works_for_chat: None,
            };
            PastTurn { number, at: Timestamp::default(), exchange }
        };
        History::new("a", "a", &SessionHistory { summary: None, turns: (1..=turns).rev().map(turn).collect() }, own)
    }

    fn described(trim: &Trim) -> String {
        let parts = [
            (!trim.files.is_nothing()).then(|| trim.files.as_str().to_owned()),
            trim.reasoning.then(|| "reasoning".to_owned()),
            (trim.until_turn > 0).then(|| format!("1-{}", trim.until_turn)),
            trim.previous_turn.map(|number| number.to_string()),
            (trim.result_bytes > 0).then(|| "results".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("+")
    }

    #[test]
    fn a_rejected_history_loses_its_reasoning_then_its_older_half_then_the_previous_turn() {
        for (turns, own, expected) in [
            (0, vec![], ""),
            (0, vec![Entry::answer(""), result(100)], ""),
            (0, vec![reply(50), result(100)], "reasoning"),
            (0, vec![Entry::answer(""), result(4000)], "results results"),
            (1, vec![], "1 1-1"),
            (8, vec![], "1-4 1-6 1-7 8 1-8"),
            (4, vec![reply(50), result(10)], "reasoning 1-3 4 reasoning+1-4"),
        ] {
            let repairs: Vec<_> = history(turns, own).repairs(Trim::default()).iter().map(described).collect();
            assert_eq!(repairs.join(" "), expected, "{turns} turns");
        }
    }

    fn file(media_type: &str) -> Attachment {
        Attachment { name: "file".to_owned(), media_type: media_type.to_owned(), bytes: 1, hash: "1".to_owned() }
    }

    /// Returns a history of one earlier turn, which has a photo.
    fn after_a_photo(files: &[Attachment]) -> History {
        let mut history = history(1, Vec::new());
        history.turns[0].exchange.entries.insert(1, Entry::File(file("image/png")));
        history.with_files(files, |_| true)
    }

    #[test]
    fn a_rejected_request_loses_earlier_files_then_pdfs_then_images_and_text_files_last() {
        let [image, pdf, text] = ["image/png", "application/pdf", "text/plain"].map(file);
        for (files, expected) in [
            (vec![], "earlier 1 1-1"),
            (vec![text.clone()], "earlier 1 all+1-1"),
            (vec![image.clone()], "earlier images 1 all+1-1"),
            (vec![image, pdf, text], "earlier pdfs images 1 all+1-1"),
        ] {
            let repairs: Vec<_> = after_a_photo(&files).repairs(Trim::default()).iter().map(described).collect();
            assert_eq!(repairs.join(" "), expected, "{files:?}");
        }
    }

    #[test]
    fn a_file_that_cannot_fit_is_left_out() {
        let history = after_a_photo(&[file("image/png")]);
        for (room, expected) in [(20_000, ""), (8000, "1-1"), (3000, "all+reasoning"), (500, "all+reasoning+1-1")] {
            assert_eq!(described(&history.fit(Trim::default(), room).unwrap()), expected, "{room}");
        }
    }

    #[test]
    fn a_trim_frees_enough_room_to_stay_as_it_is_for_the_next_calls() {
        let (mut own, mut trim, mut sent, mut changes) = (Vec::new(), Trim::default(), Vec::new(), 0);
        for _ in 0..50 {
            own.extend([reply(0), result(1000)]);
            let history = history(5, own.clone());
            let fitted = history.fit(trim, 20_000).unwrap();
            let entries: Vec<_> = history.entries("Go.", fitted).iter().map(|entry| json!(entry)).collect();
            assert!(history.bytes(fitted) <= 20_000);
            assert_eq!(entries.starts_with(&sent), fitted == trim);
            changes += usize::from(fitted != trim);
            (trim, sent) = (fitted, entries);
        }
        assert!((1..10).contains(&changes), "{changes}");
    }

    #[test]
    fn a_result_that_has_not_been_seen_outlasts_earlier_turns_and_reasoning() {
        let history = history(8, vec![reply(4000), result(300), reply(8000), result(1000)]);
        for room in [6000, 15_000, 20_000] {
            let entries = history.entries("Go.", history.fit(Trim::default(), room).unwrap());
            assert_eq!(json!(entries.last()), json!(result(1000)), "{room}");
        }
    }

    #[test]
    fn reasoning_goes_last_and_calls_that_cannot_fit_are_not_dropped() {
        let history = history(2, vec![reply(5000), result(100)]);
        for (room, expected) in [(8000, Some("")), (6000, Some("1-2")), (4000, Some("reasoning")), (50, None)] {
            assert_eq!(history.fit(Trim::default(), room).as_ref().map(described).as_deref(), expected, "{room}");
        }
    }
}
