//! Tests the repository itself: the example configs, the layering of modules, the binary's linking and the packaging.

use std::{fs, io::Read, process::Command};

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
        for file in example.split("file = \"").skip(1).filter_map(|rest| rest.split('"').next()) {
            if !file.contains('/') {
                tend.write(file, SECRET);
            }
        }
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
    for (file, setting) in [("build.rs", "rustc-"), (".cargo/config.toml", "rustflags")] {
        assert!(!fs::read_to_string(file).unwrap().contains(setting), "{file}");
    }
}

/// Runs the package's `postinst` script with its paths moved into the test's folder, and with stand-ins for the
/// system's programs and for the running gateway. `.ci/systemd` tests real upgrades.
#[test]
fn the_packages_upgrade_hands_over_if_it_can_and_restarts_only_if_the_new_binary_takes_the_config() {
    let tend = Tend::new("");
    let root = tend.path("").display().to_string();
    let script = ["/etc/tend", "/var/lib/tend", "/run/systemd/system", "/proc/$pid"]
        .iter()
        .fold(include_str!("../../../packaging/debian/postinst").to_owned(), |script, path| {
            script.replace(path, &format!("{root}{path}"))
        });
    let stand_ins = r#"getent() { :; }; chgrp() { :; }; runuser() { shift 3; "$@"; }
        systemctl() {
          case $* in
            *MainPID*) echo 7 ;;
            *Environment*) echo A=b TEND_UNIT_CHECKSUM=new ;;
            *try-restart*) echo try-restart >>calls ;;
          esac
        }"#;
    let script = script.replace("dpkg-statoverride", "true").replace("/usr/bin/tend", env!("CARGO_BIN_EXE_tend"));
    let script = script.replace("/proc/self/fd/3", "sh /proc/self/fd/3");
    ["run/systemd/system/.keep", "etc/tend/env"].iter().for_each(|file| tend.write(file, ""));
    let (valid, invalid) = ("[jobs.a]\nevery = '1h'\nsay = 'hi'", "[jobs.a]\nevry = '1h'\nsay = 'hi'");
    for (flag, unit, restart_status, config, calls, said) in [
        ("--drain", "new", 0, valid, "restart", &[][..]),
        ("--drain", "new", 124, valid, "restart", &["will restart"]),
        ("--drain", "new", 78, invalid, "restart", &["is left running", "/var/lib/tend restart"]),
        ("--drain", "new", 3, valid, "restart try-restart", &["does not answer"]),
        ("--drain", "old", 0, valid, "try-restart", &["the unit has changed"]),
        ("--drain", "old", 0, invalid, "", &["line 2", "evry", "is left running", "systemctl restart tend"]),
        ("--no-wait", "new", 0, valid, "try-restart", &["cannot hand over"]),
        ("--no-wait", "new", 0, invalid, "", &["evry", "is left running"]),
    ] {
        let old = format!("[ \"$2\" != --help ] || exec echo ' {flag}'\necho \"$*\" >>calls\nexit {restart_status}");
        tend.write("proc/7/exe", old);
        tend.write("proc/7/environ", format!("A=b\0TEND_UNIT_CHECKSUM={unit}\0"));
        tend.write("etc/tend/config.toml", config);
        tend.write("calls", "");
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{stand_ins}\n{script}"), "postinst", "configure", "0.1.0"]).current_dir(&root);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(tend.lines("calls").join(" "), calls, "{output:?}");
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_has(&printed, said);
        assert_eq!(printed.is_empty(), said.is_empty(), "{printed}");
    }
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
