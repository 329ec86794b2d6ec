//! A catalog, and builders of specs and times, for the tests of the rules about jobs.

use super::{
    catalog::{AgentEntry, Catalog, Folders, GoalConfig, ModelEntry},
    heartbeat::HeartbeatSpec,
    spec::JobSpec,
};
use crate::{
    calendar::{TimeDelta, Timestamp, Zone},
    domain::{
        agent::tool::ToolSet,
        message::route::{ChannelEntry, Owner, Routes},
        run::plan::{Plan, Work},
    },
};

/// Returns this time of day on 1 January 2027, in UTC.
pub fn at(time: &str) -> Timestamp {
    format!("2027-01-01T{time}Z").parse().unwrap()
}

/// Parses the keys of a job's TOML table, with `; ` in place of each line break.
pub fn spec(keys: &str) -> JobSpec {
    toml::from_str(&keys.replace("; ", "\n")).unwrap_or_else(|error| panic!("{keys}: {error}"))
}

pub fn say_plan() -> Plan {
    Plan::new(Work::Say("Tea.".into()), None, TimeDelta::hours(1))
}

/// Returns a catalog with these `[defaults]`. The model `free` has no price, and `mixed` falls back to it. The agent
/// `main` has a heartbeat, `coder` is an outside program, and `remote` is pinned to `attic`. The owner is on `phone`.
pub fn catalog(defaults: &str) -> Catalog {
    let model = |name: &str, fallback: Option<&str>| {
        let fallbacks = fallback.map(str::to_owned).into_iter().collect();
        (name.to_owned(), ModelEntry { name: name.to_owned(), fallbacks, is_priced: name != "free" })
    };
    let agent = || AgentEntry {
        model: Some("priced".into()),
        tools: ToolSet::all([]).narrow(&["exec", "read", "schedule"]),
        ..AgentEntry::default()
    };
    Catalog {
        zone: Zone::utc(),
        find_zone: |name| Zone::built_in(name).ok_or_else(|| format!("no time zone {name:?}")),
        folders: Folders { base: "/config".into(), home: Some("/home".into()) },
        routes: Routes {
            owner: Owner { route: "phone".into(), fallback: None },
            channels: ["phone", "ops", "pager"].map(|name| (name.to_owned(), ChannelEntry::default())).into(),
            ..Routes::default()
        },
        models: [model("priced", None), model("free", None), model("mixed", Some("free"))].into(),
        tools: ToolSet::all([]),
        agents: [
            ("main".to_owned(), AgentEntry { heartbeat: Some(HeartbeatSpec::default()), ..agent() }),
            ("coder".to_owned(), AgentEntry { is_acp: true, ..agent() }),
            ("remote".to_owned(), AgentEntry { gateway: Some("attic".into()), ..agent() }),
        ]
        .into(),
        defaults: spec(defaults),
        goals: GoalConfig::default(),
        projects: Default::default(),
        can_transcribe: false,
        listens_on_tcp: true,
        has_shared_database: false,
    }
}
