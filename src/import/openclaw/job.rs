//! Converts one OpenClaw job to a candidate. Both the current field names and older ones are understood.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{address::chat, fields::Fields, heartbeat::Settings, housekeeping, reasoning, schedule, tools};
use crate::{
    calendar::TimeDelta,
    domain::{
        base::{
            session_key::{CURRENT, ISOLATED, MAIN},
            text::{digest, slugify},
        },
        job::{
            import::{Candidate, Destination},
            spec::{Alert, CommandLine, JobSpec, WakeMode},
        },
        run::plan::COMMAND_TIMEOUT,
    },
    import::with_input,
};

/// These fields only describe the job or its history, so they are not reported as dropped.
const METADATA_FIELDS: [&str; 8] = [
    "createdAtMs",
    "updatedAtMs",
    "configRevision",
    "status",
    "effectiveAgentId",
    "displayName",
    "nextRunAtMs",
    "owner",
];
const OPENCLAW_COMMAND_TIMEOUT: TimeDelta = TimeDelta::minutes(10);
const SECONDS: f64 = 1000.0;

struct Reader<'a> {
    candidate: &'a mut Candidate,
    job: Fields,
}

pub fn read(whole: Value, scratch: Option<String>, heartbeats: &Settings, zone: &str) -> Candidate {
    let text = |names: &[&str]| {
        names.iter().find_map(|name| whole[name].as_str().map(str::trim).filter(|text| !text.is_empty()))
    };
    let id = text(&["id", "jobId"])
        .map_or_else(|| digest(json!([whole["name"], whole["schedule"], whole["payload"]]).to_string()), str::to_owned);
    let (source, declared) = (text(&["name"]).unwrap_or(&id), text(&["declarationKey"]).unwrap_or_default());
    let is_heartbeat = declared.starts_with("heartbeat:") || whole["payload"]["kind"] == "heartbeat";
    let mut candidate = Candidate {
        key: format!("openclaw:{id}"),
        source: source.to_owned(),
        name: Some(slugify(source)).filter(|name| !name.is_empty()).unwrap_or_else(|| "job".to_owned()),
        ..Candidate::default()
    };
    let read = Fields::of("", Some(whole.clone())).and_then(|job| {
        let mut reader = Reader { candidate: &mut candidate, job };
        reader.candidate.is_enabled = reader.job.take("enabled")?.unwrap_or(true);
        housekeeping::reject_housekeeping(&whole)?;
        schedule::read(&mut reader.job, reader.candidate, &id, zone)?;
        if !is_heartbeat {
            reader
                .candidate
                .notes
                .extend(scratch.iter().map(|_| "dropped: its scratch, which only a heartbeat has".to_owned()));
            return reader.read_remaining_fields();
        }
        heartbeats.fill(&mut candidate, text(&["agentId"]).or(declared.strip_prefix("heartbeat:")), scratch)
    });
    Candidate { refusal: read.err(), ..candidate }
}

impl Reader<'_> {
    /// Reads everything except the schedule, and reports the fields that are left over as dropped.
    fn read_remaining_fields(mut self) -> Result<(), String> {
        if self.job.has("trigger") {
            return Err(
                "its trigger is JavaScript, and without that it would run every time; write a `gate` for it".to_owned()
            );
        }
        let mut payload = self.job.nested("payload")?;
        self.payload(&mut payload)?;
        payload.ignore(|name, value| name == "toolsAllow" && *value == json!(["*"]));
        let delivery = self.delivery(&mut payload)?;
        let Self { candidate: Candidate { keys, notes, .. }, mut job, .. } = self;
        let is_once = keys.at.is_some() || keys.on_exit.is_some();
        keys.keep = (is_once && job.take("deleteAfterRun")? == Some(false)).then_some(true);
        job.ignore(|name, value| {
            let is_read = ["id", "jobId", "name"].contains(&name) || name == "deleteAfterRun" && *value == false;
            is_read
                || METADATA_FIELDS.contains(&name)
                || name.starts_with("last")
                || name == "scheduledToolPolicy" && value["mode"] == "trusted"
        });
        match job.take::<Value>("failureAlert")? {
            Some(Value::Bool(is_on)) => keys.alert = Some(Alert::Switch(is_on)),
            other => notes.extend(Fields::of("failureAlert", other)?.dropped()),
        }
        notes.extend([payload, delivery, job].into_iter().flat_map(Fields::dropped));
        Ok(())
    }

    fn payload(&mut self, payload: &mut Fields) -> Result<(), String> {
        let by_its_fields = [("argv", "command"), ("text", "systemevent"), ("message", "agentturn")];
        let guess = by_its_fields.into_iter().find(|(field, _)| payload.has(field)).map(|(_, kind)| kind.to_owned());
        let session = self.session()?;
        let agent = self.job.text(&["agentId"])?;
        let wake = self.job.choice("wakeMode", &["now", "next-heartbeat"])?;
        let Candidate { keys, notes, .. } = self.candidate;
        payload.ignore(|name, _| name == "toolsAllowIsDefault");
        let limit = payload.span("timeoutSeconds", SECONDS)?;
        notes.extend(
            (limit == Some(TimeDelta::ZERO))
                .then(|| format!("it had no time limit, and here has one of {COMMAND_TIMEOUT}")),
        );
        let timeout = limit.map(|limit| if limit == TimeDelta::ZERO { COMMAND_TIMEOUT } else { limit });
        match payload.keyword("kind")?.or(guess).unwrap_or_default().as_str() {
            "systemevent" => {
                let wake = (wake == Some("next-heartbeat")).then_some(WakeMode::NextHeartbeat);
                let other = session.filter(|session| session != MAIN);
                notes.extend(other.map(|session| format!("dropped: the session {session}; it goes to the main one")));
                *keys = JobSpec { event: payload.text(&["text", "message"])?, agent, wake, ..keys.clone() };
            }
            "agentturn" => {
                *keys = JobSpec {
                    prompt: payload.text(&["message", "text"])?,
                    model: payload.text(&["model"])?,
                    reasoning: reasoning::read(payload.keyword("thinking")?, notes),
                    timeout,
                    light_context: payload.take("lightContext")?,
                    tools: Some(tools::read(payload.take("toolsAllow")?, notes)),
                    session,
                    agent,
                    ..keys.clone()
                };
            }
            "command" => {
                let arguments: Vec<String> = payload.take("argv")?.unwrap_or_default();
                let run = payload
                    .take("input")?
                    .map_or(CommandLine::Arguments(arguments.clone()), |input| with_input(arguments, input));
                // Only strings are accepted, so that no imported value can be read as a reference to a secret.
                let env: Option<BTreeMap<String, String>> = payload.take("env")?;
                // A job has only one `cwd`. If the watched command has set it, the payload's `cwd` is reported as
                // dropped.
                let cwd = if keys.cwd.is_some() { keys.cwd.take() } else { payload.take("cwd")? };
                *keys = JobSpec {
                    run: Some(run),
                    cwd,
                    env: env.map(|env| env.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect()),
                    timeout: timeout.or(Some(OPENCLAW_COMMAND_TIMEOUT)),
                    ..keys.clone()
                };
            }
            "script" => return Err("its payload is JavaScript, which has no equivalent".to_owned()),
            other => return Err(format!("a payload of the kind {other:?} has no equivalent")),
        }
        Ok(())
    }

    /// Returns the name of the job's session, or `None` if the job is isolated.
    fn session(&mut self) -> Result<Option<String>, String> {
        let Some(target) = self.job.text(&["sessionTarget"])? else { return Ok(None) };
        match (target.trim().strip_prefix("session:"), target.trim().to_lowercase().as_str()) {
            (Some(name), _) => Ok(Some(slugify(name)).filter(|name| name != ISOLATED)),
            (_, ISOLATED) => Ok(None),
            (_, known @ (MAIN | CURRENT)) => Ok(Some(known.to_owned())),
            _ => Err(self.job.unknown_value("sessionTarget", &target, &[MAIN, ISOLATED, CURRENT, "session:NAME"])),
        }
    }

    /// Reads where the job's results go, and returns the delivery fields that were not used.
    fn delivery(&mut self, payload: &mut Fields) -> Result<Fields, String> {
        let mut delivery = self.job.nested("delivery")?;
        let older_mode = payload.take("deliver")?.map(|delivers| if delivers { "announce" } else { "none" });
        // "deliver" is an older spelling of "announce".
        let mode = delivery.choice("mode", &["announce", "webhook", "none", "deliver"])?.or(older_mode);
        let channel = delivery.keyword("channel")?.or(payload.keyword("channel")?).or(payload.keyword("provider")?);
        let (to, thread) = (delivery.text(&["to"])?.or(payload.text(&["to"])?), delivery.text(&["threadId"])?);
        (self.candidate.keys.to, self.candidate.destination) = match mode {
            Some("none") => (Some("none".to_owned()), None),
            Some("webhook") => (
                None,
                Some(Destination {
                    kind: "webhook".to_owned(),
                    address: Some(to.ok_or("delivery.to is missing")?.trim().to_owned()),
                }),
            ),
            None if channel.is_none() && to.is_none() && thread.is_none() => (None, None),
            _ => chat(channel, to, thread, &mut self.candidate.notes),
        };
        Ok(delivery)
    }
}
