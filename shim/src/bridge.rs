//! Copies lines both ways, and carries the editor over a restart of the daemon.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use omp_acp_policy::framing::Envelope;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{limits, proof};
use omp_acp_shim::editor;
use omp_acp_shim::handshake::{DialError, dial};
use serde_json::Value;

const LOST: &str = "the connection to the omp-acp daemon was lost before it answered. \
    The request was not repeated; the next one reconnects";

struct Shared {
    daemon: Option<Arc<TcpStream>>,
    /// The ids of requests that the daemon has not answered, as JSON.
    in_flight: Vec<String>,
    memos: BTreeMap<String, Value>,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { daemon: None, in_flight: Vec::new(), memos: BTreeMap::new() });

fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn run(address: SocketAddr) -> ExitCode {
    let mut downstream = match connect(address) {
        Ok(downstream) => downstream,
        Err(error) => return refuse(&error.to_string()),
    };
    thread::spawn(|| {
        if editor::has_gone() {
            std::process::exit(0);
        }
    });
    while let Some(line) = editor_line() {
        let id = request_id(&line);
        // Only a request is worth a new connection: anything else was meant for the old one.
        let daemon = loop {
            let mut state = shared();
            if state.daemon.is_some() || id.is_none() {
                state.in_flight.extend(id);
                break state.daemon.clone();
            }
            drop(state);
            match reconnect(address) {
                Ok(next) => downstream = next,
                Err(error) => {
                    id.iter().for_each(|id| fail(id, -32603, &error.to_string(), "null"));
                    break None;
                }
            }
        };
        // After a failed write the reading side fails too, and answers what is in flight.
        let _ = daemon.map(|daemon| daemon.as_ref().write_all(&line));
    }
    let _ = shared().daemon.as_ref().map(|daemon| daemon.shutdown(Shutdown::Write));
    downstream.join().unwrap_or(ExitCode::FAILURE)
}

/// Editors show the error of their first request, and often hide stderr.
pub fn refuse(problem: &str) -> ExitCode {
    eprintln!("omp-acp-shim: {problem}");
    if !io::stdin().is_terminal()
        && let Some(id) = std::iter::from_fn(editor_line).find_map(|line| request_id(&line))
    {
        fail(&id, -32603, problem, "null");
    }
    ExitCode::FAILURE
}

fn connect(address: SocketAddr) -> Result<JoinHandle<ExitCode>, DialError> {
    let memos: Vec<Value> = shared().memos.values().cloned().collect();
    let daemon = Arc::new(dial(address, &memos)?);
    shared().daemon = Some(daemon.clone());
    Ok(thread::spawn(move || copy_to_editor(&daemon)))
}

fn reconnect(address: SocketAddr) -> Result<JoinHandle<ExitCode>, DialError> {
    let start = Instant::now();
    loop {
        match connect(address) {
            // A daemon that is stopping accepts and then closes. Nothing has been sent to it.
            Err(DialError::NoDaemon { .. } | DialError::Unproven(_)) if start.elapsed() < limits::RECONNECT => {
                thread::sleep(Duration::from_millis(50));
            }
            result => return result,
        }
    }
}

fn editor_line() -> Option<Vec<u8>> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        input
            .by_ref()
            .take(limits::LINE_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .ok()
            .filter(|read| *read > 0)?;
        if line.ends_with(b"\n") {
            return Some(line);
        }
        if line.len() <= limits::LINE_BYTES {
            line.push(b'\n');
            return Some(line);
        }
        let refusal = Refusal::LineTooLong;
        let id = omp_acp_policy::framing::leading_id(&line);
        fail(&id.to_string(), -32600, &refusal.to_string(), &format!(r#"{{"refusal":"{}"}}"#, refusal.token()));
        input.skip_until(b'\n').ok()?;
    }
}

fn request_id(line: &[u8]) -> Option<String> {
    let envelope = Envelope::parse(line).filter(|envelope| envelope.method.is_some())?;
    canonical(envelope.id?.get())
}

/// The daemon may spell an id differently, for instance without escapes.
fn canonical(id: &str) -> Option<String> {
    serde_json::from_str::<Value>(id).ok().map(|id| id.to_string())
}

fn copy_to_editor(daemon: &TcpStream) -> ExitCode {
    let mut input = BufReader::with_capacity(64 * 1024, daemon);
    let mut batch = Vec::new();
    loop {
        let start = batch.len();
        if input.read_until(b'\n', &mut batch).is_err() || !batch[start..].ends_with(b"\n") {
            break;
        }
        if !note(&batch[start..]) {
            batch.truncate(start);
        }
        if !input.buffer().contains(&b'\n') {
            write(&std::mem::take(&mut batch));
        }
    }
    let unanswered = {
        let mut state = shared();
        state.daemon = None;
        std::mem::take(&mut state.in_flight)
    };
    unanswered.iter().for_each(|id| fail(id, -32603, LOST, "null"));
    if unanswered.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Keeps the books on a line from the daemon, and says whether it is meant for the editor.
fn note(line: &[u8]) -> bool {
    let Some(envelope) = Envelope::parse(line) else { return true };
    match (envelope.method.as_deref(), envelope.id.and_then(|id| canonical(id.get()))) {
        (None, Some(id)) => {
            let mut state = shared();
            if let Some(index) = state.in_flight.iter().position(|waiting| *waiting == id) {
                state.in_flight.swap_remove(index);
            }
        }
        (Some(proof::MEMO), _) => {
            let params = envelope.params.and_then(|params| serde_json::from_str(params.get()).ok());
            match params.unwrap_or(Value::Null) {
                params if params["memo"].is_null() => shared().memos.remove(&params["key"].to_string()),
                params => shared().memos.insert(params["key"].to_string(), params["memo"].clone()),
            };
            return false;
        }
        _ => {}
    }
    true
}

fn fail(id: &str, code: i32, message: &str, data: &str) {
    let message = Value::from(message);
    let error = format!(r#"{{"code":{code},"message":{message},"data":{data}}}"#);
    write(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"error\":{error}}}\n").as_bytes());
}

fn write(lines: &[u8]) {
    if io::stdout().write_all(lines).is_err() {
        std::process::exit(0);
    }
}
