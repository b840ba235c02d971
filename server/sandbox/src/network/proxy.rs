//! One connection to the HTTP proxy. It leads to one destination.

use std::io;
use std::sync::Arc;

use omp_acp_policy::limits;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Network;
use super::http::{self, HttpRequest, HttpResponse, RequestKind};
use super::route::{self, Unreached};

pub async fn serve(network: Arc<Network>, stream: TcpStream) {
    // A connection that breaks concerns only its two ends.
    let _ = try_serve(&network, stream).await;
}

async fn try_serve(network: &Arc<Network>, stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    let head = timeout(limits::FIRST_LINE, read_head(&mut stream)).await??;
    let request = match HttpRequest::parse(&head) {
        Ok(request) => request,
        Err(bad) => return turn_away(stream, "400 Bad Request", &bad.to_string()).await,
    };
    let reached = tokio::select! {
        reached = route::reach(network, &request.destination) => reached,
        () = hang_up(stream.get_ref()) => return Ok(()),
    };
    let mut server = match reached {
        Ok(server) => server,
        Err(denied @ Unreached::Denied(..)) => return turn_away(stream, "403 Forbidden", &denied.to_string()).await,
        Err(failed @ Unreached::Failed(..)) => return turn_away(stream, "502 Bad Gateway", &failed.to_string()).await,
    };
    match request.kind {
        RequestKind::Tunnel => {
            stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            server.write_all(stream.buffer()).await?;
            route::join(stream.into_inner(), server).await
        }
        RequestKind::Plain(head) => {
            server.set_nodelay(true)?;
            server.write_all(&[&head, stream.buffer()].concat()).await?;
            exchange(stream.into_inner(), server).await
        }
    }
}

/// Passes the rest of one request, and its response.
async fn exchange(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.split();
    let (from_server, mut to_server) = server.split();
    let upload = async {
        // A server may answer without reading all of the request.
        let _ = tokio::io::copy(&mut from_client, &mut to_server).await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let download = async {
        let mut from_server = BufReader::with_capacity(limits::RELAY_BUFFER_BYTES, from_server);
        loop {
            let response = HttpResponse::parse(&read_head(&mut from_server).await?).map_err(io::Error::other)?;
            to_client.write_all(&response.head).await?;
            if response.is_last {
                return tokio::io::copy_buf(&mut from_server, &mut to_client).await;
            }
        }
    };
    tokio::select! {
        never = upload => never,
        copied = download => copied,
    }?;
    close(client).await
}

/// Up to the first empty line, the end of the input or the limit.
async fn read_head(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut limited = stream.take(limits::PROXY_HEAD_BYTES);
    let mut head = Vec::new();
    loop {
        let start = head.len();
        limited.read_until(b'\n', &mut head).await?;
        if matches!(&head[start..], b"" | b"\n" | b"\r\n") {
            return Ok(head);
        }
    }
}

/// Returns when the client has given up. It reads nothing.
async fn hang_up(client: &TcpStream) {
    while client
        .ready(Interest::READABLE)
        .await
        .is_ok_and(|ready| !ready.is_read_closed())
    {
        tokio::time::sleep(limits::WAITING_CLIENT_CHECK).await;
    }
}

async fn turn_away(mut client: BufReader<TcpStream>, status: &str, text: &str) -> io::Result<()> {
    client.write_all(http::answer(status, text).as_bytes()).await?;
    close(client.into_inner()).await
}

/// Closing a socket with unread input resets it, and the client could lose its answer.
async fn close(mut client: TcpStream) -> io::Result<()> {
    client.shutdown().await?;
    timeout(
        limits::PROXY_LINGER,
        tokio::io::copy(&mut client, &mut tokio::io::sink()),
    )
    .await??;
    Ok(())
}
