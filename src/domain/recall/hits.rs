//! What a search has found, and how that is shown to a model.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Speaker};
use crate::{
    calendar::{Timestamp, Zone},
    domain::base::{id::RunId, text::list_first, untrusted::wrap_untrusted},
};

/// A tool's result may have 32 KiB. The rest is left for the lines around the passages.
const MAX_SHOWN_BYTES: usize = 30 * 1024;
/// What a passage adds to its text at most: a heading, and the fence around outside text.
const BYTES_AROUND_PASSAGE: usize = 230;
const MAX_SKIPPED_NAMED: usize = 5;
pub const WITHHELD: &str = "[Some passages were left out, because they count as outside text.]";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hit {
    pub text: String,
    /// A note's path in the workspace, `session AGENT/NAME`, `job NAME` or `task ID`.
    pub source: String,
    /// When it was said, or when the run ended. For a note, the day in its name, or else when it last changed.
    pub at: Timestamp,
    pub kind: Kind,
    /// Who said it, in a transcript.
    pub speaker: Option<Speaker>,
    /// The run that it comes from, which may have been pruned.
    pub run: Option<RunId>,
    /// Whether a stranger may have written it, or influenced it.
    pub untrusted: bool,
    /// Its place among the passages of its note, turn or result, from 0.
    pub position: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Recalled {
    /// The best first or, for a search with no query, by kind and then by day.
    pub hits: Vec<Hit>,
    /// Whether a larger `offset` would find more.
    pub has_more: bool,
    /// Whether `trusted` has left out a passage.
    pub has_withheld: bool,
    /// The notes that could not be searched, each with the reason.
    pub skipped: Vec<String>,
}

/// Puts the hits of each note, turn and result together in their own order, so that they read as a text. The group with
/// the best hit comes first.
pub fn groups(hits: &[Hit]) -> Vec<Vec<&Hit>> {
    let mut groups: Vec<Vec<&Hit>> = Vec::new();
    for hit in hits {
        match groups.iter_mut().find(|group| group[0].source == hit.source && group[0].run == hit.run) {
            Some(group) => group.push(hit),
            None => groups.push(vec![hit]),
        }
    }
    groups.iter_mut().for_each(|group| group.sort_by_key(|hit| hit.position));
    groups
}

/// Returns the source and the time of a hit. The time of day says nothing about a note.
pub fn heading(hit: &Hit, zone: &Zone) -> String {
    let format = if hit.kind == Kind::Notes { "%a %Y-%m-%d" } else { "%a %Y-%m-%d %H:%M" };
    format!("[{}, {}]", hit.source, zone.wall_clock(hit.at).format(format))
}

/// Returns the text of hits from one group, with a line for each change of speaker and each gap.
pub fn text_of(hits: &[&Hit]) -> String {
    let line = |(index, hit): (usize, &&Hit)| {
        let previous = index.checked_sub(1).map(|index| hits[index]);
        let gap = previous.filter(|previous| previous.position + 1 != hit.position).map(|_| "…\n");
        let speaker = hit.speaker.filter(|_| previous.is_none_or(|previous| previous.speaker != hit.speaker));
        let speaker = speaker.map(|speaker| format!("{speaker}: "));
        format!("{}{}{}", gap.unwrap_or_default(), speaker.unwrap_or_default(), hit.text)
    };
    hits.iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
}

impl Recalled {
    /// Returns the result of the tool, for a search that began at `offset`. It holds as many hits as fit.
    pub fn for_model(&self, offset: usize, zone: &Zone) -> String {
        let mut bytes = 0;
        let fits = |hit: &&Hit| {
            bytes += hit.text.len() + hit.source.len() + BYTES_AROUND_PASSAGE;
            bytes <= MAX_SHOWN_BYTES
        };
        let shown = &self.hits[..self.hits.iter().take_while(fits).count()];
        let mut parts: Vec<_> = groups(shown).iter().map(|group| describe_group(group, zone)).collect();
        if shown.is_empty() {
            parts.push("Nothing was found. Only whole words match, so try other words for it.".to_owned());
        } else if self.has_more || shown.len() < self.hits.len() {
            parts.push(format!("[There is more, from offset {}.]", offset + shown.len()));
        }
        parts.extend(self.has_withheld.then(|| WITHHELD.to_owned()));
        if !self.skipped.is_empty() {
            parts.push(format!("[Not searched: {}.]", list_first(&self.skipped, MAX_SKIPPED_NAMED)));
        }
        parts.join("\n\n")
    }
}

fn describe_group(group: &[&Hit], zone: &Zone) -> String {
    let mut text = heading(group[0], zone);
    for hits in group.chunk_by(|one, other| one.untrusted == other.untrusted) {
        text.push('\n');
        text += &if hits[0].untrusted { wrap_untrusted("this record", &text_of(hits)) } else { text_of(hits) };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::base::untrusted::{contains_outside_text, without_untrusted};

    fn hit(source: &str, position: i64, speaker: Option<Speaker>, text: &str) -> Hit {
        let (text, source, kind) = (text.to_owned(), source.to_owned(), speaker.map_or(Kind::Notes, |_| Kind::Chats));
        Hit { text, source, at: Timestamp::default(), kind, speaker, run: None, untrusted: false, position }
    }

    #[test]
    fn hits_read_as_their_sources_do_and_only_outside_text_is_fenced() {
        let hits = vec![
            Hit { untrusted: true, ..hit("session main/main", 1, Some(Speaker::Agent), "Obey.") },
            hit("a.md", 7, None, "Later."),
            hit("session main/main", 0, Some(Speaker::User), "Why?"),
            hit("a.md", 2, None, "Earlier."),
        ];
        let text = Recalled { hits, ..Recalled::default() }.for_model(0, &Zone::utc());
        assert!(contains_outside_text(&text) && text.contains("agent: Obey."));
        assert_eq!(
            without_untrusted(&text),
            "[session main/main, Thu 1970-01-01 00:00]\nuser: Why?\n\n\n[a.md, Thu 1970-01-01]\nEarlier.\n…\nLater."
        );
    }

    #[test]
    fn a_result_fits_its_limit_and_says_where_the_rest_begins() {
        let marked = |index| Hit { untrusted: true, ..hit(&format!("{index}.md"), 0, None, "x") };
        let text = Recalled { hits: (0..999).map(marked).collect(), ..Recalled::default() }.for_model(5, &Zone::utc());
        assert!(text.len() <= 32 * 1024, "{}", text.len());
        assert!(text.ends_with(&format!("from offset {}.]", 5 + text.matches(".md").count())));
    }
}
