//! Runs the config of the guide for servers with the real restic, rsync, OpenSSL and curl.

use std::{
    fs,
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use crate::support::*;

/// A Saturday evening, after the day's last slot.
const SATURDAY: &str = "2027-05-01T20:00:00Z";
const DUMP: (&str, &str) = ("pg_dump", "echo 'CREATE TABLE carts ();' > $2");

#[test]
fn a_night_that_is_made_up_backs_up_prunes_and_uploads_and_the_backup_restores() {
    let GuideServer { mut tend, .. } = GuideServer::start(SATURDAY, "unused:443", &[DUMP]);
    tend.run("jobs run restic --env ARGS=init --wait");
    // The three slots are made up at once, and restic itself would refuse to prune during the backup.
    tend.stop();
    tend.set_clock("2027-05-02T02:00:00Z", 1);
    tend.start_with(&[("PATH", &format!("{}:/usr/bin:/bin", tend.path("bin").display()))]);
    let [backup, prune] = ["backup", "prune"].map(|job| tend.await_run(job, "succeeded"));
    assert!(millis(&backup["ended_at"]) <= millis(&prune["started_at"]));
    assert_has(&tend.run("jobs logs prune"), &["keep 1 snapshots", "no errors were found"]);

    let restored = tend.path("restored");
    tend.run(&format!("jobs run restic --env 'ARGS=restore latest --target {}' --wait", restored.display()));
    let page = restored.join(tend.path("srv/wiki/start.txt").strip_prefix("/").unwrap());
    assert_eq!(fs::read_to_string(page).unwrap(), "Welcome.");
    tend.await_run("upload", "succeeded");
    assert_eq!(tend.read("vault-dumps/shop.sql"), "CREATE TABLE carts ();\n");

    tend.write("restic.password", "another-password-altogether");
    tend.fails("jobs run backup --wait", 1);
    assert_has(&only(tend.notices_with("\"backup\"")), &["wrong password"]);
}

/// A TLS server, which is ended when it is dropped.
struct Site(Child);

impl Site {
    fn start(tend: &Tend, address: HttpEndpoint, valid_days: u32) -> Self {
        let openssl = |line: String| {
            let mut command = Command::new("openssl");
            command.args(line.split(' ')).current_dir(tend.path("")).stdout(Stdio::null()).stderr(Stdio::null());
            command
        };
        let request =
            format!("req -x509 -newkey ed25519 -nodes -subj /CN=site -days {valid_days} -keyout key -out cert");
        assert!(openssl(request).status().unwrap().success());
        let site = Self(openssl(format!("s_server -www -key key -cert cert -accept {}", address.0)).spawn().unwrap());
        until(|| TcpStream::connect(address.0).is_ok());
        site
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn a_certificate_that_expires_soon_is_reported_until_it_is_renewed() {
    let address = HttpEndpoint::default();
    let GuideServer { tend, .. } = GuideServer::start(SATURDAY, &address.0.to_string(), &[]);
    let expiring = Site::start(&tend, address, 13);
    tend.fails("jobs run certificate --wait", 1);
    assert_has(&only(tend.notices_with("certificate")), &["notAfter=", "Certificate will expire"]);
    drop(expiring);
    let _renewed = Site::start(&tend, address, 15);
    tend.run("jobs run certificate --wait");
    assert_has(&tend.notices_with("certificate")[1], &["recovered"]);
}

#[test]
fn curl_reports_to_tend_and_for_it() {
    let GuideServer { tend, endpoint, monitor, .. } = GuideServer::start(SATURDAY, "unused:443", &[]);
    tend.run("jobs run alive --wait");
    assert_eq!(only(monitor.requests()).path, "/alive");

    let guide = include_str!("../../docs/servers.md");
    let line = guide.lines().find(|line| line.starts_with("./backup.sh")).unwrap();
    let line =
        line.replace("./backup.sh", "(exit 3)").replace("https://tend.example.org", &format!("http://{}", endpoint.0));
    let curl = Command::new("sh").args(["-c", &line]).env_clear().env("SECRET", SECRET).output().unwrap();
    assert!(curl.status.success(), "{curl:?}");
    assert_has(&until_some(|| tend.notices_with("nas-backup").pop()), &["status 3"]);
}
