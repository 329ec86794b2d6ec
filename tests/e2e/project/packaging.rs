//! Tests the repository itself: the example configs, the layering of modules, the binary's linking and the packaging.

use std::{fs, io::Read, path::Path, process::Command};

use crate::support::*;

#[test]
fn the_example_config_shows_a_useful_delivery_in_the_terminal() {
    let tend = Tend::serving(include_str!("../../../config.example.toml"));
    until(|| tend.read("log").contains("delivered to the inbox"));
    assert_has(&tend.read("log"), &["from first-report", "Disk"]);
    assert_eq!(tend.json("status")["config_warnings"], json!([]));
}

#[test]
fn every_config_in_the_docs_is_valid() {
    let pages = fs::read_dir("docs").unwrap().map(|page| page.unwrap().path()).chain(["README.md".into()]);
    let pages: Vec<_> = pages
        .filter(|page| page.extension().is_some_and(|kind| kind == "md"))
        .map(|page| fs::read_to_string(page).unwrap())
        .collect();
    let examples: Vec<_> = pages.iter().flat_map(|page| page.split("```toml\n").skip(1)).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let tend = Tend::new(example.split("```").next().unwrap());
        let named = example.split("env = \"").skip(1).filter_map(|rest| rest.split('"').next());
        let value =
            |name: &str| if name.contains("DATABASE") { "postgres://example.org" } else { "https://example.org" };
        let checked = tend.command("config check").envs(named.map(|name| (name, value(name)))).output().unwrap();
        assert!(checked.status.success(), "{checked:?}");
    }
}

#[test]
fn the_program_is_position_independent() {
    // An ELF file of the type ET_DYN can be loaded at any address, and one of the type ET_EXEC at only one.
    const ET_DYN: u16 = 3;
    let mut header = [0; 18];
    fs::File::open(env!("CARGO_BIN_EXE_tend")).unwrap().read_exact(&mut header).unwrap();
    assert_eq!((&header[..4], u16::from_ne_bytes([header[16], header[17]])), (&b"\x7fELF"[..], ET_DYN));
    // A build script or `rustflags` could make a release build link differently from this build.
    assert!(
        !Path::new("build.rs").exists() && !fs::read_to_string(".cargo/config.toml").unwrap().contains("rustflags")
    );
}

/// Runs the package's `postinst` script with its paths moved into the test's folder and the system's programs stubbed.
#[test]
fn the_packages_upgrade_restarts_the_gateway_only_if_the_new_binary_takes_the_config() {
    let tend = Tend::new("");
    let root = tend.path("").display().to_string();
    let script = ["/etc/tend", "/var/lib/tend", "/run/systemd/system"]
        .iter()
        .fold(include_str!("../../../packaging/debian/postinst").to_owned(), |script, path| {
            script.replace(path, &format!("{root}{path}"))
        });
    let stand_ins =
        "getent() { :; }; chgrp() { :; }; systemctl() { echo \"$*\" >>systemctl; }; runuser() { shift 3; \"$@\"; }";
    let script = script.replace("dpkg-statoverride", "true").replace("/usr/bin/tend", env!("CARGO_BIN_EXE_tend"));
    ["run/systemd/system/.keep", "etc/tend/env"].iter().for_each(|file| tend.write(file, ""));
    let upgrade = |config: &str| {
        tend.write("systemctl", "");
        tend.write("etc/tend/config.toml", config);
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{stand_ins}\n{script}"), "postinst", "configure", "0.1.0"]).current_dir(&root);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        (tend.read("systemctl").contains("restart"), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(upgrade("[jobs.a]\nevery = '1h'\nsay = 'hi'"), (true, String::new()));
    let (has_restarted, warning) = upgrade("[jobs.a]\nevry = '1h'\nsay = 'hi'");
    assert!(!has_restarted);
    assert_has(&warning, &["line 2", "evry", "is left running", "systemctl restart tend"]);
}

#[test]
fn service_uninstall_removes_its_own_unit_and_keeps_the_secrets() {
    let tend = Tend::new("");
    let unit = tend.path("home/.config/systemd/user/tend.service");
    let link = unit.with_file_name("default.target.wants/tend.service");
    tend.run("service install");
    fs::create_dir(link.parent().unwrap()).and_then(|()| std::os::unix::fs::symlink(&unit, &link)).unwrap();
    assert_has(&tend.run("service uninstall"), &["systemctl --user stop tend"]);
    assert!(!unit.exists() && !link.is_symlink() && tend.path("env").exists());
    assert_has(&tend.fails("service uninstall", 2), &["there is no unit"]);

    fs::write(&unit, "[Service]").unwrap();
    assert_has(&tend.try_run("service uninstall").stderr, &["--force"]);
    tend.run("service uninstall --force");
    assert!(!unit.exists());
}
