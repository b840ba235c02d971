//! The command line, the environment and the sandbox of one pi process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::instructions;
use omp_acp_policy::sandbox::Grants;
use serde_json::{Map, Value, json};

use super::{Pi, TOOLS};
use crate::agent::{Agent, RuntimeError, Spec};
use crate::agents::{pi_rpc, resources};
use crate::process::Program;
use crate::secrets::credentials;
use crate::store::Disk;

const GUARD: [(&str, &str); 5] = [
    pi_rpc::CHANNEL,
    pi_rpc::GLOBALS,
    ("pi/guard/extension.ts", include_str!("guard/extension.ts")),
    ("pi/guard/preload.cjs", include_str!("guard/preload.cjs")),
    ("pi/guard/probe.cjs", include_str!("guard/probe.cjs")),
];

pub async fn prepare(
    pi: &Pi,
    spec: &Spec,
    confinement: Option<&Confinement>,
    credential_commands: &[Vec<String>],
    inode: u64,
) -> Result<Program, RuntimeError> {
    let (host, environment) = (&pi.host, pi.environment(&spec.environment));
    let guard = host.store.install(&GUARD)?.join("pi/guard");
    let mut arguments = host.launcher.arguments_or(vec!["--mode".into(), "rpc".into()]);
    arguments.extend(["--extension".into(), guard.join("extension.ts").into()]);
    let mut program = Program::new(pi.executable(&environment)?, arguments, &environment, spec.place.cwd.clone());

    let mut gate = Value::Null;
    if let Some(confinement) = confinement {
        let tools = TOOLS.names();
        program.arguments.extend(["--tools", &tools].iter().chain(pi.dialect.read_only_arguments).map(OsString::from));
        let (agent, sessions) = pi.directories(&environment);
        // pi's `grep` and `find` are these programs.
        let searchers =
            ["rg", "fd", "fdfind"].into_iter().flat_map(|name| [PathBuf::from(name), agent.join("bin").join(name)]);
        let (searchers, executables): (Vec<PathBuf>, Vec<PathBuf>) =
            searchers.filter_map(|name| host.launcher.find(&name, &environment).map(|found| (name, found))).unzip();
        // pi starts in the project, so it is proved before that.
        program.cwd = host.store.folder("empty")?;
        let probe = program.resolve_launcher("NODE_OPTIONS", &require(&guard.join("probe.cjs")), &host.vault).await?;
        pi.dialect.subject.require(&probe.program, spec, host).await?;
        program.cwd = spec.place.cwd.clone();
        if host.sandbox.is_some() {
            let logins = agent.join("auth.json");
            if !logins.exists() {
                crate::store::create_private(&agent).and_then(|()| crate::store::write_whole(&logins, b"{}"))?;
            }
            let writable_directories = vec![sessions, agent.join("sessions")];
            let grants = Grants {
                writable_directories,
                writable_files: vec![logins],
                lock_directories: vec![agent],
                executables,
                ..Grants::default()
            };
            program.confine(grants, &pi.user_files(&spec.environment), spec, host)?;
        }
        let mut printed = Map::new();
        for command in credential_commands {
            if let (Some(line), (output, 0)) = (
                command.get(2).filter(|_| command[0] == "/bin/sh"),
                credentials::run(command, &environment, &host.vault).await,
            ) {
                printed.insert(line.clone(), output.into());
            }
        }
        let text = |paths: Vec<PathBuf>| paths.iter().map(|path| path.to_string_lossy()).collect::<Value>();
        let existing = |names: &[&str]| {
            text(names.iter().map(|name| spec.place.cwd.join(name)).filter(|folder| folder.is_dir()).collect())
        };
        let [skills, prompts] = ["skills", "prompts"].map(|name| format!("{}/{name}", pi.dialect.folder));
        let resources =
            json!({"skillPaths": existing(&[&skills, ".agents/skills"]), "promptPaths": existing(&[&prompts])});
        gate = json!({"note": instructions::READ_ONLY_NOTE, "resources": resources, "hidden": text(hidden(confinement)), "searchers": text(searchers), "credentials": printed});
        program.variables.insert("NODE_OPTIONS".into(), require(&guard.join("preload.cjs")).into());
    }
    let setup = json!({"inode": inode, "bunOptions": environment.get("BUN_OPTIONS").map(|options| options.to_string_lossy()), "isTrial": host.trial.is_some(), "gate": gate});
    program.variables.insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    Ok(program)
}

fn require(script: &Path) -> String {
    format!("--require {}", Value::from(script.to_string_lossy()))
}

/// What pi must not find in a project: all of its folders there but the text, and any text that leads outside.
fn hidden(confinement: &Confinement) -> Vec<PathBuf> {
    let cwd = &confinement.cwd;
    let own = [".pi", ".gsd"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(cwd.join(folder)).into_iter().flatten().flatten());
    let (text, code): (Vec<PathBuf>, Vec<PathBuf>) =
        own.map(|entry| entry.path()).partition(|path| path.ends_with("skills") || path.ends_with("prompts"));
    let shared =
        cwd.ancestors().filter(|folder| *folder != confinement.home).map(|folder| folder.join(".agents/skills"));
    // Whatever its name: each release reads more of them.
    let beside = std::fs::read_dir(cwd).into_iter().flatten().flatten().map(|entry| entry.path());
    let links = beside.filter(|path| path.is_symlink());
    let text = text
        .into_iter()
        .chain(shared)
        .flat_map(|folder| resources::entries(&folder))
        .chain(resources::context_files(cwd))
        .chain(links);
    let escaping = text.filter(|path| !instructions::admit_file(path, confinement, &Disk));
    code.into_iter().chain(escaping).chain([cwd.join(".mcp.json")]).collect()
}
