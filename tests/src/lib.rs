//! What the end-to-end tests stand on: a sealed home, the built binaries, and an editor to drive them.

mod daemon;
mod editor;
mod raw;
pub mod schema;
mod terminal;
mod transcript;
mod world;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use omp_acp_model::{Gate, HEADER_VALUE, KEY, Model, Reply, last_result, text_of};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};

pub use self::daemon::Daemon;
#[cfg(target_os = "linux")]
pub use self::daemon::limit_file_size;
pub use self::editor::{Asked, Editor, Failure, Pending};
pub use self::raw::Raw;
pub use self::terminal::Terminal;
pub use self::transcript::Transcript;
pub use self::world::World;

/// A test that waits this long has hung.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A binary of the same build as the running test, or else in the folder that `OMP_ACP_BINARIES` names.
pub fn binary(name: &str) -> PathBuf {
    let own = std::env::var_os("OMP_ACP_BINARIES")
        .map_or(std::env::current_exe().unwrap(), |folder| Path::new(&folder).join(name));
    let found = own
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: use tests/run"))
}

/// For what gives no event, such as the end of another's child.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A long text that does not repeat itself: "0 1 2 " and so on.
pub fn counting_to(end: usize) -> String {
    (0..end).map(|number| number.to_string() + " ").collect()
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = rustix::process::kill_process(rustix::process::Pid::from_raw(pid.cast_signed()).unwrap(), signal);
}

pub fn is_running(pid: u32) -> bool {
    let state = std::process::Command::new("ps")
        .args(["-o", "stat=", "-p", &pid.to_string()])
        .output()
        .unwrap();
    state.stdout.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $part:expr) => {{
        let (text, part) = ($text.to_string(), $part.to_string());
        assert!(text.contains(&part), "{part:?} is not in:\n{:.6000}", text);
    }};
}

#[macro_export]
macro_rules! assert_lacks {
    ($text:expr, $part:expr) => {{
        let (text, part) = ($text.to_string(), $part.to_string());
        if let Some(at) = text.find(&part) {
            panic!(
                "{part:?} is in:\n{:.1000}",
                &text[text.floor_char_boundary(at.saturating_sub(500))..]
            );
        }
    }};
}

/// A line of `/proc/PID/status` or `smaps_rollup`. A process that has gone has 0.
pub fn kilobytes(pid: u32, file: &str, field: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(field));
    line.map_or(0, |line| line.trim_end_matches("kB").trim().parse().unwrap())
}
