//! The jail of one OMP process.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::platform::Readable;
use omp_acp_base::store;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::jail::Grants;
use rusqlite::Connection;

use super::launch::preload;
use super::paths::OmpPaths;
use super::{RuntimeContext, TRIAL, addon, history_folders};
use crate::contract::RuntimeError;
use crate::process::cli::Cli;
use crate::process::{PROBE, Program, home_access};

/// What a runtime in the kernel's jail needs for as long as it lives.
pub struct Jailed {
    pub readable: Readable,
    /// `TMPDIR` as it is outside.
    pub users_temporary_folder: String,
    /// While they are open, their side files stay.
    _databases: Mutex<Vec<Connection>>,
}

/// `installed` is the folder of the guard's files.
pub async fn jailed(
    mut program: Program,
    installed: &Path,
    context: &Arc<RuntimeContext>,
) -> Result<(Program, Jailed), RuntimeError> {
    let host = context.host.clone();
    let spec = context.spec().clone();
    let executable = program
        .resolve_launcher("BUN_OPTIONS", &preload(&installed.join(PROBE.0)), &host.vault)
        .await?;
    TRIAL.require(&executable, &spec, &host).await?;
    if executable.script.is_none() {
        let cli = Cli {
            words: executable.words(),
            environment: program.environment(),
            cwd: context.startup.empty.clone(),
        };
        addon::unpack(&cli, context).await;
    }
    let context = context.clone();
    blocking(move |disk| {
        let mut program = history_folders::without_relative_choice(program, disk);
        let paths = OmpPaths::of(&program.environment(), disk);
        let listed = OmpPaths::new(&spec.environment, &host.launcher, disk);
        let histories = history_folders::writable(&paths, &listed, &spec.place, &host, disk)?;
        let (mut grants, databases) = grants(&paths, disk)?;
        grants.writable_directories.extend(histories);
        if paths.user_files() != context.startup.files {
            grants
                .needed
                .extend(home_access::users_own(&paths.user_files(), &paths.home, disk));
        }
        program.put_in_jail(grants, &context, disk)?;
        let users_temporary_folder = paths.environment.get("TMPDIR").unwrap_or_default();
        let grants = program.grants.as_ref().ok_or(io::Error::other("it has no jail"))?;
        let jail = Jailed {
            readable: Readable::now(grants, disk),
            users_temporary_folder: users_temporary_folder.display().to_string(),
            _databases: databases.into(),
        };
        Ok((program, jail))
    })
    .await
}

/// OMP's settings, extensions and caches of code share folders with its state, so the state is named piece by piece.
fn grants(paths: &OmpPaths, disk: Disk) -> io::Result<(Grants, Vec<Connection>)> {
    let mut directories = vec![paths.blobs(), paths.state.join("logs")];
    if paths.chosen_sessions().is_some() {
        // OMP lists threads outside its default folder here, so that its clean-up keeps their images.
        directories.push(paths.agent_state.join("custom-session-files"));
    }
    store::create_private(&paths.data, disk)?;

    let own = [&paths.root, &paths.state, &paths.cache, &paths.natives];
    let mut needed: Vec<PathBuf> = own.map(|folder| disk.resolve(folder)).into();
    needed.extend(home_access::named_by(&paths.environment, disk));
    let closed = paths
        .daemon_folders()
        .iter()
        .map(|folder| disk.resolve(folder))
        .collect();
    let mut files = Vec::new();
    let mut databases = Vec::new();
    for database in [paths.logins(), paths.data.join("models.db")] {
        databases.push(pin_database(&database, disk).map_err(omp_acp_base::disk::about(&database))?);
        let real = disk.resolve(&database);
        files.extend(["db", "db-wal", "db-shm"].map(|extension| real.with_extension(extension)));
    }
    let grants = Grants {
        writable_directories: directories,
        writable_files: files,
        needed,
        closed,
        ..Grants::default()
    };
    Ok((grants, databases))
}

/// Opens the database, so that its side files exist and stay. The jail can only grant a file that exists,
/// and SQLite deletes the side files when the last connection closes.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn pin_database(path: &Path, _: Disk) -> io::Result<Connection> {
    use std::os::unix::fs::OpenOptionsExt;
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let database = Connection::open(path).map_err(io::Error::other)?;
    database
        .execute_batch("PRAGMA journal_mode = WAL; SELECT count(*) FROM sqlite_master")
        .map_err(io::Error::other)?;
    Ok(database)
}
