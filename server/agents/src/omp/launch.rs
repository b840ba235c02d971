//! The command line and the environment of one OMP process.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::blocking;
use omp_acp_base::platform::Readable;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::{Loads, Profile};
use omp_acp_policy::{instructions, limits};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::confine::jailed;
use super::grammar::TOOLS;
use super::layout::DAEMON_FOLDER_VARIABLE;
use super::{Omp, RuntimeContext, SUBJECT, places};
use crate::contract::{Agent, RuntimeError};
use crate::pi_rpc;
use crate::pi_rpc::gate::GIT;
use crate::process::Program;
use crate::startup::{Spec, Startup};

macro_rules! embedded {
    ($($name:literal),*) => {
        &[
            pi_rpc::CHANNEL,
            pi_rpc::GIT,
            $((concat!("omp/guard/", $name), include_str!(concat!("guard/", $name)))),*
        ]
    };
}

pub const GUARD: &[(&str, &str)] = embedded![
    "always.yml",
    "arguments.ts",
    "calls.ts",
    "closed.yml",
    "commands.ts",
    "discovery.ts",
    "editor.ts",
    "edits.ts",
    "exports.ts",
    "extension.ts",
    "gate.ts",
    "guard.ts",
    "history.ts",
    "jobs.ts",
    "keys.ts",
    "mcp.ts",
    "no-fetch.yml",
    "patches.ts",
    "plan.ts",
    "plan.yml",
    "probe.ts",
    "read-only.yml",
    "request-start.ts",
    "rules.ts",
    "runtime.ts",
    "services.ts"
];

/// An empty list of MCP servers would allow them all, so read-only allows this one, which nobody has.
const NO_SERVER: &str = "omp-acp-none";

pub struct Launch {
    pub program: Program,
    pub jail: Option<Jailed>,
    /// A folder that the runtime may write, and that is removed after it. Outside a jail it may never be made.
    pub scratch: PathBuf,
}

/// What a runtime in the kernel's jail needs for as long as it lives.
pub struct Jailed {
    pub readable: Readable,
    /// `TMPDIR` as it is outside.
    pub users_temporary_folder: String,
    /// While they are open, their side files stay.
    pub _databases: Mutex<Vec<Connection>>,
}

/// `inode` is that of the socket on which the guard will reach us.
pub async fn prepare(omp: &Omp, context: &Arc<RuntimeContext>, inode: u64) -> Result<Launch, RuntimeError> {
    let host = &omp.host;
    let startup = &context.startup;
    let spec = &startup.spec;
    let loads = spec.profile.loads();
    let store = host.store.clone();
    let installed = blocking(move |disk| store.install(GUARD, disk)).await?;
    let guard = installed.join("omp/guard");
    let environment = omp.environment(&spec.environment);

    let mut ours = guard_arguments(&guard, spec.profile);
    if loads == Loads::Project {
        ours.extend(["--cwd".to_owned(), spec.place.cwd.display().to_string()]);
    }
    let mut arguments = rpc_arguments(startup);
    arguments.extend(ours.iter().map(OsString::from));
    // Starting in the project loads its `bunfig.toml` and `.env`, before any flag counts.
    let cwd = if loads == Loads::Project {
        &spec.place.cwd
    } else {
        &startup.empty
    };
    let arguments = host.launcher.arguments_or(arguments);
    let program = Program::new(startup.executable.clone(), arguments, &environment, cwd.clone());
    let mut launch = if host.jail.is_some() && spec.profile.only_reads() {
        jailed(program, &guard, context).await?
    } else {
        unjailed(program, context).await
    };

    let users_options = environment.get("BUN_OPTIONS").map(|options| options.to_string_lossy());
    let mut setup = guard_setup(context, inode, users_options.as_deref());
    let variables = &mut launch.program.variables;
    if host.launcher.arguments.is_some() {
        setup["arguments"] = ours.into();
        let adds_ours = preload(&guard.join("arguments.ts"));
        let options = format!("{adds_ours} {}", users_options.unwrap_or_default());
        variables.insert("BUN_OPTIONS".into(), options.trim_end().into());
    }
    variables.insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    // OMP's daemon keeps the variables of whoever starts it, and ends with that one's keeper. So each runtime has its own.
    variables.insert(DAEMON_FOLDER_VARIABLE.into(), launch.scratch.join("d").into());
    variables.remove(OsStr::new("OMP_DAEMON_TCP"));
    Ok(launch)
}

/// Runs the launcher only as far as the start of Bun, to learn what it starts, and tries that.
pub async fn prove(omp: &Omp, profile: Profile, environment: &Arc<Environment>) -> Result<(), RuntimeError> {
    let found = blocking({
        let omp = omp.clone();
        let environment = environment.clone();
        move |disk| {
            let store = &omp.host.store;
            let executable = omp.executable(&environment, disk)?;
            let program = Program::new(executable, Vec::new(), &environment, store.folder("empty", disk)?);
            Ok::<_, RuntimeError>((program, store.install(GUARD, disk)?))
        }
    });
    let (mut program, installed) = found.await?;
    let probe = preload(&installed.join("omp/guard/probe.ts"));
    let resolving = program.resolve_launcher("BUN_OPTIONS", &probe, &omp.host.vault);
    let Ok(resolved) = tokio::time::timeout(limits::RUNTIME_START, resolving).await else {
        return Err(RuntimeError::Start("its launcher did not start it in time".to_owned()));
    };
    let spec = Spec {
        profile,
        environment: environment.clone(),
        ..Spec::default()
    };
    SUBJECT.require(&resolved?.program, &spec, &omp.host).await?;
    Ok(())
}

async fn unjailed(mut program: Program, context: &RuntimeContext) -> Launch {
    if context.spec().profile != Profile::Trusted {
        program = blocking(move |disk| places::without_relative_choice(program, disk)).await;
    }
    let name = uuid::Uuid::now_v7().to_string();
    let scratch = context.host.store.path().join("tmp").join(name);
    program.scratch = Some(scratch.clone());
    Launch {
        program,
        jail: None,
        scratch,
    }
}

/// The kind of RPC, and for a read-only runtime its tools.
fn rpc_arguments(startup: &Startup) -> Vec<OsString> {
    let spec = &startup.spec;
    let has_questions = spec.questions && spec.profile.asks_questions();
    let mode = if has_questions { "rpc-ui" } else { "rpc" };
    let mut arguments = vec!["--mode".into(), mode.into()];
    if spec.profile.only_reads() {
        let mut names: Vec<&str> = TOOLS.list.iter().map(|tool| tool.name).collect();
        // OMP checks these names before the guard has registered our own tool.
        names.retain(|name| *name != GIT.name);
        if spec.profile == Profile::Plan {
            names.extend(["write", "task", "wait"]);
        }
        if has_questions {
            names.push("ask");
        }
        arguments.extend(["--tools".into(), names.join(",").into()]);
    }
    arguments
}

/// What the guard reads as `Setup`, in `pi_rpc/channel.ts`.
fn guard_setup(context: &RuntimeContext, inode: u64, bun_options: Option<&str>) -> Value {
    let profile = context.spec().profile;
    let mut credential_commands = &[][..];
    if context.host.jail.is_some() {
        credential_commands = &context.startup.credentials.commands;
    }
    json!({
        "inode": inode,
        "loads": profile.loads(),
        "plans": profile == Profile::Plan,
        "hasPatches": !context.host.launcher.forgoes_patches,
        "bunOptions": bun_options,
        "gate": {
            "textKinds": instructions::TEXT_KINDS,
            "note": instructions::READ_ONLY_NOTE,
            "credentialCommands": credential_commands,
        },
    })
}

/// The guard, and the flags and overlays of settings that close what the profile does not load.
fn guard_arguments(guard: &Path, profile: Profile) -> Vec<String> {
    let file = |name: &str| guard.join(name).display().to_string();
    let mut overlays = vec!["always.yml"];
    let mut flags = Vec::new();
    if profile != Profile::Trusted {
        overlays.push("closed.yml");
        flags.push("--untrusted-project");
    }
    if profile.only_reads() {
        overlays.extend([
            "read-only.yml",
            if profile == Profile::Plan {
                "plan.yml"
            } else {
                "no-fetch.yml"
            },
        ]);
        flags.extend(["--only-mcp", NO_SERVER, "--no-extensions", "--trusted-extension"]);
    } else {
        flags.push("--extension");
    }
    let mut arguments = Vec::new();
    for overlay in overlays {
        arguments.extend(["--config".to_owned(), file(overlay)]);
    }
    arguments.extend(flags.into_iter().map(str::to_owned));
    arguments.push(file("extension.ts"));
    arguments
}

/// The word in `BUN_OPTIONS` that makes Bun run this script first.
pub fn preload(script: &Path) -> String {
    let escaped = script.display().to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"--preload={escaped}\"")
}
