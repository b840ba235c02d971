//! The only hosts that the daemon binds and its clients dial.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

pub const DEFAULT_PORT: u16 = 8282;
pub const PORT_VARIABLE: &str = "OMP_ACP_SERVER_PORT";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopbackHost {
    V4,
    V6,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is refused: the host must be the literal 127.0.0.1 or ::1, and names are never resolved")]
pub struct NotLoopback(String);

impl LoopbackHost {
    pub fn ip(self) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::LOCALHOST.into(),
            Self::V6 => Ipv6Addr::LOCALHOST.into(),
        }
    }

    pub fn with_port(self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip(), port)
    }
}

impl FromStr for LoopbackHost {
    type Err = NotLoopback;

    fn from_str(host: &str) -> Result<Self, NotLoopback> {
        match host {
            "127.0.0.1" => Ok(Self::V4),
            "::1" => Ok(Self::V6),
            other => Err(NotLoopback(other.to_owned())),
        }
    }
}

impl TryFrom<IpAddr> for LoopbackHost {
    type Error = NotLoopback;

    fn try_from(ip: IpAddr) -> Result<Self, NotLoopback> {
        ip.to_string().parse()
    }
}
