//! Oh My Pi in every editor that speaks the Agent Client Protocol.

mod acp;
mod agents;
mod checkpoint;
mod cli;
mod contract;
mod daemon;
mod disk;
#[cfg(test)]
mod folder_order;
mod git;
mod git_program;
mod lines;
mod platform;
mod pool;
mod process;
mod sandbox;
mod secrets;
mod startup;
mod store;
mod thread;
mod trial;
mod util;

fn main() -> std::process::ExitCode {
    cli::run()
}
