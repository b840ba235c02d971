//! The other features that `omp acp` has too, through the shim and on stdio, in the mode `auto`.

use std::process::Command;
use std::time::{Duration, Instant};

use omp_acp_tests::{Gate, Reply, World, counting_to, items, json};

use crate::checkpoints::repository;
use crate::pair::{Pair, Side};
use crate::{ROUNDS, UNASKED, stored, warm};

/// What makes the command of an editor's agent.
type Editor<'a> = &'a dyn Fn() -> Command;

const FEW_ROUNDS: usize = 5;
/// A quick provider's time to its first token.
const THINKING: Duration = Duration::from_millis(200);

pub fn through_shim(world: &World) {
    let daemon = warm(world, "auto");
    all(world, "shim", &|| daemon.shim());
}

pub fn on_stdio(world: &World) {
    all(world, "stdio", &|| world.omp_acp(&["--mode", "auto"]));
}

fn all(world: &World, interface: &str, editor: Editor) {
    controls(world, interface, editor);
    large_inputs(world, interface, editor);
    in_repository(world, interface, editor);
    long_threads(world, interface, editor);
    questions(world, interface, editor);
}

fn controls(world: &World, interface: &str, editor: Editor) {
    let mut pair = Pair::open(world, editor(), &world.project);
    pair.compare(&format!("Cancel an answer, {interface}"), ROUNDS, |side, _| {
        timed_cancel(world, side)
    });
    pair.compare(&format!("Cancel and answer again, {interface}"), ROUNDS, |side, _| {
        let cancel = timed_cancel(world, side);
        cancel + side.timed_turn("hello")
    });
    let name = format!("Change the model and answer, {interface}");
    pair.compare(&name, ROUNDS, |side, run| {
        let model = ["demo/plain", "demo/small"][run / 2 % 2];
        let params = json!({"sessionId": side.thread, "configId": "model", "value": model});
        let start = Instant::now();
        side.client.call("session/set_config_option", &params, |_| ());
        side.client.first_token(&side.thread) - start
    });
    pair.compare(&format!("Fork a thread and answer, {interface}"), ROUNDS, |side, _| {
        let params = json!({"sessionId": side.thread, "cwd": world.project, "mcpServers": []});
        let start = Instant::now();
        let copy = side.client.call("session/fork", &params, |_| ());
        side.client.first_token(&copy["sessionId"]) - start
    });
}

fn timed_cancel(world: &World, side: &mut Side) -> Duration {
    let gate = Gate::default();
    world.model.on("endless", [Reply::text("begun").wait(&gate)]);
    let time = side.client.cancel_at_first_text(&side.thread, "endless");
    gate.open();
    time
}

fn large_inputs(world: &World, interface: &str, editor: Editor) {
    let megabyte = counting_to(160_000).replace("00 ", "00\n");
    world.write("numbers.txt", &megabyte);
    let compare = |name: &str, work: &dyn Fn(&mut Side, usize) -> Duration| {
        let mut pair = Pair::open(world, editor(), &world.project);
        pair.compare(&format!("{name}, {interface}"), FEW_ROUNDS, work);
    };
    compare("A prompt of 0.3 MB", &|side, _| side.timed_turn(&megabyte[..300_000]));
    compare("30 reads in one message", &|side, run| {
        let mut reply = Reply::default();
        for number in 0..30 {
            let first = run * 100 + number * 3 + 1;
            reply = reply.and_call("read", json!({"path": format!("numbers.txt:{first}-{}", first + 2)}));
        }
        side.timed_calls(world, vec![reply])
    });
    compare("A write of 0.3 MB", &|side, run| {
        let write = json!({"path": format!("large-{run}.txt"), "content": megabyte[run..300_000]});
        side.timed_calls(world, vec![Reply::call("write", write)])
    });
    compare("A command that prints 20 MB", &|side, _| {
        side.timed_calls(world, vec![Reply::call("bash", json!({"command": "seq 2700000"}))])
    });
}

fn in_repository(world: &World, interface: &str, editor: Editor) {
    let project = repository(world, 5_000);
    let mut pair = Pair::open(world, editor(), &project);
    for (model, pause) in [("takes no time", Duration::ZERO), ("takes 0.2 s", THINKING)] {
        let name = format!("10 commands among 5,000 files, with a model that {model}, {interface}");
        pair.compare(&name, FEW_ROUNDS, |side, run| {
            let command = |number| {
                let line = json!({"command": format!("echo {run} {number} >> 0/0/0.txt")});
                Reply::default().then_the_time(pause).and_call("bash", line)
            };
            side.timed_calls(world, (0..10).map(command).collect())
        });
    }
}

fn long_threads(world: &World, interface: &str, editor: Editor) {
    let mut pair = Pair::open(world, editor(), &world.project);
    let name = format!("Load a thread of 2,000 messages and answer, {interface}");
    pair.compare(&name, FEW_ROUNDS, |side, run| {
        let id = format!("long-{run}");
        stored::thread(world, &id, 2_000);
        side.thread = id.into();
        let params = json!({"sessionId": side.thread, "cwd": world.project, "mcpServers": []});
        let start = Instant::now();
        side.client.call("session/load", &params, |_| ());
        side.client.first_token(&side.thread) - start
    });
    let name = format!("10 writes in that thread, {interface}");
    pair.compare(&name, FEW_ROUNDS, |side, run| {
        let write = |number| Reply::call("write", json!({"path": format!("{run}/{number}.txt"), "content": "x"}));
        side.timed_calls(world, (0..10).map(write).collect())
    });
    for number in 0..2_000 {
        stored::thread(world, &format!("short-{number}"), 2);
    }
    pair.compare(
        &format!("The first page of 2,000 threads, {interface}"),
        ROUNDS,
        |side, _| {
            let start = Instant::now();
            let page = side.client.call("session/list", &json!({"cwd": world.project}), |_| ());
            assert!(items(&page["sessions"]).len() >= 50);
            start.elapsed()
        },
    );
}

fn questions(world: &World, interface: &str, editor: Editor) {
    let file = world.agent.join("config.yml");
    let settings = world.read(&file).unwrap();
    world.write(file, &settings.replace(UNASKED, "tools: {approvalMode: always-ask}"));
    let mut pair = Pair::open(world, editor(), &world.project);
    let name = format!("20 commands that are each asked about, {interface}");
    pair.compare(&name, FEW_ROUNDS, |side, run| {
        let command = |number| Reply::call("bash", json!({"command": format!("echo {run} {number} >> log.txt")}));
        side.timed_calls_asking(world, (0..20).map(command).collect(), 20)
    });
}
