//! Decides which of the gateway's environment variables are inherited by an agent's command, an outside agent or an MCP
//! server. A model may be able to read the environment of any of them. A job's own command is not covered here.

const INHERITED_VARIABLES: [&str; 18] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "TZDIR",
    "LANG",
    "LANGUAGE",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
];
const LOCALE_VARIABLES: [&str; 7] =
    ["LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"];
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Returns whether a variable is known to hold no secret, so that a child process may inherit it.
pub fn is_safe_to_inherit(name: &str, value: &str) -> bool {
    // A proxy's address may hold a password, before an `@`.
    let is_proxy_without_password =
        PROXY_VARIABLES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name)) && !value.contains('@');
    INHERITED_VARIABLES.contains(&name) || LOCALE_VARIABLES.contains(&name) || is_proxy_without_password
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_hold_a_secret_is_harmless() {
        let cases = [
            ("PATH", "/bin", true),
            ("LC_ALL", "C", true),
            ("https_proxy", "http://proxy:3128", true),
            ("HTTPS_PROXY", "http://me:password@proxy:3128", false),
            ("LC_API_KEY", "key", false),
            ("DB_PASSWORD", "password", false),
            ("SSH_AUTH_SOCK", "/run/agent", false),
        ];
        for (name, value, expected) in cases {
            assert_eq!(is_safe_to_inherit(name, value), expected, "{name}={value}");
        }
    }
}
