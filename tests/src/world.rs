//! A throwaway home with a project in it, and OMP pointed at the scripted model.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use omp_acp_model::Model;
use serde_json::Value;

use crate::{Daemon, Editor, binary, repository};

pub struct World {
    pub model: Model,
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    /// OMP's agent directory.
    pub agent: PathBuf,
    _folder: tempfile::TempDir,
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// What has been proved of an executable is shared with the other tests, which saves each of them a trial.
    pub fn new() -> Self {
        let (world, proofs) = (Self::fresh(), binary("omp-acp").with_file_name("proofs"));
        fs::create_dir_all(&proofs).unwrap();
        world.link(world.state().join("proofs"), proofs);
        world
    }

    /// A home in which omp-acp has never run.
    pub fn fresh() -> Self {
        let folder = tempfile::Builder::new().prefix("omp-acp-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let home = root.join("home");
        let (project, agent) = (home.join("project"), home.join(".omp/agent"));
        let world = Self {
            model: Model::start(),
            root,
            home,
            project,
            agent,
            _folder: folder,
        };
        world.model.configure(&world.agent).unwrap();
        world.write("notes.txt", "one\ntwo\nthree\n");
        world
    }

    pub fn omp_bin() -> PathBuf {
        let folder = repository().join("deploy/omp/node_modules/.bin");
        assert!(folder.join("omp").exists(), "OMP is not installed: use tests/run");
        folder
    }

    /// `tests/release` puts another release ahead of the pinned ones.
    pub fn search_path() -> std::ffi::OsString {
        let release = std::env::var_os("OMP_ACP_TEST_RELEASE").map(PathBuf::from);
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let tools = repository().join("tests/tools/node_modules/.bin");
        let folders = release.into_iter().chain([Self::omp_bin(), tools]);
        std::env::join_paths(folders.chain(std::env::split_paths(&inherited))).unwrap()
    }

    /// Sealed: nothing of the real environment reaches it but `PATH`, and the switch of `tests/release --unpatched`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", Self::search_path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(std::env::var_os("OMP_ACP_TEST_PATCHES").map(|value| ("OMP_ACP_PATCHES", value)));
        command.current_dir(&self.project).stdin(Stdio::null());
        command
    }

    pub fn omp_acp(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary("omp-acp"));
        command.args(arguments);
        command
    }

    pub fn serve(&self, arguments: &[&str]) -> Command {
        let mut command = self.omp_acp(&["serve"]);
        command
            .args(arguments)
            .env("OMP_ACP_SERVER", "1")
            .env("OMP_ACP_SERVER_PORT", "0")
            .current_dir(&self.root);
        command
    }

    /// For [`Daemon::fill_disk`].
    pub fn serve_on_a_disk_that_can_fill(&self, arguments: &[&str]) -> Command {
        let mut command = self.command("sh");
        command
            .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
            .arg(binary("omp-acp"))
            .arg("serve")
            .args(arguments);
        command
            .env("OMP_ACP_SERVER", "1")
            .env("OMP_ACP_SERVER_PORT", "0")
            .current_dir(&self.root);
        command
    }

    pub fn daemon(&self, arguments: &[&str]) -> Daemon<'_> {
        Daemon::start(self, &mut self.serve(arguments))
    }

    /// A daemon whose OMP starts through this script.
    pub fn daemon_through(&self, script: &str, arguments: &[&str]) -> Daemon<'_> {
        Daemon::start(
            self,
            self.serve(arguments)
                .env("OMP_ACP_RUNTIME_COMMAND", self.script("launcher", script)),
        )
    }

    pub fn daemon_tampered(&self, javascript: &str, arguments: &[&str]) -> Daemon<'_> {
        Daemon::start(
            self,
            self.serve(arguments)
                .env("OMP_ACP_RUNTIME_COMMAND", self.tampered_omp(javascript)),
        )
    }

    /// An OMP that has had this JavaScript run in it first.
    pub fn tampered_omp(&self, javascript: &str) -> PathBuf {
        let omp = Value::from(Self::omp_bin().join("omp").canonicalize().unwrap().to_str());
        let script =
            format!("#!/usr/bin/env bun\n{javascript}\nawait (await import({omp})).runCli(process.argv.slice(2));\n");
        self.script("tampered", &script)
    }

    pub fn trust(&self) {
        assert!(self.omp_acp(&["trust"]).output().unwrap().status.success());
    }

    pub fn stdio(&self, arguments: &[&str], capabilities: Value) -> Editor {
        Editor::spawn(&mut self.omp_acp(arguments), &self.project).initialized(capabilities)
    }

    /// One turn in OMP's own command line.
    pub fn terminal_turn(&self, arguments: &[&str]) -> Output {
        let output = self.command("omp").arg("-p").args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output
    }

    /// A relative path is in the project.
    pub fn write(&self, path: impl AsRef<Path>, content: &str) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.project.join(path)).ok()
    }

    pub fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, &path).unwrap();
        path
    }

    pub fn script(&self, name: &str, content: &str) -> PathBuf {
        // Through a child: a file that this process has open for writing may be busy when it is run.
        let (source, path) = (
            self.write(self.root.join("bin/source"), content),
            self.root.join("bin").join(name),
        );
        assert!(Command::new("cp").arg(source).arg(&path).status().unwrap().success());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Adds lines to the user's OMP settings.
    pub fn settings(&self, yaml: &str) {
        let file = self.agent.join("config.yml");
        self.write(&file, &format!("{}{yaml}\n", self.read(&file).unwrap()));
    }

    /// For a test whose edits name lines by their numbers.
    pub fn with_hashline() -> Self {
        let world = Self::new();
        world.settings("edit: {mode: hashline}");
        world
    }

    pub fn edit_models(&self, from: &str, to: &str) {
        let file = self.agent.join("models.yml");
        let text = self.read(&file).unwrap();
        assert!(text.contains(from));
        self.write(&file, &text.replace(from, to));
    }

    /// One of the user's own extensions, from the body of its function of `pi`.
    pub fn extension(&self, body: &str) {
        self.write(
            self.agent.join("extensions/own.ts"),
            &format!("export default function (pi) {{\n{body}\n}}\n"),
        );
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(if cfg!(target_os = "macos") {
            "Library/Application Support/omp-acp"
        } else {
            ".local/state/omp-acp"
        })
    }

    pub fn session_file(&self, thread: &str) -> Option<PathBuf> {
        let folders = fs::read_dir(self.agent.join("sessions")).ok()?.flatten();
        let mut files = folders
            .filter_map(|folder| fs::read_dir(folder.path()).ok())
            .flatten()
            .flatten();
        files
            .find(|file| {
                file.file_name()
                    .to_string_lossy()
                    .ends_with(&format!("_{thread}.jsonl"))
            })
            .map(|file| file.path())
    }

    /// Everything that the model has been sent.
    pub fn model_saw(&self) -> String {
        Value::from(self.model.requests()).to_string()
    }

    pub fn last_request(&self) -> Value {
        self.model.requests().pop().expect("the model was called")
    }
}
