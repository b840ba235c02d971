//! The command line and the environment of one OMP process.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::{Loads, Profile};
use omp_acp_policy::{instructions, limits};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::confine::sandboxed;
use super::grammar::TOOLS;
use super::{Omp, RuntimeContext, SUBJECT, addon, places};
use crate::agents::pi_rpc;
use crate::agents::pi_rpc::gate::GIT;
use crate::contract::{Agent, RuntimeError};
use crate::disk::blocking;
use crate::platform::Readable;
use crate::process::{self, Program};
use crate::startup::{Spec, Startup, settings_files};

macro_rules! embedded {
    ($($name:literal),*) => {
        &[
            pi_rpc::CHANNEL,
            pi_rpc::GLOBALS,
            pi_rpc::GIT,
            $((concat!("omp/guard/", $name), include_str!(concat!("guard/", $name)))),*
        ]
    };
}

const GUARD: &[(&str, &str)] = embedded![
    "always.yml",
    "approval.ts",
    "buffers.ts",
    "changes.ts",
    "closed.yml",
    "commands.ts",
    "credentials.ts",
    "devices.ts",
    "discovery.ts",
    "editor.ts",
    "excerpts.ts",
    "extension.ts",
    "gate.ts",
    "guard.ts",
    "internals.ts",
    "keys.ts",
    "mcp.ts",
    "attached.ts",
    "mentions.ts",
    "moved-commands.ts",
    "no-fetch.yml",
    "no-lsp.yml",
    "own-tools.ts",
    "plan.ts",
    "plan.yml",
    "preload.ts",
    "probe.ts",
    "read-only.yml",
    "recovery.ts",
    "request-start.ts",
    "runtime.ts",
    "service-jobs.ts",
    "staged.ts",
    "steering.ts",
    "untrusted.ts"
];

pub struct Launch {
    pub program: Program,
    pub sandbox: Option<Sandboxed>,
}

/// What a runtime in the kernel's sandbox needs for as long as it lives.
pub struct Sandboxed {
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
    let loads = spec.profile.loads;
    let store = host.store.clone();
    let installed = blocking(move |disk| store.install(GUARD, disk)).await?;
    let guard = installed.join("omp/guard");
    let environment = omp.environment(&spec.environment);

    let mut arguments = rpc_arguments(startup);
    // A project's `bunfig.toml` can displace a preload, so there is none where it is not needed.
    let is_preloaded = loads != Loads::Project || host.launcher.arguments.is_some();
    // Otherwise the preload adds the guard's arguments, so that they also join a list that the operator has fixed.
    if !is_preloaded {
        arguments.extend(["--cwd".into(), spec.place.cwd.clone().into()]);
        arguments.extend(guard_arguments(&guard, spec.profile).iter().map(OsString::from));
    }
    // Starting in the project loads its `bunfig.toml`, `.env`, settings and tools.
    let cwd = if loads == Loads::Project {
        &spec.place.cwd
    } else {
        &startup.empty
    };
    let arguments = host.launcher.arguments_or(arguments);
    let program = Program::new(startup.executable.clone(), arguments, &environment, cwd.clone());
    let mut launch = if host.sandbox.is_some() && spec.profile.is_sandboxed {
        sandboxed(program, &guard, context).await?
    } else {
        unsandboxed(program, context).await
    };

    let users_options = environment.get("BUN_OPTIONS").map(|options| options.to_string_lossy());
    let mut setup = guard_setup(context, &guard, inode, users_options.as_deref());
    setup["usesStreamedPreviews"] = may_use_streamed_previews(context).await.into();
    let variables = &mut launch.program.variables;
    if is_preloaded {
        let ours = preload(&guard.join("preload.ts"));
        let options = format!("{ours} {}", users_options.unwrap_or_default());
        variables.insert("BUN_OPTIONS".into(), options.trim_end().into());
    }
    variables.insert("OMP_ACP_GUARD".into(), setup.to_string().into());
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

async fn unsandboxed(mut program: Program, context: &RuntimeContext) -> Launch {
    let executable = context.startup.executable.clone();
    let is_binary = blocking(move |disk| process::shebang(&executable, disk).is_empty()).await;
    if is_binary {
        addon::unpack(&context.startup.executable, context).await;
    }
    if context.spec().profile.loads != Loads::Project {
        program = blocking(move |disk| places::without_relative_choice(program, disk)).await;
    }
    Launch { program, sandbox: None }
}

/// OMP previews each edit as it streams, for its terminal. Only the setting `edit.streamingAbort` has another use for that.
async fn may_use_streamed_previews(context: &RuntimeContext) -> bool {
    let startup = context.startup.clone();
    if context.host.launcher.arguments.is_some() {
        return true;
    }
    blocking(move |disk| {
        let spec = &startup.spec;
        let environment = startup.files.environment(&spec.environment, disk);
        let mut folders = vec![environment.home()];
        if spec.profile.loads == Loads::Project {
            folders.push(spec.place.cwd.clone());
        }
        let files = settings_files(&startup.files.agent, &folders, disk);
        let mut texts = files.iter().filter_map(|file| disk.text(file));
        environment.get("PI_CONFIG_FILES").is_some() || texts.any(|text| text.contains("streamingAbort"))
    })
    .await
}

/// The kind of RPC, and for a read-only runtime its tools.
fn rpc_arguments(startup: &Startup) -> Vec<OsString> {
    let spec = &startup.spec;
    let has_questions = spec.questions && spec.profile.asks_questions;
    let mode = if has_questions { "rpc-ui" } else { "rpc" };
    let mut arguments = vec!["--mode".into(), mode.into()];
    if spec.profile.is_gated {
        let mut names: Vec<&str> = TOOLS.list.iter().map(|tool| tool.name).collect();
        // A release may check these names before the guard has registered our own tool.
        names.retain(|name| *name != GIT.name);
        if spec.profile.plans {
            names.push("task");
        }
        if has_questions {
            names.push("ask");
        }
        arguments.extend(["--tools".into(), names.join(",").into()]);
    }
    arguments
}

/// What the guard reads as `Setup`, in `pi_rpc/channel.ts`.
fn guard_setup(context: &RuntimeContext, guard: &Path, inode: u64, bun_options: Option<&str>) -> Value {
    let profile = context.spec().profile;
    let credentials = &context.startup.credentials;
    json!({
        "inode": inode,
        "arguments": guard_arguments(guard, profile),
        "loads": profile.loads,
        "plans": profile.plans,
        "bunOptions": bun_options,
        "isTrial": context.host.trial.is_some(),
        "secretHeaders": credentials.header_names,
        "gate": {
            "textKinds": instructions::TEXT_KINDS,
            "note": instructions::READ_ONLY_NOTE,
            "credentialCommands": credentials.commands,
        },
    })
}

/// The guard and its overlays of settings.
fn guard_arguments(guard: &Path, profile: Profile) -> Vec<String> {
    let loads = profile.loads;
    let file = |name: &str| guard.join(name).display().to_string();
    let mut arguments = vec!["--config".to_owned(), file("always.yml")];
    if loads != Loads::Project {
        arguments.extend(["--config".to_owned(), file("closed.yml")]);
        arguments.extend(["--no-lsp".to_owned(), "--config".to_owned(), file("no-lsp.yml")]);
    }
    if loads == Loads::Nothing {
        let of_mode = if profile.plans { "plan.yml" } else { "no-fetch.yml" };
        arguments.extend(["--config".to_owned(), file(of_mode)]);
        // This loads no other extension.
        arguments.extend([
            "--config".to_owned(),
            file("read-only.yml"),
            "--trusted-extension".to_owned(),
        ]);
    } else {
        arguments.push("--extension".to_owned());
    }
    arguments.push(file("extension.ts"));
    arguments
}

/// The word in `BUN_OPTIONS` that makes Bun run this script first.
pub fn preload(script: &Path) -> String {
    let escaped = script.display().to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"--preload={escaped}\"")
}
