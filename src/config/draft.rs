//! Presents a config to a forecast, either as the draft that is tried or as the running config that it is compared with.

use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};

use super::{Config, source::merge_texts};
use crate::domain::{
    base::problem::Problem,
    forecast::{
        Draft,
        changes::{self, Settings},
    },
};

impl Config {
    pub fn as_draft(&self) -> Result<Draft<'_>, Problem> {
        Ok(Draft {
            catalog: &self.catalog,
            jobs: self.definitions().collect::<Result<_, _>>()?,
            settings: self.settings(),
            redactor: &self.secrets.redactor,
            budgets: &self.budgets,
            prices: self.models.iter().filter_map(|(name, model)| Some((name.as_str(), model.price?))).collect(),
            pool_size: self.gateway.max_runs.get().into(),
            is_scheduler_on: self.scheduler.enabled,
        })
    }

    /// Returns the keys of every table except the jobs, as they are written.
    pub fn settings(&self) -> Settings {
        let mut file = merge_texts(self.texts.values().map(ExposeSecret::expose_secret));
        file.remove("jobs");
        let mut tables = if let Value::Object(tables) = json!(file) { tables } else { Map::new() };
        tables.insert("timezone".to_owned(), self.catalog.zone.name().into());
        changes::flatten(tables, &self.secrets.redactor)
    }
}
