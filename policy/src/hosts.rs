//! The hosts that a thread's sandbox may reach.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

/// The proxy's port in every sandbox. It is above those that the kernel hands out.
pub const PROXY_PORT: u16 = 61028;
/// What a pattern with no port covers.
const WEB_PORTS: [u16; 2] = [80, 443];
/// The limits of DNS.
const NAME_BYTES: usize = 253;
const LABEL_BYTES: usize = 63;

/// Each host has one value here, however it was spelled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// `localhost`, `127.0.0.1` or `::1`.
    Localhost,
    Address(IpAddr),
    /// In lower case, with no dot at its end.
    Name(String),
}

/// A host and a port that something wants to reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    host: Host,
    port: u16,
}

/// `HOST[:PORT]`, as `--allow-host` and a stored rule have it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: Hosts,
    /// `None` stands for [`WEB_PORTS`].
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hosts {
    One(Host),
    /// The names that end in a dot and this name.
    Below(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is no HOST[:PORT]: {flaw}")]
pub struct NotAHost {
    text: String,
    flaw: Flaw,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Flaw {
    #[error("leave out the scheme and the path, as in example.org")]
    Url,
    #[error("a name has only ASCII letters, digits, hyphens and underscores, with single dots between them")]
    Name,
    #[error("a name has at most {NAME_BYTES} characters, and at most {LABEL_BYTES} between two dots")]
    Length,
    #[error("write an address as in 192.0.2.1 or [2001:db8::1]")]
    Address,
    #[error("this address names no one machine")]
    Unspecified,
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("it needs a port, as in localhost:5432")]
    NoPort,
    #[error("a star stands only before a domain, as in *.example.org")]
    Star,
}

impl Flaw {
    fn of(self, text: &str) -> NotAHost {
        NotAHost {
            text: text.chars().take(NAME_BYTES).collect(),
            flaw: self,
        }
    }
}

impl Host {
    fn parse(text: &str) -> Result<Self, Flaw> {
        if let Some(rest) = text.strip_prefix('[') {
            let inner = rest.strip_suffix(']').ok_or(Flaw::Address)?;
            let address: Ipv6Addr = inner.parse().map_err(|_| Flaw::Address)?;
            return Self::at(address.into());
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if let Ok(address) = name.parse::<Ipv4Addr>() {
            return Self::at(address.into());
        }
        check_name(&name)?;
        if name == "localhost" {
            return Ok(Self::Localhost);
        }
        Ok(Self::Name(name))
    }

    fn at(address: IpAddr) -> Result<Self, Flaw> {
        let address = address.to_canonical();
        // A connection to it would reach this machine under a name that does not say so.
        if address.is_unspecified() {
            return Err(Flaw::Unspecified);
        }
        if address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST {
            return Ok(Self::Localhost);
        }
        Ok(Self::Address(address))
    }

    /// Allowing it opens one service of this machine, and never the web ports together.
    fn needs_port(&self) -> bool {
        match self {
            Self::Localhost => true,
            Self::Address(address) => address.is_loopback(),
            Self::Name(_) => false,
        }
    }
}

fn check_name(name: &str) -> Result<(), Flaw> {
    if name.contains('*') {
        return Err(Flaw::Star);
    }
    if name.len() > NAME_BYTES {
        return Err(Flaw::Length);
    }
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    for label in name.split('.') {
        if label.is_empty() || label.starts_with('-') || !label.bytes().all(is_allowed) {
            return Err(Flaw::Name);
        }
        if label.len() > LABEL_BYTES {
            return Err(Flaw::Length);
        }
    }
    // A resolver takes `127.1`, `0x7f000001` and `2130706433` for addresses.
    let last_label = name.rsplit('.').next().unwrap_or(name);
    if last_label.starts_with(|first: char| first.is_ascii_digit()) {
        return Err(Flaw::Address);
    }
    Ok(())
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), Flaw> {
    if text.contains('/') {
        return Err(Flaw::Url);
    }
    if text.ends_with(']') {
        return Ok((text, None));
    }
    let Some((host, digits)) = text.rsplit_once(':') else {
        return Ok((text, None));
    };
    if host.contains(':') && !host.starts_with('[') {
        return Err(Flaw::Address);
    }
    let port: u16 = digits.parse().map_err(|_| Flaw::Port)?;
    if port == 0 || port.to_string() != digits {
        return Err(Flaw::Port);
    }
    Ok((host, Some(port)))
}

impl Destination {
    /// Reads `HOST[:PORT]`.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, NotAHost> {
        let (host, port) = split_port(text).map_err(|flaw| flaw.of(text))?;
        Ok(Self {
            host: Host::parse(host).map_err(|flaw| flaw.of(text))?,
            port: port.or(default_port).ok_or_else(|| Flaw::NoPort.of(text))?,
        })
    }

    pub fn at(address: IpAddr, port: u16) -> Result<Self, NotAHost> {
        let host = Host::at(address).map_err(|flaw| flaw.of(&address.to_string()))?;
        Ok(Self { host, port })
    }

    pub fn localhost(port: u16) -> Self {
        Self {
            host: Host::Localhost,
            port,
        }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// What "always" allows of it.
    pub fn pattern(&self) -> HostPattern {
        let is_web = WEB_PORTS.contains(&self.port) && !self.host.needs_port();
        HostPattern {
            hosts: Hosts::One(self.host.clone()),
            port: if is_web { None } else { Some(self.port) },
        }
    }
}

impl FromStr for Destination {
    type Err = NotAHost;

    fn from_str(text: &str) -> Result<Self, NotAHost> {
        Self::parse(text, None)
    }
}

impl HostPattern {
    pub fn covers(&self, destination: &Destination) -> bool {
        let covers_port = match self.port {
            Some(port) => port == destination.port,
            None => WEB_PORTS.contains(&destination.port),
        };
        let covers_host = match (&self.hosts, &destination.host) {
            (Hosts::One(host), wanted) => host == wanted,
            (Hosts::Below(domain), Host::Name(name)) => name.ends_with(&format!(".{domain}")),
            (Hosts::Below(_), _) => false,
        };
        covers_port && covers_host
    }

    fn parse(text: &str) -> Result<Self, Flaw> {
        let (host, port) = split_port(text)?;
        if let Some(domain) = host.strip_prefix("*.") {
            let Host::Name(domain) = Host::parse(domain)? else {
                return Err(Flaw::Star);
            };
            let hosts = Hosts::Below(domain);
            return Ok(Self { hosts, port });
        }
        let host = Host::parse(host)?;
        if host.needs_port() && port.is_none() {
            return Err(Flaw::NoPort);
        }
        let hosts = Hosts::One(host);
        Ok(Self { hosts, port })
    }
}

impl FromStr for HostPattern {
    type Err = NotAHost;

    fn from_str(text: &str) -> Result<Self, NotAHost> {
        Self::parse(text).map_err(|flaw| flaw.of(text))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = NotAHost;

    fn try_from(text: String) -> Result<Self, NotAHost> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Localhost => out.write_str("localhost"),
            Self::Address(IpAddr::V4(address)) => write!(out, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
            Self::Name(name) => out.write_str(name),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(out, "{host}")?,
            Hosts::Below(domain) => write!(out, "*.{domain}")?,
        }
        match self.port {
            Some(port) => write!(out, ":{port}"),
            None => Ok(()),
        }
    }
}

/// IPv4 has no block for the internet: it is what is left by these, each with the length of its prefix.
const SPECIAL_V4: &[(Ipv4Addr, u32)] = &[
    (Ipv4Addr::UNSPECIFIED, 8),
    (Ipv4Addr::new(10, 0, 0, 0), 8),
    (Ipv4Addr::new(100, 64, 0, 0), 10),
    (Ipv4Addr::new(127, 0, 0, 0), 8),
    // Azure's service for the machine itself.
    (Ipv4Addr::new(168, 63, 129, 16), 32),
    (Ipv4Addr::new(169, 254, 0, 0), 16),
    (Ipv4Addr::new(172, 16, 0, 0), 12),
    (Ipv4Addr::new(192, 0, 0, 0), 24),
    (Ipv4Addr::new(192, 0, 2, 0), 24),
    (Ipv4Addr::new(192, 88, 99, 0), 24),
    (Ipv4Addr::new(192, 168, 0, 0), 16),
    (Ipv4Addr::new(198, 18, 0, 0), 15),
    (Ipv4Addr::new(198, 51, 100, 0), 24),
    (Ipv4Addr::new(203, 0, 113, 0), 24),
    (Ipv4Addr::new(224, 0, 0, 0), 3),
];
const GLOBAL_V6: (Ipv6Addr, u32) = (Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);
/// Inside [`GLOBAL_V6`]: tunnels to IPv4, and examples.
const SPECIAL_V6: &[(Ipv6Addr, u32)] = &[
    (Ipv6Addr::new(0x2001, 0, 0, 0, 0, 0, 0, 0), 23),
    (Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0), 32),
    (Ipv6Addr::new(0x2002, 0, 0, 0, 0, 0, 0, 0), 16),
    (Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 0), 20),
];

/// Whether a name that was allowed covers this address. `own` are the addresses of this machine.
pub fn is_public(address: IpAddr, own: &[IpAddr]) -> bool {
    let address = address.to_canonical();
    if own.contains(&address) {
        return false;
    }
    match address {
        IpAddr::V4(address) => {
            let is_in =
                |&(block, bits): &(Ipv4Addr, u32)| (address.to_bits() ^ block.to_bits()).leading_zeros() >= bits;
            !SPECIAL_V4.iter().any(is_in)
        }
        IpAddr::V6(address) => {
            let is_in =
                |&(block, bits): &(Ipv6Addr, u32)| (address.to_bits() ^ block.to_bits()).leading_zeros() >= bits;
            is_in(&GLOBAL_V6) && !SPECIAL_V6.iter().any(is_in)
        }
    }
}

/// Which of a name's addresses may be tried.
#[derive(Debug, PartialEq, Eq)]
pub enum Resolved {
    /// The name covers these. Any others that it has are left out.
    Public(Vec<IpAddr>),
    /// The name has no public address. This one needs an answer of its own.
    Private(IpAddr),
    Nothing,
}

impl Resolved {
    pub fn among(addresses: &[IpAddr], own: &[IpAddr]) -> Self {
        let mut public = addresses.to_vec();
        public.retain(|address| is_public(*address, own));
        if !public.is_empty() {
            return Self::Public(public);
        }
        // A resolver may change the order, and the user should be asked about the same address each time.
        match addresses.iter().min() {
            Some(address) => Self::Private(*address),
            None => Self::Nothing,
        }
    }
}
