//! The heads of HTTP messages, as a proxy reads and rewrites them.

use httparse::{EMPTY_HEADER, Header, Status};
use omp_acp_policy::hosts::{Destination, NotAHost};
use omp_acp_policy::limits;

/// They are about one connection, so they do not pass a proxy.
const HOP_HEADERS: &[&str] = &["connection", "keep-alive", "proxy-authorization", "proxy-connection"];
const SWITCHING_PROTOCOLS: u16 = 101;

pub struct HttpRequest {
    pub destination: Destination,
    pub kind: RequestKind,
}

#[derive(Debug, PartialEq, Eq)]
pub enum RequestKind {
    Tunnel,
    /// With the head that the server gets.
    Plain(Vec<u8>),
}

pub struct HttpResponse {
    /// What the client gets.
    pub head: Vec<u8>,
    /// Whether no other head follows.
    pub is_last: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BadHead {
    #[error("This is not HTTP/1: {0}.")]
    Syntax(#[from] httparse::Error),
    #[error("The head is incomplete, or longer than {} bytes.", limits::PROXY_HEAD_BYTES)]
    Incomplete,
    #[error("This proxy takes CONNECT, and requests for a whole http:// URL.")]
    Target,
    #[error("{0}.")]
    Host(#[from] NotAHost),
}

impl HttpRequest {
    pub fn parse(head: &[u8]) -> Result<Self, BadHead> {
        let mut headers = [EMPTY_HEADER; limits::PROXY_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let (Status::Complete(_), Some(method), Some(target), Some(version)) =
            (request.parse(head)?, request.method, request.path, request.version)
        else {
            return Err(BadHead::Incomplete);
        };
        if method == "CONNECT" {
            return Ok(Self {
                destination: target.parse()?,
                kind: RequestKind::Tunnel,
            });
        }

        let url = target.strip_prefix("http://").ok_or(BadHead::Target)?;
        let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
        let destination = Destination::parse(authority, Some(80))?;
        let slash = if path.starts_with('/') { "" } else { "/" };
        // The server is told the name that was allowed, whatever the client's own header says.
        let mut head = format!("{method} {slash}{path} HTTP/1.{version}\r\nHost: {authority}\r\n").into_bytes();
        let passed = request.headers.iter().filter(|header| !is_named(header, "host"));
        let wants_upgrade = request.headers.iter().any(|header| is_named(header, "upgrade"));
        finish_head(&mut head, passed, if wants_upgrade { "upgrade" } else { "close" });
        Ok(Self {
            destination,
            kind: RequestKind::Plain(head),
        })
    }
}

impl HttpResponse {
    /// Tells the client to close the connection, which leads to this one server only.
    pub fn parse(head: &[u8]) -> Result<Self, BadHead> {
        let mut headers = [EMPTY_HEADER; limits::PROXY_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let (Status::Complete(_), Some(code)) = (response.parse(head)?, response.code) else {
            return Err(BadHead::Incomplete);
        };
        if code < 200 {
            return Ok(Self {
                head: head.to_vec(),
                is_last: code == SWITCHING_PROTOCOLS,
            });
        }
        let version = response.version.unwrap_or(1);
        let reason = response.reason.unwrap_or_default();
        let mut head = format!("HTTP/1.{version} {code} {reason}\r\n").into_bytes();
        finish_head(&mut head, response.headers.iter(), "close");
        Ok(Self { head, is_last: true })
    }
}

/// A whole answer of the proxy's own.
pub fn answer(status: &str, text: &str) -> String {
    let length = text.len() + 1;
    let headers = format!("Content-Type: text/plain; charset=utf-8\r\nContent-Length: {length}\r\nConnection: close");
    format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}\n")
}

fn finish_head<'a>(head: &mut Vec<u8>, headers: impl Iterator<Item = &'a Header<'a>>, connection: &str) {
    for header in headers {
        if !HOP_HEADERS.iter().any(|name| is_named(header, name)) {
            head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    head.extend(format!("Connection: {connection}\r\n\r\n").bytes());
}

fn is_named(header: &Header, name: &str) -> bool {
    header.name.eq_ignore_ascii_case(name)
}
