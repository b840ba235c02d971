//! `omp-acp trust`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use omp_acp_base::disk::Disk;
use omp_acp_base::repository::in_main_checkout;
use omp_acp_base::store::{self, Store};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;

use super::{Exit, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: the current directory]
    directory: Option<PathBuf>,
    /// Forget the answer for this folder, and its threads' trust, from the next turn on
    #[arg(long)]
    remove: bool,
    /// Show the folders that are trusted, and those that never are
    #[arg(long, conflicts_with_all = ["remove", "directory"])]
    list: bool,
}

pub fn run(arguments: Arguments) -> Exit {
    let disk = Disk::here();
    let store = Store::open(disk)?;
    if arguments.list {
        let folders = store::trust::folders(&store, disk)?;
        for folder in &folders.trusted {
            println!("trusted  {}", shown(folder));
        }
        for folder in &folders.refused {
            println!("never    {}", shown(folder));
        }
        return Ok(ExitCode::SUCCESS);
    }
    let home = Environment::default().with(std::env::vars_os()).home();
    let directory = arguments.directory.unwrap_or(".".into());
    let folder = disk.resolve(&std::path::absolute(directory)?);
    if arguments.remove {
        forget(&store, &folder, &home, disk)
    } else {
        trust(&store, &folder, &home, disk)
    }
}

fn trust(store: &Store, folder: &Path, home: &Path, disk: Disk) -> Exit {
    if !folder.is_dir() {
        return Err(format!("{} is not a directory", folder.display()).into());
    }
    store::trust::set(store, folder, Some(true), home, disk)?;
    println!(
        "{} is trusted, with whatever is checked out there later.",
        shown(folder)
    );
    Ok(ExitCode::SUCCESS)
}

fn forget(store: &Store, folder: &Path, home: &Path, disk: Disk) -> Exit {
    let folders = store::trust::set(store, folder, None, home, disk)?;
    store.drop_threads_trust(folder, disk)?;
    let repository = in_main_checkout(folder, disk);
    let covering = folders
        .covering(folder)
        .or_else(|| folders.covering(repository.as_ref()?));
    if let Some((wider, true)) = covering {
        return Err(format!("{} is still trusted, through {}", folder.display(), wider.display()).into());
    }
    println!("{} is not trusted.", shown(folder));
    Ok(ExitCode::SUCCESS)
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy().replace('\n', " "))
}
