//! The tokens that a model call uses, and what they cost.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::base::string_enum;

/// The ratio that is used to estimate tokens when a provider reports no usage.
const ESTIMATED_BYTES_PER_TOKEN: usize = 4;
const BILLIONTHS: f64 = 1e9;
/// Prices are given per this many tokens.
const TOKENS_PER_PRICE_UNIT: f64 = 1e6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    pub input: i64,
    /// The part of `input` that was read from the provider's cache.
    pub cached: i64,
    /// The part of `input` that was written to the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write: i64,
    pub output: i64,
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

impl Tokens {
    pub fn estimate(input_bytes: usize, output_bytes: usize) -> Self {
        let [input, output] = [input_bytes, output_bytes].map(|bytes| bytes.div_ceil(ESTIMATED_BYTES_PER_TOKEN) as i64);
        Self { input, output, ..Self::default() }
    }

    pub fn total(self) -> i64 {
        self.input + self.output
    }
}

/// An amount of money in the currency of the prices. It is counted in billionths, so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(description = "Money, in the currency of the models' `price`")]
pub struct Cost(pub i64);

impl TryFrom<f64> for Cost {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        match (0.0..BILLIONTHS).contains(&amount) {
            true => Ok(Self((amount * BILLIONTHS).round() as i64)),
            false => Err("expected an amount of money, from 0 to a billion"),
        }
    }
}

impl std::str::FromStr for Cost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse::<f64>().map_err(|_| "write it as a number, such as 2.50")?.try_into()
    }
}

impl From<Cost> for f64 {
    fn from(cost: Cost) -> Self {
        cost.0 as f64 / BILLIONTHS
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let amount = f64::from(*self);
        write!(f, "{amount:.*}", if amount > 0.0 && amount < 0.1 { 4 } else { 2 })
    }
}

/// A model's prices per million tokens.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a price such as { input = 0.2, output = 0.8 }")]
pub struct Price {
    pub input: Cost,
    pub cached: Option<Cost>,
    pub cache_write: Option<Cost>,
    pub output: Cost,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Spend {
    pub tokens: Tokens,
    /// The cost is absent if the model has no price.
    pub cost: Option<Cost>,
    /// Whether the tokens are an estimate, because the provider did not report its usage.
    pub estimated: bool,
}

impl Spend {
    pub fn of(tokens: Tokens, price: Option<Price>, estimated: bool) -> Self {
        let cost = price.map(|price| {
            let fresh = (tokens.input - tokens.cached - tokens.cache_write).max(0);
            let parts = [
                (fresh, price.input),
                (tokens.cached, price.cached.unwrap_or(price.input)),
                (tokens.cache_write, price.cache_write.unwrap_or(price.input)),
                (tokens.output, price.output),
            ];
            let sum: f64 = parts.iter().map(|&(count, price)| count as f64 * price.0 as f64).sum();
            Cost((sum / TOKENS_PER_PRICE_UNIT).round() as i64)
        });
        Self { tokens, cost, estimated }
    }
}

string_enum! {
    /// How a usage report is grouped.
    pub enum UsageGrouping {
        Day = "day",
        Job = "job",
        Agent = "agent",
        Model = "model",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_own_price_and_one_without_costs_as_input() {
        let tokens = Tokens { input: 1_000_000, cached: 600_000, cache_write: 100_000, output: 10_000 };
        let cost = |price: &str| Spend::of(tokens, Some(toml::from_str(price).unwrap()), false).cost.map(f64::from);
        assert_eq!(cost("input = 3\ncached = 0.3\ncache_write = 3.75\noutput = 15"), Some(1.605));
        assert_eq!(cost("input = 3\noutput = 15"), Some(3.15));
    }
}
