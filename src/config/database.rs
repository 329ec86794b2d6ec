//! Parses `gateway.database`, the address of a PostgreSQL database.

use std::{fmt, net::IpAddr, path::Path};

use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_postgres::config::{Config, Host, SslMode};

use crate::domain::{base::text::root_cause, job::catalog::Folders};

const EXAMPLE: &str =
    "write it like postgres://USER:PASSWORD@HOST:5432/DATABASE, and in the password %40 for @, %2F for / and %3F for ?";

#[derive(Clone, Debug, PartialEq)]
pub struct Database {
    /// The connection settings for each host, in the order in which they are tried. There is at least one.
    pub hosts: Vec<Config>,
    /// The CA certificates from `sslrootcert`, which replace the system's.
    pub ca_certificates: Vec<CertificateDer<'static>>,
}

impl Database {
    /// Parses a `postgres://` address. An error never quotes the address, which may contain a password.
    pub fn parse(address: &str, folders: &Folders) -> Result<Self, String> {
        let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| address.strip_prefix(scheme));
        let rest = rest.ok_or_else(|| format!("that is no address of PostgreSQL; {EXAMPLE}"))?;
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, name) = place.split_once('/').unwrap_or((place, ""));
        let (user, hosts) = authority.split_at(authority.find('@').map_or(0, |at| at + 1));
        // With a second `@`, part of the password could be parsed as a name and then be displayed.
        if [hosts, name, query].iter().any(|part| part.contains('@')) {
            return Err(format!("it is not clear where its password ends; {EXAMPLE}"));
        }
        let (mut mode, mut ca_certificates, mut others) = (None, Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => mode = mode.or(Some("verify-full")),
                Some(("sslrootcert", file)) => {
                    ca_certificates =
                        read_certificates(&folders.resolve(Path::new(&*percent_decode_str(file).decode_utf8_lossy())))?;
                }
                Some((key @ ("host" | "port"), _)) if !hosts.is_empty() => {
                    return Err(format!("it names a host, and has `{key}=` too; keep one"));
                }
                _ => others.push(pair),
            }
        }
        let on_host = |host| {
            let address = format!("postgres://{user}{host}/{name}?{}", others.join("&"));
            let config =
                address.trim_end_matches('?').parse().map_err(|error| format!("{}; {EXAMPLE}", root_cause(&error)))?;
            with_tls(config, mode, &ca_certificates)
        };
        Ok(Self { hosts: hosts.split(',').map(on_host).collect::<Result<_, _>>()?, ca_certificates })
    }

    /// Returns the password to redact. A password that is also an ordinary word in commands and names, such as
    /// `postgres`, is not redacted.
    pub fn password_to_redact(&self) -> Option<&str> {
        let config = self.hosts.first()?;
        let everyday = [config.get_user(), config.get_dbname(), Some("postgres"), Some("password")];
        str::from_utf8(config.get_password()?).ok().filter(|&password| !everyday.contains(&Some(password)))
    }
}

/// Shows the database's name and hosts, and never the password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = |config: &Config| {
            format!("{}:{}", name_of(&config.get_hosts()[0]), config.get_ports().first().unwrap_or(&5432))
        };
        let name = self.hosts.first().and_then(|config| config.get_dbname().or(config.get_user())).unwrap_or_default();
        write!(f, "database {name:?} at {}", self.hosts.iter().map(place).collect::<Vec<_>>().join(","))
    }
}

/// Sets the TLS mode, which is either off or fully verified. It is off by default only for a database on this host.
fn with_tls(mut config: Config, mode: Option<&str>, ca_certificates: &[CertificateDer]) -> Result<Config, String> {
    let [host] = config.get_hosts() else { return Err(format!("it has to name its host once; {EXAMPLE}")) };
    let is_local = is_local(host) && ca_certificates.is_empty() && config.get_hostaddrs().is_empty();
    config.ssl_mode(match mode {
        Some("disable") => SslMode::Disable,
        None | Some("allow" | "prefer") if is_local => SslMode::Disable,
        None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(_) => return Err("its `sslmode` is neither disable nor verify-full".to_owned()),
    });
    Ok(config)
}

fn name_of(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        Host::Unix(_) => true,
    }
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    match certificates.map_err(|error| format!("cannot read its `sslrootcert`, {}: {error}", file.display()))? {
        none if none.is_empty() => Err(format!("its `sslrootcert`, {}, holds no certificate in PEM", file.display())),
        certificates => Ok(certificates),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(address: &str) -> Result<Database, String> {
        Database::parse(address, &Folders { base: "/".into(), home: None })
    }

    #[test]
    fn tls_is_on_for_any_other_host_unless_it_is_turned_off() {
        for (address, shown, has_tls) in [
            ("postgres://u:SECRET@localhost/tend", "\"tend\" at localhost:5432", false),
            ("postgresql://u@[::1]:5433/tend?sslmode=require", "\"tend\" at ::1:5433", true),
            ("postgres:///tend?host=/run/postgresql", "\"tend\" at /run/postgresql:5432", false),
            ("postgres://u:SECRET%40@a:1,b:2/tend?sslmode=prefer&connect_timeout=3", "\"tend\" at a:1,b:2", true),
            ("postgres://u@db?sslmode=disable", "\"u\" at db:5432", false),
        ] {
            let database = parse(address).unwrap();
            assert_eq!(database.to_string(), format!("database {shown}"));
            assert!(
                database.hosts.iter().all(|host| (host.get_ssl_mode() == SslMode::Require) == has_tls),
                "{address}"
            );
        }
    }

    #[test]
    fn an_address_that_could_be_misread_is_refused_without_its_password() {
        for address in [
            "host=db password=SECRET",
            "postgres://u:a@SECRET/b@db/tend",
            "postgres://u:SECRET?x@db/tend",
            "postgres://db/tend?user=me@srv&password=SECRET",
            "postgres://u:SECRET@db/tend?port=6543",
            "postgres://u:SECRET@/tend",
            "postgres://u:SECRET/tend",
            "postgres://u:SECRET@db/tend?sslmode=yes",
        ] {
            assert!(parse(address).is_err_and(|error| !error.contains("SECRET")), "{address}");
        }
    }

    #[test]
    fn a_password_that_is_an_everyday_word_is_not_redacted() {
        let secrets = ["postgres", "reporting", "hunter2-hunter2"].map(|password| {
            parse(&format!("postgres://reporting:{password}@db/tend")).unwrap().password_to_redact().is_some()
        });
        assert_eq!(secrets, [false, false, true]);
    }
}
