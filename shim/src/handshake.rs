//! Dialling the daemon and proving, both ways, that the two ends share the secret.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use omp_acp_policy::limits;
use omp_acp_policy::proof::{self, Challenge, Side};
use serde_json::{Value, json};

use crate::state;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(
        "no omp-acp daemon answers on {address} ({cause}). Start one with `OMP_ACP_SERVER=1 omp-acp serve`, \
         or keep one running with `omp-acp service install`"
    )]
    NoDaemon { address: SocketAddr, cause: io::Error },
    #[error(
        "the program on {0} did not prove that it is your omp-acp daemon, so nothing was sent to it. \
         Stop that program, or use another port (OMP_ACP_SERVER_PORT). `omp-acp doctor` says more"
    )]
    Unproven(SocketAddr),
    #[error("the program on {0} has not answered in {timeout:?}. If it is omp-acp, it is starting, stopped or overloaded: try again", timeout = limits::PROOF)]
    Slow(SocketAddr),
    #[error("the program on {address} cannot be checked against the secret file {}: {cause}", path.display())]
    Secret {
        address: SocketAddr,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("the omp-acp daemon refused the connection: {0}")]
    Refused(String),
    #[error(transparent)]
    Local(#[from] io::Error),
}

/// A proven connection. ACP starts with its next line.
/// `saved_states` are what the daemon asked an earlier connection to remember.
pub fn dial(address: SocketAddr, saved_states: &[Value]) -> Result<TcpStream, DialError> {
    let stream = TcpStream::connect_timeout(&address, limits::FIRST_LINE)
        .map_err(|cause| DialError::NoDaemon { address, cause })?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(limits::PROOF))?;

    let client_nonce = hex::encode(state::random::<32>()?);
    let hello = call(&stream, address, proof::HELLO, &json!({"nonce": client_nonce}))?;
    let text = |name: &str| hello["result"][name].as_str().unwrap_or_default();
    if let Some(refusal) = refusal(&hello) {
        return Err(refusal);
    }
    // Read only now: a daemon that this connection has just woken writes the file as it starts.
    let path = state::secret_path(&state::directory()?);
    let secret = state::read_secret(&path).map_err(|cause| DialError::Secret { address, path, cause })?;
    let challenge = Challenge {
        address,
        client_nonce: &client_nonce,
        daemon_nonce: text("nonce"),
    };
    if !challenge.verify(Side::Daemon, &secret, text("proof")) {
        return Err(DialError::Unproven(address));
    }

    // Variables are bytes, not text.
    let environment: Vec<_> = std::env::vars_os()
        .map(|(name, value)| [hex::encode(name.as_bytes()), hex::encode(value.as_bytes())])
        .collect();
    let params =
        json!({"proof": challenge.prove(Side::Client, &secret), "environment": environment, "memos": saved_states});
    let answer = call(&stream, address, proof::PROVE, &params)?;
    if let Some(refusal) = refusal(&answer) {
        return Err(refusal);
    }
    stream.set_read_timeout(None)?;
    Ok(stream)
}

/// Our own words for the token: the other end's text is not to be trusted yet.
fn refusal(answer: &Value) -> Option<DialError> {
    let token = &answer["error"]["data"]["refusal"];
    let refusal = omp_acp_policy::refusal::Refusal::ALL
        .iter()
        .find(|refusal| token == refusal.token())?;
    Some(DialError::Refused(refusal.to_string()))
}

fn call(mut stream: &TcpStream, address: SocketAddr, method: &str, params: &Value) -> Result<Value, DialError> {
    let failed = |error: io::Error| {
        if error.kind() == io::ErrorKind::WouldBlock {
            DialError::Slow(address)
        } else {
            DialError::Unproven(address)
        }
    };
    let request = json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params});
    stream.write_all(format!("{request}\n").as_bytes()).map_err(failed)?;
    // The daemon sends nothing more until we do, so the buffer swallows nothing.
    let mut line = Vec::new();
    BufReader::new(stream.take(limits::GREETING_BYTES as u64))
        .read_until(b'\n', &mut line)
        .map_err(failed)?;
    serde_json::from_slice(&line).or(Err(DialError::Unproven(address)))
}
