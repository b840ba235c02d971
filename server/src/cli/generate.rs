//! `omp-acp generate`: the man pages and shell completions of a release.

use std::path::Path;
use std::process::ExitCode;

use clap_complete::Shell;

use super::Exit;

pub fn run(command: clap::Command, directory: &Path) -> Exit {
    let man = directory.join("man");
    let completions = directory.join("completions");
    std::fs::create_dir_all(&man)?;
    std::fs::create_dir_all(&completions)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command.clone(), "omp-acp", &completions)?;
    }
    clap_mangen::generate_to(command.disable_help_subcommand(true), man)?;
    Ok(ExitCode::SUCCESS)
}
