//! Single facts about the gateway as a whole.

use serde::{Serialize, de::DeserializeOwned};

use super::{Result, pinned::Pinned, tx::Tx, value::Json};

#[derive(Clone, Copy)]
pub enum Setting {
    /// The owner's routes, for the notices that a transaction raises.
    Owner,
    /// The defaults that the jobs added by command were last defined with.
    JobBasis,
    /// The kind of each channel, by which a message is split when it is queued.
    ChannelKinds,
    /// `[goals]`, by which a transaction decides whether a goal goes on.
    Goals,
    /// The digests of the config in force among several gateways, and of those before it.
    Config,
    Sentinels,
    RestartedAt,
    Pause,
    /// When the owner is next reminded of what still needs them.
    RemindAt,
    Boots,
    /// The time of the latest write, by which a step of the clock is noticed.
    Clock,
    /// Where the clock stood before each large step back, newest first.
    TimesLeft,
    NoPruningBefore,
    /// The end of the latest downtime that the owner was told of.
    DowntimeEnd,
    /// From a restore until the config is next applied.
    RestoredAt,
    /// The SQLite state that this one was.
    MovedFrom,
}

impl Setting {
    pub fn get<T: Pinned + DeserializeOwned>(self, tx: &Tx) -> Result<Option<T>> {
        tx.first("SELECT value FROM settings WHERE name = $1", &[&self.name()], |row| row.json("value"))
    }

    /// Returns whether that changed it.
    pub fn set(self, tx: &Tx, value: &(impl Pinned + Serialize)) -> Result<bool> {
        tx.execute(
            "INSERT INTO settings (name, value) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET value = $2 WHERE settings.value <> $2",
            &[&self.name(), &Json(value)],
        )
    }

    pub fn take<T: Pinned + DeserializeOwned>(self, tx: &Tx) -> Result<Option<T>> {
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
            Self::Config => "config",
            Self::Sentinels => "sentinels",
            Self::RestartedAt => "restarted_at",
            Self::Pause => "pause",
            Self::RemindAt => "remind_at",
            Self::Boots => "boots",
            Self::Clock => "clock",
            Self::TimesLeft => "times_left",
            Self::MovedFrom => "moved_from",
            Self::RestoredAt => "restored_at",
            Self::DowntimeEnd => "downtime_end",
            Self::NoPruningBefore => "no_pruning_before",
        }
    }
}
