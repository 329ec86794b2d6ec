//! The in-memory form of a job from the config. It keeps the job's keys as JSON text, which takes less memory than a
//! `JobDefinition`.

use crate::domain::{
    base::problem::Problem,
    job::{JobDefinition, JobSource, catalog::Catalog},
};

#[derive(Debug, PartialEq)]
pub struct DeclaredJob {
    pub name: String,
    pub source: JobSource,
    /// `spec` and `timing` are JSON, in the same form as in the store.
    pub spec: Box<str>,
    pub timing: Box<str>,
    pub enabled: bool,
    pub pin: Option<String>,
    pub is_timed: bool,
}

impl DeclaredJob {
    pub(super) fn new(definition: JobDefinition) -> Self {
        let JobDefinition { name, source, spec, timing, enabled, pinned_gateway, event_binding, .. } = definition;
        let [spec, timing] = [serde_json::to_string(&spec), serde_json::to_string(&timing)]
            .map(|json| json.unwrap_or_default().as_str().into());
        Self { name, source, spec, timing, enabled, pin: pinned_gateway, is_timed: event_binding.is_none() }
    }

    pub fn define(&self, catalog: &Catalog) -> Result<JobDefinition, Problem> {
        let unreadable = |error| Problem::invalid(format!("job {:?} cannot be stored: {error}", self.name));
        Ok(catalog.define(&self.name, self.source, serde_json::from_str(&self.spec).map_err(unreadable)?))
    }
}
