//! `omp-acp doctor`: each link from editor to model, up to the first that is broken.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::{Command, ExitCode, Stdio};

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::Known;
use omp_acp_agents::omp::NEEDS_TRUST;
use omp_acp_agents::omp::private_copy::PrivateCopy;
use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use omp_acp_sandbox::leftovers::{self, Leftover, LeftoverKind};
use omp_acp_shim::handshake::DialError;
use omp_acp_shim::state;
use serde_json::{Value, json};

use super::arguments::Address;
use super::client::{DaemonError, Transport};
use super::{Exit, Failure, client, printable, status};
use crate::acp::status::Status;
use crate::daemon::service::Manager;

const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Broken {
    link: &'static str,
    /// What is wrong, and how to mend it.
    detail: String,
}

impl Broken {
    fn new(link: &'static str, detail: impl std::fmt::Display) -> Self {
        Self {
            link,
            detail: detail.to_string(),
        }
    }
}

enum Checklist {
    /// Each check is printed as soon as it is made.
    Lines,
    /// The checks are gathered, and printed at the end.
    Json(Vec<Value>),
}

impl Checklist {
    fn add(&mut self, verdict: &str, link: &str, detail: &str) {
        match self {
            Self::Lines => {
                let _ = writeln!(io::stdout(), "{verdict:6} {link:8} {}", printable(detail));
            }
            Self::Json(checks) => {
                checks.push(json!({"link": link, "verdict": verdict.to_lowercase(), "detail": detail}));
            }
        }
    }

    fn ok(&mut self, link: &str, detail: &str) {
        self.add("ok", link, detail);
    }

    fn warn(&mut self, link: &str, detail: &str) {
        self.add("warn", link, detail);
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, for a bug report. It holds no secret
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { json, address }: Arguments) -> Exit {
    let mut report = if json {
        Checklist::Json(Vec::new())
    } else {
        Checklist::Lines
    };
    report_leftovers(&mut report);
    let checked = check(address.socket(), &mut report).await;
    if let Err(broken) = &checked {
        report.add("BROKEN", broken.link, &broken.detail);
    }
    if let Checklist::Json(checks) = report {
        let whole = json!({
            "version": VERSION,
            "os": std::env::consts::OS,
            "arch": std::env::consts::ARCH,
            "ok": checked.is_ok(),
            "checks": checks,
        });
        writeln!(io::stdout(), "{whole:#}")?;
    }
    Ok(if checked.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn check(address: SocketAddr, report: &mut Checklist) -> Result<(), Broken> {
    let fetched = status::fetch(address).await;
    let is_silent = |error: &Failure| matches!(error.downcast_ref(), Some(DialError::NoDaemon { .. }));
    let answers = !fetched.as_ref().is_err_and(is_silent);
    let has_service = check_service(address, answers, report)?;
    let status = check_port_and_secret(address, fetched, has_service, report)?;
    check_versions(&status, report)?;
    if status.runtime == "omp" {
        report_private_copy(&status, report);
    }
    check_runtime_and_model(address, &status, report).await?;
    if status.runtime == "omp" && status.authority != Authority::ReadOnly.id() {
        report_trust(report);
    }
    report_sandbox(&status, report);
    match status.jail {
        Some(jail) => report.ok("jail", &format!("{jail:?}").to_lowercase()),
        None => report.warn(
            "jail",
            "this kernel has none, so read-only rests on the gate alone. Linux needs Landlock in its lsm= list",
        ),
    }
    Ok(())
}

fn report_sandbox(status: &Status, report: &mut Checklist) {
    let is_allowed = status
        .authority
        .parse::<Authority>()
        .is_ok_and(|ceiling| ceiling >= Authority::Sandbox);
    match &status.no_sandbox {
        _ if !is_allowed => {}
        Some(reason) => report.warn("sandbox", &format!("that mode is not offered, because {reason}")),
        None => report.ok("sandbox", "a trial sandbox has held"),
    }
}

/// Nothing else would ever mention these, and they may be the only copy of the user's work.
fn report_leftovers(report: &mut Checklist) {
    let Ok(store) = Store::open(Disk::here()) else { return };
    for Leftover { thread, project, kind } in leftovers::find(&store, Disk::here()) {
        let project = project.map_or("its project".to_owned(), |project| project.display().to_string());
        let detail = match kind {
            LeftoverKind::Moved(path) => format!("moved this out of {project}: {}", path.display()),
            LeftoverKind::Commit {
                git_directory,
                name,
                id,
            } => {
                format!(
                    "never carried {name} ({id:.10}) out to {project}. It is in {}",
                    git_directory.display()
                )
            }
        };
        report.warn(
            "left",
            &format!("in the thread {thread}, an earlier release's sandbox {detail}"),
        );
    }
}

/// Of the directory that `doctor` is run in.
fn report_trust(report: &mut Checklist) {
    let (Ok(store), Ok(cwd)) = (Store::open(Disk::here()), std::env::current_dir()) else {
        return;
    };
    let folder = cwd.display();
    if omp_acp_base::store::trust::decide(&store, &cwd, None, Disk::here()).is_trusted() {
        report.ok("trust", &format!("{folder} is trusted"));
    } else {
        let detail = format!(
            "{folder} is not trusted, so {NEEDS_TRUST} are off there. \
             `omp-acp trust` changes that"
        );
        report.add("note", "trust", &detail);
    }
}

/// Returns whether a service is installed.
fn check_service(address: SocketAddr, answers: bool, report: &mut Checklist) -> Result<bool, Broken> {
    let paths = Manager::NATIVE.paths().map_err(|error| Broken::new("service", error))?;
    let unit = paths.iter().find(|path| path.exists());

    let inspect = Manager::NATIVE.how_to_inspect();
    let link = if unit.is_some() { "service" } else { "daemon" };
    match (unit, Manager::NATIVE.check_reachable()) {
        (Some(unit), _) if answers => {
            report.ok("service", &unit.to_string_lossy());
            if let Some(advice) = Manager::NATIVE.lingering_advice() {
                report.warn("logout", advice);
            }
        }
        (None, Err(_)) if answers => report.ok("service", "none, and systemd runs none for this user here"),
        (_, Err(advice)) => return Err(Broken::new(link, format!("none runs on {address}, and {advice}"))),
        (None, Ok(())) if answers => report.ok("service", "none. `omp-acp service install` keeps a daemon running"),
        (Some(_), Ok(())) => {
            let detail = format!(
                "it is installed, but nothing answers on {address}. \
                 See `{inspect}`, or run `omp-acp service install` again"
            );
            return Err(Broken::new(link, detail));
        }
        (None, Ok(())) => {
            let detail =
                format!("none runs on {address}. Run `omp-acp service install`, or `OMP_ACP_SERVER=1 omp-acp serve`");
            return Err(Broken::new(link, detail));
        }
    }
    Ok(unit.is_some())
}

fn check_port_and_secret(
    address: SocketAddr,
    fetched: Result<Status, Failure>,
    has_service: bool,
    report: &mut Checklist,
) -> Result<Status, Broken> {
    let directory = state::directory().map_err(|error| Broken::new("secret", error))?;
    match fetched {
        Ok(status) => {
            report.ok("port", &format!("omp-acp answers on {address}"));
            report.ok("secret", &state::secret_path(&directory).to_string_lossy());
            Ok(status)
        }
        Err(error) => {
            let link = match error.downcast_ref() {
                Some(DialError::Secret { .. }) => "secret",
                _ => "port",
            };
            if !has_service {
                return Err(Broken::new(link, error));
            }
            // A service manager holds the port also for a daemon that cannot start.
            let inspect = Manager::NATIVE.how_to_inspect();
            Err(Broken::new(
                link,
                format!("{error}. If the service cannot start, `{inspect}` says why"),
            ))
        }
    }
}

fn check_versions(status: &Status, report: &mut Checklist) -> Result<(), Broken> {
    let broken = |detail: String| Broken::new("versions", detail);
    let shim = super::installed::program("omp-acp-shim").map_err(broken)?;
    if status.version != VERSION || !status.is_current {
        let running = &status.version;
        let is_newer = semver::Version::parse(running).ok() > semver::Version::parse(VERSION).ok();
        let how = if is_newer {
            "newer than this program"
        } else {
            "older than the installed one"
        };
        return Err(broken(format!(
            "the running daemon ({running}) is {how} ({VERSION}). Run `omp-acp service restart`, or restart it by hand"
        )));
    }
    let printed = first_line(Command::new(shim).arg("--version")).unwrap_or_default();
    let Some(shim_version) = printed.strip_prefix("omp-acp-shim ") else {
        return Err(broken("omp-acp-shim does not run. Install it again".to_owned()));
    };
    if shim_version != VERSION {
        return Err(broken(format!(
            "omp-acp-shim is {shim_version} and this is {VERSION}. Install both from one release"
        )));
    }
    report.ok("versions", VERSION);
    Ok(())
}

async fn check_runtime_and_model(address: SocketAddr, status: &Status, report: &mut Checklist) -> Result<(), Broken> {
    let opened = open_thread(address, status).await;
    if let Err(error) = &opened
        && !needs_login(error)
    {
        return Err(Broken::new("runtime", error));
    }
    // The daemon knows the release only now that a runtime has started.
    let status = status::fetch(address)
        .await
        .map_err(|error| Broken::new("port", error))?;
    report_runtime(&status, report);

    let opened = opened.map_err(|error| Broken::new("model", error))?;
    let meta = Value::from(opened.meta);
    let model = meta["omp-acp"]["disclosure"]["model"].as_str();
    report.ok("model", model.unwrap_or("the agent's own choice"));
    Ok(())
}

fn needs_login(error: &Failure) -> bool {
    let auth_required = agent_client_protocol::Error::auth_required().code;
    error
        .downcast_ref()
        .is_some_and(|DaemonError(error)| error.code == auth_required)
}

fn report_runtime(status: &Status, report: &mut Checklist) {
    let runtime = &status.runtime;
    let tested = Known::named(runtime).map_or("", |known| known.tested);
    let trial = match &status.release {
        Some(release) => format!(": {release} has passed its trial"),
        None => String::new(),
    };
    report.ok("runtime", &format!("{runtime} starts{trial} (tested with {tested})"));
    for lost in &status.lost_features {
        report.warn("feature", &format!("with this release, {lost}"));
    }
}

/// Says nothing of a damaged copy: the check of the runtime reports that.
fn report_private_copy(status: &Status, report: &mut Checklist) {
    let Ok(Some(PrivateCopy { release, .. })) = PrivateCopy::find(Disk::here()) else {
        report_npm_install(status, report);
        return;
    };
    if status.has_runtime_command {
        let detail =
            format!("omp-acp's own OMP {release} is not used, because the daemon has OMP_ACP_RUNTIME_COMMAND set");
        report.warn("copy", &detail);
    } else {
        let detail = format!("omp-acp uses its own OMP {release}. `omp-acp install-omp --remove` goes back to yours");
        report.ok("copy", &detail);
    }
}

/// The daemon looks on this command's `PATH` first, as it does on an editor's.
fn report_npm_install(status: &Status, report: &mut Checklist) {
    if status.has_runtime_command {
        return;
    }
    let Some(omp) = which::which("omp").ok().and_then(|found| found.canonicalize().ok()) else {
        return;
    };
    if omp.iter().any(|name| name == "node_modules") {
        report.ok(
            "install",
            "your OMP is its npm package. OMP's standalone binary starts sooner",
        );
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
    let is_outside = |DaemonError(error): &DaemonError| {
        error
            .data
            .as_ref()
            .is_some_and(|data| data["refusal"] == Refusal::OutsideRoots.token())
    };
    let transport = Transport::dial(address).await?;
    client::with_daemon(transport, "doctor", async |daemon, _| {
        let opened = daemon.call(wire::NewSessionRequest::new(empty)).await;
        let mut inside = None;
        let opened = match opened {
            Err(error) if error.downcast_ref().is_some_and(is_outside) => {
                let root = status.roots.first().cloned().unwrap_or_default();
                let folder = inside.insert(tempfile::tempdir_in(root)?);
                daemon.call(wire::NewSessionRequest::new(folder.path())).await?
            }
            opened => opened?,
        };
        Ok(opened)
    })
    .await
}
