//! Tests Python, Cargo and npm in the sandbox, as installed for an owner who has changed no setting of Tend.

use std::{env, fs, os::unix::fs::symlink, path::PathBuf};

use crate::support::*;

const PATH: (&str, &str) = ("PATH", "/usr/local/bin:/usr/bin:/bin");
const PARALLEL: &str = "
import multiprocessing, os, pty
from multiprocessing import shared_memory

if __name__ == '__main__':
    for method in ['fork', 'spawn']:
        context = multiprocessing.get_context(method)
        with context.Lock(), context.Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    shared_memory.SharedMemory(create=True, size=8).unlink()
    pid, terminal = pty.fork()
    if pid == 0:
        os.execlp('sh', 'sh', '-c', 'test -t 0 && printf terminal')
    print(os.read(terminal, 99).decode())
";

fn owner(model: &Model, keys: &str) -> Tend {
    let agent = format!("[agents.main]\ntools = ['default', 'exec']\nworkspace = '~/src/shop'\n{keys}");
    let tend = Tend::new(&(model.config() + &agent));
    tend.write("home/.gitconfig", "[user]\nname = Ann\n[github]\ntoken = HIDDEN\n");
    tend
}

#[track_caller]
fn exec(tend: &Tend, command: &str) -> String {
    only(tend.call(&[("exec", json!({"command": command}))]))
}

fn installed(program: &str) -> PathBuf {
    let found = env::split_paths(&env::var_os("PATH").unwrap()).find_map(|it| it.join(program).canonicalize().ok());
    found.unwrap_or_else(|| panic!("this test needs {program}"))
}

#[test]
fn python_has_pools_locks_shared_memory_and_terminals_on_any_host() {
    let without_namespaces = [PATH, ("TEND_TEST_NO_NAMESPACES", "1")];
    for_each([("", &[PATH][..]), ("", &without_namespaces), ("network = false", &[PATH])], |(keys, host)| {
        let model = Model::obeying();
        let mut tend = owner(&model, keys);
        tend.write("home/src/shop/parallel.py", PARALLEL);
        tend.start_with(host);
        assert_eq!(exec(&tend, "python3 parallel.py"), "[exit status 0]\n[1, 2]\n[1, 2]\nterminal");
    });
}

#[test]
fn python_finds_the_owners_packages_and_its_refusals_name_their_keys() {
    let model = Model::obeying();
    let mut tend = owner(&model, "network = false");
    tend.start_with(&[PATH]);
    let packages = exec(&tend, "python3 -m site --user-site | grep -o '.local/lib.*'");
    tend.write(&format!("home/{}/mine.py", packages.lines().last().unwrap()), "print('mine')");
    assert_eq!(exec(&tend, "python3 -m mine"), "[exit status 0]\nmine");
    assert_has(&exec(&tend, "python3 -c 'import socket; socket.socket()'"), &["network = true"]);
    tend.write("home/my data", "");
    assert_has(&exec(&tend, "python3 -c 'import os; open(os.path.expanduser(\"~/my data\"))'"), &["`readable`"]);
}

#[test]
fn cargo_builds_with_the_owners_rustup_and_writes_nothing_of_theirs() {
    let model = Model::obeying();
    let mut tend = owner(&model, "");
    tend.write("home/.cargo/config.toml", "[alias]\nmine = 'run --quiet'\n");
    tend.write("home/.cargo/credentials.toml", "[registry]\ntoken = 'HIDDEN'\n");
    fs::create_dir(tend.path("home/.cargo/bin")).unwrap();
    fs::copy(installed("rustup"), tend.path("home/.cargo/bin/rustup")).unwrap();
    for name in ["cargo", "rustc"] {
        symlink("rustup", tend.path(&format!("home/.cargo/bin/{name}"))).unwrap();
    }
    symlink(env::var("RUSTUP_HOME").expect("this test needs rustup"), tend.path("home/.rustup")).unwrap();
    tend.start_with(&[("PATH", "/usr/bin:/bin")]);
    let command =
        format!("export RUSTUP_TOOLCHAIN={}; cargo init -q && cargo mine", env::var("RUSTUP_TOOLCHAIN").unwrap());
    assert_eq!(exec(&tend, &command), "[exit status 0]\nHello, world!");
    assert_eq!(fs::read_dir(tend.path("home/.cargo")).unwrap().count(), 3);
}

#[test]
fn npm_keeps_the_owners_registry_but_not_its_token_and_has_a_cache() {
    let model = Model::obeying();
    // The Node of the live tests is outside the owner's home folder.
    let [node, _] = crate::node("npm");
    let programs = node.trim_end_matches("/node");
    let mut tend = owner(&model, &format!("network = false\nreadable = ['{programs}/..']"));
    tend.write("home/.npmrc", "registry=https://mirror.example.org/\n//mirror.example.org/:_authToken=HIDDEN\n");
    tend.write("home/src/shop/package.json", r#"{"name": "shop", "version": "1.0.0"}"#);
    tend.start_with(&[("PATH", &format!("{programs}:{}", PATH.1))]);
    let result = exec(&tend, "npm get registry && npm pack --silent && ls ~/.npm && cat ~/.npmrc");
    assert_has(&result, &["[exit status 0]\nhttps://mirror.example.org/\nshop-1.0.0.tgz", "_cacache"]);
    assert!(!result.contains("HIDDEN") && !tend.path("home/.npm").exists(), "{result}");
}
