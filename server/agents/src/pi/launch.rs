//! The command line, the environment and the jail of one pi process.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::secrets::credentials;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::instructions;
use omp_acp_policy::jail::Grants;
use omp_acp_policy::profile::Profile;
use serde_json::{Map, Value, json};

use super::{Pi, PiDirectories, RuntimeContext, TOOLS};
use crate::contract::{Agent, RuntimeError};
use crate::process::{PROBE, Program};
use crate::{pi_rpc, resources};

const GUARD: [(&str, &str); 6] = [
    pi_rpc::CHANNEL,
    pi_rpc::GIT,
    ("pi/guard/globals.ts", include_str!("guard/globals.ts")),
    ("pi/guard/extension.ts", include_str!("guard/extension.ts")),
    ("pi/guard/preload.cjs", include_str!("guard/preload.cjs")),
    PROBE,
];

pub async fn prepare(pi: &Pi, context: &Arc<RuntimeContext>, inode: u64) -> Result<Program, RuntimeError> {
    let spec = context.spec();
    let environment = pi.environment(&spec.environment);
    let store = pi.host.store.clone();
    let installed = blocking(move |disk| store.install(&GUARD, disk)).await?;
    let guard = installed.join("pi/guard");

    let mut arguments = pi.host.launcher.arguments_or(vec!["--mode".into(), "rpc".into()]);
    arguments.extend(["--extension".into(), guard.join("extension.ts").into()]);
    let executable = context.startup.executable.clone();
    let mut program = Program::new(executable, arguments, &environment, spec.place.cwd.clone());

    let variable = |name: &str| environment.get(name).map(|value| value.to_string_lossy());
    let gate = match spec.profile {
        Profile::ReadOnly | Profile::Plan | Profile::Sandboxed { .. } => {
            program.arguments.extend(["--tools".into(), TOOLS.names().into()]);
            program
                .arguments
                .extend(pi.dialect.read_only_arguments.iter().map(OsString::from));
            require_trial(pi, &mut program, &installed, context).await?;
            let credentials = printed_credentials(context, &environment).await;
            let searchers;
            (program, searchers) = put_in_jail(pi.clone(), program, context.clone()).await?;
            let mut gate = hide_project(pi, &mut program, &guard, "", context).await;
            gate["searchers"] = as_json(&searchers);
            gate["credentials"] = credentials.into();
            gate
        }
        Profile::Untrusted => {
            require_trial(pi, &mut program, &installed, context).await?;
            let users_options = variable("NODE_OPTIONS").unwrap_or_default();
            hide_project(pi, &mut program, &guard, &users_options, context).await
        }
        Profile::Trusted => Value::Null,
    };
    let setup = json!({
        "inode": inode,
        "bunOptions": variable("BUN_OPTIONS"),
        "nodeOptions": variable("NODE_OPTIONS"),
        "loads": spec.profile.loads(),
        "gate": gate,
    });
    program
        .variables
        .insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    Ok(program)
}

/// pi starts in the project, so its executable has to pass the trial first. An empty directory serves to find it.
async fn require_trial(
    pi: &Pi,
    program: &mut Program,
    installed: &Path,
    context: &RuntimeContext,
) -> Result<(), RuntimeError> {
    let cwd = std::mem::replace(&mut program.cwd, context.startup.empty.clone());
    let options = require(&installed.join(PROBE.0));
    let executable = program
        .resolve_launcher("NODE_OPTIONS", &options, &pi.host.vault)
        .await?;
    pi.dialect.trial.require(&executable, context.spec(), &pi.host).await?;
    program.cwd = cwd;
    Ok(())
}

/// A jailed pi cannot run the user's commands that print a key, so we do. Returns the outputs by command line.
async fn printed_credentials(context: &RuntimeContext, environment: &Environment) -> Map<String, Value> {
    let mut printed = Map::new();
    for command in &context.startup.credentials.commands {
        if let [shell, _, line] = &command[..]
            && shell == "/bin/sh"
            && let (output, 0) = credentials::run(command, environment, &context.host.vault).await
        {
            printed.insert(line.clone(), output.into());
        }
    }
    printed
}

/// Puts the program in the jail, if the machine has one. Also returns how pi names the programs of its `grep` and `find`.
async fn put_in_jail(
    pi: Pi,
    mut program: Program,
    context: Arc<RuntimeContext>,
) -> io::Result<(Program, Vec<PathBuf>)> {
    blocking(move |disk| {
        let environment = &context.spec().environment;
        let PiDirectories { agent, sessions } = pi.directories(environment);
        let mut searchers = Vec::new();
        let mut executables = Vec::new();
        for searcher in ["rg", "fd", "fdfind"] {
            for name in [PathBuf::from(searcher), agent.join("bin").join(searcher)] {
                if let Some(executable) = pi.host.launcher.find(&name, environment, disk) {
                    searchers.push(name);
                    executables.push(executable);
                }
            }
        }
        if pi.host.jail.is_none() {
            return Ok((program, searchers));
        }
        let logins = agent.join("auth.json");
        if !disk.exists(&logins) {
            omp_acp_base::store::write_whole(&logins, b"{}", disk)?;
        }
        let grants = Grants {
            writable_directories: vec![sessions, agent.join("sessions")],
            writable_files: vec![logins],
            lock_directories: vec![agent],
            executables,
            ..Grants::default()
        };
        program.put_in_jail(grants, &context, disk)?;
        Ok((program, searchers))
    })
    .await
}

/// Has Node run `preload.cjs` before pi, and returns what that needs to know to keep the project's code out.
async fn hide_project(
    pi: &Pi,
    program: &mut Program,
    guard: &Path,
    node_options: &str,
    context: &Arc<RuntimeContext>,
) -> Value {
    let options = format!("{} {node_options}", require(&guard.join("preload.cjs")));
    program.variables.insert("NODE_OPTIONS".into(), options.into());
    let pi = pi.clone();
    let context = context.clone();
    blocking(move |disk| gate_setup(&pi, &context, disk)).await
}

fn gate_setup(pi: &Pi, context: &RuntimeContext, disk: Disk) -> Value {
    let spec = context.spec();
    let cwd = &spec.place.cwd;
    let agent = pi.directories(&spec.environment).agent;
    let own_folder = cwd.join(pi.dialect.folder);

    let mut skills = vec![own_folder.join("skills"), cwd.join(".agents/skills")];
    skills.retain(|folder| disk.exists(folder));
    let mut prompts = vec![own_folder.join("prompts")];
    prompts.retain(|folder| disk.exists(folder));
    let mut closed = vec![cwd.join(".pi"), cwd.join(".gsd")];
    closed.retain(|folder| !agent.starts_with(folder));
    json!({
        "note": instructions::READ_ONLY_NOTE,
        "resources": {"skillPaths": as_json(&skills), "promptPaths": as_json(&prompts)},
        "hidden": as_json(&hidden(&context.startup.confinement, disk)),
        "closed": as_json(&closed),
    })
}

fn as_json(paths: &[PathBuf]) -> Value {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}

fn require(script: &Path) -> String {
    format!("--require {}", Value::from(script.to_string_lossy()))
}

/// What pi must not find in a project: besides its closed folders, any text that leads outside.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn hidden(confinement: &Confinement, disk: Disk) -> Vec<PathBuf> {
    let cwd = &confinement.cwd;
    let mut folders =
        Vec::from([".pi/skills", ".pi/prompts", ".gsd/skills", ".gsd/prompts"].map(|name| cwd.join(name)));
    for folder in cwd.ancestors().filter(|folder| *folder != confinement.home) {
        folders.push(folder.join(".agents/skills"));
    }
    let mut paths = Vec::new();
    for folder in &folders {
        paths.extend(resources::entries(folder, disk));
    }
    paths.extend(resources::context_files(cwd, disk));
    // Every link at the top counts, whatever its name, since each release reads more files there.
    paths.extend(disk.children(cwd).filter(|path| path.is_symlink()));
    paths.retain(|path| !instructions::admit_file(path, confinement, &disk));
    paths.push(cwd.join(".mcp.json"));
    paths
}
