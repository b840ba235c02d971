//! The command line, the environment and the sandbox of one OMP process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::sandbox::Grants;
use omp_acp_policy::{context, tools};
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::layout::{AGENT_DIRECTORY_VARIABLE, Layout};
use crate::platform::Readable;
use crate::runtime::process::Program;
use crate::runtime::{Disk, Host, RuntimeError, Spec};
use crate::store::{self, Store};
use crate::util::blocking;

pub const NAME: &str = "omp";
const INSTALL: &str = "npm install -g bun @oh-my-pi/pi-coding-agent@18.2.3";

macro_rules! embedded {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("guard/", $name)))),*] };
}

const GUARD: [(&str, &str); 9] = embedded!(
    "approval.ts" "channel.ts" "editor.ts" "extension.ts" "gate.ts" "mcp.ts" "preload.ts" "probe.ts" "threads.ts"
);

pub struct Launch {
    pub program: Program,
    /// Open for as long as the runtime lives; see [`pin_database`].
    pub databases: Vec<Connection>,
    pub readable: Readable,
}

pub fn executable(host: &Host, environment: &Environment) -> Result<PathBuf, RuntimeError> {
    host.launcher.executable(NAME, environment).ok_or_else(|| RuntimeError::Missing {
        name: host.launcher.command.as_ref().map_or(NAME.to_owned(), |command| command.display().to_string()),
        install: INSTALL,
    })
}

pub fn environment(host: &Host, environment: &Environment) -> Environment {
    let moved = host.launcher.agent_directory.clone().map(|folder| (AGENT_DIRECTORY_VARIABLE.into(), folder.into()));
    environment.clone().with(moved)
}

pub async fn prepare(
    spec: &Spec,
    host: &Host,
    credential_commands: &[Vec<String>],
    inode: u64,
) -> Result<Launch, RuntimeError> {
    let guard = install_guard(&host.store)?;
    let environment = environment(host, &spec.environment);
    let arguments = match &host.launcher.arguments {
        Some(_) if spec.confined => return Err(Refusal::RuntimeArguments.into()),
        Some(arguments) => arguments.iter().map(OsString::from).collect(),
        None if spec.confined => {
            ["--mode", "rpc", "--no-lsp", "--tools", &tools::READ_ONLY.join(",")].map(OsString::from).to_vec()
        }
        None => {
            let mode = if spec.questions { "rpc-ui" } else { "rpc" };
            let (cwd, extension) = (spec.place.cwd.clone(), guard.join("extension.ts"));
            vec!["--mode".into(), mode.into(), "--cwd".into(), cwd.into(), "--extension".into(), extension.into()]
        }
    };
    let mut program = Program {
        executable: executable(host, &environment)?,
        arguments,
        variables: environment.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
        // Starting in the project would load its `bunfig.toml`, `.env`, settings and tools.
        cwd: if spec.confined { host.store.folder("empty")? } else { spec.place.cwd.clone() },
        grants: None,
    };
    program.variables.insert("PWD".into(), program.cwd.clone().into());

    let mut databases = Vec::new();
    let hidden = (spec.confined && host.sandbox.is_some()).then(|| host.store.secret_path());
    let readable = blocking(move || Readable::now(hidden.as_deref())).await;
    if spec.confined && host.sandbox.is_some() {
        let presence = see_through_launcher(&mut program, &guard).await?;
        let layout = Layout::new(&spec.environment, &host.launcher);
        let (executable, secret) = (Disk.resolve(&program.executable), host.store.secret_path());
        // OMP spools its output there when we read more slowly than it writes.
        let scratch = host.store.folder("tmp")?.join(uuid::Uuid::now_v7().to_string());
        program.variables.insert("TMPDIR".into(), scratch.clone().into());
        let basis = Grants { scratch, executable, unreadable: secret, ..Grants::default() };
        let (grants, pinned) = blocking(move || grants(&layout, presence, basis)).await?;
        (program.grants, databases) = (Some(grants), pinned);
    }

    let gate = json!({"textKinds": context::TEXT_KINDS, "note": tools::READ_ONLY_NOTE, "credentialCommands": credential_commands});
    let own_options = environment.get("BUN_OPTIONS").map(|options| options.to_string_lossy());
    let setup = json!({
        "inode": inode,
        "extension": guard.join("extension.ts"),
        "bunOptions": own_options,
        "gate": spec.confined.then_some(gate),
    });
    // Only where it is needed: a project's `bunfig.toml` can displace a preload.
    if spec.confined || host.launcher.arguments.is_some() {
        let options = format!("{} {}", preload(&guard.join("preload.ts")), own_options.unwrap_or_default());
        program.variables.insert("BUN_OPTIONS".into(), options.trim_end().into());
    }
    program.variables.insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    Ok(Launch { program, databases, readable })
}

fn preload(script: &Path) -> String {
    format!("\"--preload={}\"", script.display().to_string().replace('\\', "\\\\").replace('"', "\\\""))
}

/// In a folder named by its content, so that two releases can run side by side.
fn install_guard(store: &Store) -> io::Result<PathBuf> {
    let digest = GUARD.iter().fold(Sha256::new(), |digest, (_, source)| digest.chain_update(source)).finalize();
    let folder = store.folder(&format!("guard/{}", hex::encode(&digest[..8])))?;
    for (name, source) in GUARD {
        if Disk.text(&folder.join(name)).as_deref() != Some(source) {
            store::write_whole(&folder.join(name), source.as_bytes())?;
        }
    }
    Ok(folder)
}

#[derive(Deserialize)]
struct Probe {
    executable: PathBuf,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    presence: String,
}

/// `omp` is often a script or a version manager's shim, and a sandbox that let a shell run would
/// be none. So the launcher runs once outside, up to where it starts Bun, and we start that directly.
/// Returns the name of the folder in which OMP will note that it is running.
async fn see_through_launcher(program: &mut Program, guard: &Path) -> Result<String, RuntimeError> {
    let mut launcher = tokio::process::Command::new(&program.executable);
    launcher.args(&program.arguments).env_clear().envs(&program.variables).current_dir(&program.cwd);
    launcher.env("BUN_OPTIONS", preload(&guard.join("probe.ts"))).stdin(Stdio::null()).kill_on_drop(true);
    let output = launcher.output().await?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let report =
        printed.lines().find_map(|line| serde_json::from_str::<Probe>(line.strip_prefix("omp-acp-probe ")?).ok());
    let Some(probe) = report else {
        let words = String::from_utf8_lossy(&output.stderr);
        let launcher = program.executable.display();
        return Err(RuntimeError::Start(format!("{launcher} did not start OMP ({}) {}", output.status, words.trim())));
    };
    program.executable = probe.executable;
    program.arguments = probe.arguments.into_iter().map(OsString::from).collect();
    program.variables = probe.variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    Ok(probe.presence)
}

/// OMP's settings, extensions and caches of code share folders with its state, so the state is named piece by piece.
fn grants(layout: &Layout, presence: String, basis: Grants) -> io::Result<(Grants, Vec<Connection>)> {
    let run = layout.state.join("run");
    let directories = [
        layout.sessions(),
        layout.blobs(),
        layout.state.join("logs"),
        run.join("provider-inflight"),
        run.join("daemons").join(presence),
    ];
    directories.iter().try_for_each(|directory| store::create_private(directory))?;

    let mut files = vec![layout.cache.join("gpu_cache.json")];
    let mut databases = Vec::new();
    for database in [layout.logins(), layout.data.join("models.db")] {
        databases.push(
            pin_database(&database).map_err(|error| io::Error::other(format!("{}: {error}", database.display())))?,
        );
        files.extend(["", "-wal", "-shm"].map(|suffix| Disk.resolve(&database).with_extension(format!("db{suffix}"))));
    }
    let writable_directories = directories.iter().map(|directory| Disk.resolve(directory)).collect();
    Ok((Grants { writable_directories, writable_files: files, ..basis }, databases))
}

/// A grant is for a file that exists, and SQLite deletes its side files when the last connection closes.
fn pin_database(path: &Path) -> io::Result<Connection> {
    use std::os::unix::fs::OpenOptionsExt;
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let database = Connection::open(path).map_err(io::Error::other)?;
    database
        .execute_batch("PRAGMA journal_mode = WAL; SELECT count(*) FROM sqlite_master")
        .map_err(io::Error::other)?;
    Ok(database)
}
