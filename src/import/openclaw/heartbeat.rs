//! Imports OpenClaw's heartbeats. Their settings are in OpenClaw's config, and older versions keep the checklist in a
//! file.

use std::{fs, path::Path};

use serde_json::{Map, Value};

use super::{address::chat, fields::Fields, reasoning};
use crate::{
    calendar::TimeDelta,
    domain::{base::session_key::MAIN, job::import::Candidate},
};

pub struct Settings<'a> {
    /// The content of `openclaw.json`, or null if it is not available.
    pub config: Value,
    /// OpenClaw's state folder, if it is known.
    pub home: Option<&'a Path>,
}

impl Settings<'_> {
    /// Fills in `candidate` from the heartbeat settings of `agent`.
    pub fn fill(&self, candidate: &mut Candidate, agent: Option<&str>, scratch: Option<String>) -> Result<(), String> {
        let (agent, Candidate { keys, notes, destination, .. }) = (agent.unwrap_or(MAIN), &mut *candidate);
        let mut fields = Fields::of("heartbeat", Some(self.for_agent(agent).into()))?;
        let every =
            fields.text(&["every"])?.map(|every| every.parse().or_else(|_| format!("{every}m").parse())).transpose()?;
        keys.every = keys.every.or(every.filter(|&every| every > TimeDelta::ZERO));
        (keys.agent, keys.model, keys.prompt) =
            (Some(agent.to_owned()), fields.text(&["model"])?, fields.text(&["prompt"])?);
        keys.reasoning = reasoning::read(fields.keyword("thinking")?.or(self.default_thinking(agent)), notes);
        keys.light_context = fields.take("lightContext")?;
        let mut hours = fields.nested("activeHours")?;
        let (start, end) = (hours.text(&["start"])?, hours.text(&["end"])?);
        if start.is_some() != end.is_some() {
            notes.push("dropped: heartbeat.activeHours, which lacks its start or its end".to_owned());
        }
        let window = start.zip(end);
        keys.active_hours = window.map(|(start, end)| format!("{start}-{end}").parse()).transpose()?;
        let users_zone = self.config["agents"]["defaults"]["userTimezone"].as_str().map(str::to_owned);
        keys.timezone = match hours.text(&["timezone"])?.as_deref() {
            None | Some("user") => users_zone.filter(|_| keys.active_hours.is_some()),
            Some("local") => None,
            Some(zone) => Some(zone.to_owned()),
        };
        (keys.to, *destination) = match fields.keyword("target")? {
            Some(target) if !["owner", "none"].contains(&target.as_str()) => {
                chat(Some(target), fields.text(&["to"])?, None, notes)
            }
            target => (target, None),
        };
        notes.extend(fields.dropped().chain(hours.dropped()));
        let scratch = scratch.or_else(|| self.checklist().filter(|_| agent == MAIN));
        notes.extend(
            self.home.is_none().then(|| "for its scratch and its settings, import the state folder".to_owned()),
        );
        notes.extend((every == Some(TimeDelta::ZERO)).then(|| "it is off at its source".to_owned()));
        candidate.scratch = Some(scratch.unwrap_or_default());
        Ok(())
    }

    /// Returns the heartbeats that the config defines, for older versions that store no jobs for them. If any agent has
    /// heartbeat settings of its own, only such agents have a heartbeat.
    pub fn candidates_from_config(&self) -> Vec<Candidate> {
        let mut agents: Vec<_> =
            self.agents().filter(|(_, entry)| entry["heartbeat"].is_object()).map(|(name, _)| name).collect();
        agents.extend(
            (agents.is_empty() && (self.checklist().is_some() || !self.for_agent(MAIN).is_empty())).then_some(MAIN),
        );
        let of_agent = |agent| {
            let (source, place) = (format!("heartbeat:{agent}"), "its config".to_owned());
            let mut candidate = Candidate { key: format!("openclaw:{source}"), source, place, ..Candidate::default() };
            Candidate { refusal: self.fill(&mut candidate, Some(agent), None).err(), ..candidate }
        };
        agents.into_iter().map(of_agent).collect()
    }

    fn agents(&self) -> impl Iterator<Item = (&str, &Value)> {
        let agents = &self.config["agents"];
        let listed =
            agents["list"].as_array().into_iter().flatten().filter_map(|entry| Some((entry["id"].as_str()?, entry)));
        agents["entries"].as_object().into_iter().flatten().map(|(name, entry)| (name.as_str(), entry)).chain(listed)
    }

    /// Returns the heartbeat settings of `agent`, merged over the defaults.
    fn for_agent(&self, agent: &str) -> Map<String, Value> {
        let own = self.agents().filter(|(name, _)| *name == agent).map(|(_, entry)| entry);
        let layers = [&self.config["agents"]["defaults"]].into_iter().chain(own);
        layers.filter_map(|layer| layer["heartbeat"].as_object().cloned()).flatten().collect()
    }

    /// Returns the agent's default level of thinking, which its heartbeat inherits.
    fn default_thinking(&self, agent: &str) -> Option<String> {
        let own = self.agents().filter(|(name, _)| *name == agent).map(|(_, entry)| entry);
        let mut layers = own.chain([&self.config["agents"]["defaults"]]);
        layers.find_map(|layer| layer["thinkingDefault"].as_str()).map(str::to_lowercase)
    }

    fn checklist(&self) -> Option<String> {
        let text = fs::read_to_string(self.home?.join("workspace/HEARTBEAT.md")).ok()?;
        Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }
}
