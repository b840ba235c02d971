//! Editors at work while runtimes, editors and the daemon are killed at seeded moments. Linux only.
//!
//! Usage: soak [SEED]

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use omp_acp_tests::{
    Daemon, Editor, Raw, Reply, Signal, World, assert_has, binary, eventually, items, json, kilobytes, signal, text_of,
};

const EDITORS: u64 = 3;
const TURNS: usize = 1000;
const KILLS: usize = 100;
const CONNECTIONS: usize = 200;
const MEMORY_CAP_MB: u64 = 4000;
/// Without the code that is paged in as it is used.
const OWN_MEMORY: &str = "RssAnon:";

struct Dice(u64);

impl Dice {
    /// SplitMix64.
    fn below(&mut self, sides: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % sides
    }

    fn index(&mut self, length: usize) -> usize {
        usize::try_from(self.below(length as u64)).unwrap()
    }
}

#[derive(Default)]
struct Tally {
    /// The prompts of each thread that ended `end_turn`.
    finished: Mutex<HashMap<String, Vec<String>>>,
    turns: AtomicUsize,
    prompts: AtomicUsize,
    cancelled: AtomicUsize,
    failed: AtomicUsize,
    editors_killed: AtomicUsize,
    frozen: AtomicUsize,
    stop: AtomicBool,
}

fn main() {
    let seed: u64 = std::env::args()
        .nth(1)
        .map_or(1, |seed| seed.parse().expect("the seed is a number"));
    let (world, tally, start) = (World::new(), Tally::default(), Instant::now());
    // The model repeats the prompt, which names its thread.
    let echo = Reply::from(|request| {
        let prompt = text_of(items(&request["messages"]).last().unwrap());
        Reply::text(&prompt[prompt.rfind("soak ").unwrap()..]).then_the_time(Duration::from_millis(20))
    });
    world.model.on("soak ", vec![echo; 100_000]);
    let serve = |port: &str| {
        Daemon::start(
            &world,
            &mut world.serve_on_a_disk_that_can_fill(&["--authority", "ask", "--idle-timeout", "5", "--port", port]),
        )
    };
    let mut daemon = serve("0");
    let port = daemon.port.to_string();
    let (mut runtimes_killed, mut daemons_killed, mut peak) = (0, 0, 0);

    let at_rest = std::thread::scope(|scope| {
        let (world, tally, port) = (&world, &tally, &port);
        let editors: Vec<_> = (0..EDITORS)
            .map(|number| scope.spawn(move || work(world, port, tally, Dice(seed * 1000 + number))))
            .collect();
        let mut dice = Dice(seed);
        let mut advance = |turns: usize| {
            let goal = tally.turns.load(Relaxed) + turns;
            eventually("turns go on", || {
                (tally.turns.load(Relaxed) >= goal || editors.iter().any(std::thread::ScopedJoinHandle::is_finished))
                    .then_some(())
            });
            world.model.take_requests();
            peak = peak.max(
                processes(world)
                    .iter()
                    .map(|pid| kilobytes(*pid, "status", "VmRSS:"))
                    .sum::<u64>()
                    / 1000,
            );
            assert!(peak < MEMORY_CAP_MB && !editors.iter().any(std::thread::ScopedJoinHandle::is_finished));
        };
        let _stops_editors = StopsOnDrop(&tally.stop);
        while runtimes_killed + daemons_killed < KILLS {
            advance(1 + dice.index(16));
            #[cfg(target_os = "linux")]
            daemon.fill_disk(dice.below(6) == 0);
            std::thread::sleep(Duration::from_millis(dice.below(80)));
            #[cfg(target_os = "linux")]
            daemon.fill_disk(false);
            let runtimes = daemon.runtimes(&["busy", "idle", "spare", "starting"]);
            if dice.below(7) == 0 || runtimes.is_empty() {
                daemon.stop(Signal::KILL);
                daemon = serve(port);
                daemons_killed += 1;
            } else {
                signal(runtimes[dice.index(runtimes.len())], Signal::KILL);
                runtimes_killed += 1;
            }
        }
        // The last daemon has a long life of its own, so that a leak would show.
        let fresh = world.daemon(&[]);
        let at_rest = (descriptors(fresh.pid()), kilobytes(fresh.pid(), "status", OWN_MEMORY));
        drop(fresh);
        let last = TURNS.max(tally.turns.load(Relaxed) + 200);
        let crowd: Vec<Raw> = (0..CONNECTIONS).map(|_| daemon.raw().initialized()).collect();
        while tally.turns.load(Relaxed) < last {
            advance(10);
        }
        for connection in crowd {
            connection.initialized();
        }
        at_rest
    });

    check_histories(&daemon.editor(), &tally);
    eventually("only the daemon is left", || {
        (processes(&world) == [daemon.pid()] && descriptors(daemon.pid()) == at_rest.0).then_some(())
    });
    assert_eq!(daemon.status()["threads"], json!([]));
    assert_eq!(
        std::fs::read_dir(world.state().join("tmp")).map_or(0, Iterator::count),
        0
    );
    let own = eventually("its memory is back", || {
        Some(kilobytes(daemon.pid(), "status", OWN_MEMORY)).filter(|now| *now < at_rest.1 + 5000)
    });

    let turns = tally.turns.load(Relaxed);
    let prompts = tally.prompts.load(Relaxed);
    let cancelled = tally.cancelled.load(Relaxed);
    let failed = tally.failed.load(Relaxed);
    let editors_killed = tally.editors_killed.load(Relaxed);
    let frozen = tally.frozen.load(Relaxed);
    println!(
        "seed {seed}, {} s, {prompts} prompts: {turns} finished, {cancelled} cancelled, {failed} failed",
        start.elapsed().as_secs()
    );
    println!(
        "killed: {runtimes_killed} runtimes, {daemons_killed} daemons, {editors_killed} editors; {frozen} freezes"
    );
    println!(
        "all processes peaked at {peak} MB; the daemon's own memory went from {} to {own} KB, with {} descriptors",
        at_rest.1, at_rest.0
    );
}

/// Every turn that finished is in its thread's history.
fn check_histories(reader: &Editor, tally: &Tally) {
    for (thread, prompts) in tally.finished.lock().unwrap().iter() {
        let history = reader.load(thread);
        for prompt in prompts {
            assert_has!(history.text(), prompt);
        }
        reader.call("session/close", json!({"sessionId": thread})).unwrap();
    }
    audit(reader);
}

struct StopsOnDrop<'a>(&'a AtomicBool);

impl Drop for StopsOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// One window, opened again whenever it has been killed.
fn work(world: &World, port: &str, tally: &Tally, mut dice: Dice) {
    while !tally.stop.load(Relaxed) {
        let mut shim = world.command(binary("omp-acp-shim"));
        let editor = Editor::spawn(
            shim.args(["127.0.0.1", port]).stderr(std::process::Stdio::null()),
            &world.project,
        );
        if editor.call("initialize", json!({"protocolVersion": 1})).is_err() {
            continue;
        }
        let mode = ["ask", "read-only"][dice.index(2)];
        let mut threads: Vec<String> = Vec::new();
        while !tally.stop.load(Relaxed) {
            if threads.is_empty() || dice.below(12) == 0 {
                // Some of them are another window's too.
                let shared = tally
                    .finished
                    .lock()
                    .unwrap()
                    .keys()
                    .max()
                    .filter(|_| dice.below(3) == 0)
                    .cloned();
                threads.extend(if let Some(thread) = shared {
                    editor.open("session/load", &thread).ok().map(|_| thread)
                } else {
                    let opened = editor
                        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
                        .ok();
                    opened
                        .map(|opened| opened["sessionId"].as_str().unwrap().to_owned())
                        .filter(|thread| editor.set(thread, "mode", mode).is_ok())
                });
                continue;
            }
            let thread = &threads[dice.index(threads.len())];
            let prompt = format!("soak {thread} {};", tally.prompts.fetch_add(1, Relaxed));
            let turn = editor.start(thread, &prompt);
            std::thread::sleep(Duration::from_millis(dice.below(40)));
            match dice.below(40) {
                0 => {
                    tally.editors_killed.fetch_add(1, Relaxed);
                    std::mem::forget(turn);
                    break;
                }
                1 => {
                    signal(editor.pid(), Signal::STOP);
                    std::thread::sleep(Duration::from_millis(500));
                    signal(editor.pid(), Signal::CONT);
                    tally.frozen.fetch_add(1, Relaxed);
                }
                2..6 => editor.cancel(thread),
                6..8 => drop(editor.set(thread, "mode", ["ask", "read-only"][dice.index(2)])),
                8..11 => {
                    // Another window joins the running turn, and gets no piece of it twice.
                    let joiner = Editor::spawn(
                        world
                            .command(binary("omp-acp-shim"))
                            .args(["127.0.0.1", port])
                            .stderr(std::process::Stdio::null()),
                        &world.project,
                    );
                    let loaded = joiner
                        .call("initialize", json!({"protocolVersion": 1}))
                        .and_then(|_| joiner.open("session/load", thread));
                    assert!(loaded.map_or(0, |seen| seen.text().matches(&prompt).count()) <= 1);
                }
                _ => {}
            }
            match turn.result() {
                Ok(turn) if turn.stop_reason() == "end_turn" => {
                    assert_has!(turn.text(), prompt);
                    tally
                        .finished
                        .lock()
                        .unwrap()
                        .entry(thread.clone())
                        .or_default()
                        .push(prompt);
                    tally.turns.fetch_add(1, Relaxed);
                }
                Ok(_) => _ = tally.cancelled.fetch_add(1, Relaxed),
                Err(failure) => {
                    let is_expected = [
                        "agent stopped",
                        "connection to the omp-acp daemon was lost",
                        "File too large",
                        "could not be started",
                    ]
                    .iter()
                    .any(|cause| failure.message.contains(cause));
                    assert!(is_expected, "{failure:?}");
                    tally.failed.fetch_add(1, Relaxed);
                    if failure.message.contains("not started again") {
                        break;
                    }
                }
            }
        }
        audit(&editor);
        editor.kill();
    }
}

/// No request was answered twice, and no text came to a thread that it does not name.
fn audit(editor: &Editor) {
    let mut answered = HashSet::new();
    for message in editor.messages() {
        assert!(
            message["method"].is_string() || answered.insert(message["id"].to_string()),
            "{message}"
        );
        let text = message["params"]["update"]["content"]["text"]
            .as_str()
            .unwrap_or_default();
        if let Some((_, named)) = text.split_once("soak ") {
            assert!(
                named.starts_with(message["params"]["sessionId"].as_str().unwrap()),
                "{message}"
            );
        }
    }
}

/// Every process that has this world's home.
fn processes(world: &World) -> Vec<u32> {
    let home = format!("HOME={}\0", world.home.display());
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| {
        std::fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|variables| variables.contains(&home))
    })
    .collect()
}

fn descriptors(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}
