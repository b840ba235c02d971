//! The editor on our stdio: reading its lines, writing to it, and noticing that it has gone.

use std::io::{self, BufRead, Read, Write};

use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{framing, limits};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;

const INVALID_REQUEST: i32 = -32600;
const INTERNAL_ERROR: i32 = -32603;

/// The next line, with its newline. One that is too long is refused and skipped.
pub(crate) fn read_line() -> Option<Vec<u8>> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        let mut limited = input.by_ref().take(limits::LINE_BYTES as u64 + 1);
        limited.read_until(b'\n', &mut line).ok()?;
        if line.is_empty() {
            return None;
        }
        if line.ends_with(b"\n") {
            return Some(line);
        }
        if line.len() <= limits::LINE_BYTES {
            line.push(b'\n');
            return Some(line);
        }
        let refusal = Refusal::LineTooLong;
        let id = framing::leading_id(&line).to_string();
        let data = format!(r#"{{"refusal":"{}"}}"#, refusal.token());
        write_error(&id, INVALID_REQUEST, &refusal.to_string(), &data);
        input.skip_until(b'\n').ok()?;
    }
}

/// Answers a request with an error. `id` is JSON.
pub(crate) fn fail(id: &str, message: &str) {
    write_error(id, INTERNAL_ERROR, message, "null");
}

fn write_error(id: &str, code: i32, message: &str, data: &str) {
    let message = Value::from(message);
    let error = format!(r#"{{"code":{code},"message":{message},"data":{data}}}"#);
    write(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"error\":{error}}}\n").as_bytes());
}

/// Ends the process if the editor has gone.
pub(crate) fn write(lines: &[u8]) {
    if io::stdout().write_all(lines).is_err() {
        std::process::exit(0);
    }
}

/// Blocks until nobody reads our output. The end of stdin says less: it may be a half-close.
/// False where the output cannot be watched.
pub fn has_gone() -> bool {
    let output = io::stdout();
    let mut watched = [PollFd::new(&output, PollFlags::HUP)];
    rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok()
        && watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR)
}
