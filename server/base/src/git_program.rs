//! Runs the user's own `git` so that it starts no other program and reaches no host, whoever wrote the repository.
//!
//! It is for plumbing commands. One that shows a diff must also be given `--no-ext-diff` and `--no-textconv`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use omp_acp_policy::repository::settings::Setting;

use crate::disk::Disk;

const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.alternateRefsCommand=",
    "core.attributesFile=/dev/null",
    "core.commitGraph=false",
    "core.untrackedCache=false",
    "protocol.allow=never",
    "submodule.recurse=false",
    "log.showSignature=false",
    "gc.auto=0",
    "maintenance.auto=false",
];
const VARIABLES: &[(&str, &str)] = &[
    ("GIT_ALLOW_PROTOCOL", ""),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("LC_ALL", "C"),
    ("PATH", "/dev/null"),
];
/// They say where the user's own settings are.
pub const SETTINGS_VARIABLES: &[&str] = &[
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
];
pub const COMPLAINT_BYTES: u64 = 4096;

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    scratch: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

/// A setting, and where git found it.
pub struct ScopedSetting {
    pub setting: Setting,
    pub file: PathBuf,
    /// The user or the system set it. The others are the repository's, and may be a stranger's.
    pub is_users: bool,
}

pub struct GitCommand {
    command: Command,
    scratch: PathBuf,
    name: String,
}

impl Git {
    /// The first on the `PATH` that is not in `untrusted`. It runs in `scratch`, a folder of our own.
    pub fn find(environment: &Environment, untrusted: &[PathBuf], scratch: &Path, disk: Disk) -> Option<Self> {
        let is_untrusted = |path: &Path| untrusted.iter().any(|folder| path.starts_with(folder));
        for folder in std::env::split_paths(environment.get("PATH")?) {
            if !folder.is_absolute() || is_untrusted(&folder) || is_untrusted(&disk.resolve(&folder)) {
                continue;
            }
            let program = folder.join("git");
            let is_executable = disk.facts(&program).is_some_and(|facts| facts.is_executable);
            if is_executable && !is_untrusted(&disk.resolve(&program)) {
                return Some(Self {
                    program,
                    scratch: scratch.to_owned(),
                    variables: Vec::new(),
                });
            }
        }
        None
    }

    pub fn with(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((variable.into(), value.as_ref().to_owned()));
        self
    }

    /// For a git directory that we did not write: the filters and hooks that its settings name are turned off.
    pub fn turning_off_programs(&self, git_directory: &Path, settings: &[ScopedSetting]) -> io::Result<Self> {
        let git = self.clone().with("GIT_DIR", git_directory);
        Ok(git.overriding(&programs_off(settings)?))
    }

    /// They win over every file of settings, also in a submodule. A second call replaces them.
    pub fn overriding(mut self, settings: &[Setting]) -> Self {
        // Unlike `-c`, these take a name with `=` in it.
        self = self.with("GIT_CONFIG_COUNT", settings.len().to_string());
        for (number, setting) in settings.iter().enumerate() {
            self = self.with(&format!("GIT_CONFIG_KEY_{number}"), &setting.key);
            self = self.with(&format!("GIT_CONFIG_VALUE_{number}"), &setting.value);
        }
        self
    }

    /// The binary that git starts for a submodule. What is on the `PATH` may be a wrapper, which a jail would stop.
    pub fn unwrapped(mut self, disk: Disk) -> io::Result<Self> {
        let folder = self.run(&["--exec-path"]).output(disk)?;
        let folder = Path::new(OsStr::from_bytes(folder.trim_ascii_end()));
        self.program = disk
            .canonical(&folder.join("git"))
            .unwrap_or_else(|| disk.resolve(&self.program));
        Ok(self.with("GIT_EXEC_PATH", folder))
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// All that the user's git goes by in this repository. A later one wins.
    pub fn settings(
        &self,
        git_directory: &Path,
        environment: &Environment,
        disk: Disk,
    ) -> io::Result<Vec<ScopedSetting>> {
        let mut run = self.run(LIST_SETTINGS).with("GIT_DIR", git_directory);
        for name in SETTINGS_VARIABLES {
            match environment.get(name) {
                Some(value) => run.command.env(name, value),
                None => run.command.env_remove(name),
            };
        }
        Ok(parse_settings(&run.output(disk)?))
    }

    pub fn run(&self, arguments: &[&str]) -> GitCommand {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(VARIABLES.iter().copied());
        command
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        command.env("GIT_ALLOC_LIMIT", limits::GIT_OBJECT_BYTES.to_string());
        // Git must never look for a repository by itself.
        command.env("GIT_DIR", "/dev/null").envs(self.variables.iter().cloned());
        command
            .current_dir(&self.scratch)
            .stdin(Stdio::null())
            .arg("--no-pager");
        for setting in SETTINGS {
            command.args(["-c", setting]);
        }
        command.args(arguments);
        GitCommand {
            command,
            scratch: self.scratch.clone(),
            name: arguments.first().copied().unwrap_or_default().to_owned(),
        }
    }
}

/// What turns off the filters and hooks that these settings name.
pub fn programs_off(settings: &[ScopedSetting]) -> io::Result<Vec<Setting>> {
    let mut overrides = Vec::new();
    for found in settings {
        let (section, Some(name), _) = found.setting.parts() else {
            continue;
        };
        let switches: &[(&str, &str)] = match section {
            "filter" => &[("clean", ""), ("smudge", ""), ("process", ""), ("required", "false")],
            "hook" => &[("event", ""), ("enabled", "false")],
            _ => continue,
        };
        if name.contains(char::REPLACEMENT_CHARACTER) {
            return Err(io::Error::other("the name of a filter or a hook is not UTF-8"));
        }
        for (switch, value) in switches {
            overrides.push(Setting::new(&format!("{section}.{name}.{switch}"), value));
        }
    }
    Ok(overrides)
}

const LIST_SETTINGS: &[&str] = &["config", "--list", "-z", "--show-scope", "--show-origin"];

fn parse_settings(listing: &[u8]) -> Vec<ScopedSetting> {
    let listing = String::from_utf8_lossy(listing);
    let fields: Vec<&str> = listing.split('\0').collect();
    let mut all = Vec::new();
    for [scope, origin, setting] in fields.as_chunks().0 {
        if let Some(file) = origin.strip_prefix("file:") {
            all.push(ScopedSetting {
                setting: parse_setting(setting),
                file: file.into(),
                is_users: matches!(*scope, "system" | "global"),
            });
        }
    }
    all
}

fn parse_setting(field: &str) -> Setting {
    let (key, value) = field.split_once('\n').unwrap_or((field, "true"));
    Setting::new(key, value)
}

impl GitCommand {
    /// For a caller that starts it in its own way.
    pub fn into_command(self) -> Command {
        self.command
    }

    pub fn with(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(variable, value);
        self
    }

    pub fn input(self, bytes: impl AsRef<[u8]>) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(&self.scratch)?;
        file.write_all(bytes.as_ref())?;
        self.input_file(file)
    }

    pub fn input_file(mut self, mut file: File) -> io::Result<Self> {
        file.rewind()?;
        self.command.stdin(file);
        Ok(self)
    }

    pub fn output(self, disk: Disk) -> io::Result<Vec<u8>> {
        let mut file = self.output_file(disk)?;
        if file.metadata()?.len() > limits::GIT_LIST_BYTES {
            let cause = format!("git wrote more than {} bytes", limits::GIT_LIST_BYTES);
            return Err(io::Error::other(cause));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// If git fails, the error has its first line of complaint.
    pub fn output_file(mut self, _: Disk) -> io::Result<File> {
        let mut output = tempfile::tempfile_in(&self.scratch)?;
        let mut child = self
            .command
            .stdout(output.try_clone()?)
            .stderr(Stdio::piped())
            .spawn()?;
        let complaint = complaint_of(&mut child);
        if complaint.is_err() {
            child.kill()?;
        }
        if !child.wait()?.success() {
            let complaint = complaint.unwrap_or_else(|error| error.to_string());
            let first_line = complaint.lines().next().unwrap_or("it failed");
            return Err(io::Error::other(format!("git {}: {first_line}", self.name)));
        }
        output.rewind()?;
        Ok(output)
    }
}

/// Waits until the child closes its standard error, which it does by ending.
fn complaint_of(child: &mut Child) -> io::Result<String> {
    let mut pipe = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut start = Vec::new();
        let _ = pipe.by_ref().take(COMPLAINT_BYTES).read_to_end(&mut start);
        let _ = io::copy(&mut pipe, &mut io::sink());
        let _ = sender.send(String::from_utf8_lossy(&start).into_owned());
    })?;
    let waited = receiver.recv_timeout(limits::GIT_PLUMBING_TIME);
    waited.map_err(|_| io::Error::other("it took too long"))
}
