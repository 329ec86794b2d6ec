//! Lists where tools and credentials are kept. Every path is relative to the owner's home folder.

/// The installed tools, which a command may read and run. A folder that also holds a login, as `.cargo` does, is listed
/// by its harmless parts.
pub const TOOLS: &[&str] = &[
    ".asdf",
    ".bun/install/global",
    ".cache/ms-playwright",
    ".cache/pypoetry/virtualenvs",
    ".cargo/env",
    ".config/git/attributes",
    ".config/git/ignore",
    ".gem/ruby",
    ".ghcup",
    ".local/lib",
    ".local/pipx/shared",
    ".local/pipx/venvs",
    ".local/share/fnm",
    ".local/share/gem/ruby",
    ".local/share/mise/installs",
    ".local/share/pipx/shared",
    ".local/share/pipx/venvs",
    ".local/share/pnpm/global",
    ".local/share/pypoetry/venv",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/virtualenvs",
    ".nvm",
    ".opam",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".tool-versions",
    ".virtualenvs",
    ".volta",
    "anaconda3",
    "miniconda3",
    "miniforge3",
    "sdk",
];
/// The variables that move one of `TOOLS` elsewhere.
pub const MOVED_TOOLS: [(&str, &str); 4] =
    [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv"), ("NVM_DIR", ".nvm"), ("RBENV_ROOT", ".rbenv")];
/// The folders of programs that installers add to a shell's `PATH`. A gateway that systemd starts has none of them.
pub const PROGRAM_FOLDERS: &[&str] = &[
    ".local/bin",
    "bin",
    ".cargo/bin",
    "go/bin",
    ".pyenv/shims",
    ".pyenv/bin",
    ".rbenv/shims",
    ".rbenv/bin",
    ".asdf/shims",
    ".local/share/mise/shims",
    ".volta/bin",
    ".npm-global/bin",
    ".bun/bin",
    ".deno/bin",
    ".ghcup/bin",
];
/// What the programs in a `bin` folder load from beside that folder.
pub const BESIDE_PROGRAMS: [&str; 5] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// The downloaded packages that a command with no network may read, because it cannot download its own.
pub const PACKAGES: [&str; 2] = [".cargo/registry", "go/pkg/mod"];
/// The settings of tools. A command may read such a file unless it seems to hold a credential.
pub const SETTINGS: &[&str] = &[
    ".cargo/config",
    ".cargo/config.toml",
    ".config/go/env",
    ".config/mise/config.toml",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".pip/pip.conf",
];
/// Patterns for further settings that may lie in a readable folder, and are hidden if they seem to hold a credential.
pub const NESTED_SETTINGS: &[&str] = &[
    ".config/git/config",
    ".gitconfig",
    ".npm-global/etc/npmrc",
    ".nvm/versions/node/*/etc/npmrc",
    ".pyenv/versions/*/pip.conf",
    "anaconda3/.condarc",
    "miniconda3/.condarc",
    "miniforge3/.condarc",
];
/// The credentials, which stay hidden inside a readable or writable folder unless the config lists them by name.
pub const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/glab-cli",
    ".config/pypoetry/auth.toml",
    ".config/rclone",
    ".docker/config.json",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".local/share/gem/credentials",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".local/share/python_keyring",
    ".local/share/uv/credentials",
    ".m2/settings.xml",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".vault-token",
];
/// What a command must be able to write in its own home folder, even if it may read the owner's version.
pub const WRITTEN_BY_TOOLS: &[&str] = &[
    ".cache",
    ".cargo/.global-cache",
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".cargo/git",
    ".cargo/registry",
    ".config/git/config",
    ".gitconfig",
    ".gradle",
    ".local/state",
    ".m2",
    ".npm",
    "go/pkg",
];

/// Returns the installed version of Node that nvm would choose: the newest that matches its `default` alias, or else
/// the newest of all. Versions are written as in `v22.1.0`.
pub fn default_node_version<'a>(installed: &'a [String], alias: &str) -> Option<&'a String> {
    let numbers = |version: &str| -> Vec<u32> {
        version.trim().trim_start_matches('v').split('.').map_while(|part| part.parse().ok()).collect()
    };
    installed.iter().max_by_key(|version| (numbers(version).starts_with(&numbers(alias)), numbers(version)))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn no_tool_holds_a_credential() {
        for tool in [TOOLS, PROGRAM_FOLDERS, &PACKAGES, SETTINGS].concat().into_iter().map(Path::new) {
            assert!(!CREDENTIALS.iter().any(|it| tool.starts_with(it) || Path::new(it).starts_with(tool)), "{tool:?}");
        }
    }

    #[test]
    fn the_default_alias_chooses_among_the_versions_of_node() {
        let installed = ["v9.0.0", "v20.2.0", "v20.11.1", "v22.1.0"].map(str::to_owned);
        for (alias, expected) in [("20\n", "v20.11.1"), ("v20.2.0", "v20.2.0"), ("lts/*", "v22.1.0"), ("", "v22.1.0")] {
            assert_eq!(default_node_version(&installed, alias).unwrap(), expected, "{alias}");
        }
    }
}
