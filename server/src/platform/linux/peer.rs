//! Asks the kernel who owns the other end of a loopback connection. See sock_diag(7).

use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::disk::Disk;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
const HEADER: usize = 16;

pub fn peer_account(peer: SocketAddr, local: SocketAddr, _: Disk) -> Option<u32> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        flags,
        Some(netlink::SOCK_DIAG),
    )
    .ok()?;
    rustix::net::send(&kernel, &request(peer, local)?, SendFlags::empty()).ok()?;
    let mut answer = [0u8; 1024];
    rustix::net::recv(&kernel, &mut answer, RecvFlags::empty()).ok()?;

    let (header, socket) = answer.split_at(HEADER);
    let number = |at: usize| u32::from_ne_bytes([socket[at], socket[at + 1], socket[at + 2], socket[at + 3]]);
    // The fields of an `inet_diag_msg`.
    let state = socket[1];
    let account = number(64);
    let inode = number(68);
    let is_answer = header[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    // With no exact match the kernel offers a listener, and a closed socket has no inode or owner.
    if !is_answer || state == TCP_LISTEN || inode == 0 {
        return None;
    }
    Some(account)
}

/// An `nlmsghdr` and an `inet_diag_req_v2` for the one socket that goes from `peer` to `local`.
fn request(peer: SocketAddr, local: SocketAddr) -> Option<Vec<u8>> {
    let family = if peer.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let address = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let every_state = [0xff; 4];
    let any_interface = [0; 4];
    let no_cookie = [0xff; 8];
    let body = [
        &[u8::try_from(family.as_raw()).ok()?, IPPROTO_TCP, 0, 0][..],
        &every_state,
        &peer.port().to_be_bytes(),
        &local.port().to_be_bytes(),
        &address(peer.ip()),
        &address(local.ip()),
        &any_interface,
        &no_cookie,
    ]
    .concat();
    let length = u32::try_from(HEADER + body.len()).ok()?;
    let sequence_and_sender = [0; 8];
    let message = [
        &length.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &body,
    ];
    Some(message.concat())
}
