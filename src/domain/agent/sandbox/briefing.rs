//! Tells a model where its commands run, what limits them, and which key lifts a limit.

use std::path::{Path, PathBuf};

/// The limit on each list of paths, because the briefing is sent with every request.
const MAX_LIST_BYTES: usize = 32;

/// The limits of a sandbox that the config sets.
pub struct Limits<'a> {
    pub agent: &'a str,
    pub readable: &'a [PathBuf],
    pub writable: &'a [PathBuf],
    pub has_network: bool,
}

/// Describes `exec` in `folder`. There are no `limits` if the agent has `sandbox = false`.
pub fn briefing(folder: &Path, limits: Option<Limits>) -> String {
    let folder = folder.display();
    let Some(Limits { agent, readable, writable, has_network }) = limits else {
        return format!("exec runs in {folder}, with no sandbox.\n");
    };
    let (readable, writable) = (list(readable), list(writable));
    let (network, key) = if has_network { ("", "") } else { (" or network", ", `network`") };
    format!(
        "exec runs in {folder}, sandboxed, with no credentials{network}. It can write only there, $TMPDIR, its own \
         $HOME{writable}, and also read installed tools{readable}. The owner lifts a limit with `readable`, \
         `writable`{key} or `sandbox` under [agents.{agent}].\n"
    )
}

/// Returns as many of `paths` as fit, each after a comma, and the number of the others.
fn list(paths: &[PathBuf]) -> String {
    let mut text = String::new();
    for (shown, path) in paths.iter().enumerate() {
        let item = format!(", {}", path.display());
        if text.len() + item.len() > MAX_LIST_BYTES {
            return format!("{text}, {} more", paths.len() - shown);
        }
        text += &item;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_briefing_names_the_limits_that_apply_and_stays_short() {
        let many = vec![PathBuf::from("/srv/data/of/a/project"); 30];
        let cases = [
            (&many[..0], true, "no credentials. It can write only there, $TMPDIR, its own $HOME, and"),
            (&many[..0], false, "`writable`, `network` or `sandbox` under [agents.main]"),
            (&many[..1], true, "installed tools, /srv/data/of/a/project. The"),
            (&many[..], false, "/srv/data/of/a/project, 29 more"),
        ];
        for (readable, has_network, expected) in cases {
            let limits = Limits { agent: "main", readable, writable: &[], has_network };
            let text = briefing(Path::new("/home/ann/src/shop"), Some(limits));
            assert!(text.contains(expected) && text.len() < 340, "{text}");
        }
        assert_eq!(briefing(Path::new("/work"), None), "exec runs in /work, with no sandbox.\n");
    }
}
