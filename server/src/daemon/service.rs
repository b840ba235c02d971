//! The user service: the files in `deploy/`, filled in for one user.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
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

/// A command for the service manager.
pub struct Step {
    pub words: Vec<String>,
    pub expect: Expect,
}

#[derive(Clone, Copy)]
pub enum Expect {
    Success,
    /// Stopping what is not running fails, and that is fine.
    Anything,
    /// It is repeated until then.
    Failure,
}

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

    pub fn start(self, first_path: &Path) -> Vec<Step> {
        match self {
            Self::Systemd => vec![
                systemctl("daemon-reload", Expect::Success),
                systemctl("stop omp-acp.service omp-acp.socket", Expect::Anything),
                systemctl("reset-failed omp-acp.service omp-acp.socket", Expect::Anything),
                systemctl("enable --now omp-acp.socket", Expect::Success),
                // Now, so that a service that cannot start says so here and not in an editor.
                systemctl("start omp-acp.service", Expect::Success),
            ],
            Self::Launchd => {
                // A service that was once disabled stays so, whatever its file says.
                let enable = launchctl(&["enable", &target()], Expect::Anything);
                let load = launchctl(
                    &["bootstrap", &domain(), &first_path.to_string_lossy()],
                    Expect::Success,
                );
                self.stop().into_iter().chain([enable, load]).collect()
            }
        }
    }

    pub fn restart(self, first_path: &Path) -> Vec<Step> {
        match self {
            Self::Systemd => vec![systemctl("restart omp-acp.service", Expect::Success)],
            Self::Launchd => self.start(first_path),
        }
    }

    /// From the command line in the installed file.
    #[expect(clippy::disallowed_methods, reason = "a command that serves no editor")]
    pub fn installed_address(self) -> Option<SocketAddr> {
        let text = std::fs::read_to_string(self.paths().ok()?.first()?).ok()?;
        let after = |flag: &str| {
            text.split_once(flag)?
                .1
                .split(|c: char| c.is_whitespace() || "\"<>".contains(c))
                .find(|word| word.starts_with(|c: char| c == ':' || c.is_ascii_digit()))
        };
        let host = after("--host")
            .and_then(|host| host.parse().ok())
            .unwrap_or(LoopbackHost::V4);
        Some(
            host.with_port(
                after("--port")
                    .and_then(|port| port.parse().ok())
                    .unwrap_or(DEFAULT_PORT),
            ),
        )
    }

    pub fn stop(self) -> Vec<Step> {
        match self {
            Self::Systemd => vec![systemctl(
                "disable --now omp-acp.socket omp-acp.service",
                Expect::Anything,
            )],
            // `bootout` returns while the daemon is still stopping, and until it has gone `bootstrap` fails.
            Self::Launchd => vec![
                launchctl(&["bootout", &target()], Expect::Anything),
                launchctl(&["print", &target()], Expect::Failure),
            ],
        }
    }

    /// After the files are gone.
    pub fn forget(self) -> Vec<Step> {
        (self == Self::Systemd)
            .then(|| systemctl("daemon-reload", Expect::Anything))
            .into_iter()
            .collect()
    }

    pub fn how_to_inspect(self) -> &'static str {
        match self {
            Self::Systemd => "systemctl --user status omp-acp",
            Self::Launchd => "tail ~/Library/Application\\ Support/omp-acp/daemon.log",
        }
    }
}

fn systemctl(arguments: &str, expect: Expect) -> Step {
    Step {
        words: ["systemctl", "--user"]
            .into_iter()
            .chain(arguments.split(' '))
            .map(str::to_owned)
            .collect(),
        expect,
    }
}

fn launchctl(arguments: &[&str], expect: Expect) -> Step {
    Step {
        words: ["launchctl"]
            .iter()
            .chain(arguments)
            .map(|word| (*word).to_owned())
            .collect(),
        expect,
    }
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn target() -> String {
    domain() + "/omp-acp"
}

/// Line by line, so that nothing that was put in is looked at again.
fn fill(template: &str, changes: &[(&str, String)]) -> String {
    let fill = |line: &str| {
        changes
            .iter()
            .find(|(sample, _)| line.contains(sample))
            .map(|(sample, text)| line.replacen(sample, text, 1))
    };
    template
        .lines()
        .map(|line| fill(line).unwrap_or_else(|| line.to_owned()) + "\n")
        .collect()
}

fn systemd(service: &Service) -> Result<Vec<String>, String> {
    if let Some(executable) = service
        .command
        .first()
        .filter(|executable| executable.contains(['"', '\'', '\\']))
    {
        return Err(format!(
            "systemd starts no program whose path has a quote or a backslash: move {executable}"
        ));
    }
    let quote = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%")
        )
    };
    // The colon turns off the expansion of `$`.
    let words = service
        .command
        .iter()
        .enumerate()
        .map(|(index, word)| quote(&format!("{}{word}", if index == 0 { ":" } else { "" })));
    let variables = service
        .variables
        .iter()
        .map(|(name, value)| format!("\nEnvironment={}", quote(&format!("{name}={value}"))));
    let changes = [
        ("/usr/local/bin/omp-acp serve", words.collect::<Vec<_>>().join(" ")),
        (
            "OMP_ACP_SERVER=1",
            format!("OMP_ACP_SERVER=1{}", variables.collect::<String>()),
        ),
        ("127.0.0.1:8282", service.address.to_string()),
    ];
    Ok(vec![fill(SERVICE, &changes), fill(SOCKET, &changes)])
}

fn launchd(service: &Service) -> String {
    let string = |text: &str| format!("<string>{}</string>", crate::util::escape_markup(text));
    let variables = service
        .variables
        .iter()
        .map(|(name, value)| format!("\n    <key>{name}</key>{}", string(value)));
    let words: Vec<String> = service.command.iter().map(|word| string(word)).collect();
    let changes = [
        (
            "<string>/usr/local/bin/omp-acp</string><string>serve</string>",
            words.join("\n    "),
        ),
        (
            "<string>1</string>",
            format!("<string>1</string>{}", variables.collect::<String>()),
        ),
        ("<string>127.0.0.1</string>", string(&service.address.ip().to_string())),
        ("<string>8282</string>", string(&service.address.port().to_string())),
        ("<string>/dev/null</string>", string(&service.log)),
    ];
    fill(PLIST, &changes)
}
