//! The command line and the environment of one OMP process.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use omp_acp_base::disk::blocking;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::{instructions, limits};
use serde_json::{Value, json};

use super::grammar::TOOLS;
use super::jail::{Jailed, jailed};
use super::launch_options::{LaunchOptions, Offered, Start};
use super::paths::DAEMON_FOLDER_VARIABLE;
use super::{Omp, RuntimeContext, TRIAL, history_folders};
use crate::contract::{Agent, RuntimeError};
use crate::pi_rpc;
use crate::pi_rpc::gate::GIT;
use crate::process::{PROBE, Program};
use crate::startup::Spec;

macro_rules! embedded {
    ($($name:literal),*) => {
        &[
            pi_rpc::CHANNEL,
            pi_rpc::GIT,
            PROBE,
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
    "cost.ts",
    "discovery.ts",
    "editor.ts",
    "edits.ts",
    "exports.ts",
    "extension.ts",
    "gate.ts",
    "gateway.ts",
    "guard.ts",
    "history.ts",
    "jobs.ts",
    "keys.ts",
    "mcp-relay.ts",
    "mcp.ts",
    "no-fetch.yml",
    "patches.ts",
    "plan.ts",
    "plan.yml",
    "read-only.yml",
    "request-start.ts",
    "rules.ts",
    "runtime.ts",
    "sandbox.yml",
    "services.ts",
    "subagents.ts"
];

/// `inode` is that of the socket on which the guard will reach us.
pub async fn prepare(
    omp: &Omp,
    options: &LaunchOptions,
    context: &Arc<RuntimeContext>,
    inode: u64,
) -> Result<(Program, Option<Jailed>), RuntimeError> {
    let host = &omp.host;
    let startup = &context.startup;
    let spec = &startup.spec;
    let store = host.store.clone();
    let installed = blocking(move |disk| store.install(GUARD, disk)).await?;
    let guard = installed.join("omp/guard");
    let environment = omp.environment(&spec.environment);

    let mut ours = guard_arguments(&guard, options);
    let mut cwd = &startup.empty;
    if options.start == Start::Project {
        cwd = &spec.place.cwd;
        ours.extend(["--cwd".to_owned(), cwd.display().to_string()]);
    }
    let mut arguments = rpc_arguments(spec, &options.tools);
    arguments.extend(ours.iter().map(OsString::from));
    let arguments = host.launcher.arguments_or(arguments);
    let program = Program::new(startup.executable.clone(), arguments, &environment, cwd.clone());
    let (mut program, jail) = match options.start {
        Start::Jail if host.jail.is_some() => {
            let (program, jail) = jailed(program, &installed, context).await?;
            (program, Some(jail))
        }
        Start::Jail | Start::EmptyDirectory => {
            let program = blocking(move |disk| history_folders::without_relative_choice(program, disk)).await;
            (program, None)
        }
        Start::Project => (program, None),
    };

    let scratch = program.scratch(&host.store);
    let users_options = environment.get("BUN_OPTIONS").map(|options| options.to_string_lossy());
    let mut setup = guard_setup(context, inode, users_options.as_deref());
    let variables = &mut program.variables;
    if host.launcher.arguments.is_some() {
        setup["arguments"] = ours.into();
        let adds_ours = preload(&guard.join("arguments.ts"));
        let options = format!("{adds_ours} {}", users_options.unwrap_or_default());
        variables.insert("BUN_OPTIONS".into(), options.trim_end().into());
    }
    variables.insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    // OMP's daemon keeps the variables of whoever starts it, and ends with that one's keeper. So each runtime has its own.
    variables.insert(DAEMON_FOLDER_VARIABLE.into(), scratch.join("d").into());
    variables.remove(OsStr::new("OMP_DAEMON_TCP"));
    Ok((program, jail))
}

/// The same for a sandbox. `program` is OMP there, with no argument and in an empty directory.
pub fn inside(
    mut program: omp_acp_sandbox::Program,
    options: &LaunchOptions,
    installed: &Path,
    context: &RuntimeContext,
    inode: u64,
) -> omp_acp_sandbox::Program {
    let spec = context.spec();
    let arguments = rpc_arguments(spec, &options.tools);
    program
        .words
        .extend(arguments.iter().map(|word| word.to_string_lossy().into_owned()));
    program
        .words
        .extend(guard_arguments(&installed.join("omp/guard"), options));
    if options.start == Start::Project {
        program.cwd.clone_from(&spec.place.cwd);
        program
            .words
            .extend(["--cwd".to_owned(), spec.place.cwd.display().to_string()]);
    }
    let mut setup = guard_setup(context, inode, None);
    setup["sandboxNote"] = instructions::SANDBOX_NOTE.into();
    program.variables.insert("OMP_ACP_GUARD".to_owned(), setup.to_string());
    program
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
    let probe = preload(&installed.join(PROBE.0));
    let resolving = program.resolve_launcher("BUN_OPTIONS", &probe, &omp.host.vault);
    let Ok(resolved) = tokio::time::timeout(limits::RUNTIME_START, resolving).await else {
        return Err(RuntimeError::Start("its launcher did not start it in time".to_owned()));
    };
    let spec = Spec {
        profile,
        environment: environment.clone(),
        ..Spec::default()
    };
    TRIAL.require(&resolved?, &spec, &omp.host).await?;
    Ok(())
}

/// The kind of RPC, and for a read-only runtime its tools.
fn rpc_arguments(spec: &Spec, tools: &Offered) -> Vec<OsString> {
    let has_questions = spec.questions && spec.profile.asks_questions();
    let mode = if has_questions { "rpc-ui" } else { "rpc" };
    let mut arguments = vec!["--mode".into(), mode.into()];
    if let Offered::ReadingAnd(more) = tools {
        let mut names: Vec<&str> = TOOLS.list.iter().map(|tool| tool.name).collect();
        // OMP checks these names before the guard has registered our own tool.
        names.retain(|name| *name != GIT.name);
        names.extend(*more);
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
    if context.host.jail.is_some() && !profile.is_sandboxed() {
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
fn guard_arguments(guard: &Path, options: &LaunchOptions) -> Vec<String> {
    let file = |name: &str| guard.join(name).display().to_string();
    let mut arguments = Vec::new();
    for overlay in options.overlays {
        arguments.extend(["--config".to_owned(), file(overlay)]);
    }
    arguments.extend(options.flags.iter().map(ToString::to_string));
    arguments.push(file("extension.ts"));
    arguments
}

/// The word in `BUN_OPTIONS` that makes Bun run this script first.
pub fn preload(script: &Path) -> String {
    let escaped = script.display().to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"--preload={escaped}\"")
}
