//! Gives a test its own database on the PostgreSQL server that `tests/live/run` starts.

use std::{process::Command, sync::OnceLock};

static SERVER: OnceLock<String> = OnceLock::new();

pub struct Database {
    server: String,
    name: String,
}

impl Database {
    #[expect(clippy::new_without_default, reason = "it takes a server")]
    pub fn new() -> Self {
        let live = || std::env::var("TEND_LIVE_POSTGRES_URL").expect("run this through tests/live/run");
        let server = SERVER.get_or_init(live).clone();
        let name = format!("test_{}", fastrand::u64(..));
        psql(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}")).unwrap();
        Self { server, name }
    }

    /// Makes all later databases use the server at `address` instead of the live tests' server.
    pub fn use_server(address: String) {
        SERVER.set(address).unwrap();
    }

    /// Returns the server's folder, which holds the CA certificate.
    pub fn servers_folder() -> String {
        std::env::var("TEND_LIVE_POSTGRES_FOLDER").unwrap()
    }

    pub fn address(&self) -> String {
        format!("{}/{}", self.server, self.name)
    }

    /// Runs the SQL, and returns one line for each row.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        psql(&self.address(), sql).unwrap().lines().map(str::to_owned).collect()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        psql(&format!("{}/postgres", self.server), &format!("DROP DATABASE {} WITH (FORCE)", self.name)).ok();
    }
}

fn psql(address: &str, sql: &str) -> Result<String, String> {
    let mut psql = Command::new("psql");
    let output = psql.args(["-XAtq", address, "-c", sql]).env("PGOPTIONS", "-c search_path=tend").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}
