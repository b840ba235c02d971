//! The jail of one OMP process.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::platform::Readable;
use omp_acp_base::store;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::jail::Grants;
use rusqlite::Connection;

use super::cli::Cli;
use super::launch::{Jailed, Launch, preload};
use super::layout::Layout;
use super::{RuntimeContext, SUBJECT, addon, places};
use crate::contract::RuntimeError;
use crate::process::{Program, home_access};

pub async fn jailed(mut program: Program, guard: &Path, context: &Arc<RuntimeContext>) -> Result<Launch, RuntimeError> {
    let host = context.host.clone();
    let spec = context.spec().clone();
    let probe = program
        .resolve_launcher("BUN_OPTIONS", &preload(&guard.join("probe.ts")), &host.vault)
        .await?;
    SUBJECT.require(&probe.program, &spec, &host).await?;
    if probe.program.script.is_none() {
        let cli = Cli {
            words: probe.program.words(),
            environment: program.environment(),
            cwd: context.startup.empty.clone(),
        };
        addon::unpack(&cli, context).await;
    }
    let context = context.clone();
    blocking(move |disk| {
        let mut program = places::without_relative_choice(program, disk);
        let layout = Layout::of(&program.environment(), disk);
        let listed = Layout::new(&spec.environment, &host.launcher, disk);
        let histories = places::writable(&layout, &listed, &spec.place, &host, disk)?;
        let (mut grants, databases) = grants(&layout, disk)?;
        grants.writable_directories.extend(histories);
        if layout.user_files() != context.startup.files {
            grants
                .needed
                .extend(home_access::users_own(&layout.user_files(), &layout.home, disk));
        }
        program.confine(grants, &context, disk)?;
        let users_temporary_folder = layout.environment.get("TMPDIR").unwrap_or_default();
        let grants = program.grants.as_ref().ok_or(io::Error::other("it was not confined"))?;
        let jail = Jailed {
            readable: Readable::now(grants, disk),
            users_temporary_folder: users_temporary_folder.display().to_string(),
            _databases: databases.into(),
        };
        Ok(Launch {
            scratch: grants.scratch.clone(),
            jail: Some(jail),
            program,
        })
    })
    .await
}

/// OMP's settings, extensions and caches of code share folders with its state, so the state is named piece by piece.
fn grants(layout: &Layout, disk: Disk) -> io::Result<(Grants, Vec<Connection>)> {
    let mut directories = vec![layout.blobs(), layout.state.join("logs")];
    if layout.chosen_sessions().is_some() {
        // OMP lists threads outside its default folder here, so that its clean-up keeps their images.
        directories.push(layout.agent_state.join("custom-session-files"));
    }
    store::create_private(&layout.data, disk)?;

    let own = [&layout.root, &layout.state, &layout.cache, &layout.natives];
    let mut needed: Vec<PathBuf> = own.map(|folder| disk.resolve(folder)).into();
    needed.extend(home_access::named_by(&layout.environment, disk));
    let closed = layout
        .daemon_folders()
        .iter()
        .map(|folder| disk.resolve(folder))
        .collect();
    let mut files = Vec::new();
    let mut databases = Vec::new();
    for database in [layout.logins(), layout.data.join("models.db")] {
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
