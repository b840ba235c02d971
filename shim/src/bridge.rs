//! Copies lines both ways, and carries the editor over a restart of the daemon.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use omp_acp_policy::framing::Envelope;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{limits, proof, surface};
use serde_json::Value;

use crate::editor;
use crate::handshake::{DialError, dial};

const LOST: &str = "the connection to the omp-acp daemon was lost before it answered. \
    The request was not repeated; the next one reconnects";

/// The key of the saved state about `initialize`, as JSON. Every other key is a thread's id.
const INITIALIZE_KEY: &str = r#""""#;

/// A line for the daemon.
#[derive(Clone)]
struct Message {
    /// As JSON. Only a request has one.
    id: Option<String>,
    line: Arc<Vec<u8>>,
}

struct Unanswered {
    message: Message,
    /// Whether it is certain that no daemon has acted on it, so that the next one may get it.
    may_resend: bool,
}

/// There is no daemon to take the request with this id.
struct Undelivered<'a>(&'a str);

enum Daemon {
    Gone,
    Connected(Arc<TcpStream>),
    /// With what the editor has sent since.
    Restarting(Vec<Message>),
}

struct Shared {
    daemon: Daemon,
    in_flight: Vec<Unanswered>,
    /// What the daemon has asked us to pass to the next one, by its key as JSON.
    saved_states: BTreeMap<String, Value>,
    editor_is_done: bool,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared {
    daemon: Daemon::Gone,
    in_flight: Vec::new(),
    saved_states: BTreeMap::new(),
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
    while let Some(line) = editor::read_line() {
        let _writing = WRITING.lock();
        let message = Message {
            id: request_id(&line),
            line: Arc::new(line),
        };
        while let Err(Undelivered(id)) = send(&message) {
            match connect(address, limits::RECONNECT) {
                Ok(daemon) => downstream = follow(adopt(daemon)),
                Err(error) => {
                    editor::fail(id, &error.to_string());
                    break;
                }
            }
        }
    }
    shared().editor_is_done = true;
    close_if_done();
    downstream.join().unwrap_or(ExitCode::FAILURE)
}

fn send(message: &Message) -> Result<(), Undelivered<'_>> {
    let mut state = shared();
    match &mut state.daemon {
        Daemon::Gone => {
            // Only a request is worth a new connection: anything else was meant for the old one.
            if let Some(id) = &message.id {
                return Err(Undelivered(id));
            }
        }
        Daemon::Restarting(waiting) => waiting.push(message.clone()),
        Daemon::Connected(daemon) => {
            let daemon = daemon.clone();
            if message.id.is_some() {
                state.in_flight.push(Unanswered {
                    message: message.clone(),
                    may_resend: false,
                });
            }
            drop(state);
            // After a failed write the reading side fails too, and answers what is in flight.
            let _ = daemon.as_ref().write_all(&message.line);
        }
    }
    Ok(())
}

fn adopt(daemon: Arc<TcpStream>) -> Arc<TcpStream> {
    shared().daemon = Daemon::Connected(daemon.clone());
    daemon
}

fn close_if_done() {
    let state = shared();
    if state.editor_is_done
        && let Daemon::Connected(daemon) = &state.daemon
    {
        let _ = daemon.shutdown(Shutdown::Write);
    }
}

/// Editors show the error of their first request, and often hide stderr.
pub fn refuse(problem: &str) -> ExitCode {
    eprintln!("omp-acp-shim: {problem}");
    if !io::stdin().is_terminal()
        && let Some(id) = std::iter::from_fn(editor::read_line).find_map(|line| request_id(&line))
    {
        editor::fail(&id, problem);
    }
    ExitCode::FAILURE
}

fn connect(address: SocketAddr, timeout: Duration) -> Result<Arc<TcpStream>, DialError> {
    let start = Instant::now();
    let saved_states: Vec<Value> = shared().saved_states.values().cloned().collect();
    loop {
        match dial(address, &saved_states) {
            // A daemon that is stopping accepts and then closes. Nothing has been sent to it.
            Err(DialError::NoDaemon { .. } | DialError::Unproven(_) | DialError::Slow(_))
                if start.elapsed() < timeout =>
            {
                thread::sleep(Duration::from_millis(50));
            }
            result => return result.map(Arc::new),
        }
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

/// Copies the daemon's lines to the editor, for as long as one daemon hands over to the next.
fn serve_editor(mut daemon: Arc<TcpStream>, address: SocketAddr) -> ExitCode {
    loop {
        copy_to_editor(&daemon);
        let is_restarting = matches!(shared().daemon, Daemon::Restarting(_));
        if !is_restarting {
            return give_up();
        }
        let next = connect(address, limits::RESTART);
        let _writing = WRITING.lock();
        let Ok(next) = next else { return give_up() };
        hand_over(next.clone());
        daemon = next;
    }
}

/// Returns the requests in flight, and then what the editor has sent during a restart.
fn replace_daemon(next: Daemon) -> Vec<Unanswered> {
    let mut state = shared();
    let mut unanswered = std::mem::take(&mut state.in_flight);
    if let Daemon::Restarting(waiting) = std::mem::replace(&mut state.daemon, next) {
        for message in waiting {
            unanswered.push(Unanswered {
                message,
                may_resend: true,
            });
        }
    }
    unanswered
}

/// Fails every unanswered request, because no daemon follows the one that has gone.
fn give_up() -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for Unanswered { message, .. } in replace_daemon(Daemon::Gone) {
        if let Some(id) = &message.id {
            editor::fail(id, LOST);
            code = ExitCode::FAILURE;
        }
    }
    close_if_done();
    code
}

/// Gives the next daemon what the last one did not act on, and has it attach us to our threads again.
/// The caller holds `WRITING`, so that daemon stays connected throughout.
fn hand_over(next: Arc<TcpStream>) {
    for Unanswered { message, may_resend } in replace_daemon(Daemon::Connected(next)) {
        if may_resend {
            let _ = send(&message);
        } else if let Some(id) = &message.id {
            editor::fail(id, LOST);
        }
    }
    let keys: Vec<String> = shared().saved_states.keys().cloned().collect();
    for key in keys {
        if key != INITIALIZE_KEY {
            let _ = send(&rejoin(&key));
        }
    }
    close_if_done();
}

/// `thread` is JSON.
fn rejoin(thread: &str) -> Message {
    let method = surface::REJOIN;
    let line = format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{"sessionId":{thread}}}}}"#) + "\n";
    Message {
        id: None,
        line: Arc::new(line.into_bytes()),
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
        if note(&batch[start..]) == Recipient::Shim {
            batch.truncate(start);
        }
        if !input.buffer().contains(&b'\n') {
            editor::write(&std::mem::take(&mut batch));
        }
    }
}

/// Who a line from the daemon is for.
#[derive(PartialEq)]
enum Recipient {
    Editor,
    Shim,
}

/// Updates the shared state from a line of the daemon's.
fn note(line: &[u8]) -> Recipient {
    let Some(envelope) = Envelope::parse(line) else {
        return Recipient::Editor;
    };
    match envelope.method.as_deref() {
        None => match envelope.id.and_then(|id| canonical(id.get())) {
            Some(id) => note_response(&id, line),
            None => Recipient::Editor,
        },
        Some(surface::RESTART) => {
            note_restart();
            Recipient::Shim
        }
        Some(proof::SAVE_STATE) => {
            let params = envelope
                .params
                .and_then(|params| serde_json::from_str(params.get()).ok());
            save_state(&params.unwrap_or(Value::Null));
            Recipient::Shim
        }
        Some(_) => Recipient::Editor,
    }
}

fn note_response(id: &str, line: &[u8]) -> Recipient {
    let mut state = shared();
    let is_answered = |request: &Unanswered| request.message.id.as_deref() == Some(id);
    let Some(index) = state.in_flight.iter().position(is_answered) else {
        return Recipient::Editor;
    };
    if matches!(state.daemon, Daemon::Restarting(_)) && is_handed_back(line) {
        state.in_flight[index].may_resend = true;
        return Recipient::Shim;
    }
    state.in_flight.remove(index);
    Recipient::Editor
}

/// Whether the daemon says that it has left the request for the next one.
fn is_handed_back(response: &[u8]) -> bool {
    let response: Value = serde_json::from_slice(response).unwrap_or_default();
    response["error"]["data"]["refusal"] == Refusal::Restarting.token()
}

fn note_restart() {
    let _writing = WRITING.lock();
    let stopping = std::mem::replace(&mut shared().daemon, Daemon::Restarting(Vec::new()));
    if let Daemon::Connected(daemon) = stopping {
        let _ = daemon.shutdown(Shutdown::Write);
    }
}

fn save_state(params: &Value) {
    let key = params["key"].to_string();
    let saved = &params["memo"];
    if saved.is_null() {
        shared().saved_states.remove(&key);
    } else {
        shared().saved_states.insert(key, saved.clone());
    }
}
