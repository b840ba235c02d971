//! The command line, the environment and the sandbox of one pi process.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::instructions;
use omp_acp_policy::profile::Loads;
use omp_acp_policy::sandbox::Grants;
use serde_json::{Map, Value, json};

use super::{Pi, RuntimeContext, TOOLS};
use crate::agents::{pi_rpc, resources};
use crate::contract::{Agent, RuntimeError};
use crate::disk::{Disk, blocking};
use crate::process::Program;
use crate::secrets::credentials;
use crate::startup::Startup;

const GUARD: [(&str, &str); 6] = [
    pi_rpc::CHANNEL,
    pi_rpc::GLOBALS,
    pi_rpc::GIT,
    ("pi/guard/extension.ts", include_str!("guard/extension.ts")),
    ("pi/guard/preload.cjs", include_str!("guard/preload.cjs")),
    ("pi/guard/probe.cjs", include_str!("guard/probe.cjs")),
];

pub async fn prepare(pi: &Pi, context: &Arc<RuntimeContext>, inode: u64) -> Result<Program, RuntimeError> {
    let Startup {
        spec,
        executable,
        credentials,
        empty,
        ..
    } = &*context.startup;
    let (host, store, environment) = (&pi.host, pi.host.store.clone(), pi.environment(&spec.environment));
    let guard = blocking(move |disk| store.install(&GUARD, disk))
        .await?
        .join("pi/guard");
    let mut arguments = host.launcher.arguments_or(vec!["--mode".into(), "rpc".into()]);
    arguments.extend(["--extension".into(), guard.join("extension.ts").into()]);
    let mut program = Program::new(executable.clone(), arguments, &environment, spec.place.cwd.clone());
    let mut gate = Value::Null;
    if spec.profile.is_gated {
        program.arguments.extend(
            ["--tools", &TOOLS.names()]
                .iter()
                .chain(pi.dialect.read_only_arguments)
                .map(OsString::from),
        );
    }
    if spec.profile.loads != Loads::Project {
        // pi starts in the project, so it is proved before that.
        program.cwd = empty.clone();
        let probe = program
            .resolve_launcher("NODE_OPTIONS", &require(&guard.join("probe.cjs")), &host.vault)
            .await?;
        pi.dialect.subject.require(&probe.program, spec, host).await?;
        program.cwd = spec.place.cwd.clone();
        let mut printed = Map::new();
        for command in credentials.commands.iter().filter(|_| spec.profile.is_sandboxed) {
            if let [shell, _, line] = &command[..]
                && shell == "/bin/sh"
                && let (output, 0) = credentials::run(command, &environment, &host.vault).await
            {
                printed.insert(line.clone(), output.into());
            }
        }
        let (pi, context) = (pi.clone(), context.clone());
        (program, gate) =
            blocking(move |disk| confine(&pi, &mut program, &context, printed, disk).map(|gate| (program, gate)))
                .await?;
        program.variables.insert(
            "NODE_OPTIONS".into(),
            format!(
                "{} {}",
                require(&guard.join("preload.cjs")),
                environment
                    .get("NODE_OPTIONS")
                    .filter(|_| !spec.profile.is_sandboxed)
                    .unwrap_or_default()
                    .display()
            )
            .into(),
        );
    }
    let [bun_options, node_options] =
        ["BUN_OPTIONS", "NODE_OPTIONS"].map(|name| environment.get(name).map(|options| options.to_string_lossy()));
    let setup = json!({"inode": inode, "bunOptions": bun_options, "nodeOptions": node_options, "loads": spec.profile.loads, "isTrial": host.trial.is_some(), "gate": gate});
    program
        .variables
        .insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    Ok(program)
}

/// Returns what the guard is told.
fn confine(
    pi: &Pi,
    program: &mut Program,
    context: &RuntimeContext,
    credentials: Map<String, Value>,
    disk: Disk,
) -> io::Result<Value> {
    let (host, spec) = (&pi.host, context.spec());
    let (agent, sessions) = pi.directories(&spec.environment);
    // pi's `grep` and `find` are these programs.
    let searchers = ["rg", "fd", "fdfind"]
        .into_iter()
        .flat_map(|name| [PathBuf::from(name), agent.join("bin").join(name)]);
    let (searchers, executables): (Vec<PathBuf>, Vec<PathBuf>) = searchers
        .filter_map(|name| {
            host.launcher
                .find(&name, &spec.environment, disk)
                .map(|found| (name, found))
        })
        .unzip();
    if host.sandbox.is_some() && spec.profile.is_sandboxed {
        let logins = agent.join("auth.json");
        if !disk.exists(&logins) {
            crate::store::write_whole(&logins, b"{}", disk)?;
        }
        let writable_directories = vec![sessions, agent.join("sessions")];
        let grants = Grants {
            writable_directories,
            writable_files: vec![logins],
            lock_directories: vec![agent.clone()],
            executables,
            ..Grants::default()
        };
        program.confine(grants, context, disk)?;
    }
    let text = |paths: Vec<PathBuf>| paths.iter().map(|path| path.to_string_lossy()).collect::<Value>();
    let existing = |names: &[&str]| {
        text(
            names
                .iter()
                .map(|name| spec.place.cwd.join(name))
                .filter(|folder| disk.exists(folder))
                .collect(),
        )
    };
    let [skills, prompts] = ["skills", "prompts"].map(|name| format!("{}/{name}", pi.dialect.folder));
    Ok(json!({
        "note": instructions::READ_ONLY_NOTE,
        "resources": {"skillPaths": existing(&[&skills, ".agents/skills"]), "promptPaths": existing(&[&prompts])},
        "hidden": text(hidden(&context.startup.confinement, disk)),
        "closed": text([".pi", ".gsd"].map(|name| spec.place.cwd.join(name)).into_iter().filter(|folder| !agent.starts_with(folder)).collect()),
        "searchers": text(searchers),
        "credentials": credentials,
    }))
}

fn require(script: &Path) -> String {
    format!("--require {}", Value::from(script.to_string_lossy()))
}

/// What pi must not find in a project: beyond its closed folders, any text that leads outside.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn hidden(confinement: &Confinement, disk: Disk) -> Vec<PathBuf> {
    let cwd = &confinement.cwd;
    let text = [".pi/skills", ".pi/prompts", ".gsd/skills", ".gsd/prompts"].map(|name| cwd.join(name));
    let shared = cwd
        .ancestors()
        .filter(|folder| *folder != confinement.home)
        .map(|folder| folder.join(".agents/skills"));
    // Whatever its name: each release reads more of them.
    let links = disk.children(cwd).filter(|path| path.is_symlink());
    let text = text
        .into_iter()
        .chain(shared)
        .flat_map(|folder| resources::entries(&folder, disk))
        .chain(resources::context_files(cwd, disk))
        .chain(links);
    let escaping = text.filter(|path| !instructions::admit_file(path, confinement, &disk));
    escaping.chain([cwd.join(".mcp.json")]).collect()
}
