//! Copies lines both ways, and carries the editor over a restart of the daemon.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::editor;
use crate::handshake::{DialError, dial};
use omp_acp_policy::framing::Envelope;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{limits, proof, surface};
use serde_json::Value;

const LOST: &str = "the connection to the omp-acp daemon was lost before it answered. \
    The request was not repeated; the next one reconnects";

/// A line of the editor's, with its id as JSON if it is a request.
type Sent = (Option<String>, Arc<Vec<u8>>);

enum Daemon {
    Gone,
    Connected(Arc<TcpStream>),
    /// With what the editor has sent since.
    Restarting(Vec<Sent>),
}

struct Shared {
    daemon: Daemon,
    /// Requests that the daemon has not answered, and whether it has handed each back.
    in_flight: Vec<(Sent, bool)>,
    memos: BTreeMap<String, Value>,
    editor_is_done: bool,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared {
    daemon: Daemon::Gone,
    in_flight: Vec::new(),
    memos: BTreeMap::new(),
    editor_is_done: false,
});
/// Held across each write to the daemon, so that a restart never cuts a line in two.
static WRITING: Mutex<()> = Mutex::new(());

fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn run(address: SocketAddr) -> ExitCode {
    let follow = move |daemon| thread::spawn(move || serve_editor(daemon, address));
    let mut downstream = match connect(address, Duration::ZERO) {
        Ok(daemon) => follow(adopt(daemon)),
        Err(error) => return refuse(&error.to_string()),
    };
    thread::spawn(|| {
        if editor::has_gone() {
            std::process::exit(0);
        }
    });
    while let Some(line) = editor_line() {
        let (_writing, sent) = (WRITING.lock(), (request_id(&line), Arc::new(line)));
        // Only a request is worth a new connection: anything else was meant for the old one.
        while let Some(id) = send(&sent) {
            match connect(address, limits::RECONNECT) {
                Ok(daemon) => downstream = follow(adopt(daemon)),
                Err(error) => {
                    fail(id, -32603, &error.to_string(), "null");
                    break;
                }
            }
        }
    }
    shared().editor_is_done = true;
    close_if_done();
    downstream.join().unwrap_or(ExitCode::FAILURE)
}

/// Returns the id of a request that there is no daemon for.
fn send(sent @ (id, line): &Sent) -> Option<&String> {
    let mut state = shared();
    match &mut state.daemon {
        Daemon::Gone => return id.as_ref(),
        Daemon::Restarting(waiting) => waiting.push(sent.clone()),
        Daemon::Connected(daemon) => {
            let daemon = daemon.clone();
            state.in_flight.extend(id.as_ref().map(|_| (sent.clone(), false)));
            drop(state);
            // After a failed write the reading side fails too, and answers what is in flight.
            let _ = daemon.as_ref().write_all(line);
        }
    }
    None
}

fn adopt(daemon: Arc<TcpStream>) -> Arc<TcpStream> {
    shared().daemon = Daemon::Connected(daemon.clone());
    daemon
}

fn close_if_done() {
    if let Shared {
        daemon: Daemon::Connected(daemon),
        editor_is_done: true,
        ..
    } = &*shared()
    {
        let _ = daemon.shutdown(Shutdown::Write);
    }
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

fn connect(address: SocketAddr, patience: Duration) -> Result<Arc<TcpStream>, DialError> {
    let (start, memos) = (Instant::now(), shared().memos.values().cloned().collect::<Vec<_>>());
    loop {
        match dial(address, &memos) {
            // A daemon that is stopping accepts and then closes. Nothing has been sent to it.
            Err(DialError::NoDaemon { .. } | DialError::Unproven(_) | DialError::Slow(_))
                if start.elapsed() < patience =>
            {
                thread::sleep(Duration::from_millis(50));
            }
            result => return result.map(Arc::new),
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
        fail(
            &id.to_string(),
            -32600,
            &refusal.to_string(),
            &format!(r#"{{"refusal":"{}"}}"#, refusal.token()),
        );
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

/// For as long as one daemon hands over to the next.
fn serve_editor(mut daemon: Arc<TcpStream>, address: SocketAddr) -> ExitCode {
    loop {
        copy_to_editor(&daemon);
        let is_restarting = matches!(shared().daemon, Daemon::Restarting(_));
        let next = is_restarting.then(|| connect(address, limits::RESTART).ok()).flatten();
        let _writing = is_restarting.then(|| WRITING.lock());
        let mut state = shared();
        let mut lines = std::mem::take(&mut state.in_flight);
        let now = next.clone().map_or(Daemon::Gone, Daemon::Connected);
        if let Daemon::Restarting(meanwhile) = std::mem::replace(&mut state.daemon, now) {
            lines.extend(meanwhile.into_iter().map(|sent| (sent, true)));
        }
        let threads = state.memos.keys().filter(|key| *key != "\"\"");
        let rejoin = |id| {
            format!(
                "{{\"jsonrpc\":\"2.0\",\"method\":\"{}\",\"params\":{{\"sessionId\":{id}}}}}\n",
                surface::REJOIN
            )
        };
        lines.extend(threads.map(|id| ((None, Arc::new(rejoin(id).into_bytes())), true)));
        drop(state);
        let mut code = ExitCode::SUCCESS;
        for (sent, goes_again) in lines {
            if let Some(id) = if goes_again && next.is_some() {
                send(&sent)
            } else {
                sent.0.as_ref()
            } {
                fail(id, -32603, LOST, "null");
                code = ExitCode::FAILURE;
            }
        }
        close_if_done();
        let Some(next) = next else { return code };
        daemon = next;
    }
}

fn copy_to_editor(daemon: &TcpStream) {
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
}

/// Keeps the books on a line from the daemon, and says whether it is meant for the editor.
fn note(line: &[u8]) -> bool {
    let Some(envelope) = Envelope::parse(line) else {
        return true;
    };
    match (
        envelope.method.as_deref(),
        envelope.id.and_then(|id| canonical(id.get())),
    ) {
        (None, Some(id)) => {
            let mut state = shared();
            let Some(index) = state
                .in_flight
                .iter()
                .position(|((waiting, _), _)| waiting.as_ref() == Some(&id))
            else {
                return true;
            };
            let is_handed_back = |answer: Value| answer["error"]["data"]["refusal"] == Refusal::Restarting.token();
            if matches!(state.daemon, Daemon::Restarting(_)) && serde_json::from_slice(line).is_ok_and(is_handed_back) {
                state.in_flight[index].1 = true;
                return false;
            }
            state.in_flight.remove(index);
        }
        (Some(surface::RESTART), _) => {
            let _writing = WRITING.lock();
            if let Daemon::Connected(daemon) = std::mem::replace(&mut shared().daemon, Daemon::Restarting(Vec::new())) {
                let _ = daemon.shutdown(Shutdown::Write);
            }
            return false;
        }
        (Some(proof::MEMO), _) => {
            let params = envelope
                .params
                .and_then(|params| serde_json::from_str(params.get()).ok());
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
