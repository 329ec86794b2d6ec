//! Ranks passages by the terms that they, and the passages around them, match. A rare term counts for more.

use std::collections::HashMap;

use super::{ids, words::Term};

/// How many of a term's newest matches on a shelf are read. A search's time thus does not grow with the history.
pub const MAX_MATCHES: usize = 1000;
/// What a match is worth to the passages around it, by their distance. An answer rarely repeats its question's words,
/// so those that follow get more.
const NEIGHBOURS: [(i64, f64); 7] = [(-3, 0.2), (-2, 0.4), (-1, 0.5), (0, 1.0), (1, 0.7), (2, 0.5), (3, 0.3)];
/// What it adds that a passage's subject is a word of the query. A term that one passage in 20 has is worth as much.
const SUBJECT_SCORE: f64 = 3.0;

/// The passages on one shelf that match one term.
pub struct Matches {
    pub term: Term,
    /// The newest `MAX_MATCHES`, newest first.
    pub newest: Vec<i64>,
    /// The further matches that were found together with a rarer term.
    pub older: Vec<i64>,
}

impl Matches {
    pub fn is_common(&self) -> bool {
        self.newest.len() >= MAX_MATCHES
    }

    /// The count of a common term is not known, and is taken to lie midway in scale between its least and its most.
    fn count_among(&self, passages: usize) -> f64 {
        let found = self.newest.len() as f64;
        if self.is_common() { (found * passages as f64).sqrt() } else { found }
    }
}

/// What a query has matched on one shelf. Each shelf has the same terms in the same order.
pub struct ShelfMatches {
    pub passages: usize,
    pub terms: Vec<Matches>,
}

/// Returns the inverse document frequency of a term, as BM25 defines it.
fn rarity(shelves: &[ShelfMatches], term: usize) -> f64 {
    let passages: f64 = shelves.iter().map(|shelf| shelf.passages as f64).sum();
    let count: f64 = shelves.iter().map(|shelf| shelf.terms[term].count_among(shelf.passages)).sum();
    (1.0 + (passages - count + 0.5) / (count + 0.5)).ln()
}

/// Returns the two rarest terms other than the common `term`. Its older matches matter only where one of those is too.
pub fn partners<'a>(term: &Term, all: &'a [Matches]) -> Vec<&'a Term> {
    let is_other = |other: &&Matches| other.term != *term && !other.term.is_subject && !other.newest.is_empty();
    let mut others: Vec<_> = all.iter().filter(is_other).collect();
    // Of two common terms, the rarer one's newest matches reach further back.
    others.sort_by_key(|other| (other.newest.len(), other.newest.last().copied()));
    others.into_iter().take(2).map(|other| &other.term).collect()
}

/// Returns the ids of the passages, best first, and newest first among equals. An id may be that of no passage, since
/// the first and the last passage of a document have no neighbour on one side.
pub fn rank(shelves: &[ShelfMatches]) -> Vec<i64> {
    let mut scores = HashMap::<i64, f64>::new();
    for (term, matches) in shelves.iter().flat_map(|shelf| shelf.terms.iter().enumerate()) {
        let (weight, reach) = match matches.term.is_subject {
            true => (SUBJECT_SCORE, &[(0, 1.0)][..]),
            false => (rarity(shelves, term), &NEIGHBOURS[..]),
        };
        let ids = matches.newest.iter().chain(&matches.older);
        let mut shares: Vec<_> =
            ids.flat_map(|id| reach.iter().map(move |(step, share)| (id + step, *share))).collect();
        shares.sort_unstable_by_key(|(id, _)| *id);
        for same_passage in shares.chunk_by(|one, other| one.0 == other.0) {
            let nearest = same_passage.iter().map(|(_, share)| *share).fold(0.0, f64::max);
            *scores.entry(same_passage[0].0).or_default() += weight * nearest;
        }
    }
    let mut ranked = Vec::from_iter(scores);
    ranked.sort_unstable_by(|one, other| {
        other.1.total_cmp(&one.1).then(ids::age_order(other.0).cmp(&ids::age_order(one.0))).then(one.0.cmp(&other.0))
    });
    ranked.into_iter().map(|(id, _)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(phrase: &str, newest: impl IntoIterator<Item = i64>) -> Matches {
        let term = Term { phrase: phrase.to_owned(), is_subject: phrase.starts_with('0') };
        Matches { term, newest: newest.into_iter().collect(), older: Vec::new() }
    }

    #[test]
    fn rare_terms_several_terms_the_subject_and_then_the_newer_come_first() {
        for (all, best) in [
            (vec![matches("rare", [10]), matches("usual", (2..50).map(|id| id * 10))], vec![10, 11, 12]),
            (vec![matches("one", [30, 10]), matches("two", [50, 10])], vec![10, 11, 50]),
            (vec![matches("one", [30, 10]), matches("0one", [10])], vec![10, 30]),
            (vec![matches("one", [30, 10])], vec![30, 10, 31]),
        ] {
            assert_eq!(rank(&[ShelfMatches { passages: 100, terms: all }])[..best.len()], best);
        }
    }

    #[test]
    fn a_common_term_is_looked_for_again_beside_the_rarest() {
        let common = |step| (1..=MAX_MATCHES as i64).map(move |id| 1_000_000 - id * step);
        let all = [matches("a", common(1)), matches("b", common(2)), matches("c", common(3)), matches("d", [7])];
        assert_eq!(partners(&all[0].term, &all), [&all[3].term, &all[2].term]);
    }
}
