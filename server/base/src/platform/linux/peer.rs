//! Asks the kernel who owns the other end of a loopback connection, and what listens. See sock_diag(7).

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use omp_acp_policy::limits;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::disk::Disk;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_DUMP: u16 = 0x300;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
const HEADER: usize = 16;
/// The length of an `inet_diag_msg`.
const DESCRIPTION: usize = 72;
/// The most that the kernel sends at once.
const ANSWER_BYTES: usize = 32 * 1024;

/// It answers for the network in which it was opened, in whichever process it is used. It never blocks.
pub fn open_socket_table() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let protocol = Some(netlink::SOCK_DIAG);
    Ok(rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        flags,
        protocol,
    )?)
}

pub fn peer_account(peer: SocketAddr, local: SocketAddr, _: Disk) -> Option<u32> {
    let kernel = open_socket_table().ok()?;
    let every_state = u32::MAX;
    let request = request(NLM_F_REQUEST, every_state, peer, local)?;
    rustix::net::send(&kernel, &request, SendFlags::empty()).ok()?;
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

/// The addresses at which something listens for TCP, by the socket's inode. One caller at a time may use a table.
pub fn listeners(table: &OwnedFd) -> BTreeMap<u32, SocketAddr> {
    let mut found = BTreeMap::new();
    for any_address in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
        let any = SocketAddr::new(any_address, 0);
        let Some(request) = request(NLM_F_REQUEST | NLM_F_DUMP, 1 << TCP_LISTEN, any, any) else {
            continue;
        };
        if rustix::net::send(table, &request, SendFlags::DONTWAIT).is_err() {
            continue;
        }
        // Each part is ready as soon as the last has been read, so an empty socket is the end.
        let mut answer = vec![0; ANSWER_BYTES];
        while let Ok((length @ 1.., _)) = rustix::net::recv(table, &mut answer[..], RecvFlags::DONTWAIT) {
            if found.len() < limits::LISTED_LISTENERS {
                add_listeners(&answer[..length], &mut found);
            }
        }
    }
    found
}

fn add_listeners(mut messages: &[u8], found: &mut BTreeMap<u32, SocketAddr>) {
    while let Some(length) = messages.first_chunk() {
        let length = u32::from_ne_bytes(*length) as usize;
        let Some((message, rest)) = messages.split_at_checked(length.next_multiple_of(4)) else {
            return;
        };
        if length < HEADER + DESCRIPTION || message[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
            return;
        }
        found.extend(inode_and_address(&message[HEADER..]));
        messages = rest;
    }
}

/// Reads an `inet_diag_msg`.
fn inode_and_address(socket: &[u8]) -> Option<(u32, SocketAddr)> {
    let port = u16::from_be_bytes(*socket[4..].first_chunk()?);
    let address: IpAddr = if u16::from(socket[0]) == AddressFamily::INET.as_raw() {
        Ipv4Addr::from_octets(*socket[8..].first_chunk()?).into()
    } else {
        Ipv6Addr::from_octets(*socket[8..].first_chunk()?).to_canonical()
    };
    let inode = u32::from_ne_bytes(*socket[68..].first_chunk()?);
    Some((inode, SocketAddr::new(address, port)))
}

/// An `nlmsghdr` and an `inet_diag_req_v2` for the sockets that go from `peer` to `local`.
fn request(flags: u16, states: u32, peer: SocketAddr, local: SocketAddr) -> Option<Vec<u8>> {
    let family = if peer.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let address = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let any_interface = [0; 4];
    let no_cookie = [0xff; 8];
    let body = [
        &[u8::try_from(family.as_raw()).ok()?, IPPROTO_TCP, 0, 0][..],
        &states.to_ne_bytes(),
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
        &flags.to_ne_bytes(),
        &sequence_and_sender,
        &body,
    ];
    Some(message.concat())
}
