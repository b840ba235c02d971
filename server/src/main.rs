//! Oh My Pi in every editor that speaks the Agent Client Protocol.

mod acp;
mod cli;
mod daemon;
mod pool;
mod thread;

fn main() -> std::process::ExitCode {
    cli::run()
}
