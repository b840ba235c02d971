//! The first process in a sandbox. It starts every other one there.

pub fn run() -> std::io::Result<std::process::ExitCode> {
    todo!()
}
