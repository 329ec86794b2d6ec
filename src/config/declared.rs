//! The in-memory form of a job from the config. It keeps the job's keys as JSON text, which takes less memory than a
//! `Definition`.

use crate::domain::{
    base::problem::Problem,
    job::{Definition, Source, catalog::Catalogue},
};

#[derive(Debug, PartialEq)]
pub struct Declared {
    pub name: String,
    pub source: Source,
    /// `spec` and `timing` are JSON, in the same form as in the store.
    pub spec: Box<str>,
    pub timing: Box<str>,
    pub enabled: bool,
    pub pin: Option<String>,
    pub is_timed: bool,
}

impl Declared {
    pub(super) fn new(Definition { name, source, spec, timing, enabled, pin, intake, .. }: Definition) -> Self {
        let [spec, timing] = [serde_json::to_string(&spec), serde_json::to_string(&timing)]
            .map(|json| json.unwrap_or_default().as_str().into());
        Self { name, source, spec, timing, enabled, pin, is_timed: intake.is_none() }
    }

    pub fn define(&self, catalogue: &Catalogue) -> Result<Definition, Problem> {
        let unreadable = |error| Problem::invalid(format!("job {:?} cannot be stored: {error}", self.name));
        Ok(catalogue.define(&self.name, self.source, serde_json::from_str(&self.spec).map_err(unreadable)?))
    }
}
