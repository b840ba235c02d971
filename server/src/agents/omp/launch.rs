//! The command line, the environment and the sandbox of one OMP process.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use omp_acp_policy::instructions;
use omp_acp_policy::trust::Loads;
use rusqlite::Connection;
use serde_json::json;

use super::confine::sandboxed;
use super::grammar::TOOLS;
use super::{Omp, RuntimeContext, addon, places};
use crate::agent::{Agent, RuntimeError, Startup};
use crate::agents::pi_rpc;
use crate::platform::Readable;
use crate::process::{self, Program};
use crate::store::blocking;

macro_rules! embedded {
    ($($name:literal)*) => { [pi_rpc::CHANNEL, pi_rpc::GLOBALS, pi_rpc::GIT, $((concat!("omp/guard/", $name), include_str!(concat!("guard/", $name)))),*] };
}

const GUARD: &[(&str, &str)] = &embedded!("approval.ts" "buffers.ts" "closed.yml" "own-tools.ts" "untrusted.ts" "editor.ts" "extension.ts" "gate.ts" "guard.ts" "internals.ts" "mcp.ts" "plan.ts" "preload.ts" "probe.ts" "read-only.yml" "threads.ts");

pub struct Launch {
    pub program: Program,
    /// Open for as long as the runtime lives, so that their side files stay.
    pub databases: Vec<Connection>,
    /// `None` outside a sandbox.
    pub readable: Option<Readable>,
}

pub async fn prepare(omp: &Omp, context: &Arc<RuntimeContext>, inode: u64) -> Result<Launch, RuntimeError> {
    let (host, Startup { spec, executable, credentials, empty, .. }) = (&omp.host, &*context.startup);
    let store = host.store.clone();
    let guard = blocking(move |disk| store.install(GUARD, disk)).await?.join("omp/guard");
    let environment = omp.environment(&spec.environment);
    let (extension, overlay) = (guard.join("extension.ts"), |name: &str| guard.join(name).display().to_string());
    let mode = if spec.questions && !spec.is_confined() { "rpc-ui" } else { "rpc" };
    let mut usual: Vec<OsString> = vec!["--mode".into(), mode.into()];
    // The preload adds these, so that they also join a list that the operator has fixed.
    let closed = ["--no-lsp", "--config", &overlay("closed.yml")].map(str::to_owned);
    let own = match spec.loads {
        Loads::Nothing => {
            usual.extend(["--tools".into(), TOOLS.names().into()]);
            [&closed[..], &["--config".to_owned(), overlay("read-only.yml"), "--trusted-extension".to_owned()]].concat()
        }
        Loads::Users => [&closed[..], &["--extension".to_owned()]].concat(),
        Loads::Project => vec!["--extension".to_owned()],
    };
    let own = [own, vec![extension.display().to_string()]].concat();
    // A project's `bunfig.toml` can displace a preload, so there is none where it is not needed.
    let is_preloaded = spec.loads != Loads::Project || host.launcher.arguments.is_some();
    if !is_preloaded {
        usual.extend(["--cwd".into(), spec.place.cwd.clone().into()].into_iter().chain(own.iter().map(OsString::from)));
    }
    // Starting in the project loads its `bunfig.toml`, `.env`, settings and tools.
    let cwd = if spec.loads == Loads::Project { &spec.place.cwd } else { empty };
    let mut program = Program::new(executable.clone(), host.launcher.arguments_or(usual), &environment, cwd.clone());
    let Launch { mut program, databases, readable } = match host.sandbox.filter(|_| spec.is_confined()) {
        Some(_) => sandboxed(program, &guard, context).await?,
        None => {
            let command = executable.clone();
            if blocking(move |disk| process::shebang(&command, disk).is_empty()).await {
                addon::unpack(executable, context).await;
            }
            if spec.loads != Loads::Project {
                program = blocking(move |disk| places::without_relative_choice(program, disk)).await;
            }
            Launch { program, databases: Vec::new(), readable: None }
        }
    };
    let gate = json!({"textKinds": instructions::TEXT_KINDS, "note": instructions::READ_ONLY_NOTE, "credentialCommands": credentials.commands});
    let own_options = environment.get("BUN_OPTIONS").map(|options| options.to_string_lossy());
    let setup = json!({
        "inode": inode,
        "arguments": own,
        "loads": spec.loads,
        "bunOptions": own_options,
        "isTrial": host.trial.is_some(),
        "gate": gate,
    });
    if is_preloaded {
        let options = format!("{} {}", preload(&guard.join("preload.ts")), own_options.unwrap_or_default());
        program.variables.insert("BUN_OPTIONS".into(), options.trim_end().into());
    }
    program.variables.insert("OMP_ACP_GUARD".into(), setup.to_string().into());
    Ok(Launch { program, databases, readable })
}

pub fn preload(script: &Path) -> String {
    format!("\"--preload={}\"", script.display().to_string().replace('\\', "\\\\").replace('"', "\\\""))
}
