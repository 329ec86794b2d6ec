//! Separates the settings of the owner's tools from the credentials that the same files may hold.

/// The settings of git that a command gets. A section's name stands for all of its keys. Any other key may hold a
/// token, as an alias, a header or an address can, or may need one, as signing does.
const GIT_KEYS: &[&str] = &[
    "core.attributesfile",
    "core.autocrlf",
    "core.eol",
    "core.excludesfile",
    "core.filemode",
    "core.ignorecase",
    "core.quotepath",
    "core.safecrlf",
    "core.whitespace",
    "diff.algorithm",
    "diff.renames",
    "filter \"lfs\"",
    "init.defaultbranch",
    "merge.conflictstyle",
    "merge.ff",
    "pull",
    "rebase",
    "safe",
    "status",
    "user.email",
    "user.name",
];
const CREDENTIAL_WORDS: [&str; 8] = ["token", "passw", "secret", "_auth", "authorization", "bearer", "key=", "/t/"];

/// A file that a config of git names. Its path is as written, and may begin with `~/`.
#[derive(Debug, PartialEq)]
pub enum NamedFile<'a> {
    Included(&'a str),
    /// A list of ignored files, or of attributes.
    Patterns(&'a str),
}

/// Guesses whether a file of settings holds a credential, and errs towards yes.
pub fn may_hold_credential(text: &str) -> bool {
    let has_login = |address: &str| address.split(['/', '"', '\'', '\n']).next().is_some_and(|it| it.contains('@'));
    let text = text.to_lowercase().replace([' ', '\t'], "");
    // These name the programs that Cargo asks for a token, and are not tokens.
    let text = text.replace("\"cargo:token\"", "").replace("\"cargo:libsecret\"", "");
    CREDENTIAL_WORDS.iter().any(|word| text.contains(word)) || text.split("://").skip(1).any(has_login)
}

/// Returns the lines of an `.npmrc` that choose a registry, provided that they hold no login.
pub fn harmless_npm_config(text: &str) -> String {
    let is_registry = |line: &&str| line.split('=').next().is_some_and(|key| key.trim().ends_with("registry"));
    text.lines().filter(is_registry).filter(|line| !may_hold_credential(line)).flat_map(|line| [line, "\n"]).collect()
}

/// Returns the harmless part of a config of git. `locate` returns the path at which a command finds a file that the
/// config names, or `None` to leave that setting out. `home` is the owner's home folder, which is not the command's.
pub fn harmless_git_config(text: &str, home: &str, mut locate: impl FnMut(NamedFile) -> Option<String>) -> String {
    let (mut kept, mut header, mut section) = (String::new(), String::new(), String::new());
    for mut line in text.replace("\\\n", "").lines().map(str::trim) {
        if let Some((inside, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            (header, section) = (inside.replace(":~/", &format!(":{home}/")), inside.trim().to_lowercase());
            line = rest.trim();
        }
        // A comment may hold an old token.
        let line = without_comment(line);
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        let (key, value) = (key.trim().to_lowercase(), value.trim());
        let name = format!("{section}.{key}");
        let is_include = name == "include.path" || section.starts_with("includeif \"gitdir") && key == "path";
        let quoted = |path: String| format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\""));
        let value = if is_include {
            locate(NamedFile::Included(value.trim_matches('"'))).map(quoted)
        } else if key.is_empty() || !GIT_KEYS.contains(&&*name) && !GIT_KEYS.contains(&&*section) {
            None
        } else if key == "excludesfile" || key == "attributesfile" {
            locate(NamedFile::Patterns(value.trim_matches('"'))).map(quoted)
        } else {
            Some(value.to_owned()).filter(|_| GIT_KEYS.contains(&&*name) || !may_hold_credential(line))
        };
        kept.extend(value.map(|value| format!("[{header}]\n\t{key} = {value}\n")));
    }
    kept
}

fn without_comment(line: &str) -> &str {
    let is_outside_quotes = |at: &usize| line[..*at].replace("\\\"", "").matches('"').count().is_multiple_of(2);
    &line[..line.match_indices(['#', ';']).map(|(at, _)| at).find(is_outside_quotes).unwrap_or(line.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_settings_of_git_are_kept() {
        let cases = [
            ("[User]\n Name = \"Ann #1\" # was TOKEN\n signingKey = TOKEN", "[User]\n\tname = \"Ann #1\"\n"),
            ("[pull] rebase\n; TOKEN", "[pull]\n\trebase = true\n"),
            ("[url \"https://TOKEN@example.org/\"]\ninsteadOf = https://example.org/", ""),
            ("[http]\nextraHeader = TOKEN\n[github]\ntoken = TOKEN\n[commit]\ngpgsign = true", ""),
            ("[alias]\nup = !curl \\\n[user] name = TOKEN", ""),
            ("[core]\nexcludesFile = ~/.ignore\nsshCommand = TOKEN", "[core]\n\texcludesfile = \"list ~/.ignore\"\n"),
            (
                "[includeIf \"gitdir:~/work/\"]\npath = work",
                "[includeIf \"gitdir:/home/ann/work/\"]\n\tpath = \"copy work\"\n",
            ),
        ];
        for (text, expected) in cases {
            let locate = |file: NamedFile| match file {
                NamedFile::Included(path) => Some(format!("copy {path}")),
                NamedFile::Patterns(path) => Some(format!("list {path}")),
            };
            assert_eq!(harmless_git_config(text, "/home/ann", locate), expected, "{text}");
        }
    }

    #[test]
    fn a_login_or_a_token_counts_as_a_credential() {
        let cases = [
            ("[build]\njobs = 4", false),
            ("index-url = https://mirror.example.org/@team/simple", false),
            ("index-url = https://ann:pw@mirror.example.org/simple", true),
            ("[registry]\ntoken = \"x\"", true),
            ("global-credential-providers = [\"cargo:token\", \"cargo:libsecret\"]", false),
            ("[env]\nAPI_KEY = \"x\"", true),
        ];
        for (text, expected) in cases {
            assert_eq!(may_hold_credential(text), expected, "{text}");
        }
        let npm = "registry=https://a.example/\n//a.example/:_authToken=x\n@b:registry=https://u:p@b.example/\nemail=x";
        assert_eq!(harmless_npm_config(npm), "registry=https://a.example/\n");
    }
}
