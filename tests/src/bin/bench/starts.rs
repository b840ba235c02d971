//! From an editor's start to an open thread and its first token.

use std::process::Command;
use std::time::{Duration, Instant};

use omp_acp_tests::World;

use crate::client::Client;
use crate::figures::{Samples, row};
use crate::{ROUNDS, peer, settle, warm};

/// A daemon starts its next spare meanwhile.
const BETWEEN_PROJECTS: Duration = Duration::from_secs(4);

#[derive(Default)]
struct Times {
    open: Samples,
    token: Samples,
    further_open: Samples,
    further_token: Samples,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Project {
    Plain,
    TrustedWithCode,
}

impl Times {
    fn add_round(&mut self, world: &World, command: Command) {
        let mut client = Client::spawn(command, &world.project);
        let thread = client.new_thread();
        self.open.time(client.spawned.elapsed());
        self.token.time(client.first_token(&thread) - client.spawned);
        let again = Instant::now();
        let thread = client.new_thread();
        self.further_open.time(again.elapsed());
        self.further_token.time(client.first_token(&thread) - again);
    }
}

pub fn recent(world: &World) {
    for mode in ["read-only", "auto"] {
        in_recent_project(world, mode);
    }
}

pub fn in_recent_project(world: &World, mode: &str) {
    let daemon = warm(world, mode);
    let mut ours = Times::default();
    let mut theirs = Times::default();
    for _ in 0..ROUNDS {
        theirs.add_round(world, peer(world));
        ours.add_round(world, daemon.shim());
        settle(&daemon);
    }
    let rows = [
        ("Spawn to thread open", ours.open, theirs.open),
        ("Spawn to first token", ours.token, theirs.token),
        ("A further thread open", ours.further_open, theirs.further_open),
        (
            "A further thread's first token",
            ours.further_token,
            theirs.further_token,
        ),
    ];
    for (name, ours, theirs) in rows {
        row(&format!("{name}, {mode}"), "ms", &ours, &theirs);
    }
}

pub fn unseen(world: &World) {
    let daemon = warm(world, "auto");
    let stdio = || world.omp_acp(&["--mode", "auto"]);
    in_new_projects(world, "auto", Project::Plain, || daemon.shim());
    in_new_projects(world, "trusted with its own code", Project::TrustedWithCode, || {
        daemon.shim()
    });
    in_new_projects(world, "stdio", Project::Plain, stdio);
}

pub fn in_new_projects(world: &World, name: &str, kind: Project, editor: impl Fn() -> Command) {
    let first_token = |command: Command, folder: String| {
        let project = world
            .write(format!("more/{folder}/AGENTS.md"), "Be brief.")
            .with_file_name("");
        if kind == Project::TrustedWithCode {
            world.write(project.join(".omp/extensions/own.ts"), "export default () => {};");
            assert!(
                world
                    .omp_acp(&["trust"])
                    .arg(&project)
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
        let mut client = Client::spawn(command, &project);
        let thread = client.new_thread();
        client.first_token(&thread) - client.spawned
    };
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for round in 0..ROUNDS {
        ours.time(first_token(editor(), format!("{name} {round} ours")));
        if name != "stdio" {
            std::thread::sleep(BETWEEN_PROJECTS);
        }
        theirs.time(first_token(peer(world), format!("{name} {round} theirs")));
    }
    row(&format!("First token in a new project, {name}"), "ms", &ours, &theirs);
}
