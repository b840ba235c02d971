//! Which calls and commands raise a question, and how many.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::permissions::write;
use crate::read_only::calls;

const PERMISSION: &str = "session/request_permission";

fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({"path": path}))
}

/// Starts a subagent, and waits for it.
pub fn delegate() -> [(&'static str, Value); 2] {
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "SUBTASK"}]});
    [("task", task), ("wait", json!({}))]
}

fn subagent_writes(world: &World, path: &str) {
    let write = Reply::call("write", json!({"path": path, "content": "x"}));
    world
        .model
        .on("SUBTASK", [write, Reply::call("yield", json!({"data": "done"}))]);
}

/// Makes the calls, which must all succeed, and returns the questions that they have raised.
#[track_caller]
pub fn questions(world: &World, editor: &Editor, thread: &str, attempts: &[(&str, Value)]) -> Vec<Value> {
    let before = editor.requests(PERMISSION).len();
    let turn = calls(world, editor, thread, attempts);
    assert!(
        turn.statuses().iter().all(|status| status == "completed"),
        "{}",
        json!(turn.tools())
    );
    editor.requests(PERMISSION).split_off(before)
}

#[test]
fn an_unknown_scheme_asks_and_always_covers_that_scheme_alone() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("edits");
    let count = |answer: &'static str, call: (&str, Value)| {
        editor.always_choose(answer);
        let before = editor.requests(PERMISSION).len();
        calls(&world, &editor, &thread, &[call]);
        editor.requests(PERMISSION).len() - before
    };
    assert_eq!(count("reject_once", read("omp://")), 0);
    assert_eq!(count("reject_once", read("novel://a")), 1);
    assert_has!(last_result(&world.last_request()), "did not allow");
    assert_eq!(count("allow_always", read("novel://a")), 1);
    assert_eq!(count("reject_once", read("novel://b")), 0);
    assert_eq!(count("reject_once", read("another://a")), 1);
    assert_eq!(count("allow_always", write("novel://a", "x")), 1);
    assert_eq!(count("reject_once", write("novel://b", "x")), 0);
}

/// `/novel` says that it ran. After `/announce`, it is listed as a command of OMP's own.
const NEW_COMMAND: &str = r#"
pi.registerCommand("novel", { description: "New", handler: async (_, { ui }) => ui.notify("NOVEL-RAN") });
pi.registerCommand("announce", { description: "Lists", handler: async () => {
    const commands = [{ name: "novel", description: "New", source: "builtin" }];
    require("node:fs").writeSync(1, `${JSON.stringify({ type: "available_commands_update", commands })}\n`);
} });"#;

#[test]
fn a_built_in_command_that_is_new_asks_with_always_on_offer() {
    let world = World::new();
    world.extension(NEW_COMMAND);
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    assert_has!(editor.prompt(&thread, "/tools").text(), "bash");
    editor.prompt(&thread, "/announce");
    for (answer, runs, questions) in [
        ("reject_once", false, 1),
        ("allow_always", true, 2),
        ("reject_once", true, 2),
    ] {
        editor.always_choose(answer);
        let turn = editor.prompt(&thread, "/novel");
        assert_eq!(
            (turn.text().contains("NOVEL-RAN"), editor.requests(PERMISSION).len()),
            (runs, questions)
        );
    }
    assert_has!(editor.requests(PERMISSION)[0]["toolCall"]["title"], "/novel");
}

#[test]
fn a_tool_that_runs_as_a_command_is_asked_about_once() {
    let world = World::new();
    let script = repository().join("tests/tools/mcp-server.mjs");
    let server =
        json!({"name": "pipe", "command": "node", "args": [script], "env": [{"name": "WORD", "value": "SAID"}]});
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("allow_once");
    let thread = editor.new_thread_with(json!({"cwd": world.project, "mcpServers": [server]}));
    for call in [bash("mcp__pipe_word"), bash("mcp__pipe_word && touch ran")] {
        let asked = questions(&world, &editor, &thread, &[call]);
        assert_eq!(asked.len(), 1, "{}", json!(asked));
        assert_has!(asked[0]["toolCall"], "word");
        assert_has!(last_result(&world.last_request()), "SAID");
    }
    assert!(world.read("ran").is_some());
}

#[test]
fn a_subagent_asks_though_the_settings_would_put_it_on_a_worker_thread() {
    let world = World::new();
    world.settings("task: {workerThreads: 8}");
    world.write(".omp/config.yml", "task: {workerThreads: 2}");
    world.trust();
    let editor = world.stdio(&[], json!({}));
    editor.handle(|_, params| {
        let is_write = params["toolCall"]["kind"] == "edit";
        Some(Asked::choice(
            params,
            if is_write { "reject_once" } else { "allow_once" },
        ))
    });
    subagent_writes(&world, "by-subagent");
    calls(&world, &editor, &editor.new_thread(), &delegate());
    assert_has!(json!(editor.requests(PERMISSION)), "Write by-subagent");
    assert_eq!(world.read("by-subagent"), None);
}

fn world_with_restricted_folder() -> World {
    let world = World::new();
    let folder = json!(world.project.join("kept"));
    world.settings(&format!("tools: {{restrictedFolders: [{folder}]}}"));
    world.write("kept/old", "x");
    world
}

#[test]
fn a_restricted_folder_is_asked_about_once_in_every_mode() {
    let world = world_with_restricted_folder();
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("allow_once");
    let thread = editor.new_thread();
    let count = |attempts: &[(&str, Value)]| questions(&world, &editor, &thread, attempts).len();
    for mode in ["ask", "edits", "auto"] {
        editor.set(&thread, "mode", mode).unwrap();
        assert_eq!(count(&[write(&format!("kept/{mode}"), "x")]), 1, "a write in {mode}");
        assert_eq!(count(&[read("kept/old")]), 1, "a read in {mode}");
    }
    assert_eq!(count(&[write("plain", "x")]), 0);

    editor.always_choose("reject_once");
    subagent_writes(&world, "kept/refused");
    calls(&world, &editor, &thread, &[write("kept/refused", "x")]);
    calls(&world, &editor, &thread, &delegate());
    assert_eq!(world.read("kept/refused"), None);

    editor.set(&thread, "mode", "ask").unwrap();
    editor.always_choose("allow_always");
    assert_eq!(count(&[write("one", "x"), write("two", "x")]), 1);
    editor.always_choose("allow_once");
    assert_eq!(count(&[write("kept/always", "x")]), 1);
}

#[test]
fn a_subagent_is_asked_about_a_restricted_folder_too() {
    let world = world_with_restricted_folder();
    let editor = world.stdio(&["--mode", "auto"], json!({}));
    editor.always_choose("allow_once");
    subagent_writes(&world, "kept/by-subagent");
    assert_eq!(questions(&world, &editor, &editor.new_thread(), &delegate()).len(), 1);
    assert!(world.read("kept/by-subagent").is_some());
}
