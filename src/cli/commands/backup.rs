//! The `tend backup`, `tend restore` and `tend move` commands.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{self, Path},
};

use serde_json::json;
use tempfile::NamedTempFile;

use crate::{
    cli::{CliResult, Context, cannot_write},
    config::Config,
    domain::base::{problem::Problem, text::pluralize},
    gateway,
    store::{TEMP_COPY_PREFIX, backup},
};

const POSTGRES_RESTORE_WARNING: &str = "PostgreSQL is untouched, and its gateways go on. To finish: stop them all, point `database` at \
                                  an empty database, and type `tend move` here.";

/// Downloads a backup to `file`. The file is created, or replaces an older backup, only once the download is complete
/// and verified.
pub async fn backup(context: &Context, file: &Path) -> CliResult {
    // Only the error's kind is shown, because its full text may name the temporary file.
    let write_failed = |error: io::Error| cannot_write(file)(error.kind().into());
    if file == Path::new("-") {
        return Err(Problem::invalid("a backup is checked before it is kept, so it needs a file, not stdout"));
    }
    let client = context.client()?;
    let target = file.canonicalize().or_else(|_| path::absolute(file)).map_err(write_failed)?;
    if fs::metadata(&target).is_ok_and(|old| !old.is_file() || old.len() > 0 && !backup::is_backup(&target)) {
        let cause = format!("{} exists, and is not a backup", file.display());
        return Err(Problem::conflict(cause).hint("Name a new file, or an older backup to replace."));
    }
    let folder = target.parent().unwrap_or(&target);
    let mut draft = NamedTempFile::with_prefix_in(TEMP_COPY_PREFIX, folder).map_err(write_failed)?;
    client.download(&["backup"], |bytes| draft.write_all(bytes).map_err(write_failed)).await?;
    backup::check(draft.path())?;
    let bytes = draft.as_file().sync_all().and_then(|()| draft.as_file().metadata()).map_err(write_failed)?.len();
    draft
        .persist(&target)
        .map_err(io::Error::from)
        .and_then(|_| File::open(folder)?.sync_all())
        .map_err(write_failed)?;
    let report = json!({"path": target.display().to_string(), "bytes": bytes});
    context.screen.show(&report, |_| format!("Wrote {} ({} KiB).", file.display(), bytes / 1024))
}

pub async fn restore(context: &Context, file: &Path) -> CliResult {
    let (restored, replaced) = gateway::restore(&context.paths, file).await?;
    let replaced = replaced.map(|path| path.display().to_string());
    if Config::load_catalog(&context.paths).is_ok_and(|catalog| catalog.has_shared_database) {
        context.screen.warnings(&[POSTGRES_RESTORE_WARNING.to_owned()]);
    }
    let mut report = json!(restored);
    report["replaced"] = json!(replaced);
    context.screen.show(&report, |_| {
        format!(
            "Restored {}. Tend is unsure of {} and {}.{}\n\
             The gateway starts paused: look at `tend tasks audit`, and then type `tend resume`.",
            pluralize(restored.jobs as i64, "job"),
            pluralize(restored.uncertain_runs as i64, "run"),
            pluralize(restored.unknown_messages as i64, "message"),
            replaced.map(|path| format!("\nThe database that it replaced is kept as {path}.")).unwrap_or_default(),
        )
    })
}

pub async fn move_state(context: &Context) -> CliResult {
    let (rows, kept) = gateway::move_state(&context.paths).await?;
    let kept = kept.unwrap_or_default().display().to_string();
    context.screen.show(&json!({"rows": rows, "kept": kept}), |_| {
        format!(
            "Moved {} into PostgreSQL. The SQLite file is kept as {kept}.\nStart the gateways.",
            pluralize(rows as i64, "row")
        )
    })
}
