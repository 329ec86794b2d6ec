//! Reloads the config. A new config is applied completely or not at all.

use std::{cell::RefCell, net::SocketAddr, sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{config_watcher::FileWatch, systemd};
use crate::{
    api::RuntimeState,
    bus::{Bus, Change},
    calendar::TimeDelta,
    config::{self, Config, Database},
    domain::base::{problem::Problem, text::pluralize},
    probe,
    store::{ApplyMode, Store},
};

/// How long a file that may be half saved must go without a write before it is loaded.
const PARTIAL_SAVE_WAIT: Duration = Duration::from_secs(3);

/// Holds the active config, and publishes each new one to the rest of the gateway.
pub struct Reloader {
    pub store: Store,
    pub runtime_state: watch::Sender<RuntimeState>,
    bus: Bus,
    boot_settings: BootSettings,
    config: watch::Sender<Arc<Config>>,
    file_watch: RefCell<FileWatch>,
}

/// The config keys that are read only at boot. A change to one takes effect after a restart.
struct BootSettings {
    listen: Option<SocketAddr>,
    database: Option<Database>,
    name: String,
    lease: TimeDelta,
}

impl BootSettings {
    fn of(Config { gateway, database, .. }: &Config) -> Self {
        Self { listen: gateway.listen, database: database.clone(), name: gateway.name(), lease: gateway.lease() }
    }

    fn changed_in(&self, new: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let keys = [
            ("listen", self.listen != new.listen),
            ("database", self.database != new.database),
            ("name", self.name != new.name),
            ("lease", self.lease != new.lease),
        ];
        keys.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key))
    }
}

impl Reloader {
    pub fn new(store: Store, bus: Bus, config: Arc<Config>, file_watch: FileWatch) -> Self {
        log_warnings(&config);
        Self {
            store,
            bus,
            boot_settings: BootSettings::of(&config),
            runtime_state: watch::Sender::default(),
            config: watch::Sender::new(config),
            file_watch: RefCell::new(file_watch),
        }
    }

    pub fn config(&self) -> config::CurrentConfig {
        self.config.subscribe()
    }

    /// Returns the name under which this gateway has joined, which a reload does not change.
    pub fn boot_name(&self) -> &str {
        &self.boot_settings.name
    }

    pub fn boot_listen(&self) -> Option<SocketAddr> {
        self.boot_settings.listen
    }

    pub fn current(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// Reads the config, and watches what it has read. An error is also reported in the log and in `tend status`.
    async fn load(&self) -> Result<Config, Problem> {
        let file_watch = self.file_watch.borrow().begin_anew();
        let loaded = self.current().load_again(Some(file_watch.before_read())).await;
        // A load that could watch nothing leaves the old watch in place.
        if file_watch.is_active() {
            self.file_watch.replace(file_watch);
        }
        loaded.inspect_err(|problem| self.report_error(problem))
    }

    pub async fn reload(&self) -> Result<(), Problem> {
        let reloaded = async { self.switch_to(self.load().await?).await }.await;
        self.notify_owner().await;
        reloaded
    }

    /// Reloads a saved file that has had no write for `quiet_for`. If the file may still be half saved, returns how
    /// much longer to wait instead.
    pub async fn reload_saved(&self, quiet_for: Duration) -> Option<Duration> {
        let loaded = self.load().await;
        let looks_whole = loaded.as_ref().is_ok_and(|config| config.looks_fully_saved(&self.current()));
        let settles_after = probe::partial_config_settle_time().unwrap_or(PARTIAL_SAVE_WAIT);
        if let Some(wait) = remaining_wait(looks_whole, quiet_for, settles_after) {
            tracing::info!("the config may be half saved, so it is reloaded once it has stopped changing");
            return Some(wait);
        }
        if let Ok(config) = loaded {
            self.switch_to(config).await.ok();
        }
        self.notify_owner().await;
        None
    }

    /// Notifies the owner if the saved config has just been rejected, or has become valid again.
    async fn notify_owner(&self) {
        let error = self.runtime_state.borrow().config_error.clone();
        // The error is ignored, because a store that cannot be written raises its own alarm.
        self.store.report_config_error(error).await.ok();
    }

    async fn switch_to(&self, mut config: Config) -> Result<(), Problem> {
        for key in self.boot_settings.changed_in(&BootSettings::of(&config)) {
            config.warnings.push(format!("the change of `{key}` takes effect only after `tend restart`"));
        }
        for name in config.settings_awaiting_restart() {
            config.warnings.push(format!("{name} in the `env` file applies to the gateway only after `tend restart`"));
        }
        let jobs = pluralize(config.jobs.len() as i64, "job");
        systemd::reloading();
        let applied = self.apply(Arc::new(config)).await;
        systemd::ready();
        applied
            .inspect(|()| tracing::info!("reloaded the config: {jobs}"))
            .inspect_err(|problem| self.report_error(problem))
    }

    async fn apply(&self, config: Arc<Config>) -> Result<(), Problem> {
        self.store.reconcile_jobs(config.clone(), ApplyMode::Requested).await?;
        log_warnings(&config);
        self.config.send_replace(config);
        self.update_runtime_state(|condition| condition.config_error = None);
        Ok(())
    }

    /// Updates the state that the API reports, and publishes the change.
    pub fn update_runtime_state(&self, change: impl FnOnce(&mut RuntimeState)) {
        self.runtime_state.send_modify(change);
        self.bus.publish(Change::Gateway);
    }

    fn report_error(&self, problem: &Problem) {
        tracing::error!(
            error = %problem.message,
            "the config is not reloaded, and the last good one stays: {}",
            problem.message
        );
        let error = self.current().secrets.redactor.redact_text(&problem.message);
        self.update_runtime_state(|condition| condition.config_error = Some(error));
    }
}

/// Returns how much longer a saved file must stay unchanged before it is loaded, or `None` to load it now.
fn remaining_wait(looks_whole: bool, quiet_for: Duration, settles_after: Duration) -> Option<Duration> {
    (!looks_whole && quiet_for < settles_after).then(|| settles_after - quiet_for)
}

fn log_warnings(config: &Config) {
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_may_be_half_saved_is_believed_after_three_quiet_seconds_and_a_whole_one_at_once() {
        let cases = [
            (true, 100, None),
            (false, 100, Some(2900)),
            (false, 2999, Some(1)),
            (false, 3000, None),
            (false, 60_000, None),
        ];
        for (looks_whole, quiet_millis, wait_millis) in cases {
            let wait = remaining_wait(looks_whole, Duration::from_millis(quiet_millis), PARTIAL_SAVE_WAIT);
            assert_eq!(wait, wait_millis.map(Duration::from_millis), "{looks_whole} after {quiet_millis} ms");
        }
    }
}
