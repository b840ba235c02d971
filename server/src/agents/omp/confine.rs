//! The sandbox of one OMP process.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::sandbox::Grants;
use rusqlite::Connection;

use super::launch::{Launch, preload};
use super::layout::Layout;
use super::{RuntimeContext, SUBJECT, addon};
use crate::agent::RuntimeError;
use crate::platform::Readable;
use crate::process::Program;
use crate::store::{self, Disk, blocking};

pub async fn sandboxed(
    mut program: Program,
    guard: &Path,
    context: &Arc<RuntimeContext>,
) -> Result<Launch, RuntimeError> {
    let (host, spec) = (context.host.clone(), context.spec().clone());
    let probe = program.resolve_launcher("BUN_OPTIONS", &preload(&guard.join("probe.ts")), &host.vault).await?;
    SUBJECT.require(&probe.program, &spec, &host).await?;
    if probe.program.script.is_none() {
        addon::unpack(&probe.program.executable, context).await;
    }
    let context = context.clone();
    blocking(move |disk| {
        let layout = Layout::new(&spec.environment, &host.launcher, disk);
        let (grants, databases) = grants(&layout, &probe.presence, disk)?;
        program.confine(grants, &context, disk)?;
        let readable = program.grants.as_ref().map(|grants| Readable::now(grants, disk));
        Ok(Launch { program, databases, readable })
    })
    .await
}

/// OMP's settings, extensions and caches of code share folders with its state, so the state is named piece by piece.
/// `presence` names the folder in which OMP notes that it is running.
fn grants(layout: &Layout, presence: &str, disk: Disk) -> io::Result<(Grants, Vec<Connection>)> {
    let run = layout.state.join("run");
    let directories = [
        layout.sessions(),
        layout.blobs(),
        layout.state.join("logs"),
        run.join("provider-inflight"),
        run.join("daemons").join(presence),
    ];
    store::create_private(&layout.data, disk)?;

    let needed =
        [&layout.root, &layout.state, &layout.cache, &layout.natives].map(|folder| disk.resolve(folder)).into();
    let mut files = vec![layout.cache.join("gpu_cache.json")];
    let mut databases = Vec::new();
    for database in [layout.logins(), layout.data.join("models.db")] {
        databases.push(pin_database(&database, disk).map_err(store::about(&database))?);
        files.extend(["", "-wal", "-shm"].map(|suffix| disk.resolve(&database).with_extension(format!("db{suffix}"))));
    }
    Ok((
        Grants { writable_directories: directories.into(), writable_files: files, needed, ..Grants::default() },
        databases,
    ))
}

/// A grant is for a file that exists, and SQLite deletes its side files when the last connection closes.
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
