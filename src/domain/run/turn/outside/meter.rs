//! Adds up an outside agent's usage reports.

use serde_json::Value;

use super::AgentKind;
use crate::domain::budget::spend::{Cost, Spend, Tokens};

/// Tracks what an outside agent has spent in its turn. An agent reports totals only at the end of a prompt, if at all.
/// Until then, usage is estimated from the size of its context, which is the input of each of its model calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsageMeter {
    earlier_prompts: Tokens,
    earlier_calls: i64,
    latest_call: i64,
    cost: Option<Cost>,
    totals: Option<Tokens>,
}

impl UsageMeter {
    /// Caps each reported count, so that an absurd value cannot overflow a sum.
    const MAX_TOKENS: u64 = 1 << 40;

    /// Records the size of the agent's context. `cost` covers the agent's whole session, which contains only this turn.
    pub fn record_context(&mut self, tokens: u64, cost: Option<f64>) {
        self.latest_call = tokens.min(Self::MAX_TOKENS) as i64;
        self.cost = cost.and_then(|cost| cost.try_into().ok()).or(self.cost);
    }

    /// Adds the latest model call to the total. An agent may report the same call several times, but after a tool
    /// result it always makes a new one.
    pub fn record_tool_result(&mut self) {
        self.earlier_calls = (self.earlier_calls + std::mem::take(&mut self.latest_call)).min(Self::MAX_TOKENS as i64);
    }

    /// Records the totals from the response to a prompt. Claude Code includes its subagents' usage only in `meta`.
    pub fn record_totals(&mut self, kind: AgentKind, usage: &Value, meta: &Value) {
        let by_model = meta["quota"]["model_usage"].as_array().into_iter().flatten();
        let by_model: Vec<_> = by_model.map(|model| &model["token_count"]).take(100).collect();
        let bounded = |tokens: &Value| tokens.as_u64().unwrap_or_default().min(Self::MAX_TOKENS) as i64;
        let count = |key: &str, in_meta: &str| {
            bounded(&usage[key]).max(by_model.iter().map(|counts| bounded(&counts[in_meta])).sum())
        };
        let output = count("outputTokens", "outputTokens");
        // Agents differ on whether their input count includes cached tokens. Their total always includes them.
        let input = (count("totalTokens", "totalTokens") - output).max(count("inputTokens", "inputTokens"));
        let (cached, cache_write) =
            (count("cachedReadTokens", "cachedInputTokens"), count("cachedWriteTokens", "cachedWriteTokens"));
        // Gemini CLI leaves its reasoning out of both its output and its total.
        let output = output + if kind == AgentKind::Gemini { bounded(&usage["thoughtTokens"]) } else { 0 };
        self.totals = Some(Tokens { input, cached, cache_write, output }).filter(|tokens| tokens.total() > 0);
    }

    pub fn start_next_prompt(&mut self) {
        *self = Self { earlier_prompts: self.spend().tokens, cost: self.cost, ..Self::default() };
    }

    pub fn spend(self) -> Spend {
        let estimate = Tokens { input: self.earlier_calls + self.latest_call, ..Tokens::default() };
        let (earlier, latest) = (self.earlier_prompts, self.totals.unwrap_or(estimate));
        let tokens = Tokens {
            input: earlier.input + latest.input,
            cached: earlier.cached + latest.cached,
            cache_write: earlier.cache_write + latest.cache_write,
            output: earlier.output + latest.output,
        };
        Spend { tokens, cost: self.cost, estimated: self.totals.is_none() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn contexts_are_added_up_until_the_totals_come() {
        let mut meter = UsageMeter::default();
        meter.record_context(980, None);
        meter.record_context(1000, None);
        meter.record_tool_result();
        meter.record_tool_result();
        meter.record_context(1100, Some(0.01));
        meter.record_context(1200, Some(0.02));
        assert_eq!((meter.spend().tokens.total(), meter.spend().cost.map(f64::from)), (2200, Some(0.02)));
        let usage = json!({"totalTokens": 2300, "inputTokens": 200, "cachedReadTokens": 2000, "outputTokens": 100});
        meter.record_totals(AgentKind::Other, &usage, &Value::Null);
        assert_eq!(meter.spend().tokens, Tokens { input: 2200, cached: 2000, cache_write: 0, output: 100 });
    }

    #[test]
    fn every_prompt_counts_and_reasoning_counts_once() {
        let usage = json!({"totalTokens": 110, "inputTokens": 100, "outputTokens": 10, "thoughtTokens": 4});
        for (kind, output) in [(AgentKind::Codex, 20), (AgentKind::Gemini, 28)] {
            let mut meter = UsageMeter::default();
            meter.record_totals(kind, &usage, &Value::Null);
            meter.start_next_prompt();
            meter.record_totals(kind, &usage, &Value::Null);
            assert_eq!(meter.spend().tokens, Tokens { input: 200, output, ..Tokens::default() });
        }
    }
}
