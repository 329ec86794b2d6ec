//! The `tend jobs export` command, which prints jobs as TOML tables.

use serde_json::{Map, Value, json};

use crate::{
    api::wire::JobView,
    cli::{CliResult, Context, ui::screen::verbatim},
    domain::{
        base::{redaction::REDACTION_MARK, toml_table::table},
        job::{DisabledReason, JobSource},
    },
};

pub async fn jobs(context: &Context, only_added: bool) -> CliResult {
    let (jobs, _) = context.client()?.list::<JobView>(&["jobs"], &[], usize::MAX).await?;
    let waiting = jobs.iter().any(|job| job.disabled_reason == Some(DisabledReason::Imported));
    let (mut tables, mut warnings) = (Map::new(), Vec::new());
    for JobView { name, source, enabled, mut keys, .. } in
        jobs.into_iter().filter(|job| !only_added || job.source != JobSource::Config)
    {
        keys.extend((!enabled).then(|| ("enabled".to_owned(), false.into())));
        if json!(keys).to_string().contains(REDACTION_MARK) {
            warnings.push(format!("job {name:?} has {REDACTION_MARK} in place of a secret; write that in"));
        }
        if source == JobSource::Agent {
            warnings.push(format!(
                "job {name:?} was made by an agent, and in the config it has your authority; read it first"
            ));
        }
        tables.insert(name, Value::Object(keys));
    }
    warnings.extend(
        waiting.then(|| "imported jobs come out with `enabled = false` until `tend jobs enable --imported`".to_owned()),
    );
    context.screen.warnings(&warnings);
    let as_toml = tables.iter().map(|(name, keys)| table(&["jobs", name], keys)).collect::<Vec<_>>().join("\n");
    context.screen.show(&json!({"jobs": tables}), |_| verbatim(&as_toml))
}
