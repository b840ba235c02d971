//! The user service: the files in `deploy/`, filled in for one user.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::time::{Duration, Instant};

use etcetera::BaseStrategy;
use omp_acp_policy::limits;
use omp_acp_policy::loopback::{DEFAULT_PORT, LoopbackHost};

const SERVICE: &str = include_str!("../../../deploy/systemd/omp-acp.service");
const SOCKET: &str = include_str!("../../../deploy/systemd/omp-acp.socket");
const PLIST: &str = include_str!("../../../deploy/launchd/omp-acp.plist");

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Manager {
    Systemd,
    Launchd,
}

pub struct Service {
    /// The executable and its arguments.
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub address: SocketAddr,
    /// Where launchd, which has no journal, sends the log.
    pub log: String,
}

/// How often a daemon that is starting or stopping is looked at.
pub const POLL: Duration = Duration::from_millis(200);

impl Manager {
    pub const NATIVE: Self = if cfg!(target_os = "macos") {
        Self::Launchd
    } else {
        Self::Systemd
    };

    pub fn paths(self) -> Result<Vec<PathBuf>, etcetera::HomeDirError> {
        let base = etcetera::base_strategy::Xdg::new()?;
        Ok(match self {
            Self::Systemd => ["omp-acp.service", "omp-acp.socket"]
                .map(|name| base.config_dir().join("systemd/user").join(name))
                .to_vec(),
            Self::Launchd => vec![base.home_dir().join("Library/LaunchAgents/omp-acp.plist")],
        })
    }

    /// The content of each of [`Self::paths`].
    pub fn render(self, service: &Service) -> Result<Vec<String>, String> {
        let mut texts = service
            .command
            .iter()
            .chain(service.variables.iter().map(|(_, value)| value));
        if let Some(text) = texts.find(|text| text.contains(char::is_control)) {
            return Err(format!(
                "{text:?} has a control character, which a service file cannot hold"
            ));
        }
        match self {
            Self::Systemd => systemd(service),
            Self::Launchd => Ok(vec![launchd(service)]),
        }
    }

    pub fn start(self, first_path: &Path) -> Result<(), String> {
        match self {
            Self::Systemd => {
                systemctl("daemon-reload")?;
                // These fail for a service that is not running, and that is fine.
                let _ = systemctl("stop omp-acp.service omp-acp.socket");
                let _ = systemctl("reset-failed omp-acp.service omp-acp.socket");
                systemctl("enable --now omp-acp.socket")?;
                // Now, so that a service that cannot start says so here and not in an editor.
                systemctl("start omp-acp.service")
            }
            Self::Launchd => {
                self.stop()?;
                // A service that was once disabled stays so, whatever its file says.
                let _ = run("launchctl", &["enable", &target()]);
                run("launchctl", &["bootstrap", &domain(), &first_path.to_string_lossy()])
            }
        }
    }

    pub fn restart(self, first_path: &Path) -> Result<(), String> {
        match self {
            Self::Systemd => systemctl("restart omp-acp.service"),
            Self::Launchd => self.start(first_path),
        }
    }

    /// From the command line in the installed file.
    #[expect(clippy::disallowed_methods, reason = "a command that serves no editor")]
    pub fn installed_address(self) -> Option<SocketAddr> {
        let paths = self.paths().ok()?;
        let text = std::fs::read_to_string(paths.first()?).ok()?;
        let host = value_after(&text, "--host").unwrap_or(LoopbackHost::V4);
        let port = value_after(&text, "--port").unwrap_or(DEFAULT_PORT);
        Some(host.with_port(port))
    }

    /// A service that is not running counts as stopped.
    #[expect(clippy::disallowed_methods, reason = "a command that serves no editor")]
    pub fn stop(self) -> Result<(), String> {
        if self == Self::Systemd {
            let _ = systemctl("disable --now omp-acp.socket omp-acp.service");
            return Ok(());
        }
        let target = target();
        let _ = run("launchctl", &["bootout", &target]);
        // `bootout` returns while the daemon is still stopping, and until it has gone `bootstrap` fails.
        let deadline = Instant::now() + limits::RESTART;
        while run("launchctl", &["print", &target]).is_ok() {
            if Instant::now() > deadline {
                return Err(format!(
                    "the daemon does not stop: `launchctl print {target}` still shows it"
                ));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    /// After the files are gone.
    pub fn forget(self) {
        if self == Self::Systemd {
            let _ = systemctl("daemon-reload");
        }
    }

    /// Fails, with what to do instead, where the manager does not run: in a container, and in some WSL.
    pub fn check_reachable(self) -> Result<(), String> {
        if self == Self::Launchd {
            return Ok(());
        }
        let Err(problem) = output_of("systemctl", &["--user", "show-environment"]) else {
            return Ok(());
        };
        Err(format!(
            "systemd does not run services for this user here ({problem}). \
             Have your editor start `omp-acp`, which serves it on stdio, \
             or keep `OMP_ACP_SERVER=1 omp-acp serve` running"
        ))
    }

    /// A warning, if the service would stop with the user's last session.
    pub fn lingering_advice(self) -> Option<&'static str> {
        if self == Self::Launchd {
            return None;
        }
        let user = rustix::process::getuid().as_raw().to_string();
        let answer = output_of("loginctl", &["show-user", &user, "--property=Linger"]);
        if answer.is_ok_and(|answer| answer.trim() == "Linger=yes") {
            return None;
        }
        Some(
            "systemd stops the service, and its turns, when your last session ends, as when you leave SSH. \
             `loginctl enable-linger` turns on lingering, which keeps it running",
        )
    }

    pub fn how_to_inspect(self) -> &'static str {
        match self {
            Self::Systemd => "systemctl --user status omp-acp",
            Self::Launchd => "tail ~/Library/Application\\ Support/omp-acp/daemon.log",
        }
    }
}

/// The address or number after a flag, in either kind of service file.
fn value_after<T: FromStr>(text: &str, flag: &str) -> Option<T> {
    let (_, rest) = text.split_once(flag)?;
    let mut words = rest.split(|c: char| c.is_whitespace() || "\"<>".contains(c));
    let value = words.find(|word| word.starts_with(|c: char| c == ':' || c.is_ascii_digit()))?;
    value.parse().ok()
}

/// What the program prints, or why it has failed.
#[expect(clippy::disallowed_methods, reason = "a command that serves no editor")]
fn output_of(program: &str, arguments: &[&str]) -> Result<String, String> {
    match Command::new(program).args(arguments).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        Err(error) => Err(format!("{program}: {error}")),
    }
}

fn run(program: &str, arguments: &[&str]) -> Result<(), String> {
    output_of(program, arguments)
        .map_err(|problem| format!("`{program} {}` failed: {problem}", arguments.join(" ")))?;
    Ok(())
}

fn systemctl(arguments: &str) -> Result<(), String> {
    let mut words = vec!["--user"];
    words.extend(arguments.split(' '));
    run("systemctl", &words)
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn target() -> String {
    domain() + "/omp-acp"
}

/// Replaces each sample in the template by its text. A line gets at most one change, so that a text which
/// contains another sample is left as it is.
fn fill(template: &str, changes: &[(&str, String)]) -> String {
    let mut filled = String::new();
    for line in template.lines() {
        match changes.iter().find(|(sample, _)| line.contains(sample)) {
            Some((sample, text)) => filled.push_str(&line.replacen(sample, text, 1)),
            None => filled.push_str(line),
        }
        filled.push('\n');
    }
    filled
}

fn systemd_quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
    format!("\"{escaped}\"")
}

fn systemd(service: &Service) -> Result<Vec<String>, String> {
    if let Some(executable) = service.command.first()
        && executable.contains(['"', '\'', '\\'])
    {
        return Err(format!(
            "systemd starts no program whose path has a quote or a backslash: move {executable}"
        ));
    }
    let mut command = service.command.clone();
    if let Some(executable) = command.first_mut() {
        // The colon turns off the expansion of `$`.
        executable.insert(0, ':');
    }
    let words: Vec<String> = command.iter().map(|word| systemd_quote(word)).collect();
    let mut environment = vec!["OMP_ACP_SERVER=1".to_owned()];
    for (name, value) in &service.variables {
        environment.push(systemd_quote(&format!("{name}={value}")));
    }
    let changes = [
        ("/usr/local/bin/omp-acp serve", words.join(" ")),
        ("OMP_ACP_SERVER=1", environment.join("\nEnvironment=")),
        ("127.0.0.1:8282", service.address.to_string()),
    ];
    Ok(vec![fill(SERVICE, &changes), fill(SOCKET, &changes)])
}

fn launchd(service: &Service) -> String {
    let string = |text: &str| format!("<string>{}</string>", omp_acp_base::util::escape_markup(text));
    let mut environment = vec![string("1")];
    for (name, value) in &service.variables {
        environment.push(format!("<key>{name}</key>{}", string(value)));
    }
    let words: Vec<String> = service.command.iter().map(|word| string(word)).collect();
    let changes = [
        (
            "<string>/usr/local/bin/omp-acp</string><string>serve</string>",
            words.join("\n    "),
        ),
        ("<string>1</string>", environment.join("\n    ")),
        ("<string>127.0.0.1</string>", string(&service.address.ip().to_string())),
        ("<string>8282</string>", string(&service.address.port().to_string())),
        ("<string>/dev/null</string>", string(&service.log)),
    ];
    fill(PLIST, &changes)
}
