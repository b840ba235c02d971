//! Starts the program that each door stands in for: in the thread's sandbox, or outside where that was allowed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::confinement::Files;
use serde::Deserialize;
use serde_json::Value;
use tokio::net::UnixListener;

use super::Containment;
use super::calls::Command;
use crate::agents::pi_rpc::Link;
use crate::agents::pi_rpc::gate::Skills;
use crate::disk::{Disk, blocking};
use crate::process::{self, outside};
use crate::sandbox::door::{Arrival, Door};
use crate::sandbox::{CommandSandbox, Program, Side};
use crate::startup::Startup;
use crate::store::short_name;

/// The descriptor on which a program in the sandbox finds its script.
const SCRIPT_FD: RawFd = 9;
/// How much of a command names its job.
const LABEL_CHARACTERS: usize = 100;

/// Runs the script. What one command exports or defines, such as an activated environment, is there for the next.
/// It takes that from the file `$1`, and leaves it in `$2`. The other words are the variables of this command alone.
const SHELL: &str = r#"IFS= read -r -d '' __line <&9; exec 9<&-
[ ! -f "$1" ] || . "$1" 2>/dev/null
__kept=$2; shift 2
__keep() {
  export -n PWD OLDPWD SHLVL OMP_ACP_COMMAND_ID {HTTP,HTTPS,ALL,YARN_HTTP,YARN_HTTPS}_PROXY {http,https,all}_proxy
  { export -p; [ -z "${_OLD_VIRTUAL_PATH-}" ] || declare -p _OLD_VIRTUAL_PATH; declare -f; } >|"$__kept"
  __kept=/dev/null
}
trap '{ __keep; } 2>/dev/null' EXIT
[ $# = 0 ] || { export "$@"; set --; }
eval "$__line"
{ __status=$?; __keep; exit $__status; } 2>/dev/null"#;

/// A program that the runtime wants, as the guard has seen it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spawn {
    ticket: String,
    words: Vec<String>,
    cwd: PathBuf,
    /// Only those that differ from the runtime's own.
    variables: BTreeMap<String, String>,
    /// The text of a script in the runtime's own temporary folder, and its place among the words.
    script: Option<(usize, String)>,
    /// It is one of the user's or the editor's MCP servers.
    is_server: bool,
    may_pause: bool,
}

pub enum Planned {
    Spawn(Spawn),
    Command(Command),
}

pub fn announce(containment: &Containment, spawn: Spawn) {
    containment.tickets.add(spawn.ticket.clone(), Planned::Spawn(spawn));
}

/// The line that the runtime's own shell gets. Nothing in it that came from the model means anything to a shell.
pub fn line_for(containment: &Containment, mut command: Command, skills: &Skills) -> io::Result<String> {
    let is_inert = |c: char| c.is_ascii_alphanumeric() || " ._-/=,&|<>".contains(c);
    let letters = command.line.chars().map(|c| if is_inert(c) { c } else { ' ' });
    let label: String = letters.take(LABEL_CHARACTERS).collect();
    if command.side == Side::Inside {
        command.line = with_skills(command.line, skills);
    }

    // A later runtime may have other variables, which what this one has kept must not replace.
    command.agent.push_str(&containment.door.concat());

    let ticket = uuid::Uuid::now_v7().to_string();
    let words = containment.door.iter().chain([&ticket]).map(String::as_str);
    let door = shlex::try_join(words).map_err(io::Error::other)?;
    containment.tickets.add(ticket, Planned::Command(command));
    Ok(format!(": '{label}'; {door}"))
}

/// The agent's shell would have put each skill's folder in the place of its address.
fn with_skills(mut line: String, skills: &Skills) -> String {
    for (name, folder) in skills {
        line = line.replace(&format!("skill://{name}/"), &format!("{}/", folder.display()));
    }
    line
}

/// The arguments of a `bash` call that runs this line. The others would act on the door.
pub fn with_line(input: &Value, line: &str) -> Value {
    let mut kept = serde_json::json!({"command": line});
    for name in ["i", "timeout", "async", "notify"] {
        if let Some(value) = input.get(name) {
            kept[name] = value.clone();
        }
    }
    kept
}

pub async fn serve(link: Arc<Link>, listener: UnixListener) {
    /// Its drop is the end of the runtime.
    struct Serving(Arc<Link>);
    impl Drop for Serving {
        fn drop(&mut self) {
            if let Some(containment) = self.0.containment.get() {
                containment.detach();
            }
        }
    }

    let _serving = Serving(link.clone());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // For want of descriptors, which may pass.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let served = link.clone();
        link.context.spawn(async move {
            let door = Door(socket);
            let outcome = run(&served, &door).await;
            door.close(outcome).await;
        });
    }
}

async fn run(link: &Link, door: &Door) -> io::Result<i32> {
    let containment = link.containment.get().ok_or(io::ErrorKind::Unsupported)?;
    let arrival = door.arrival().await?;
    let planned = containment.tickets.take(&arrival.ticket).await;
    let planned = planned.ok_or_else(|| io::Error::other("omp-acp was not told of this program"))?;
    let sandbox = containment.use_sandbox()?;
    let startup = link.startup();
    match planned {
        Planned::Spawn(spawn) if spawn.is_server => {
            let program = blocking(move |disk| server(spawn, &startup, disk)).await?;
            outside::run(program, arrival.descriptors, door.next_signal()).await
        }
        Planned::Spawn(spawn) => spawn_inside(link, &sandbox, spawn, arrival, door).await,
        Planned::Command(command) => {
            // A door's own input may be the runtime's, on which our commands arrive.
            let mut descriptors = arrival.descriptors;
            descriptors.retain(|(number, _)| [1, 2].contains(number));
            descriptors.push((0, blocking(no_input).await?));
            match command.side {
                Side::Inside => command_inside(&sandbox, command, descriptors, door).await,
                Side::Outside => command_outside(&startup, &sandbox, command, descriptors, door).await,
            }
        }
    }
}

async fn spawn_inside(
    link: &Link,
    sandbox: &Arc<CommandSandbox>,
    mut spawn: Spawn,
    mut arrival: Arrival,
    door: &Door,
) -> io::Result<i32> {
    let label = spawn.words.join(" ");
    if let Some((place, text)) = spawn.script
        && let Some(word) = spawn.words.get_mut(place)
    {
        *word = format!("/dev/fd/{SCRIPT_FD}");
        arrival.descriptors.push(script(text).await?);
    }
    // The agent may hand on a key that it has read from a file.
    let vault = &link.context.host.vault;
    spawn.variables.retain(|_, value| vault.scrub(value) == *value);
    spawn.variables.extend(arrival.variables);
    let program = Program {
        words: spawn.words,
        cwd: spawn.cwd,
        variables: spawn.variables,
        label,
        may_pause: spawn.may_pause,
    };
    run_inside(sandbox, program, arrival.descriptors, door).await
}

async fn command_inside(
    sandbox: &Arc<CommandSandbox>,
    command: Command,
    mut descriptors: Vec<(RawFd, OwnedFd)>,
    door: &Door,
) -> io::Result<i32> {
    let mut words = ["bash", "-c", SHELL, "bash"].map(str::to_owned).to_vec();
    let exported = format!("/tmp/.exported-{}", short_name(command.agent.as_bytes()));
    let kept = if command.keeps_exports { &exported } else { "/dev/null" };
    words.extend([&exported, kept].map(str::to_owned));
    for (name, value) in &command.variables {
        words.push(format!("{name}={value}"));
    }
    descriptors.push(script(command.line.clone()).await?);
    let program = Program {
        words,
        cwd: command.cwd,
        variables: BTreeMap::new(),
        label: command.line,
        may_pause: false,
    };
    run_inside(sandbox, program, descriptors, door).await
}

async fn run_inside(
    sandbox: &Arc<CommandSandbox>,
    program: Program,
    descriptors: Vec<(RawFd, OwnedFd)>,
    door: &Door,
) -> io::Result<i32> {
    let running = sandbox.start(program, descriptors).await?;
    let pass_on_signals = async {
        while let Some(signal) = door.next_signal().await {
            running.signal(signal).await;
        }
    };
    tokio::select! {
        code = running.wait() => code,
        () = pass_on_signals => Err(io::ErrorKind::Interrupted.into()),
    }
}

async fn command_outside(
    startup: &Startup,
    sandbox: &Arc<CommandSandbox>,
    command: Command,
    descriptors: Vec<(RawFd, OwnedFd)>,
    door: &Door,
) -> io::Result<i32> {
    let arguments = vec!["-c".into(), command.line.into()];
    let program = process::Program::new("/bin/bash".into(), arguments, &startup.spec.environment, command.cwd);
    let call = sandbox.begin(Side::Outside).await?;
    let code = outside::run(program, descriptors, door.next_signal()).await;
    call.end().await;
    code
}

/// A launcher such as `npx` or `python -m` would prefer what the sandbox has left in the project. So a server is
/// started elsewhere, with none of the project on its `PATH`.
fn server(spawn: Spawn, startup: &Startup, disk: Disk) -> io::Result<process::Program> {
    let is_in_project = |path: &Path| {
        let real = disk.resolve(path);
        path.is_relative()
            || startup
                .spec
                .place
                .directories()
                .any(|directory| real.starts_with(directory))
    };
    let mut words = spawn.words.into_iter().map(OsString::from);
    let executable = words.next().ok_or(io::ErrorKind::InvalidInput)?;
    let cwd = if is_in_project(&spawn.cwd) {
        startup.empty.clone()
    } else {
        spawn.cwd
    };
    let mut program = process::Program::new(executable.into(), words.collect(), &startup.spec.environment, cwd);
    for (name, value) in spawn.variables {
        program.variables.insert(name.into(), value.into());
    }
    if let Some(path) = program.variables.get_mut(&OsString::from("PATH")) {
        let folders = std::env::split_paths(path).filter(|folder| !is_in_project(folder));
        *path = std::env::join_paths(folders).map_err(io::Error::other)?;
    }
    Ok(program)
}

/// In a file without a name, since one argument of a program cannot be longer than 128 KiB.
async fn script(text: String) -> io::Result<(RawFd, OwnedFd)> {
    blocking(move |_| {
        let mut file = tempfile::tempfile()?;
        file.write_all(text.as_bytes())?;
        file.rewind()?;
        Ok((SCRIPT_FD, file.into()))
    })
    .await
}

#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn no_input(_: Disk) -> io::Result<OwnedFd> {
    Ok(File::open("/dev/null")?.into())
}
