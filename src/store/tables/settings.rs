//! The `settings` table, which holds single JSON values that apply to the whole store.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    domain::gateway::retention::{RememberedRetention, Retention},
    store::{
        Result,
        db::{stored_types::StoredAsJson, tx::Tx, value::Json},
    },
};

/// The key of one row in the `settings` table.
#[derive(Clone, Copy)]
pub enum Setting {
    /// The owner's routes, stored so that a transaction can address the notices that it raises.
    Owner,
    /// The time zone, job defaults and agent pins with which the jobs added by command were last defined.
    JobBasis,
    /// The kind of each channel, which decides how a message is split when it is queued.
    ChannelKinds,
    /// The `[goals]` config, stored so that a transaction can decide whether a goal continues.
    Goals,
    /// The `[retention]` config, stored so that all gateways prune alike, and so that a missing key is noticed.
    Retention,
    /// The digests of the active config of gateways that share a database, and of the configs before it.
    Config,
    /// The pending restart record of each gateway.
    Sentinels,
    /// When a gateway last booted after a requested restart.
    RestartedAt,
    Pause,
    /// When the owner is next reminded of the troubles that still need attention.
    RemindAt,
    /// The history of boots, which is used to detect a crash loop.
    Boots,
    /// The boot of its host in which each gateway last started.
    HostBoots,
    /// The time of the latest write, which is used to detect a clock step.
    Clock,
    /// The time that the clock showed just before each large step back, newest first.
    TimesLeft,
    /// Pruning is suspended until this time, because the clock made a suspicious jump forward.
    NoPruningBefore,
    /// The end of the latest downtime that was reported to the owner.
    DowntimeEnd,
    /// When a backup was restored. The setting is removed when the config is next applied.
    RestoredAt,
    /// The fingerprint of the SQLite database that was moved into this PostgreSQL database.
    MovedFrom,
    /// The size of all stored pages of output together.
    OutputBytes,
}

/// Returns the limits by which history is pruned now.
pub fn retention(tx: &Tx) -> Result<Retention> {
    Ok(Setting::Retention.get::<RememberedRetention>(tx)?.unwrap_or_default().limits(tx.now))
}

impl Setting {
    pub fn get<T: StoredAsJson + DeserializeOwned>(self, tx: &Tx) -> Result<Option<T>> {
        tx.first("SELECT value FROM settings WHERE name = $1", &[&self.name()], |row| row.json("value"))
    }

    /// Stores `value`, and returns whether the setting changed.
    pub fn set(self, tx: &Tx, value: &(impl StoredAsJson + Serialize)) -> Result<bool> {
        tx.execute(
            "INSERT INTO settings (name, value) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET value = $2 WHERE settings.value <> $2",
            &[&self.name(), &Json(value)],
        )
    }

    /// Removes the setting and returns its value.
    pub fn take<T: StoredAsJson + DeserializeOwned>(self, tx: &Tx) -> Result<Option<T>> {
        tx.first("DELETE FROM settings WHERE name = $1 RETURNING value", &[&self.name()], |row| row.json("value"))
    }

    /// Removes the setting without reading it.
    pub fn clear(self, tx: &Tx) -> Result<()> {
        tx.execute("DELETE FROM settings WHERE name = $1", &[&self.name()]).map(drop)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::JobBasis => "job_basis",
            Self::ChannelKinds => "channel_kinds",
            Self::Goals => "goals",
            Self::Retention => "retention",
            Self::Config => "config",
            Self::Sentinels => "sentinels",
            Self::RestartedAt => "restarted_at",
            Self::Pause => "pause",
            Self::RemindAt => "remind_at",
            Self::Boots => "boots",
            Self::HostBoots => "host_boots",
            Self::Clock => "clock",
            Self::TimesLeft => "times_left",
            Self::MovedFrom => "moved_from",
            Self::OutputBytes => "output_bytes",
            Self::RestoredAt => "restored_at",
            Self::DowntimeEnd => "downtime_end",
            Self::NoPruningBefore => "no_pruning_before",
        }
    }
}
