//! `omp-acp trust`

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor")]

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;

use super::{Exit, printable};
use crate::disk::Disk;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: the current directory]
    directory: Option<PathBuf>,
    /// Forget the answer for this folder, from the next turn on
    #[arg(long)]
    remove: bool,
    /// Show the folders that are trusted, and those that never are
    #[arg(long, conflicts_with_all = ["remove", "directory"])]
    list: bool,
}

pub fn run(
    Arguments {
        directory,
        remove,
        list,
    }: Arguments,
) -> Exit {
    let (disk, home) = (Disk::here(), Environment::default().with(std::env::vars_os()).home());
    let (store, shown) = (Store::open(disk)?, |path: &Path| {
        printable(&path.to_string_lossy().replace('\n', " "))
    });
    if list {
        let folders = store.trusted_folders(disk)?;
        folders
            .trusted
            .iter()
            .for_each(|folder| println!("trusted  {}", shown(folder)));
        folders
            .refused
            .iter()
            .for_each(|folder| println!("never    {}", shown(folder)));
        return Ok(ExitCode::SUCCESS);
    }
    let folder = disk.resolve(&std::path::absolute(directory.unwrap_or(".".into()))?);
    if !remove && !folder.is_dir() {
        return Err(format!("{} is not a directory", folder.display()).into());
    }
    let folders = store.set_trust(&folder, (!remove).then_some(true), &home, disk)?;
    let repository = crate::store::trust::in_repository(&folder, disk);
    match folders
        .covering(&folder)
        .or_else(|| folders.covering(repository.as_ref()?))
    {
        Some((wider, true)) if remove => {
            return Err(format!("{} is still trusted, through {}", folder.display(), wider.display()).into());
        }
        _ if remove => println!("{} is not trusted.", shown(&folder)),
        _ => println!(
            "{} is trusted, with whatever is checked out there later.",
            shown(&folder)
        ),
    }
    Ok(ExitCode::SUCCESS)
}
