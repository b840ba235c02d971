//! The command line and the environment of one OMP process.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex};

use omp_acp_policy::instructions;
use omp_acp_policy::profile::Loads;
use rusqlite::Connection;
use serde_json::json;

use super::confine::sandboxed;
use super::grammar::TOOLS;
use super::{Omp, RuntimeContext, addon, places};
use crate::agents::pi_rpc;
use crate::agents::pi_rpc::gate::GIT;
use crate::contract::{Agent, RuntimeError};
use crate::disk::blocking;
use crate::platform::Readable;
use crate::process::{self, Program};
use crate::startup::Startup;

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
    "discovery.ts",
    "editor.ts",
    "extension.ts",
    "gate.ts",
    "guard.ts",
    "internals.ts",
    "keys.ts",
    "mcp.ts",
    "own-tools.ts",
    "plan.ts",
    "preload.ts",
    "probe.ts",
    "read-only.yml",
    "recovery.ts",
    "runtime.ts",
    "staged.ts",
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

pub async fn prepare(omp: &Omp, context: &Arc<RuntimeContext>, inode: u64) -> Result<Launch, RuntimeError> {
    let host = &omp.host;
    let Startup {
        spec,
        executable,
        credentials,
        empty,
        ..
    } = &*context.startup;
    let store = host.store.clone();
    let guard = blocking(move |disk| store.install(GUARD, disk))
        .await?
        .join("omp/guard");
    let environment = omp.environment(&spec.environment);

    let mode = if spec.questions && spec.profile.asks_questions {
        "rpc-ui"
    } else {
        "rpc"
    };
    let mut usual: Vec<OsString> = vec!["--mode".into(), mode.into()];
    if spec.profile.is_gated {
        // A release may check these names before the guard has registered our own tool.
        let built_in: Vec<&str> = TOOLS
            .list
            .iter()
            .map(|tool| tool.name)
            .filter(|name| *name != GIT.name)
            .collect();
        usual.extend(["--tools".into(), built_in.join(",").into()]);
    }
    // The preload adds these, so that they also join a list that the operator has fixed.
    let own = guard_arguments(&guard, spec.profile.loads);
    // A project's `bunfig.toml` can displace a preload, so there is none where it is not needed.
    let is_preloaded = spec.profile.loads != Loads::Project || host.launcher.arguments.is_some();
    if !is_preloaded {
        usual.extend(["--cwd".into(), spec.place.cwd.clone().into()]);
        usual.extend(own.iter().map(OsString::from));
    }
    // Starting in the project loads its `bunfig.toml`, `.env`, settings and tools.
    let cwd = if spec.profile.loads == Loads::Project {
        &spec.place.cwd
    } else {
        empty
    };
    let mut program = Program::new(
        executable.clone(),
        host.launcher.arguments_or(usual),
        &environment,
        cwd.clone(),
    );
    let mut launch = match host.sandbox.filter(|_| spec.profile.is_sandboxed) {
        Some(_) => sandboxed(program, &guard, context).await?,
        None => {
            let command = executable.clone();
            if blocking(move |disk| process::shebang(&command, disk).is_empty()).await {
                addon::unpack(executable, context).await;
            }
            if spec.profile.loads != Loads::Project {
                program = blocking(move |disk| places::without_relative_choice(program, disk)).await;
            }
            Launch { program, sandbox: None }
        }
    };

    let own_options = environment.get("BUN_OPTIONS").map(|options| options.to_string_lossy());
    let setup = json!({
        "inode": inode,
        "arguments": own,
        "loads": spec.profile.loads,
        "bunOptions": own_options,
        "isTrial": host.trial.is_some(),
        "secretHeaders": credentials.header_names,
        "gate": {
            "textKinds": instructions::TEXT_KINDS,
            "note": instructions::READ_ONLY_NOTE,
            "credentialCommands": credentials.commands,
        },
    });
    let variables = &mut launch.program.variables;
    if is_preloaded {
        let options = format!(
            "{} {}",
            preload(&guard.join("preload.ts")),
            own_options.unwrap_or_default()
        );
        variables.insert("BUN_OPTIONS".into(), options.trim_end().into());
    }
    variables.insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    Ok(launch)
}

/// The guard and its overlays of settings.
fn guard_arguments(guard: &Path, loads: Loads) -> Vec<String> {
    let file = |name: &str| guard.join(name).display().to_string();
    let mut arguments = vec!["--config".to_owned(), file("always.yml")];
    if loads != Loads::Project {
        arguments.extend(["--no-lsp".to_owned(), "--config".to_owned(), file("closed.yml")]);
    }
    if loads == Loads::Nothing {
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

pub fn preload(script: &Path) -> String {
    format!(
        "\"--preload={}\"",
        script.display().to_string().replace('\\', "\\\\").replace('"', "\\\"")
    )
}
