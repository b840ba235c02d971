//! The benchmark. `docs/performance.md` has its method.

mod checkpoints;
mod client;
mod features;
mod figures;
mod pair;
mod sandbox;
mod starts;
mod stored;
mod terminal;
mod work;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use omp_acp_tests::{Daemon, Reply, Signal, World, binary, eventually, items, json, signal};

use self::client::Client;
use self::figures::{Samples, alone, megabytes, row, tree_megabytes};

const ROUNDS: usize = 7;
const AUTO: [&str; 4] = ["--authority", "auto", "--mode", "auto"];
const UNASKED: &str = "tools: {approvalMode: yolo}";
type Measure = fn(&World);

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let measures: [(&str, Measure); 19] = [
        ("start", starts::recent),
        ("unseen", starts::unseen),
        ("cold", work::cold),
        ("short", work::short_turns),
        ("calls", work::calls),
        ("reopen", work::reopen),
        ("raise", raise),
        ("stream", stream),
        ("delay", delay),
        ("memory", memory),
        ("turns", turns),
        ("history", history),
        ("shim", features::through_shim),
        ("stdio", features::on_stdio),
        ("terminal", terminal::measure),
        ("checkpoints", checkpoints::measure),
        ("sandbox-start", sandbox::first_token),
        ("sandbox-copy", sandbox::copy),
        ("sandbox", sandbox::measure),
    ];
    // Those measures have other peers, and so tables of their own.
    let has_own_table = |name: &String| name == "terminal" || name == "checkpoints" || name.starts_with("sandbox");
    if wanted.is_empty() || !wanted.iter().all(has_own_table) {
        figures::heading("`omp acp`");
    }
    for (_, measure) in measures
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        let world = World::with_hashline();
        // OMP would take a long scripted answer for a model that is stuck.
        world.settings("model: {loopGuard: {enabled: false}}");
        // Unless this is spelled out, `omp acp` asks about each command.
        world.settings(UNASKED);
        Client::spawn(peer(&world), &world.project).new_thread();
        measure(&world);
    }
}

fn peer(world: &World) -> Command {
    let mut command = world.command("omp");
    command.arg("acp");
    command
}

/// Until the daemon has its spare and the machine is quiet again, so that neither side pays for the other.
fn settle(daemon: &Daemon) {
    eventually("a spare is ready", || {
        daemon
            .runtimes(&["spare"])
            .pop()
            .filter(|_| daemon.runtimes(&["starting"]).is_empty())
    });
    std::thread::sleep(Duration::from_millis(1500));
}

fn warm<'a>(world: &'a World, mode: &str) -> Daemon<'a> {
    let daemon = world.daemon(&["--authority", mode, "--mode", mode]);
    let mut first = Client::spawn(daemon.shim(), &world.project);
    let thread = first.new_thread();
    first.first_token(&thread);
    drop(first);
    settle(&daemon);
    daemon
}

/// The peer has no read-only mode, so its side is a start.
fn raise(world: &World) {
    let (daemon, mut times) = (warm(world, "ask"), <[Samples; 2]>::default());
    for _ in 0..ROUNDS {
        let mut client = Client::spawn(daemon.shim(), &world.project);
        let thread = client.new_thread();
        client.call(
            "session/set_mode",
            &json!({"sessionId": thread, "modeId": "read-only"}),
            |_| (),
        );
        client.first_token(&thread);
        // The user reads the answer.
        std::thread::sleep(Duration::from_secs(5));
        let start = Instant::now();
        client.call(
            "session/set_mode",
            &json!({"sessionId": thread, "modeId": "ask"}),
            |_| (),
        );
        times[0].time(client.first_token(&thread) - start);
        drop(client);
        std::thread::sleep(Duration::from_secs(4));
        let mut client = Client::spawn(peer(world), &world.project);
        let thread = client.new_thread();
        times[1].time(client.first_token(&thread) - client.spawned);
    }
    row(
        "First token after a change from read-only to ask",
        "ms",
        &times[0],
        &times[1],
    );
}

fn stream(world: &World) {
    let daemon = warm(world, "read-only");
    let (mut ours, mut theirs) = (
        Client::spawn(daemon.shim(), &world.project),
        Client::spawn(peer(world), &world.project),
    );
    let answer = |client: &mut Client, deltas: usize, times: &mut Samples| {
        world.model.on(
            "long",
            [(0..deltas).fold(Reply::default(), |reply, number| reply.then(&format!("w{number} ")))],
        );
        let (thread, mut ended) = (client.new_thread(), false);
        let start = Instant::now();
        client.prompt(&thread, "long", |line| {
            ended |= line.contains(&format!("w{} ", deltas - 1));
        });
        times.time(start.elapsed());
        assert!(ended);
    };
    answer(&mut ours, 10, &mut Samples::default());
    settle(&daemon);
    for (deltas, rounds) in [(10_000, 5), (100_000, 1)] {
        let mut times: [Samples; 2] = Default::default();
        for _ in 0..rounds {
            answer(&mut ours, deltas, &mut times[0]);
            answer(&mut theirs, deltas, &mut times[1]);
        }
        row(&format!("An answer of {deltas} deltas"), "ms", &times[0], &times[1]);
    }
}

/// From the model's sending of a delta to its arrival, less the same for the bare runtime.
fn delay(world: &World) {
    let script = || {
        world.model.on(
            "paced",
            [(0..600).fold(Reply::default(), |reply, _| {
                reply.then_the_time(Duration::from_millis(4))
            })],
        );
    };
    let note = |line: &str, key: &str, delays: &mut Samples| {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e6;
        let sent = line
            .split_once(key)
            .and_then(|(_, rest)| rest.split(' ').next()?.parse::<f64>().ok());
        if let Some(sent) = sent {
            delays.add((now - sent) / 1000.0);
        }
    };
    let through = |command: Command, settled: &dyn Fn()| {
        let (mut client, mut delays) = (Client::spawn(command, &world.project), Samples::default());
        let thread = client.new_thread();
        client.first_token(&thread);
        settled();
        script();
        client.prompt(&thread, "paced", |line| note(line, "\"text\":\"", &mut delays));
        delays
    };
    let bare = |mut command: Command| {
        let mut runtime = command
            .args(["--mode", "rpc"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        script();
        writeln!(
            runtime.stdin.as_mut().unwrap(),
            r#"{{"type":"prompt","message":"paced"}}"#
        )
        .unwrap();
        let mut delays = Samples::default();
        let lines = BufReader::new(runtime.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        lines
            .take_while(|line| !line.starts_with(r#"{"type":"agent_end""#))
            .for_each(|line| note(&line, "\"delta\":\"", &mut delays));
        signal(runtime.id(), Signal::KILL);
        runtime.wait().unwrap();
        delays
    };
    let daemon = warm(world, "read-only");
    let (ours, theirs, omp) = (
        through(daemon.shim(), &|| settle(&daemon)),
        through(peer(world), &|| ()),
        bare(world.command("omp")),
    );
    row("A delta, from model to editor", "ms", &ours, &theirs);
    alone("Of that, our own", "ms", &Samples::of(ours.median() - omp.median()));

    world.model.configure_pi(&world.home.join(".pi/agent")).unwrap();
    let pi = |name: &str| {
        let mut command = world.command(name);
        command.env("PI_OFFLINE", "1");
        command
    };
    alone(
        "The same for `pi-acp` over pi",
        "ms",
        &Samples::of(through(pi("pi-acp"), &|| ()).median() - bare(pi("pi")).median()),
    );
}

fn memory(world: &World) {
    let cases = [
        ("One editor with five threads, 30 s later", "auto", 1, 5, 30),
        ("Five editors that have each edited, 30 s later", "auto", 5, 1, 30),
    ];
    for (name, mode, editors, threads, idle) in cases {
        let work = |command: Command| {
            let mut client = Client::spawn(command, &world.project);
            for _ in 0..threads {
                let write = Reply::call("write", json!({"path": "edited.txt", "content": "x"}));
                world.model.on("hello", [write]);
                let thread = client.new_thread();
                client.first_token(&thread);
            }
            client
        };
        let daemon = world.daemon(&["--authority", mode, "--mode", mode]);
        let [theirs, ours]: [Vec<Client>; 2] = [
            (0..editors).map(|_| work(peer(world))).collect(),
            (0..editors).map(|_| work(daemon.shim())).collect(),
        ];
        std::thread::sleep(Duration::from_secs(idle));
        let held = |clients: &[Client], daemon: Option<u32>| {
            let roots: Vec<u32> = clients.iter().map(|client| client.process.id()).chain(daemon).collect();
            Samples::of(tree_megabytes(&roots, "Pss:"))
        };
        row(name, "MB", &held(&ours, Some(daemon.pid())), &held(&theirs, None));
    }
}

fn turns(world: &World) {
    let daemon = warm(world, "read-only");
    let resident = |pid: u32| Samples::of(megabytes(pid, "status", "VmRSS:"));
    alone("The daemon, idle", "MB", &resident(daemon.pid()));
    let mut client = Client::spawn(daemon.shim(), &world.project);
    for done in (20..=1000).step_by(20) {
        let thread = client.new_thread();
        (0..20).for_each(|_| _ = client.first_token(&thread));
        world.model.take_requests();
        if [100, 1000].contains(&done) {
            alone(&format!("The daemon after {done} turns"), "MB", &resident(daemon.pid()));
        }
    }
    alone("The shim, resident", "MB", &resident(client.process.id()));
    alone(
        "Of that, not shared with other processes",
        "MB",
        &Samples::of(megabytes(client.process.id(), "status", "RssAnon:")),
    );
    alone(
        "The shim, on disk",
        "KB",
        &Samples::of(f64::from(u32::try_from(binary("omp-acp-shim").metadata().unwrap().len()).unwrap()) / 1000.0),
    );
}

fn history(world: &World) {
    for size in [5, 50] {
        stored::thread(world, &format!("large{size}"), size * 1000);
        let daemon = warm(world, "read-only");
        let (mut loading, mut other) = (
            Client::spawn(daemon.shim(), &world.project),
            Client::spawn(daemon.shim(), &world.project),
        );
        let (mut time, mut waits) = (Samples::default(), Samples::default());
        std::thread::scope(|scope| {
            let load = scope.spawn(|| {
                let (start, mut answers) = (Instant::now(), 0);
                loading.call(
                    "session/load",
                    &json!({"sessionId": format!("large{size}"), "cwd": world.project, "mcpServers": []}),
                    |_| answers += 1,
                );
                time.time(start.elapsed());
                assert!(answers >= size * 500);
            });
            while !load.is_finished() {
                let start = Instant::now();
                other.call("initialize", &json!({"protocolVersion": 1}), |_| ());
                waits.time(start.elapsed());
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        alone(&format!("Loading {size} MB"), "ms", &time);
        alone(
            "The daemon's peak then",
            "MB",
            &Samples::of(megabytes(daemon.pid(), "status", "VmHWM:")),
        );
        alone("Another editor's request meanwhile", "ms", &waits);
    }

    (0..10_000).for_each(|number| stored::thread(world, &format!("t{number}"), 2));
    let daemon = world.daemon(&[]);
    let mut client = Client::spawn(daemon.shim(), &world.project);
    let mut times: [Samples; 2] = Default::default();
    for round in 0..=ROUNDS {
        let start = Instant::now();
        assert_eq!(
            items(&client.call("session/list", &json!({"cwd": world.project}), |_| ())["sessions"]).len(),
            100
        );
        times[round.min(1)].time(start.elapsed());
    }
    alone("Listing 10,000 threads, the first time", "ms", &times[0]);
    alone("Listing 10,000 threads, warm", "ms", &times[1]);
}
