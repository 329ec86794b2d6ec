//! Tests the providers of models: their dialects, their failures and the budgets for them.

mod bad_streams;
mod budgets;
mod conformance;
mod fallbacks;
mod model_keys;
mod outages;
mod repairs;
