//! A day's work in the mode `auto`: the first token of a new daemon, short turns, tool calls and a reopened thread.

use std::time::Duration;

use omp_acp_tests::{Reply, Value, World, json, last_result};

use crate::client::Client;
use crate::figures::{Samples, row};
use crate::pair::{Pair, Side};
use crate::{AUTO, ROUNDS, peer, settle, warm};

const IN_A_ROW: u32 = 20;
const PAUSE: Duration = Duration::from_millis(250);
/// These take seconds each.
const FEW_ROUNDS: usize = 3;
const LARGE: &str = "large.txt";

pub fn cold(world: &World) {
    let first_token = |command, world: &World| {
        let mut client = Client::spawn(command, &world.project);
        let thread = client.new_thread();
        client.first_token(&thread) - client.spawned
    };
    let mut ever = Samples::default();
    let mut without_spare = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..FEW_ROUNDS {
        let fresh = World::fresh();
        // OMP's own first start in a home is paid by neither side.
        first_token(peer(&fresh), &fresh);
        let daemon = fresh.daemon(&AUTO);
        std::thread::sleep(Duration::from_secs(5));
        ever.time(first_token(daemon.shim(), &fresh));
        drop(daemon);
        without_spare.time(first_token(fresh.daemon(&AUTO).shim(), &fresh));
        theirs.time(first_token(peer(world), world));
    }
    row("First token ever, 5 s after the daemon starts", "ms", &ever, &theirs);
    row("First token of a daemon with no spare", "ms", &without_spare, &theirs);
}

/// A turn of `omp acp` has a sleep in it unless another has just had one, so single turns have no useful median.
pub fn short_turns(world: &World) {
    let daemon = warm(world, "auto");
    for (name, alternates) in [
        ("A short turn", false),
        ("Short turns in two threads, alternating", true),
    ] {
        let mut pair = Pair::open(world, daemon.shim(), &world.project);
        let mut others: [Option<Value>; 2] = Default::default();
        let mut turn = |side: &mut Side, run: usize| {
            if alternates {
                let other = others[run % 2].get_or_insert_with(|| side.client.new_thread());
                std::mem::swap(&mut side.thread, other);
            }
            side.timed_turn("hello")
        };
        pair.compare(&format!("{name}, after a pause"), 3 * ROUNDS, |side, run| {
            std::thread::sleep(PAUSE);
            turn(side, run)
        });
        pair.compare(&format!("{name}, 20 in a row"), ROUNDS, |side, run| {
            let total: Duration = (0..IN_A_ROW).map(|_| turn(side, run)).sum();
            total / IN_A_ROW
        });
    }
}

pub fn calls(world: &World) {
    type Script = fn(usize) -> Vec<Reply>;
    let daemon = warm(world, "auto");
    let cases: [(&str, Script); 3] = [
        ("20 edits of a 0.9 MB file", edits),
        ("50 writes", writes),
        ("50 commands", commands),
    ];
    let lines: Vec<String> = (0..30_000)
        .map(|line| format!("This is the line {line:012}\n"))
        .collect();
    for (name, script) in cases {
        let mut pair = Pair::open(world, daemon.shim(), &world.project);
        pair.compare(name, ROUNDS, |side, run| {
            world.write(LARGE, &lines.concat());
            side.timed_calls(world, script(run))
        });
    }
}

/// Each edit names the version of the file that the last result has.
fn edits(_: usize) -> Vec<Reply> {
    let edit = |number: usize| {
        Reply::from(move |request| {
            let result = last_result(request);
            let header = result.lines().find(|line| line.starts_with('[') && line.contains('#'));
            let input = format!("{}\nPUT 2.=2:\n+Edit {number}\n", header.expect("a file's version"));
            Reply::call("edit", json!({"input": input}))
        })
    };
    let read = Reply::call("read", json!({"path": format!("{LARGE}:1-5")}));
    std::iter::once(read).chain((0..20).map(edit)).collect()
}

fn writes(round: usize) -> Vec<Reply> {
    let write = |number| json!({"path": format!("written/{round}/{number}.txt"), "content": "A line\n".repeat(50)});
    (0..50).map(|number| Reply::call("write", write(number))).collect()
}

fn commands(round: usize) -> Vec<Reply> {
    let command = |number| json!({"command": format!("echo {round} {number} >> log.txt")});
    (0..50).map(|number| Reply::call("bash", command(number))).collect()
}

pub fn reopen(world: &World) {
    let daemon = warm(world, "auto");
    let answer_in_old_thread = |editor: &dyn Fn() -> std::process::Command, pause: &dyn Fn()| {
        let mut first = Client::spawn(editor(), &world.project);
        let thread = first.new_thread();
        first.first_token(&thread);
        drop(first);
        pause();
        let mut client = Client::spawn(editor(), &world.project);
        let params = json!({"sessionId": thread, "cwd": world.project, "mcpServers": []});
        client.call("session/load", &params, |_| ());
        client.first_token(&thread) - client.spawned
    };
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..ROUNDS {
        ours.time(answer_in_old_thread(&|| daemon.shim(), &|| settle(&daemon)));
        settle(&daemon);
        theirs.time(answer_in_old_thread(&|| peer(world), &|| ()));
    }
    row("Reopen a thread and answer", "ms", &ours, &theirs);
}
