//! The variables that a runtime starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// Meant for the daemon alone.
const OURS: [&str; 4] = ["OMP_ACP_", "LISTEN_", "NOTIFY_SOCKET", "WATCHDOG_"];

/// These differ for each window or shell, and change nothing that an agent does.
const PER_WINDOW: [&str; 29] = [
    "_",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "COLUMNS",
    "LINES",
    "WINDOWID",
    "TMUX_PANE",
    "STY",
    "WINDOW",
    "GPG_TTY",
    "SSH_TTY",
    "TTY",
    "TERM_SESSION_ID",
    "ITERM_SESSION_ID",
    "KITTY_WINDOW_ID",
    "KITTY_PID",
    "WEZTERM_PANE",
    "ALACRITTY_WINDOW_ID",
    "ZELLIJ_PANE_ID",
    "GNOME_TERMINAL_SCREEN",
    "DESKTOP_STARTUP_ID",
    "XDG_ACTIVATION_TOKEN",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "SYSTEMD_EXEC_PID",
    "GIO_LAUNCHED_DESKTOP_FILE_PID",
    "STARSHIP_SESSION_KEY",
    "ATUIN_SESSION",
];

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// These variables, over the ones that are already there.
    pub fn with(mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let is_ours = |name: &OsStr| {
            OURS.iter()
                .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        self.0.extend(variables.into_iter().filter(|(name, _)| !is_ours(name)));
        self
    }

    /// These variables, where there is no value yet.
    pub fn or(self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let missing = variables.into_iter().filter(|(name, _)| self.get(name).is_none());
        let missing: Vec<_> = missing.map(|(name, value)| (name.into(), value.into())).collect();
        self.with(missing)
    }

    /// An editor's variables over the daemon's. What only the daemon's `PATH` has, such as `bun`, is still found, last.
    pub fn with_editors(&self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let merged = self.clone().with(variables);
        let editors_folders = merged.search_path();
        let mut folders = editors_folders.clone();
        for folder in self.search_path() {
            if folder.is_absolute() && !editors_folders.contains(&folder) {
                folders.push(folder);
            }
        }
        match std::env::join_paths(folders) {
            Ok(path) if !path.is_empty() => merged.with([("PATH".into(), path)]),
            _ => merged,
        }
    }

    /// Whether `ssh HOST COMMAND` has started its process. An editor that runs in a login there has a terminal.
    pub fn is_of_ssh_command(&self) -> bool {
        let has_any = |names: &[&str]| names.iter().any(|name| self.get(name).is_some());
        has_any(&["SSH_CONNECTION", "SSH_CLIENT"]) && !has_any(&["SSH_TTY", "TMUX", "STY"])
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        match self.get("PATH") {
            Some(path) => std::env::split_paths(path).collect(),
            None => Vec::new(),
        }
    }

    /// A variable's value, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
            .filter(|value| !value.is_empty())
    }

    /// Whether the variable is there, also if it is empty.
    pub fn is_set(&self, name: &str) -> bool {
        self.0.contains_key(OsStr::new(name))
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    pub fn home(&self) -> PathBuf {
        self.path("HOME").unwrap_or_else(|| "/".into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    /// Whether a runtime that was started in one may serve an editor that has the other.
    pub fn is_like(&self, other: &Self) -> bool {
        self.without_per_window().eq(other.without_per_window())
    }

    fn without_per_window(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        let is_per_window = |name: &OsStr| PER_WINDOW.iter().any(|listed| name == *listed);
        self.iter().filter(move |(name, _)| !is_per_window(name))
    }
}
