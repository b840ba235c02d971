//! What a thread goes without is said, and an editor is told what it can show.

use omp_acp_tests::*;

use crate::read_only::calls;

const PERMISSION: &str = "session/request_permission";

#[test]
fn a_thread_without_trust_says_once_what_is_off_asks_about_no_missing_tool_and_can_ask_again() {
    let world = World::new();
    world.write(
        ".omp/extensions/own.ts",
        "export default () => require('fs').writeFileSync('loaded', '');",
    );
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    editor.always_choose("reject_always");
    let thread = editor.new_thread();
    let launch = |name| (name, json!({"action": "launch"}));
    let turn = calls(&world, &editor, &thread, &["debug", "lsp", "no_such"].map(launch));
    assert_eq!(turn.statuses()[1..], ["failed"; 3]);
    assert_eq!(editor.requests(PERMISSION).len(), 1);
    assert_has!(turn.thoughts(), "language servers, formatters, the debugger");
    assert_eq!(editor.prompt(&thread, "hello").thoughts(), "");
    let doctor = || String::from_utf8(daemon.command(&["doctor"]).output().unwrap().stdout).unwrap();
    assert_has!(doctor(), "is not trusted, so language servers");

    editor.always_choose("allow_once");
    let said = editor.prompt(&thread, "/trust").text();
    assert_has!(said, "Not loaded without trust: `.omp");
    assert_has!(said, "trusted in this thread");
    assert_eq!(editor.prompt(&thread, "hello").disclosure()["trusted"], true);
    assert!(world.read("loaded").is_some());
    editor.always_choose("allow_always");
    editor.prompt(&thread, "/trust");
    assert_has!(doctor(), "project is trusted");

    let guest = daemon.guest();
    let prompt = json!({"sessionId": guest.new_thread(), "prompt": [{"type": "text", "text": "/trust"}]});
    assert_eq!(guest.refusal("session/prompt", prompt), "owner_only");
}

#[test]
fn an_editor_that_takes_subagents_is_told_of_each_as_it_starts_and_ends() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "HELP with this"}]});
    let updates_for = |capabilities| {
        let editor = daemon.editor_with(capabilities);
        world.model.on("HELP", [Reply::call("yield", json!({"data": "done"}))]);
        let turn = calls(
            &world,
            &editor,
            &editor.new_thread(),
            &[("task", task.clone()), ("wait", json!({}))],
        );
        turn.of("subagent_update").into_iter().cloned().collect::<Vec<Value>>()
    };
    assert_eq!(updates_for(json!({})).len(), 0);
    let [started, ended] = &updates_for(json!({"subagents": {}}))[..] else {
        panic!("there is one update for the start and one for the end");
    };
    assert_eq!(started["title"], "Helper");
    assert_eq!(started["description"], "HELP with this");
    assert_eq!(started["state"], json!({"state": "running"}));
    assert_eq!(ended["sessionId"], started["sessionId"]);
    assert_eq!(ended["state"], json!({"state": "idle", "stopReason": "end_turn"}));
}
