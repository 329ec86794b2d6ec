//! The handler for `/job-keys`, from which the dashboard builds its form for a job.

use axum::Json;
use clap::{Args, Command};
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::{
    api::{
        ApiResult, State,
        wire::{JobKey, Page},
    },
    config::Config,
    domain::job::{spec::JobSpec, validate::needs_of},
};

pub async fn list(api: State) -> ApiResult<Page<JobKey>> {
    let generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    let (mut schema, flags) = (generator.into_root_schema_for::<JobSpec>(), JobSpec::augment_args(Command::new("")));
    let config = api.config();
    let describe = |(name, schema): (String, Value)| {
        let flag = flags.get_arguments().find(|flag| flag.get_id() == name.as_str());
        let group = flag.and_then(|flag| flag.get_help_heading()).map(str::to_owned);
        JobKey { group, needs: needs_of(&name), suggestions: suggestions(&name, &config), schema, name }
    };
    let keys = if let Some(Value::Object(keys)) = schema.remove("properties") { keys } else { Default::default() };
    Ok(Json(Page { items: keys.into_iter().map(describe).collect(), next: None }))
}

fn suggestions(key: &str, config: &Config) -> Vec<String> {
    let routes = &config.catalog.routes;
    let routes = routes.named.keys().chain(routes.channels.keys()).map(String::as_str);
    match key {
        "agent" => config.agents.keys().cloned().collect(),
        "model" => config.models.keys().cloned().collect(),
        "to" => ["owner", "inbox", "none"].into_iter().chain(routes).map(str::to_owned).collect(),
        "alert" => ["owner", "inbox", "false"].into_iter().chain(routes).map(str::to_owned).collect(),
        _ => Vec::new(),
    }
}
