//! `omp-acp doctor`: each link from editor to model, up to the first that is broken.

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor yet")]

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use agent_client_protocol::UntypedRole;
use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::switch::{self, SwitchOff};
use omp_acp_shim::state;
use serde_json::Value;

use super::arguments::Address;
use super::client::Transport;
use super::{Exit, client, printable, status};
use crate::acp::status::Status;
use crate::agents::Known;
use crate::daemon::service::Manager;
use crate::store::{Disk, Store};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The link, and how to mend it.
struct Broken(&'static str, String);

pub async fn run(address: Address) -> Exit {
    Ok(match check(address.socket()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(Broken(link, mend)) => {
            report("BROKEN", link, &mend);
            ExitCode::FAILURE
        }
    })
}

fn report(verdict: &str, link: &str, detail: &str) {
    println!("{verdict:6} {link:8} {}", printable(detail));
}

fn broken<Error: ToString>(link: &'static str) -> impl FnOnce(Error) -> Broken {
    move |error| Broken(link, error.to_string())
}

async fn check(address: SocketAddr) -> Result<(), Broken> {
    let unit = Manager::NATIVE.paths().map_err(broken("service"))?.into_iter().find(|path| path.exists());
    let answers = TcpStream::connect(address).is_ok();
    match switch::check(std::env::var_os(switch::VARIABLE).as_deref()) {
        _ if answers || unit.is_some() => report("ok", "switch", "needed only where the daemon is started"),
        Ok(_) => report("ok", "switch", "on"),
        Err(off @ SwitchOff::Unset) => return Err(Broken("switch", format!("{off}, or `omp-acp service install`"))),
        Err(off) => return Err(broken("switch")(off)),
    }
    match unit {
        Some(_) if !answers => {
            let inspect = Manager::NATIVE.how_to_inspect();
            return Err(Broken(
                "service",
                format!(
                    "it is installed, but nothing answers on {address}. See `{inspect}`, or run `omp-acp service install` again"
                ),
            ));
        }
        Some(unit) => report("ok", "service", &unit.to_string_lossy()),
        None => report("ok", "service", "none. `omp-acp service install` keeps a daemon running"),
    }

    let secret = state::secret_path(&state::directory().map_err(broken("secret"))?);
    let status = status::fetch(address).await;
    let is_secret_at_fault = |error: &client::Failure| {
        matches!(error.downcast_ref(), Some(omp_acp_shim::handshake::DialError::Secret { .. }))
    };
    let link = if status.as_ref().is_err_and(is_secret_at_fault) { "secret" } else { "port" };
    let status = status.map_err(broken(link))?;
    report("ok", "port", &format!("omp-acp answers on {address}"));
    report("ok", "secret", &secret.to_string_lossy());

    let shim = first_line(Command::new(super::editor::shim().map_err(broken("versions"))?).arg("--version"));
    match shim.as_deref().and_then(|line| line.strip_prefix("omp-acp-shim ")) {
        _ if status.version != VERSION => {
            return Err(Broken(
                "versions",
                format!("the daemon is {} and this is {VERSION}. Restart the daemon", status.version),
            ));
        }
        Some(VERSION) => report("ok", "versions", VERSION),
        Some(other) => {
            return Err(Broken(
                "versions",
                format!("omp-acp-shim is {other} and this is {VERSION}. Install both from one release"),
            ));
        }
        None => {
            return Err(Broken("versions", "omp-acp-shim does not run. Install it again".to_owned()));
        }
    }

    let runtime = &status.runtime;
    let opened = open_thread(address, &status).await;
    let model = match opened {
        Err(error) if error.code == agent_client_protocol::Error::auth_required().code => {
            Err(Broken("model", error.message))
        }
        Err(error) => return Err(Broken("runtime", error.message)),
        Ok(opened) => Ok(Value::from(opened.meta)
            .pointer("/omp-acp/disclosure/model")
            .and_then(Value::as_str)
            .unwrap_or("the agent's own choice")
            .to_owned()),
    };
    let tested = Known::named(runtime).map_or("", |known| known.tested);
    let started = status::fetch(address).await.map_err(broken("port"))?;
    let proved = started.release.map(|release| format!(": {release} has passed its trial"));
    report("ok", "runtime", &format!("{runtime} starts{} (tested with {tested})", proved.unwrap_or_default()));
    if started.slow_answers == Some(true) {
        report(
            "warn",
            "speed",
            "this release repeats the whole answer with each piece of it, so long answers are slow",
        );
    }
    report("ok", "model", &model?);
    match status.sandbox {
        Some(sandbox) => report("ok", "sandbox", &format!("{sandbox:?}").to_lowercase()),
        None => report(
            "warn",
            "sandbox",
            "this kernel has none, so read-only rests on the gate alone. Linux needs Landlock in its lsm= list",
        ),
    }
    Ok(())
}

fn first_line(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    String::from_utf8_lossy(&output.stdout).lines().next().map(str::to_owned)
}

/// Through the daemon, as an editor would, and in an empty directory so that no project's code runs.
async fn open_thread(
    address: SocketAddr,
    status: &Status,
) -> Result<wire::NewSessionResponse, agent_client_protocol::Error> {
    let failed = |error: &dyn ToString| agent_client_protocol::Error::new(-32603, error.to_string());
    let empty = Store::open(Disk::here())
        .and_then(|store| store.folder("empty", Disk::here()))
        .map_err(|error| failed(&error))?;
    let transport = Transport::dial(address).await.map_err(|error| failed(&error))?;
    let opened = UntypedRole.builder().connect_with(transport.lines(), async |daemon| {
        client::initialize(&daemon, "doctor").await?;
        let open = async |cwd: &Path| client::call(&daemon, wire::NewSessionRequest::new(cwd)).await;
        match open(&empty).await {
            Err(error) if error.data.as_ref().is_some_and(|data| data["refusal"] == Refusal::OutsideRoots.token()) => {
                let inside = tempfile::tempdir_in(status.roots.first().cloned().unwrap_or_default())
                    .map_err(|error| failed(&error))?;
                open(inside.path()).await
            }
            opened => opened,
        }
    });
    opened.await
}
