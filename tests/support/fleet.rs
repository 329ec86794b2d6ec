//! Runs several gateways on one database, each in its own folder.

use std::process::Command;

use super::*;

pub struct Fleet {
    pub gateways: Vec<Tend>,
    /// A folder that all gateways share. It runs no gateway itself. In a config, `SHARED` is replaced with its path.
    pub shared: Tend,
    pub database: Database,
}

impl Fleet {
    /// Sets up `count` gateways named `a`, `b` and so on, without starting them.
    pub fn new(count: usize, config: &str) -> Self {
        let gateways = (0..count).map(|_| Tend::new("")).collect();
        let fleet = Self { gateways, shared: Tend::new(""), database: Database::new() };
        (0..count).for_each(|index| fleet.configure(index, &fleet.database.address(), config));
        fleet
    }

    pub fn serving(count: usize, config: &str) -> Self {
        let mut fleet = Self::new(count, config);
        fleet.gateways.iter_mut().for_each(Tend::start);
        fleet
    }

    /// Writes one gateway's config file. `config` is appended to the `[gateway]` table, so it may add keys to that
    /// table.
    pub fn configure(&self, index: usize, address: &str, config: &str) {
        let (name, config) =
            (char::from(b'a' + index as u8), config.replace("SHARED/", &self.shared.path("").display().to_string()));
        self.gateways[index]
            .write("config.toml", format!("[gateway]\nname = '{name}'\ndatabase = '{address}'\n{config}"));
    }

    /// Returns the gateway names that this gateway's `status` lists.
    pub fn seen_by(&self, index: usize) -> Vec<String> {
        let status = self.gateways[index].json("status");
        each(status["gateways"].as_array().unwrap(), "name").into_iter().map(str::to_owned).collect()
    }

    /// Returns the index of the gateway that has this state folder.
    pub fn index_of(&self, state: &str) -> usize {
        self.gateways.iter().position(|tend| tend.path("state").to_str() == Some(state)).unwrap()
    }

    /// Runs `pg_ctl` with these arguments. A stop in `immediate` mode is equivalent to a crash.
    pub fn control_the_server(arguments: &[&str]) {
        let mut control = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/postgres"));
        assert!(control.arg(Database::servers_folder()).args(arguments).status().unwrap().success());
    }
}

impl std::ops::Index<usize> for Fleet {
    type Output = Tend;

    fn index(&self, index: usize) -> &Tend {
        &self.gateways[index]
    }
}

impl std::ops::IndexMut<usize> for Fleet {
    fn index_mut(&mut self, index: usize) -> &mut Tend {
        &mut self.gateways[index]
    }
}
