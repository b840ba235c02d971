//! Messages with open descriptors, over a Unix socket: four bytes of length, then JSON.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;

const MOST_DESCRIPTORS: usize = 8;
/// More than the kernel lets a program have for its arguments and variables.
const MOST_BYTES: usize = 4 * 1024 * 1024;
const LENGTH_BYTES: usize = size_of::<u32>();
#[cfg(target_os = "linux")]
const RECEIVING: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVING: RecvFlags = RecvFlags::empty();

/// One caller at a time may send on a socket.
pub fn send_blocking(mut socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let frame = frame(message)?;
    let sent = send_part(socket.as_fd(), &frame, descriptors)?;
    socket.write_all(&frame[sent..])
}

/// A closed socket is [`io::ErrorKind::UnexpectedEof`].
pub fn receive_blocking<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut descriptors = Vec::new();
    let mut length = [0; LENGTH_BYTES];
    let received = receive_part(socket.as_fd(), &mut length, &mut descriptors)?;
    socket.read_exact(&mut length[received..])?;
    let mut json = room_for(length)?;
    socket.read_exact(&mut json)?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

/// It is not safe to cancel.
pub async fn send(
    socket: &tokio::net::UnixStream,
    message: &(impl Serialize + Sync),
    mut descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let frame = frame(message)?;
    let mut sent = 0;
    while sent < frame.len() {
        let attempt = || send_part(socket.as_fd(), &frame[sent..], descriptors);
        sent += socket.async_io(Interest::WRITABLE, attempt).await?;
        descriptors = &[];
    }
    Ok(())
}

/// It is not safe to cancel.
pub async fn receive<T: DeserializeOwned>(socket: &tokio::net::UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut descriptors = Vec::new();
    let mut length = [0; LENGTH_BYTES];
    fill(socket, &mut length, &mut descriptors).await?;
    let mut json = room_for(length)?;
    fill(socket, &mut json, &mut descriptors).await?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

async fn fill(socket: &tokio::net::UnixStream, bytes: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<()> {
    let mut filled = 0;
    while filled < bytes.len() {
        let attempt = || receive_part(socket.as_fd(), &mut bytes[filled..], descriptors);
        filled += socket.async_io(Interest::READABLE, attempt).await?;
    }
    Ok(())
}

fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(message)?;
    let length = u32::try_from(json.len()).map_err(io::Error::other)?;
    Ok([&length.to_ne_bytes()[..], &json].concat())
}

fn room_for(length: [u8; LENGTH_BYTES]) -> io::Result<Vec<u8>> {
    let length = u32::from_ne_bytes(length) as usize;
    if length > MOST_BYTES {
        return Err(io::Error::other(format!("a message is longer than {MOST_BYTES} bytes")));
    }
    Ok(vec![0; length])
}

fn send_part(socket: BorrowedFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors"));
    }
    let send = || rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::empty());
    Ok(retry_on_intr(send)?)
}

fn receive_part(socket: BorrowedFd, bytes: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive = || rustix::net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, RECEIVING);
    let received = retry_on_intr(receive)?.bytes;
    for message in control.drain() {
        let RecvAncillaryMessage::ScmRights(passed) = message else {
            continue;
        };
        for descriptor in passed {
            fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
            descriptors.push(descriptor);
        }
    }
    if descriptors.len() > MOST_DESCRIPTORS {
        return Err(io::Error::other("too many descriptors"));
    }
    if received == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(received)
}
