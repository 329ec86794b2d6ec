//! Reads OpenClaw's jobs from its database, from the output of `openclaw cron list --all
//! --json`, or from the older `jobs.json`.

mod address;
mod fields;
mod heartbeat;
mod housekeeping;
mod job;
mod reasoning;
mod schedule;
mod tools;

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use reqwest::Url;
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

use super::{ParsedSource, read_source, unreadable};
use crate::domain::{base::problem::Problem, job::import::Candidate};

/// The files in OpenClaw's state folder that may hold its jobs, in order of preference.
const STORES: [&str; 4] = ["state/openclaw.sqlite", "openclaw.sqlite", "cron/jobs.json", "jobs.json"];

/// One job as OpenClaw stored it.
struct StoredJob {
    place: String,
    /// The job's JSON, or the reason why it cannot be read.
    job: Result<Value, String>,
    scratch: Option<String>,
}

pub fn read(path: &Path, zone: &str) -> Result<ParsedSource, Problem> {
    let file = if path.is_dir() { find_store(path)? } else { path.to_owned() };
    let home =
        file.parent().filter(|folder| folder.ends_with("state") || folder.ends_with("cron")).and_then(Path::parent);
    let mut reading = ParsedSource::default();
    let stored = match file.extension().is_some_and(|kind| kind == "sqlite" || kind == "db") {
        true => read_database_jobs(&file).map_err(|error| unreadable(&file, error))?,
        false => read_json_jobs(&file, &mut reading.warnings)?,
    };
    if let Some(newer) = home.map(|home| home.join(STORES[0])).filter(|newer| newer.exists() && *newer != file) {
        reading
            .warnings
            .push(format!("OpenClaw keeps its jobs in {} now, so this file may be out of date", newer.display()));
    }
    let settings =
        home.map(|home| home.join("openclaw.json")).filter(|file| file.exists()).map(|file| read_json(&file));
    let settings = settings.transpose().inspect_err(|problem| reading.warnings.push(problem.message.clone()));
    let heartbeats = heartbeat::Settings { config: settings.ok().flatten().unwrap_or_default(), home };
    if heartbeats.config["cron"]["enabled"] == false {
        reading.warnings.push("`cron.enabled` is false in openclaw.json, so none of these jobs runs there".to_owned());
    }
    if let Some(aside) = home.map(|home| home.join("cron/jobs-quarantine.json")).filter(|file| file.exists()) {
        reading.warnings.push(format!("the jobs that OpenClaw set aside in {} are not imported", aside.display()));
    }
    reading.warnings.extend(home.into_iter().flat_map(|home| workspace_advice(home, &heartbeats.config)));

    let mut keys = HashSet::new();
    for StoredJob { place, job, scratch } in stored {
        let mut candidate = match job {
            Ok(job) => job::read(job, scratch, &heartbeats, zone),
            Err(cause) => Candidate { source: "a job".to_owned(), refusal: Some(cause), ..Candidate::default() },
        };
        while !keys.insert(candidate.key.clone()) && candidate.refusal.is_none() {
            candidate.key.push('+');
        }
        reading.candidates.push(Candidate { place, ..candidate });
    }
    if !reading.candidates.iter().any(|candidate| candidate.scratch.is_some()) {
        reading.candidates.extend(heartbeats.candidates_from_config());
    }
    Ok(reading)
}

/// Says how to go on using the workspace and the shared skills, which an import does not copy.
fn workspace_advice(home: &Path, config: &Value) -> Vec<String> {
    let home = std::path::absolute(home).unwrap_or_else(|_| home.to_owned());
    let default = Some(home.join("workspace")).filter(|folder| folder.is_dir());
    let workspace = config["agents"]["defaults"]["workspace"].as_str().map(PathBuf::from).or(default).map(|folder| {
        format!(
            "the workspace is not copied, but works as it is: set workspace = {folder:?} under [agents.main], and \
             `tend doctor` lists what the agent sees of it"
        )
    });
    let skills = Some(home.join("skills")).filter(|folder| folder.is_dir()).map(|folder| {
        format!("the skills in {} are found only if the workspace's skills/ has a link to them", folder.display())
    });
    workspace.into_iter().chain(skills).collect()
}

fn find_store(folder: &Path) -> Result<PathBuf, Problem> {
    STORES.iter().map(|store| folder.join(store)).find(|store| store.is_file()).ok_or_else(|| {
        Problem::invalid(format!("{} has neither {} nor {}", folder.display(), STORES[0], STORES[2])).hint(
            "Give OpenClaw's state folder, usually ~/.openclaw, or what `openclaw cron list --all --json` prints.",
        )
    })
}

fn read_json(file: &Path) -> Result<Value, Problem> {
    let text =
        String::from_utf8(read_source(file)?).map_err(|_| unreadable(file, "it is not UTF-8; save it as UTF-8"))?;
    json5::from_str(&text).map_err(|error| unreadable(file, format!("it is not JSON: {error}")))
}

fn read_json_jobs(file: &Path, warnings: &mut Vec<String>) -> Result<Vec<StoredJob>, Problem> {
    let whole = read_json(file)?;
    if whole["hasMore"] == true {
        warnings.push(
            "this export is only one page of the jobs; import OpenClaw's state folder to get them all".to_owned(),
        );
    }
    let jobs =
        whole.as_array().or(whole["jobs"].as_array()).ok_or_else(|| unreadable(file, "it has no list of `jobs`"))?;
    let stored = |(job, number): (&Value, usize)| StoredJob {
        place: format!("job {number}"),
        job: Ok(job.clone()),
        scratch: None,
    };
    Ok(jobs.iter().zip(1..).map(stored).collect())
}

fn read_database_jobs(file: &Path) -> Result<Vec<StoredJob>, Box<dyn std::error::Error>> {
    let file = fs::canonicalize(file)?;
    let mut address = Url::from_file_path(&file).map_err(|()| "its path is odd")?;
    // If there is no WAL file, nobody has the database open. It is then opened as immutable, since even a reader would
    // otherwise create that file.
    let is_at_rest = !Path::new(&format!("{}-wal", file.display())).exists();
    address.set_query(is_at_rest.then_some("immutable=1"));
    let database =
        Connection::open_with_flags(address.as_str(), OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    let mut jobs =
        database.prepare("SELECT store_key, job_id, enabled, job_json, state_json FROM cron_jobs ORDER BY rowid")?;
    // Early versions of OpenClaw do not have this table.
    let mut scratches =
        database.prepare("SELECT content FROM cron_job_scratch WHERE store_key = ?1 AND job_id = ?2").ok();
    let stored = jobs.query_map([], |row| {
        let (store, id): (String, String) = (row.get("store_key")?, row.get("job_id")?);
        let json = |column| serde_json::from_str::<Value>(&row.get::<_, String>(column).unwrap_or_default());
        let mut job = json("job_json").map_err(|error| format!("its job_json is not JSON: {error}"));
        if let Ok(Value::Object(job)) = &mut job {
            job.entry("id").or_insert(id.as_str().into());
            job.extend(row.get::<_, bool>("enabled").map(|enabled| ("enabled".to_owned(), enabled.into())));
            job.extend(json("state_json").map(|state| ("state".to_owned(), state)));
        }
        let scratch =
            scratches.as_mut().and_then(|scratches| scratches.query_row([&store, &id], |row| row.get(0)).ok());
        Ok(StoredJob { place: format!("row {id}"), job, scratch })
    })?;
    Ok(stored.chain(quarantined(&database).unwrap_or_default().into_iter().map(Ok)).collect::<Result<_, _>>()?)
}

/// Returns the jobs that OpenClaw itself could not read. Early versions of OpenClaw do not have this table.
fn quarantined(database: &Connection) -> rusqlite::Result<Vec<StoredJob>> {
    let mut records =
        database.prepare("SELECT payload_json FROM diagnostic_events WHERE scope LIKE 'cron.quarantine:%'")?;
    let stored = records.query_map([], |row| {
        let record: Value = serde_json::from_str(&row.get::<_, String>(0)?).unwrap_or_default();
        let cause = format!("OpenClaw has set the job {} aside, for {}", record["job"]["name"], record["reason"]);
        Ok(StoredJob { place: "its quarantine".to_owned(), job: Err(cause), scratch: None })
    });
    stored?.collect()
}
