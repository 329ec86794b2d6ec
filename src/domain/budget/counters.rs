//! The counters from which the metrics are built. They only ever increase.

use std::collections::{BTreeMap, HashMap};

use crate::domain::base::string_enum;

/// The upper bounds of the buckets in the histogram of lateness.
pub const LATENESS_BOUNDS_MILLIS: [i64; 9] = [5, 25, 100, 500, 1000, 10_000, 60_000, 300_000, 3_600_000];

string_enum! {
    pub enum Counter {
        /// Counts the runs that ended, labelled by status.
        Ended = "ended",
        /// Counts runs by lateness. The label is the smallest bound that fits, or is empty if the lateness exceeds them
        /// all.
        Late = "late",
        /// Sums the lateness of those runs.
        LateMillis = "late_millis",
        /// Counts the runs that were recovered, labelled by decision.
        Recovered = "recovered",
        /// Counts model calls. This counter and all that follow are labelled by model.
        Calls = "calls",
        InputTokens = "input_tokens",
        CachedTokens = "cached_tokens",
        OutputTokens = "output_tokens",
        /// Sums the cost, in billionths of the currency.
        Cost = "cost",
    }
}

/// The values of all counters, by counter and label.
#[derive(Debug, Default)]
pub struct Counters(HashMap<Counter, BTreeMap<String, i64>>);

impl Counters {
    pub fn set(&mut self, counter: Counter, label: String, value: i64) {
        self.0.entry(counter).or_default().insert(label, value);
    }

    pub fn get(&self, counter: Counter, label: &str) -> i64 {
        self.0.get(&counter).and_then(|labels| labels.get(label)).copied().unwrap_or_default()
    }

    pub fn labels(&self, counter: Counter) -> impl Iterator<Item = &str> {
        self.0.get(&counter).into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }
}
