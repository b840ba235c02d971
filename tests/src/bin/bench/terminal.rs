//! The terminal's commands, and review and undo. Each is beside the command that a user would run without us.

use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};

use omp_acp_tests::{Daemon, Gate, Reply, World, assert_has, counting_to, json};

use crate::checkpoints::repository;
use crate::figures::{self, Samples, alone, row};
use crate::pair::Side;
use crate::{ROUNDS, settle, stored, warm};

pub fn measure(world: &World) {
    let daemon = warm(world, "auto");
    figures::heading("`omp -p`");
    ask(world, &daemon);
    figures::heading("git");
    review(world, &daemon);
    rewritten_file(world, &daemon);
    figures::heading("No peer");
    without_peer(world, &daemon);
}

/// The time of a command that must print `expected`.
fn run(command: &mut Command, expected: &str) -> Duration {
    let start = Instant::now();
    let output = command.output().unwrap();
    let time = start.elapsed();
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    assert!(output.status.success(), "{printed}");
    assert_has!(printed, expected);
    time
}

fn ask(world: &World, daemon: &Daemon) {
    let input = world.root.join("input");
    for (name, piped) in [
        ("`ask`, with a warm daemon", String::new()),
        ("`ask` with 1 MB piped in", counting_to(160_000)),
    ] {
        world.write(&input, &piped);
        let mut ours = Samples::default();
        let mut theirs = Samples::default();
        for _ in 0..ROUNDS {
            let mut command = daemon.command(&["ask", "hello"]);
            ours.time(run(command.stdin(File::open(&input).unwrap()), "ok"));
            settle(daemon);
            let mut command = world.command("omp");
            command.args(["-p", "hello"]);
            theirs.time(run(command.stdin(File::open(&input).unwrap()), "ok"));
        }
        row(name, "ms", &ours, &theirs);
    }
}

/// A file in which nearly every line has moved.
fn rewritten_file(world: &World, daemon: &Daemon) {
    let project = repository(world, 1);
    let mut side = Side::open(daemon.shim(), &project);
    for (size, lines) in [("1.2 MB", 100_000), ("4.8 MB", 400_000)] {
        let text = |step: usize| -> String {
            (0..lines)
                .map(|line| format!("{:011}\n", line * step % lines))
                .collect::<Vec<_>>()
                .concat()
        };
        let [old, new] =
            [("old", 1), ("new", 7919)].map(|(name, step)| world.write(world.root.join(name), &text(step)));
        world.write(project.join("large.txt"), &text(1));
        let command = format!("cat {} > large.txt", new.display());
        side.timed_calls(world, vec![Reply::call("bash", json!({"command": command}))]);
        let (mut ours, mut theirs) = (Samples::default(), Samples::default());
        for _ in 0..3 {
            ours.time(run(
                world.omp_acp(&["diff", "--stat"]).current_dir(&project),
                "large.txt",
            ));
            let line = format!("git diff --stat --no-index {} {}; true", old.display(), new.display());
            theirs.time(run(world.command("sh").args(["-c", &line]), "1 file changed"));
        }
        let name = format!("`omp-acp diff --stat` of a rewritten file of {size}, beside git's");
        row(&name, "ms", &ours, &theirs);
    }
}

fn review(world: &World, daemon: &Daemon) {
    let project = repository(world, 5_000);
    let git = |arguments: &[&str], expected: &str| {
        let mut command = world.command("git");
        run(command.args(arguments).current_dir(&project), expected)
    };
    let mut side = Side::open(daemon.shim(), &project);
    settle(daemon);
    for (size, files) in [("1 file", "0/0/0.txt"), ("1,000 files", "0/?/*.txt")] {
        let mut times: [Samples; 5] = Default::default();
        let [diff, git_diff, shown, undo, checkout] = &mut times;
        for round in 0..ROUNDS {
            let line = format!("Added in round {round}");
            let command = format!("for file in {files}; do echo {line} >> $file; done");
            side.timed_calls(world, vec![Reply::call("bash", json!({"command": command}))]);
            diff.time(run(world.omp_acp(&["diff"]).current_dir(&project), &line));
            git_diff.time(git(&["diff"], &line));
            shown.time(side.timed_turn("/diff"));
            undo.time(side.timed_turn("/undo --yes"));
            let changed = || world.read(project.join("0/0/0.txt")).unwrap().contains(&line);
            assert!(!changed());
            side.timed_turn("/redo");
            assert!(changed());
            checkout.time(git(&["checkout", "."], "Updated"));
        }
        row(
            &format!("`omp-acp diff` of {size}, beside `git diff`"),
            "ms",
            diff,
            git_diff,
        );
        row(&format!("`/diff` of {size}, beside `git diff`"), "ms", shown, git_diff);
        row(
            &format!("`/undo` of {size}, beside `git checkout`"),
            "ms",
            undo,
            checkout,
        );
    }
}

/// Of a turn that is running.
fn cancel(world: &World, daemon: &Daemon) -> Samples {
    let editor = daemon.editor();
    let mut times = Samples::default();
    for _ in 0..ROUNDS {
        let gate = Gate::default();
        world.model.on("endless", [Reply::text("begun").wait(&gate)]);
        let thread = editor.new_thread();
        let turn = editor.start(&thread, "endless");
        editor.sees_text(&thread, "begun");
        times.time(run(&mut daemon.command(&["cancel", &thread]), ""));
        assert_eq!(turn.wait().stop_reason(), "cancelled");
        gate.open();
    }
    times
}

fn without_peer(world: &World, daemon: &Daemon) {
    let time = |name: &str, arguments: &[&str], expected: &str| {
        let mut times = Samples::default();
        for _ in 0..ROUNDS {
            times.time(run(&mut daemon.command(arguments), expected));
        }
        alone(name, "ms", &times);
    };
    stored::thread(world, "brief", 2);
    stored::thread(world, "long", 5_000);
    time("`status`", &["status"], "runtime");
    time("`threads`", &["threads"], "brief");
    alone("`cancel`", "ms", &cancel(world, daemon));
    time("`attach`", &["attach", "brief"], "word word");
    time("`attach` to 5,000 messages", &["attach", "long"], "word word");
    time("`doctor`", &["doctor"], "ok");
    for number in 0..10_000 {
        stored::thread(world, &format!("short-{number}"), 2);
    }
    time("`threads` of 10,000", &["threads"], "short-9999");
    time("`attach` among 10,000", &["attach", "brief"], "word word");
}
