//! `omp-acp doctor`: each link from editor to model, up to the first that is broken.

#![expect(clippy::disallowed_methods, reason = "a command that serves no editor yet")]

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, ExitCode, Stdio};

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::refusal::Refusal;
use omp_acp_shim::state;
use serde_json::{Value, json};

use super::arguments::Address;
use super::client::{Failure, Refused, Transport};
use super::{Exit, client, printable, status};
use crate::acp::status::Status;
use crate::agents::Known;
use crate::agents::omp::private_copy::PrivateCopy;
use crate::daemon::service::Manager;
use crate::disk::Disk;
use crate::store::Store;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The link, and how to mend it.
struct Broken(&'static str, String);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, for a bug report. It holds no secret
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { json, address }: Arguments) -> Exit {
    use std::io::Write;
    let mut checks = Vec::new();
    let mut report = |verdict: &str, link: &str, detail: &str| match json {
        true => checks.push(json!({"link": link, "verdict": verdict.to_lowercase(), "detail": detail})),
        false => _ = writeln!(io::stdout(), "{verdict:6} {link:8} {}", printable(detail)),
    };
    let checked = check(address.socket(), &mut report)
        .await
        .map_err(|Broken(link, mend)| report("BROKEN", link, &mend));
    if json {
        let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
        writeln!(
            io::stdout(),
            "{:#}",
            json!({"version": VERSION, "os": os, "arch": arch, "ok": checked.is_ok(), "checks": checks})
        )?;
    }
    Ok(checked.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn broken<Error: ToString>(link: &'static str) -> impl FnOnce(Error) -> Broken {
    move |error| Broken(link, error.to_string())
}

async fn check(address: SocketAddr, report: &mut impl FnMut(&str, &str, &str)) -> Result<(), Broken> {
    let unit = Manager::NATIVE
        .paths()
        .map_err(broken("service"))?
        .into_iter()
        .find(|path| path.exists());
    let answers = TcpStream::connect(address).is_ok();
    let inspect = Manager::NATIVE.how_to_inspect();
    match &unit {
        Some(_) if !answers => {
            return Err(Broken(
                "service",
                format!(
                    "it is installed, but nothing answers on {address}. See `{inspect}`, or run `omp-acp service install` again"
                ),
            ));
        }
        Some(unit) => report("ok", "service", &unit.to_string_lossy()),
        None if !answers => {
            return Err(Broken(
                "daemon",
                format!("none runs on {address}. Run `omp-acp service install`, or `OMP_ACP_SERVER=1 omp-acp serve`"),
            ));
        }
        None => report(
            "ok",
            "service",
            "none. `omp-acp service install` keeps a daemon running",
        ),
    }

    let secret = state::secret_path(&state::directory().map_err(broken("secret"))?);
    let status = status::fetch(address).await;
    let is_secret_at_fault = |error: &client::Failure| {
        matches!(
            error.downcast_ref(),
            Some(omp_acp_shim::handshake::DialError::Secret { .. })
        )
    };
    let link = if status.as_ref().is_err_and(is_secret_at_fault) {
        "secret"
    } else {
        "port"
    };
    // A service manager holds the port also for a daemon that cannot start.
    let hint = unit
        .map(|_| format!(". If the service cannot start, `{inspect}` says why"))
        .unwrap_or_default();
    let status = status.map_err(|error| Broken(link, format!("{error}{hint}")))?;
    report("ok", "port", &format!("omp-acp answers on {address}"));
    report("ok", "secret", &secret.to_string_lossy());

    let shim = first_line(
        Command::new(super::installed::program("omp-acp-shim").map_err(broken("versions"))?).arg("--version"),
    );
    match shim.as_deref().and_then(|line| line.strip_prefix("omp-acp-shim ")) {
        _ if status.version != VERSION || !status.is_current => {
            let is_newer = semver::Version::parse(&status.version).ok() > semver::Version::parse(VERSION).ok();
            let how = if is_newer {
                "newer than this program"
            } else {
                "older than the installed one"
            };
            return Err(Broken(
                "versions",
                format!(
                    "the running daemon ({}) is {how} ({VERSION}). Run `omp-acp service restart`, or restart it by hand",
                    status.version
                ),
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
            return Err(Broken(
                "versions",
                "omp-acp-shim does not run. Install it again".to_owned(),
            ));
        }
    }

    let runtime = &status.runtime;
    if runtime == "omp" {
        report_private_copy(&status, report);
    }
    let opened = open_thread(address, &status).await;
    let model = match opened {
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|Refused(error)| error.code == agent_client_protocol::Error::auth_required().code) =>
        {
            Err(broken("model")(error))
        }
        Err(error) => return Err(broken("runtime")(error)),
        Ok(opened) => Ok(Value::from(opened.meta)
            .pointer("/omp-acp/disclosure/model")
            .and_then(Value::as_str)
            .unwrap_or("the agent's own choice")
            .to_owned()),
    };
    let tested = Known::named(runtime).map_or("", |known| known.tested);
    let started = status::fetch(address).await.map_err(broken("port"))?;
    let proved = started
        .release
        .map(|release| format!(": {release} has passed its trial"));
    report(
        "ok",
        "runtime",
        &format!("{runtime} starts{} (tested with {tested})", proved.unwrap_or_default()),
    );
    for lost in &started.lost_features {
        report("warn", "feature", &format!("with this release, {lost}"));
    }
    for lost in &started.lost_speed_ups {
        report("warn", "speed", &format!("with this release, {lost}"));
    }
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

/// A copy that is damaged is named by the runtime that then does not start.
fn report_private_copy(status: &Status, report: &mut impl FnMut(&str, &str, &str)) {
    let Ok(Some(PrivateCopy { release, .. })) = PrivateCopy::find(Disk::here()) else {
        return;
    };
    if status.has_runtime_command {
        let detail =
            format!("omp-acp's own OMP {release} is not used, because the daemon has OMP_ACP_RUNTIME_COMMAND set");
        report("warn", "copy", &detail);
    } else {
        let detail = format!("omp-acp uses its own OMP {release}. `omp-acp install-omp --remove` goes back to yours");
        report("ok", "copy", &detail);
    }
}

fn first_line(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .next()
        .map(str::to_owned)
}

/// Through the daemon, as an editor would, and in an empty directory so that no project's code runs.
async fn open_thread(address: SocketAddr, status: &Status) -> Result<wire::NewSessionResponse, Failure> {
    let empty = Store::open(Disk::here())?.folder("empty", Disk::here())?;
    let is_outside = |Refused(error): &Refused| {
        error
            .data
            .as_ref()
            .is_some_and(|data| data["refusal"] == Refusal::OutsideRoots.token())
    };
    client::converse(
        Transport::dial(address).await?,
        "doctor",
        async |daemon, _| match daemon.call(wire::NewSessionRequest::new(empty)).await {
            Err(error) if error.downcast_ref().is_some_and(is_outside) => {
                let inside = tempfile::tempdir_in(status.roots.first().cloned().unwrap_or_default())?;
                daemon.call(wire::NewSessionRequest::new(inside.path())).await
            }
            opened => opened,
        },
    )
    .await
}
