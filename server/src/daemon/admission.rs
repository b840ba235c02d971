//! A connection's first lines decide whether it is a guest, an owner or nobody.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use omp_acp_base::lines::{self, Line, LineCodec, Lines};
use omp_acp_policy::authority::Peer;
use omp_acp_policy::framing::{self, Envelope};
use omp_acp_policy::limits;
use omp_acp_policy::proof::{self, Challenge, Secret, Side};
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use crate::acp::{self, Admitted, Server, refusal_line};

struct Handshake {
    input: Lines<OwnedReadHalf>,
    output: OwnedWriteHalf,
}

/// The parameters of the client's second request.
#[derive(Deserialize)]
struct ProveParams {
    proof: String,
    /// Names and values in hex.
    environment: Vec<(String, String)>,
    #[serde(default, rename = "memos")]
    saved_states: Vec<Value>,
}

struct Identified {
    handshake: Handshake,
    admitted: Admitted,
    /// A guest's first line is already ACP, and has yet to be served.
    unserved: Option<bytes::Bytes>,
}

pub async fn serve(stream: TcpStream, address: SocketAddr, secret: Arc<Secret>, server: Arc<Server>) {
    let identified = identify(stream, address, &secret, &server);
    let Some(identified) = server.threads.closing.run_until_cancelled(identified).await.flatten() else {
        tracing::info!("closed a connection that did not open with JSON-RPC or a valid proof");
        return;
    };
    let Handshake { mut input, output } = identified.handshake;
    *input.decoder_mut() = LineCodec::new(limits::LINE_BYTES);
    let first = identified.unserved.map(|line| Ok(Line::Whole(line)));
    let input = futures::stream::iter(first).chain(input);
    acp::serve(input.boxed(), output, identified.admitted, server).await;
}

async fn identify(stream: TcpStream, address: SocketAddr, secret: &Secret, server: &Server) -> Option<Identified> {
    let (mut handshake, first) = Handshake::open(stream, limits::FIRST_LINE).await?;
    let offers_proof = Envelope::parse(&first)?.method? == proof::HELLO;
    if offers_proof {
        let proving = handshake.prove(&first, address, secret, server);
        let owner = tokio::time::timeout(limits::FIRST_LINE, proving).await.ok()??;
        return Some(Identified {
            handshake,
            admitted: owner,
            unserved: None,
        });
    }
    let guest = Admitted {
        peer: Peer::Guest,
        environment: server.environment.clone(),
        saved_states: Vec::new(),
    };
    Some(Identified {
        handshake,
        admitted: guest,
        unserved: Some(first),
    })
}

/// Answers the first request of a connection that is over the limit.
pub async fn turn_away(stream: TcpStream) {
    if let Some((mut handshake, first)) = Handshake::open(stream, Duration::from_secs(2)).await {
        let request: Value = serde_json::from_slice(&first).unwrap_or_default();
        handshake
            .send(refusal_line(&request["id"], Refusal::TooManyConnections))
            .await;
    }
}

impl Handshake {
    /// Also returns the first line. TLS need never send a newline, so the first bytes are judged as they come.
    async fn open(stream: TcpStream, timeout: Duration) -> Option<(Self, bytes::Bytes)> {
        let open = async {
            stream.set_nodelay(true).ok()?;
            let mut start = [0; 16];
            let seen = stream.peek(&mut start).await.ok()?;
            if !framing::may_open_json_rpc(&start[..seen]) {
                return None;
            }
            let (input, output) = stream.into_split();
            let mut handshake = Self {
                input: lines::read(input, limits::GREETING_BYTES),
                output,
            };
            let first = handshake.line().await?;
            Some((handshake, first))
        };
        tokio::time::timeout(timeout, open).await.ok()?
    }

    async fn line(&mut self) -> Option<bytes::Bytes> {
        loop {
            match self.input.next().await?.ok()? {
                Line::Whole(line) if line.trim_ascii().is_empty() => {}
                Line::Whole(line) => return Some(line),
                Line::TooLong(start) => {
                    self.send(refusal_line(&framing::leading_id(&start), Refusal::LineTooLong))
                        .await;
                    return None;
                }
            }
        }
    }

    async fn send(&mut self, line: String) -> Option<()> {
        self.output.write_all((line + "\n").as_bytes()).await.ok()
    }

    async fn answer(&mut self, request: &Value, result: Value) -> Option<()> {
        self.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string())
            .await
    }

    async fn prove(&mut self, hello: &[u8], address: SocketAddr, secret: &Secret, server: &Server) -> Option<Admitted> {
        let hello: Value = serde_json::from_slice(hello).ok()?;
        let nonce = hex::encode(omp_acp_shim::state::random::<32>().ok()?);
        let challenge = Challenge {
            address,
            client_nonce: hello["params"]["nonce"].as_str()?,
            daemon_nonce: &nonce,
        };
        let ours = json!({"nonce": nonce, "proof": challenge.prove(Side::Daemon, secret), "version": env!("CARGO_PKG_VERSION")});
        self.answer(&hello, ours).await?;

        let request: Value = serde_json::from_slice(&self.line().await?).ok()?;
        let is_valid = |theirs: &ProveParams| {
            request["method"] == proof::PROVE && challenge.verify(Side::Client, secret, &theirs.proof)
        };
        let theirs = match ProveParams::deserialize(&request["params"]) {
            Ok(theirs) if is_valid(&theirs) => theirs,
            _ => {
                self.send(refusal_line(&request["id"], Refusal::BadProof)).await;
                return None;
            }
        };
        self.answer(&request, json!({})).await?;
        let bytes = |digits: &String| hex::decode(digits).ok().map(OsString::from_vec);
        let variables = theirs
            .environment
            .iter()
            .filter_map(|(name, value)| Some((bytes(name)?, bytes(value)?)));
        Some(Admitted {
            peer: Peer::Owner,
            environment: server.environment.with_editors(variables),
            saved_states: theirs.saved_states,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    #[expect(clippy::disallowed_methods, reason = "the test's own socket")]
    async fn a_silent_connection_is_given_up_at_the_limit() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _silent = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        let start = tokio::time::Instant::now();
        assert!(Handshake::open(stream, limits::FIRST_LINE).await.is_none());
        assert_eq!(start.elapsed().as_secs(), limits::FIRST_LINE.as_secs());
    }
}
