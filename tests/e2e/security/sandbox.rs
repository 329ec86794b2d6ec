//! Tests that real programs can work in the sandbox, and that the owner's credentials and tools stay out of their reach.
//! `tests/live/sandbox.rs` does the same for Python, Cargo and npm.

use std::{
    fs::{self, File, FileTimes},
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
    time::SystemTime,
};

use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::support::*;

const GIT_CONFIG: &str = "[include]\npath = ~/.gitconfig.local\n[core]\nexcludesFile = ~/.ignored\n[commit]\n\
                          gpgsign = true\n[url \"https://HIDDEN@example.org/\"]\ninsteadOf = https://example.org/\n";
const CREDENTIALS: [&str; 12] = [
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh/hosts.yml",
    ".cargo/credentials.toml",
    ".cargo/config.toml",
    ".npmrc",
    ".pypirc",
    ".local/share/keyrings/login.keyring",
    ".nvm/versions/node/v22.1.0/etc/npmrc",
];
/// The variables of a host that allows namespaces, and of one that does not.
const HOSTS: [&[(&str, &str)]; 2] = [&[], &[("TEND_TEST_NO_NAMESPACES", "1")]];

/// Sets up a gateway whose agent works in `workspace`, for an owner who has a git config and credentials.
fn owner(model: &Model, workspace: &str, keys: &str) -> Tend {
    let agent = format!("[agents.main]\ntools = ['default', 'exec']\nworkspace = '{workspace}'\n{keys}");
    let tend = Tend::new(&(model.config() + &agent));
    tend.write("home/.gitconfig", GIT_CONFIG);
    tend.write("home/.gitconfig.local", "[user]\nname = Ann\n[github]\ntoken = HIDDEN\n");
    tend.write("home/.config/git/config", "[user]\nemail = ann@example.org\n");
    tend.write("home/.ignored", "*.log\n");
    CREDENTIALS.iter().for_each(|name| tend.write(&format!("home/{name}"), "token = HIDDEN\n"));
    tend
}

fn install(tend: &Tend, path: &str, script: &str) {
    tend.write(path, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(tend.path(path), fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
fn as_owner(tend: &Tend, script: &str) {
    let script = format!("git() {{ command git -c commit.gpgsign=false \"$@\"; }}; {script}");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(tend.path("home")).env("HOME", tend.path("home"));
    let output = shell.env_remove("XDG_CONFIG_HOME").output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[track_caller]
fn exec(tend: &Tend, command: &str) -> String {
    only(tend.call(&[("exec", json!({"command": command}))]))
}

fn make_repository(tend: &Tend) {
    as_owner(
        tend,
        "git init -qb main shop; cd shop; mkdir api web; echo a > api/a; echo b > web/b; echo '.env*' > .gitignore
         git add .; git commit -qm Start; git worktree add -q ../linked; echo HIDDEN | tee .env.production > web/.env; touch web/b",
    );
}

#[test]
fn git_commits_under_the_owners_name_and_sees_none_of_their_tokens() {
    let model = Model::obeying();
    let mut tend = owner(&model, "~/shop", "");
    make_repository(&tend);
    tend.start();
    assert_eq!(exec(&tend, "touch new ignored.log; git status --short"), "[exit status 0]\n?? new");
    let commit = exec(&tend, "git add . && git commit -qm Add && git log -1 --format='%an %ae'");
    assert_eq!(commit, "[exit status 0]\nAnn ann@example.org");
    exec(&tend, "git config --global user.name Agent");
    let settings = exec(&tend, "git config user.name; git config --list; cat ~/.gitconfig*");
    assert!(settings.starts_with("[exit status 0]\nAgent\n") && !settings.contains("HIDDEN"), "{settings}");
    assert_eq!(tend.read("home/.gitconfig"), GIT_CONFIG);
}

#[test]
fn git_reads_the_repository_around_a_subfolder_or_a_linked_worktree_and_cannot_change_it() {
    for_each([("~/shop/api", "a"), ("~/linked", "api/a"), ("~/linked/api", "a")], |(folder, file)| {
        let model = Model::obeying();
        let mut tend = owner(&model, folder, "");
        make_repository(&tend);
        tend.start();
        let status = exec(&tend, &format!("echo more >> {file}; git status --short; git log --format=%s"));
        assert_eq!(status, format!("[exit status 0]\n M {file}\nStart"));
        let shop = tend.path("home/shop").display().to_string();
        let hook = exec(
            &tend,
            &format!("echo harm > {shop}/.git/hooks/pre-commit; cat {shop}/web/.env {shop}/.env.production"),
        );
        assert!(!hook.contains("HIDDEN") && !tend.path("home/shop/.git/hooks/pre-commit").exists(), "{hook}");
        assert_has(&exec(&tend, "git add ."), &["cannot write", "`writable` under [agents.main]"]);
    });
}

#[test]
fn git_commits_from_a_subfolder_or_a_linked_worktree_once_the_repository_is_writable() {
    for_each(["~/shop/api", "~/linked"], |folder| {
        let model = Model::obeying();
        let mut tend = owner(&model, folder, "writable = ['~/shop/.git']");
        make_repository(&tend);
        tend.start();
        let commit = exec(&tend, "touch new && git add . && git commit -qm Add && git log -1 --format=%s");
        assert_eq!(commit, "[exit status 0]\nAdd");
    });
}

#[test]
fn neither_a_rewritten_git_file_nor_a_repository_of_dotfiles_opens_anything() {
    let model = Model::obeying();
    let mut tend = owner(&model, "~/work", "");
    make_repository(&tend);
    as_owner(&tend, "git init -q; echo HIDDEN > diary");
    tend.start();
    let home = tend.path("home").display().to_string();
    exec(&tend, &format!("echo gitdir: {home}/shop/.git/worktrees/linked > .git"));
    for file in ["shop/.git/config", "diary"] {
        assert_has(&exec(&tend, &format!("cat {home}/{file}")), &["Permission denied"]);
    }
}

#[test]
fn tools_in_the_home_folder_run_though_the_gateways_path_lacks_them_and_cannot_be_changed() {
    let model = Model::obeying();
    let mut tend = owner(&model, "work", "");
    let folders = [".cargo/bin", ".local/bin", "go/bin", ".pyenv/shims", ".nvm/versions/node/v22.1.0/bin", "odd/bin"];
    for (number, folder) in folders.iter().enumerate() {
        install(&tend, &format!("home/{folder}/tool{number}"), &format!("printf {number}"));
    }
    tend.write("home/.local/lib/library", "L");
    install(&tend, "home/apps/linked", "cat ~/.local/lib/library; mkdir -p ~/.cache; printf C >> ~/.cache/kept");
    symlink("../../apps/linked", tend.path("home/.local/bin/linked")).unwrap();
    tend.start_with(&[("PATH", &format!("{}:/usr/bin:/bin", tend.path("home/odd/bin").display()))]);
    assert_eq!(exec(&tend, "for n in 0 1 2 3 4 5; do tool$n; done; ~/.local/bin/linked"), "[exit status 0]\n012345L");
    assert_eq!(exec(&tend, "linked; cat ~/.cache/kept"), "[exit status 0]\nLCC");
    for path in ["~/.cargo/bin/tool0", "~/.local/bin/new", "~/.local/lib/library"] {
        assert_has(&exec(&tend, &format!("echo harm >> {path}")), &["Permission denied", "`writable`"]);
    }
    assert!(!tend.path("home/.cache").exists());
}

#[test]
fn credentials_stay_hidden_even_in_a_listed_folder_until_they_are_listed_by_name() {
    for_each(["", "readable = ['~']", "writable = ['~/.cargo', '~/.config', '~/.local']"], |keys| {
        let model = Model::obeying();
        let mut tend = owner(&model, "work", keys);
        tend.start();
        let home = tend.path("home").display().to_string();
        let names = CREDENTIALS.iter().chain(&[".gitconfig"]);
        let paths = Vec::from_iter(names.map(|name| format!("{home}/{name} ~/{name}")));
        let result = exec(&tend, &format!("cat {}", paths.join(" ")));
        assert!(!result.contains("HIDDEN"), "{result}");
        assert_has(&result, &["id_ed25519, which may hold credentials", "`readable` under [agents.main]"]);
        assert_eq!(exec(&tend, "git config user.name && mkdir -p ~/.cache/tool"), "[exit status 0]\nAnn");
    });
    let model = Model::obeying();
    let mut tend = owner(&model, "work", "readable = ['~/.netrc', '~/.gitconfig']");
    tend.start();
    assert_eq!(exec(&tend, "grep -h HIDDEN ~/.netrc ~/.gitconfig | wc -l"), "[exit status 0]\n2");
}

#[test]
fn a_link_that_a_command_leaves_in_its_home_folder_does_not_lead_the_gateway_out() {
    let model = Model::obeying();
    let mut tend = owner(&model, "work", "");
    install(&tend, "home/.cargo/bin/tool", "");
    tend.write("elsewhere/file", "untouched");
    tend.start();
    let elsewhere = tend.path("elsewhere").display().to_string();
    let plant =
        format!("cd; rm -r .cargo .gitconfig.owner; ln -s {elsewhere} .cargo; ln -s {elsewhere}/file .gitconfig.owner");
    assert_eq!(exec(&tend, &plant), "[exit status 0]\n");
    exec(&tend, "true");
    assert_eq!((fs::read_dir(elsewhere).unwrap().count(), tend.read("elsewhere/file")), (1, "untouched".to_owned()));
}

#[test]
fn an_idle_home_folder_is_deleted_when_another_is_made() {
    let model = Model::obeying();
    let mut tend = owner(&model, "work", "");
    tend.start();
    ["idle", "recent"].iter().for_each(|name| tend.write(&format!("state/homes/{name}/.cache/file"), ""));
    let long_ago = FileTimes::new().set_modified(SystemTime::UNIX_EPOCH);
    File::open(tend.path("state/homes/idle")).unwrap().set_times(long_ago).unwrap();
    exec(&tend, "true");
    until(|| !tend.path("state/homes/idle").exists());
    assert!(tend.path("state/homes/recent/.cache/file").exists());
}

#[test]
fn a_command_has_terminals_and_shared_memory_but_not_those_of_other_programs() {
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&terminal).unwrap();
    let terminal_path = ptsname(&terminal, []).unwrap().into_string().unwrap();
    let segment = tempfile::Builder::new().prefix("others").tempfile_in("/dev/shm").unwrap();
    for_each(HOSTS, |host| {
        let model = Model::obeying();
        let mut tend = owner(&model, "work", "");
        tend.start_with(host);
        let inside = exec(&tend, "script -qec 'test -t 0 && echo inside > /dev/tty' /dev/null");
        assert_eq!(inside, "[exit status 0]\ninside");
        let own = exec(&tend, "name=/dev/shm/$TEND_RUN; echo own > $name && cat $name && rm $name");
        assert_eq!(own, "[exit status 0]\nown");
        for command in [format!("echo > {terminal_path}"), format!("true < {terminal_path}"), "echo > /dev/tty".into()]
        {
            assert!(!exec(&tend, &command).contains("exit status 0"), "{command}");
        }
        assert!(!exec(&tend, "ls /dev/shm").contains(segment.path().file_name().unwrap().to_str().unwrap()));
    });
}

#[test]
fn a_shared_chat_gets_none_of_the_owners_tools_or_settings() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::obeying());
    let mut tend = owner(&model, "work", &chat.listening_channel("phone"));
    install(&tend, "home/.local/bin/tool", "echo HIDDEN");
    tend.start();
    let command =
        format!("git init -q && echo works; git config user.name; {}", tend.path("home/.local/bin/tool").display());
    let text = order(&[("exec", json!({"command": command}))]);
    chat.await_listener();
    chat.hear(Said { who: Who::Friend, text, in_group: true, ..Said::default() });
    let result = until_some(|| model.asks().last()?.results().pop().map(str::to_owned));
    assert_has(&result, &["works\n[stderr]", "tool: Permission denied"]);
}

#[test]
fn only_a_turn_with_exec_is_told_its_folder_its_limits_and_their_keys() {
    let model = Model::saying("Hello.");
    let mut tend = owner(&model, "work", "network = false\n[agents.plain]");
    tend.start();
    tend.run("chat Hello");
    tend.run("chat --agent plain Hello");
    let [with_exec, without] = [0, 1].map(|number| model.asks()[number].messages[0].to_string());
    let folder = format!("exec runs in {}", tend.path("work").display());
    assert_has(&with_exec, &[&folder, "no credentials or network", "`writable`, `network`", "[agents.main]"]);
    assert!(!without.contains("exec") && with_exec.len() - without.len() < 330, "{with_exec}");
}

#[test]
fn setting_a_goal_tries_its_checks_and_says_what_they_lack_and_which_key_gives_it() {
    let (model, server) = (Model::saying("Done."), Server::accepting());
    let mut tend = owner(&model, "work", "network = false");
    tend.write("home/data/prices", "");
    tend.write("work/test.sh", "no-such-linter .");
    tend.start();
    let (data, address) =
        (tend.path("home/data").display().to_string(), server.url.replace("http://", "").replace(':', "/"));
    let cases = [
        ("sh test.sh".to_owned(), vec!["no program no-such-linter", "`env` under [agents.main]"]),
        (format!("cat {data}/prices"), vec!["hides", "data/prices", "`readable` under [agents.main]"]),
        ("cat ~/data/prices".to_owned(), vec!["hides", "data/prices", "`readable`"]),
        (format!("touch {data}/new"), vec!["cannot write", "data/new", "`writable`"]),
        (format!("bash -c 'echo > /dev/tcp/{address}'"), vec!["no network", "network = true under [agents.main]"]),
        ("cat ../config.toml".to_owned(), vec!["Tend's own"]),
        ("cat report".to_owned(), vec![]),
        ("./built --test".to_owned(), vec![]),
        ("echo 'expected: permission denied for /api/admin'; false".to_owned(), vec![]),
    ];
    for (check, lacks) in cases {
        let set = format!("goals set Work. --turns 1 --check false --check {}", shlex::try_quote(&check).unwrap());
        let Outcome { code, stderr, .. } = tend.try_run(&set);
        let warnings = Vec::from_iter(stderr.lines().filter(|line| line.starts_with("warning: the check")));
        assert_eq!((code, warnings.len()), (0, lacks.len().min(1)), "{check}: {stderr}");
        assert_has(&warnings.concat(), &lacks);
    }
    for (flag, warnings) in [("", 1), ("--no-trial", 0)] {
        let goal = tend.json(&format!("goals set Work. --turns 1 --check 'sh test.sh' {flag}"));
        assert_eq!(goal["warnings"].as_array().unwrap().len(), warnings);
    }
}
