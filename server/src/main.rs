//! Oh My Pi in every editor that speaks the Agent Client Protocol.

mod acp;
mod agent;
mod agents;
mod cli;
mod daemon;
mod git;
mod lines;
mod platform;
mod pool;
mod process;
mod secrets;
mod store;
mod thread;
mod util;

fn main() -> std::process::ExitCode {
    cli::run()
}
