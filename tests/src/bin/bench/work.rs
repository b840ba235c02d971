//! A day's work in the mode `auto`: the first token of a new daemon, short turns, tool calls and a reopened thread.

use std::time::{Duration, Instant};

use omp_acp_tests::{Reply, Value, World, assert_lacks, json, last_result};

use crate::client::Client;
use crate::figures::{Samples, row};
use crate::{AUTO, ROUNDS, peer, settle, warm};

const SHORT_TURNS: usize = 60;
/// These take seconds each.
const FEW_ROUNDS: usize = 3;
const CALL_ROUNDS: usize = 5;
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

pub fn short_turns(world: &World) {
    let daemon = warm(world, "auto");
    for (name, threads) in [("A short turn", 1), ("Short turns in two threads, alternating", 2)] {
        let mut sides = [daemon.shim(), peer(world)].map(|command| {
            let mut client = Client::spawn(command, &world.project);
            let threads: Vec<Value> = (0..threads).map(|_| client.new_thread()).collect();
            for thread in &threads {
                client.first_token(thread);
            }
            (client, threads, Samples::default())
        });
        settle(&daemon);
        for turn in 0..SHORT_TURNS {
            for (client, threads, times) in &mut sides {
                let start = Instant::now();
                client.first_token(&threads[turn % threads.len()]);
                times.time(start.elapsed());
            }
            world.model.take_requests();
        }
        row(name, "ms", &sides[0].2, &sides[1].2);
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
    for (name, script) in cases {
        let mut sides = [daemon.shim(), peer(world)].map(|command| {
            let mut client = Client::spawn(command, &world.project);
            let thread = client.new_thread();
            client.first_token(&thread);
            (client, Samples::default(), thread)
        });
        settle(&daemon);
        for round in 0..CALL_ROUNDS {
            for (side, (client, times, thread)) in sides.iter_mut().enumerate() {
                let lines: Vec<String> = (0..30_000)
                    .map(|line| format!("This is the line {line:012}\n"))
                    .collect();
                world.write(LARGE, &lines.concat());
                world.model.on("calls", script(round * 2 + side));
                let start = Instant::now();
                client.prompt(thread, "calls", |_| ());
                times.time(start.elapsed());
                let last = world.model.take_requests().pop().expect("a request");
                assert_lacks!(last_result(&last).to_lowercase(), "error");
            }
        }
        row(name, "ms", &sides[0].1, &sides[1].1);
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
