//! Decides which addresses the `fetch` tool may connect to.

use std::{
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::Deserialize;
use url::{Host, Url};

/// The networks that IANA's special-purpose registries mark as not globally reachable, plus multicast and the IPv6
/// ranges that tunnel to IPv4.
const NON_PUBLIC_NETWORKS: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    // Azure's platform address lies in public space.
    "168.63.129.16/32",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];
const GLOBAL_IPV6: &str = "2000::/3";
const NAT64: &str = "64:ff9b::/96";

/// An entry of the `fetchable` list in the config.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum AllowedHost {
    Network(IpNet),
    Host {
        name: String,
        port: Option<u16>,
    },
    /// The entry `"*"`, which allows every public host but no private address.
    AnyPublicHost,
}

impl AllowedHost {
    /// Returns whether this entry explicitly allows the host of `url`. A single address can match, but a range cannot.
    pub fn matches_host(&self, url: &Url) -> bool {
        match (self, url.host()) {
            (Self::AnyPublicHost, _) => true,
            (Self::Network(network), Some(Host::Ipv4(address))) => *network == IpAddr::from(address).into(),
            (Self::Network(network), Some(Host::Ipv6(address))) => *network == IpAddr::from(address).into(),
            (Self::Network(_), _) => false,
            (Self::Host { name, port }, _) => {
                url.host_str().is_some_and(|host| host == name || host.strip_prefix("www.") == Some(name))
                    && port.is_none_or(|port| url.port_or_known_default() == Some(port))
            }
        }
    }
}

impl TryFrom<String> for AllowedHost {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::AnyPublicHost);
        } else if let Ok(network) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Network(network));
        }
        let with_port = text.rsplit_once(':').and_then(|(name, port)| Some((name, Some(port.parse().ok()?))));
        let (name, port) = with_port.unwrap_or((&text, None));
        let is_name =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        match is_name || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
            true => Ok(Self::Host { name: name.to_lowercase(), port }),
            false => Err(format!(
                "{text:?} is no host or network; write it like \"nas.local\", \"localhost:3000\" or \"10.0.0.0/8\""
            )),
        }
    }
}

/// Returns whether `address`, which `host` resolved to, is public or is allowed by an entry of the list.
pub fn may_fetch(host: &str, port: u16, address: IpAddr, allowed_hosts: &[AllowedHost]) -> bool {
    let address = as_ipv4(address);
    let allows_host = |entry: &AllowedHost| match entry {
        AllowedHost::Network(network) => network.contains(&address),
        AllowedHost::Host { name, port: only } => name == host && only.is_none_or(|only| only == port),
        AllowedHost::AnyPublicHost => false,
    };
    let is_global = address.is_ipv4() || is_in_network(GLOBAL_IPV6, address);
    is_global && !NON_PUBLIC_NETWORKS.iter().any(|network| is_in_network(network, address))
        || allowed_hosts.iter().any(allows_host)
}

/// Returns the IPv4 address inside a NAT64 or IPv4-mapped address, so that the IPv4 rules apply to it. Any other
/// address is returned unchanged.
fn as_ipv4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(carrier) if is_in_network(NAT64, address) => Ipv4Addr::from_bits(carrier.to_bits() as u32).into(),
        address => address.to_canonical(),
    }
}

fn is_in_network(network: &str, address: IpAddr) -> bool {
    IpNet::from_str(network).expect("a constant network").contains(&address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(host: &str, port: u16, address: &str, allowed_hosts: &[&str]) -> bool {
        let allowed_hosts: Vec<_> =
            allowed_hosts.iter().map(|&entry| AllowedHost::try_from(entry.to_owned()).unwrap()).collect();
        may_fetch(host, port, address.parse().unwrap(), &allowed_hosts)
    }

    #[test]
    fn only_public_addresses_are_fetched() {
        let refused = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 127.255.0.9 169.254.169.254 172.16.0.1 172.31.255.255 \
                       192.168.1.1 192.0.0.192 198.19.0.1 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 ::127.0.0.1 \
                       ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 fc00::1 fd00:ec2::254 fe80::1 \
                       ff02::1 2001::1 2001:db8::1 2002:7f00:1::";
        let public = "1.1.1.1 100.128.0.1 172.15.255.255 172.32.0.1 223.255.255.254 ::ffff:8.8.8.8 64:ff9b::808:808 \
                      2606:4700::1111 2001:4860:4860::8888";
        for (addresses, is_allowed) in [(refused, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(check("example.org", 80, address, &[]), is_allowed, "{address}");
            }
        }
    }

    #[test]
    fn a_listed_host_or_network_opens_no_other() {
        let allowed_hosts = ["NAS.local", "localhost:3000", "10.1.0.0/16", "fd00::7", "*"];
        for (host, port, address, is_allowed) in [
            ("nas.local", 8080, "192.168.1.2", true),
            ("nas.local.example.org", 80, "192.168.1.2", false),
            ("localhost", 3000, "127.0.0.1", true),
            ("localhost", 3001, "127.0.0.1", false),
            ("any", 80, "::ffff:10.1.9.9", true),
            ("any", 80, "10.2.0.1", false),
            ("any", 80, "fd00::7", true),
        ] {
            assert_eq!(check(host, port, address, &allowed_hosts), is_allowed, "{host}:{port} at {address}");
        }
        assert!(AllowedHost::try_from("http://nas.local/".to_owned()).is_err());
    }
}
