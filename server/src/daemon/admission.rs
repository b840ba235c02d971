//! A connection's first lines decide whether it is a guest, an owner or nobody.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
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
use crate::lines::{self, Line, LineCodec, Lines};

struct Greeting {
    input: Lines<OwnedReadHalf>,
    output: OwnedWriteHalf,
}

#[derive(Deserialize)]
struct Proof {
    proof: String,
    /// Names and values in hex.
    environment: Vec<(String, String)>,
    #[serde(default)]
    memos: Vec<Value>,
}

pub async fn serve(stream: TcpStream, address: SocketAddr, secret: Arc<Secret>, server: Arc<Server>) {
    let greet = async {
        let (mut greeting, first) = Greeting::open(stream, limits::FIRST_LINE).await?;
        let (admitted, first) = match Envelope::parse(&first)?.method?.as_ref() {
            proof::HELLO => (
                tokio::time::timeout(limits::FIRST_LINE, greeting.prove(&first, address, &secret, &server))
                    .await
                    .ok()??,
                None,
            ),
            _ => (
                Admitted {
                    peer: Peer::Guest,
                    environment: server.environment.clone(),
                    memos: Vec::new(),
                },
                Some(first.clone()),
            ),
        };
        Some((greeting, admitted, first))
    };
    let greeted = server.threads.closing.run_until_cancelled(greet).await;
    let Some(Some((Greeting { mut input, output }, admitted, first))) = greeted else {
        return tracing::info!("closed a connection that did not open with JSON-RPC or a valid proof");
    };
    *input.decoder_mut() = LineCodec::new(limits::LINE_BYTES);
    let input = futures::stream::iter(first.map(|line| Ok(Line::Whole(line)))).chain(input);
    acp::serve(input, output, admitted, server).await;
}

/// Answers the first request of a connection that is over the limit.
pub async fn turn_away(stream: TcpStream) {
    if let Some((mut greeting, first)) = Greeting::open(stream, Duration::from_secs(2)).await {
        greeting
            .send(refusal_line(
                &serde_json::from_slice::<Value>(&first).unwrap_or_default()["id"],
                Refusal::TooManyConnections,
            ))
            .await;
    }
}

impl Greeting {
    /// Also returns the first line. TLS need never send a newline, so the first bytes are judged as they come.
    async fn open(stream: TcpStream, patience: Duration) -> Option<(Self, bytes::Bytes)> {
        let open = async {
            stream.set_nodelay(true).ok()?;
            let mut start = [0; 16];
            let seen = stream.peek(&mut start).await.ok()?;
            let (input, output) = framing::may_open_json_rpc(&start[..seen]).then(|| stream.into_split())?;
            let mut greeting = Self {
                input: lines::read(input, limits::GREETING_BYTES),
                output,
            };
            greeting.line().await.map(|first| (greeting, first))
        };
        tokio::time::timeout(patience, open).await.ok()?
    }

    async fn line(&mut self) -> Option<bytes::Bytes> {
        loop {
            match self.input.next().await?.ok()? {
                Line::Whole(line) if line.trim_ascii().is_empty() => {}
                Line::Whole(line) => return Some(line),
                Line::TooLong(start) => {
                    return self
                        .send(refusal_line(&framing::leading_id(&start), Refusal::LineTooLong))
                        .await
                        .and(None);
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
        let theirs = Proof::deserialize(&request["params"])
            .ok()
            .filter(|_| request["method"] == proof::PROVE);
        let Some(theirs) = theirs.filter(|theirs| challenge.verify(Side::Client, secret, &theirs.proof)) else {
            return self
                .send(refusal_line(&request["id"], Refusal::BadProof))
                .await
                .and(None);
        };
        self.answer(&request, json!({})).await?;
        let bytes = |digits: &String| hex::decode(digits).ok().map(OsString::from_vec);
        let variables = theirs
            .environment
            .iter()
            .filter_map(|(name, value)| bytes(name).zip(bytes(value)));
        Some(Admitted {
            peer: Peer::Owner,
            environment: server.environment.with_editors(variables),
            memos: theirs.memos,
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
        let (stream, start) = (listener.accept().await.unwrap().0, tokio::time::Instant::now());
        assert!(Greeting::open(stream, limits::FIRST_LINE).await.is_none());
        assert_eq!(start.elapsed().as_secs(), limits::FIRST_LINE.as_secs());
    }
}
