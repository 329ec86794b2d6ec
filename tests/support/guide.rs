//! Sets up the server of docs/servers.md in a test's folder, with the config files as the guide prints them.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{HttpEndpoint, SECRET, Server, Tend};

pub const RESTIC_PASSWORD: &str = "the-password-of-the-repository";

pub struct GuideServer {
    pub tend: Tend,
    pub endpoint: HttpEndpoint,
    /// The ntfy server.
    pub phone: Server,
    /// The outside monitor that watches Tend.
    pub monitor: Server,
}

impl GuideServer {
    /// Starts the gateway at `instant`. The certificate of `site` is checked, and each of `stubs` is a program's name
    /// with the script that stands in for it.
    pub fn start(instant: &str, site: &str, stubs: &[(&str, &str)]) -> Self {
        let (mut tend, endpoint) = (Tend::new(""), HttpEndpoint::default());
        let (phone, monitor) = (Server::accepting(), Server::accepting());
        let root = tend.path("").display().to_string();
        let blocks = include_str!("../../docs/servers.md").split("```toml\n# /etc/tend/").skip(1);
        for (name, text) in blocks.map(|block| block.split_once("```").unwrap().0.split_once('\n').unwrap()) {
            let text = text
                .replace("/srv", &format!("{root}srv"))
                .replace("/var/backups/tend", &format!("{root}backups"))
                .replace("127.0.0.1:7433", &endpoint.0.to_string())
                .replace("www.example.org:443", site)
                .replace("vault.example.org:", &format!("{root}vault-"))
                .replace("kind = \"ntfy\"", &format!("kind = \"ntfy\"\nbase_url = \"{}\"", phone.url));
            tend.write(name, text);
        }
        tend.write("restic.password", format!("{RESTIC_PASSWORD}\n"));
        tend.write("nas.secret", format!("{SECRET}\n"));
        tend.write("env", format!("MONITOR_URL={}/alive\n", monitor.url));
        tend.write("holidays.txt", "2027-05-06 Ascension Day\r\n");
        tend.write("srv/wiki/start.txt", "Welcome.");
        fs::create_dir(tend.path("backups")).unwrap();
        for (name, script) in stubs {
            let path = if name.contains('/') { (*name).to_owned() } else { format!("bin/{name}") };
            tend.write(&path, format!("#!/bin/sh\ncd {root}\n{script}"));
            fs::set_permissions(tend.path(&path), PermissionsExt::from_mode(0o755)).unwrap();
        }
        tend.set_clock(instant, 1);
        tend.start_with(&[("PATH", &format!("{root}bin:/usr/bin:/bin"))]);
        Self { tend, endpoint, phone, monitor }
    }
}
