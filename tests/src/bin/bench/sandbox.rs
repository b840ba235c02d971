//! What the mode `sandbox` costs: a start, a copy, one command and a build.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use omp_acp_tests::{World, repository};

use crate::checkpoints::{self, Thread};
use crate::client::Client;
use crate::figures::{self, Samples, row};
use crate::starts::{self, Project};
use crate::{settle, warm};

const ROUNDS: usize = 11;
/// The commands of one turn. With many, the noise of a turn counts for less.
const COMMANDS: u32 = 30;
const SOURCES: usize = 40;

pub fn measure(world: &World) {
    let project = checkpoints::repository(world, 5_000);
    let sandbox = world.daemon(&["--authority", "sandbox", "--mode", "sandbox"]);
    let auto = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let mut inside = Thread::open(world, &sandbox, &project);
    let mut outside = Thread::open(world, &auto, &project);

    // OMP's own shell would run a plain `true` with no process, which no other sandbox is compared with.
    let commands: Vec<String> = (0..COMMANDS).map(|number| format!("/bin/true {number}")).collect();
    inside.run(&commands);
    outside.run(&commands);
    let mut added = Samples::default();
    for _ in 0..ROUNDS {
        let bare = outside.run(&commands);
        let more = inside.run(&commands).as_secs_f64() - bare.as_secs_f64();
        added.add(more * 1000.0 / f64::from(COMMANDS));
    }
    figures::heading("The other sandbox");
    row(
        "Added to one command, beside `codex sandbox`",
        "ms",
        &added,
        &added_by_codex(world, &project),
    );
    row(
        "Added to one command, beside `srt`",
        "ms",
        &added,
        &added_by_srt(world, &project),
    );

    write_sources(world, &project);
    // The first build is not timed, since the sources have just come in.
    let build = ["make -B -j2 -C program".to_owned()];
    inside.run(&build);
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..ROUNDS {
        ours.time(inside.run(&build));
        theirs.time(outside.run(&build));
    }
    figures::heading("The same in `auto`");
    row(&format!("A build of {SOURCES} C files"), "ms", &ours, &theirs);
}

pub fn first_token(world: &World) {
    figures::heading("`omp acp`");
    starts::in_recent_project(world, "sandbox");
    let daemon = warm(world, "sandbox");
    starts::in_new_projects(world, "sandbox", Project::Plain, || daemon.shim());
}

/// What a project's size adds to the first token of a thread that has no spare.
pub fn copy(world: &World) {
    let daemon = warm(world, "sandbox");
    figures::heading("`git worktree add`");
    for (files, rounds) in [(5_000, 5), (100_000, 3)] {
        let mut projects = [checkpoints::repository(world, 1), checkpoints::repository(world, files)];
        let mut ours = Samples::default();
        let mut theirs = Samples::default();
        for round in 0..rounds {
            let mut times = Vec::new();
            for project in &mut projects {
                // No spare waits in a project that has just got its name.
                let renamed = project.with_extension(format!("{files}-{round}"));
                std::fs::rename(&*project, &renamed).unwrap();
                *project = renamed;
                let mut client = Client::spawn(daemon.shim(), project);
                let thread = client.new_thread();
                times.push(client.first_token(&thread) - client.spawned);
                drop(client);
                std::thread::sleep(Duration::from_secs(2));
                settle(&daemon);
            }
            ours.time(times[1].saturating_sub(times[0]));
            let start = Instant::now();
            let worktree = world.home.join(format!("worktree-{files}-{round}"));
            let mut git = world.command("git");
            output_of(
                git.args(["worktree", "add", "--detach"])
                    .arg(worktree)
                    .current_dir(&projects[1]),
            );
            theirs.time(start.elapsed());
        }
        row(&format!("A thread's copy of {files} files"), "ms", &ours, &theirs);
    }
}

fn added_by_codex(world: &World, project: &Path) -> Samples {
    // Its npm launcher would add the start of Node.
    let packages = repository().join("tests/tools/peers/node_modules/@openai");
    let found = output_of(
        world
            .command("find")
            .arg(packages)
            .args(["-name", "codex", "-type", "f"]),
    );
    let codex = found.lines().next().expect("codex is installed");
    let time_of = |command: &mut Command| {
        let start = Instant::now();
        output_of(command.current_dir(project));
        start.elapsed()
    };
    let mut added = Samples::default();
    for _ in 0..ROUNDS {
        let bare = time_of(&mut world.command("/bin/true"));
        let wrapped = time_of(
            world
                .command(codex)
                .args(["sandbox", "-P", ":workspace", "--", "/bin/true"]),
        );
        added.time(wrapped.saturating_sub(bare));
    }
    added
}

fn added_by_srt(world: &World, project: &Path) -> Samples {
    let script = repository().join("tests/tools/peers/srt.mjs");
    let printed = output_of(
        world
            .command("node")
            .arg(script)
            .arg(ROUNDS.to_string())
            .current_dir(project),
    );
    let mut added = Samples::default();
    for line in printed.lines() {
        added.add(line.parse().unwrap());
    }
    added
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn write_sources(world: &World, project: &Path) {
    let folder = project.join("program");
    for file in 0..SOURCES {
        let mut source = "#include <stdio.h>\n#include <stdlib.h>\n".to_owned();
        for number in 0..30 {
            let body = format!("for (int i = 0; i < n; i++) printf(\"%d\", rand() % (i + {number} + 1));");
            writeln!(source, "void f{file}_{number}(int n) {{ {body} }}").unwrap();
        }
        world.write(folder.join(format!("{file}.c")), &source);
    }
    let rules = "CFLAGS = -O2\nall.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rcs $@ $^\n";
    world.write(folder.join("Makefile"), rules);
    world.write(folder.join(".gitignore"), "*.o\n*.a\n");
}
