//! The built product on models that nobody scripted. `tests/real-model` runs it.

mod llama;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::ExitCode;

use omp_acp_tests::{Daemon, Editor, KEY, PATIENCE, Transcript, World, assert_has, assert_lacks, eventually, json};

use self::llama::{CONTEXT, Llama};

const PROTOCOLS: [&str; 3] = ["openai-completions", "openai-responses", "anthropic-messages"];
const QUESTION: &str = "What is the capital of France?";
const ENDLESS: &str = "Write a very long story about a dragon, in twenty chapters.";

/// It returns what the user saw.
type Check = fn(&World, &mut Llama) -> String;

const TALKING: [(&str, Check); 5] = [
    ("answer", answer),
    ("cancel", cancel),
    ("overflow", overflow),
    ("killed", killed),
    ("reopened", reopened),
];
const CALLING: [(&str, Check); 2] = [("read", read), ("write", write)];

fn main() -> ExitCode {
    let (folder, wanted) = (
        std::env::args().nth(1).unwrap(),
        std::env::args().skip(2).collect::<Vec<_>>(),
    );
    let (protocols, checks): (Vec<&str>, Vec<&str>) = wanted
        .iter()
        .map(String::as_str)
        .partition(|word| PROTOCOLS.contains(word));
    let is_among = |chosen: &[&str], name| chosen.is_empty() || chosen.contains(&name);
    let mut passed = Vec::new();
    for (size, calls_tools, all) in [("135M", false, &TALKING[..]), ("1.7B", true, &CALLING)] {
        let mut llama = Llama::start(
            &Path::new(&folder).join(format!("SmolLM2-{size}-Instruct.gguf")),
            calls_tools,
        );
        for protocol in PROTOCOLS.into_iter().filter(|protocol| is_among(&protocols, *protocol)) {
            for (name, check) in all.iter().filter(|(name, _)| is_among(&checks, *name)) {
                let seen = catch_unwind(AssertUnwindSafe(|| check(&world(protocol, llama.port), &mut llama))).ok();
                passed.push(seen.is_some());
                let verdict = if seen.is_some() { "ok" } else { "FAILED" };
                println!(
                    "{verdict:6} {protocol:18} {name:8} {:.200}",
                    format!("{:?}", seen.unwrap_or_default())
                );
            }
        }
    }
    if passed.is_empty() || passed.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

fn world(protocol: &str, port: u16) -> World {
    let (world, path) = (World::new(), if protocol == "anthropic-messages" { "" } else { "/v1" });
    let model =
        json!({"id": "small", "name": "SmolLM2", "input": ["text"], "contextWindow": CONTEXT, "maxTokens": 1024});
    let provider =
        json!({"baseUrl": format!("http://127.0.0.1:{port}{path}"), "apiKey": KEY, "api": protocol, "models": [model]});
    world.write(
        world.agent.join("models.yml"),
        &json!({"providers": {"demo": provider}}).to_string(),
    );
    // OMP's own prompt is longer than these models' context.
    world.write(world.agent.join("SYSTEM.md"), "You are a helpful assistant.");
    world.settings("retry: {maxRetries: 1}\ntools: {intentTracing: false}");
    world
}

/// On two cores the larger model takes minutes.
fn patient(daemon: &Daemon) -> Editor {
    let mut editor = daemon.editor();
    editor.patience = PATIENCE * 4;
    editor
}

#[track_caller]
fn answers(editor: &Editor, thread: &str) -> Transcript {
    let turn = editor.prompt(thread, QUESTION);
    assert!(
        ["end_turn", "max_tokens"].contains(&turn.stop_reason()) && !turn.text().trim().is_empty(),
        "{turn:?}"
    );
    turn
}

fn await_some_text(editor: &Editor, thread: &str) {
    editor.sees(thread, |seen| seen.text().len() > 20);
}

fn answer(world: &World, _: &mut Llama) -> String {
    let daemon = world.daemon(&[]);
    let editor = patient(&daemon);
    let turn = answers(&editor, &editor.new_thread());
    assert_has!(turn.text(), "Paris");
    assert!(turn.of("agent_message_chunk").len() > 1 && turn.result["usage"]["outputTokens"].as_u64() > Some(0));
    turn.text()
}

fn cancel(world: &World, llama: &mut Llama) -> String {
    let daemon = world.daemon(&[]);
    let editor = patient(&daemon);
    let thread = editor.new_thread();
    let turn = editor.start(&thread, ENDLESS);
    await_some_text(&editor, &thread);
    editor.cancel(&thread);
    let turn = turn.wait();
    assert_eq!(turn.stop_reason(), "cancelled");
    eventually("the model has stopped", || (!llama.is_generating()).then_some(()));
    answers(&editor, &thread);
    turn.text()
}

fn overflow(world: &World, _: &mut Llama) -> String {
    let daemon = world.daemon(&[]);
    let editor = patient(&daemon);
    let thread = editor.new_thread();
    answers(&editor, &thread);
    let numbers = omp_acp_tests::counting_to(CONTEXT);
    let failure = editor.start(&thread, &numbers).result().unwrap_err();
    assert_has!(failure.message, "`/undo`");
    assert_eq!(failure.message.matches("exceeds").count(), 1, "{failure:?}");
    editor.prompt(&thread, "/undo");
    answers(&editor, &thread);
    failure.message
}

fn killed(world: &World, llama: &mut Llama) -> String {
    let daemon = world.daemon(&[]);
    let editor = patient(&daemon);
    let thread = editor.new_thread();
    let turn = editor.start(&thread, ENDLESS);
    await_some_text(&editor, &thread);
    llama.kill();
    let ended = catch_unwind(AssertUnwindSafe(|| turn.result()));
    llama.start_again();
    let failure = ended.unwrap().unwrap_err();
    assert_has!(failure.message, "send the prompt again");
    assert_lacks!(failure.message, "fetch()");
    answers(&editor, &thread);
    failure.message
}

/// A model this small cannot be asked what it remembers, but its server counts what it is sent.
fn reopened(world: &World, _: &mut Llama) -> String {
    let (thread, first) = {
        let daemon = world.daemon(&[]);
        let editor = patient(&daemon);
        let thread = editor.new_thread();
        let first = answers(&editor, &thread);
        (thread, first)
    };
    let daemon = world.daemon(&[]);
    let editor = patient(&daemon);
    assert_eq!(
        editor.load(&thread).story(),
        [format!("user: {QUESTION}"), format!("agent: {}", first.text())]
    );
    let [before, after] = [first, answers(&editor, &thread)].map(|turn| {
        let tokens = |kind: &str| turn.result["usage"][kind].as_u64().unwrap_or_default();
        tokens("totalTokens") - tokens("outputTokens")
    });
    assert!(after > before + 10, "{before} {after}");
    format!("{before} tokens of context, then {after}")
}

fn read(world: &World, _: &mut Llama) -> String {
    world.write("secret.txt", "The password is tangerine.\n");
    let daemon = world.daemon(&[]);
    let editor = patient(&daemon);
    let turn = editor.prompt(
        &editor.new_thread(),
        "Use the read tool with the path \"./secret.txt\", then tell me the password.",
    );
    assert_eq!(
        [&turn.tools()[0]["kind"], &turn.tools()[0]["status"]],
        ["read", "completed"],
        "{turn:?}"
    );
    assert_has!(turn.text(), "tangerine");
    turn.story().join(" / ")
}

/// Read-only offers no `write`, and llama.cpp lets a model call only what is offered. So OMP is made to offer it.
fn write(world: &World, _: &mut Llama) -> String {
    let daemon = world.daemon_tampered(
        "if (process.argv.includes('--tools')) process.argv[process.argv.indexOf('--tools') + 1] = 'read,write';",
        &[],
    );
    let editor = patient(&daemon);
    let thread = editor.new_thread();
    let turn = editor.start(
        &thread,
        "Use the write tool with the path new.txt and the content hello.",
    );
    let failed_write = |seen: &Transcript| {
        seen.tools()
            .into_iter()
            .find(|call| call["name"] == "write" && call["status"] == "failed")
    };
    let refused = failed_write(&editor.sees(&thread, |seen| failed_write(seen).is_some())).unwrap();
    // A model this small tries again and again.
    editor.cancel(&thread);
    assert_eq!(turn.wait().disclosure()["refused"], json!(["write"]));
    assert_eq!(world.read("new.txt"), None);
    format!("{}: {}", refused["title"], refused["content"][0]["content"]["text"])
}
