//! Oh My Pi in every editor that speaks the Agent Client Protocol.

mod acp;
mod cli;
mod daemon;
mod lines;
mod platform;
mod runtime;
mod store;
mod thread;
mod util;

fn main() -> std::process::ExitCode {
    cli::run()
}
