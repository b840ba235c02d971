//! What lives in a runtime is kept, and a runtime that holds nothing is replaced unnoticed.

use std::sync::{Arc, Mutex};

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;

fn result_of(world: &World, editor: &Editor, thread: &str, call: (&str, Value)) -> String {
    calls(world, editor, thread, &[call]);
    last_result(&world.last_request())
}

fn await_no_runtime(daemon: &Daemon) {
    eventually("no runtime is left", || {
        (daemon.status()["runtimes"] == json!([])).then_some(())
    });
}

/// The service runs until the file with its name and `.end` is there.
fn start_service(world: &World, editor: &Editor, thread: &str, name: &str) {
    let line = format!("echo up; until test -e {name}.end; do sleep 0.1; done");
    let ready = json!({"log": "up"});
    let start = ("bash", json!({"command": line, "name": name, "ready": ready}));
    assert_has!(result_of(world, editor, thread, start), "ready");
}

#[test]
fn a_service_is_a_job_of_the_thread_that_started_it() {
    let world = World::new();
    world.trust();
    let daemon = world.daemon(&["--authority", "auto", "--idle-timeout", "1"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let jobs = || editor.prompt(&thread, "/jobs").text();
    editor.prompt(&thread, "hello");
    for name in ["kept", "brief", "stopped", "undone"] {
        start_service(&world, &editor, &thread, name);
    }
    assert_has!(jobs(), "- kept: `echo up; until test -e kept.end");
    assert_has!(
        editor.prompt(&thread, "/undo").text(),
        "Stopped its job `echo up; until test -e undone.end"
    );
    assert_has!(editor.prompt(&thread, "/stop stopped").text(), "Stopped stopped");
    world.write("brief.end", "");
    eventually("one job is left", || {
        (items(&daemon.status()["threads"][0]["jobs"]).len() == 1).then_some(())
    });

    // In `auto`, another thread's service is with the same broker, as one from the user's terminal would be.
    let other = editor.new_thread_in_mode("auto");
    start_service(&world, &editor, &other, "others");
    assert_eq!(editor.prompt(&other, "/jobs").text().trim().lines().count(), 1);
    assert_has!(editor.prompt(&other, "/stop kept").text(), "No such job");
    assert!(daemon.command(&["cancel", &other]).output().unwrap().status.success());
    assert_has!(editor.prompt(&other, "/jobs").text(), "No job");

    assert_has!(jobs(), "- kept");
    editor.set(&thread, "mode", "read-only").unwrap();
    editor.prompt(&thread, "hello");
    let told = "has ended, because the mode was lowered: `echo up; until test -e kept.end";
    editor.sees(&thread, |seen| seen.thoughts().contains(told));
}

#[test]
fn state_outlasts_the_idle_timeout_and_other_threads_and_its_loss_is_told() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto", "--idle-timeout", "1"]);
    let editor = daemon.editor();
    let eval = |code: &str| ("eval", json!({"language": "js", "code": code}));
    let with_variables = editor.new_thread();
    calls(
        &world,
        &editor,
        &with_variables,
        &[eval("globalThis.kept = 41"), bash("export KEPT=shell")],
    );
    let with_command = editor.new_thread();
    editor.prompt(&with_command, "/advisor on");
    let holding = daemon.runtimes(&["idle"]);
    assert_eq!(holding.len(), 2);

    let writing = editor.new_thread();
    calls(
        &world,
        &editor,
        &writing,
        &[("write", json!({"path": "new.txt", "content": "new"}))],
    );
    eventually("the later runtime has timed out", || {
        (daemon.runtimes(&["idle"]) == holding).then_some(())
    });
    assert_has!(
        result_of(&world, &editor, &with_variables, eval("console.log(kept + 1)")),
        "42"
    );
    assert_has!(
        result_of(&world, &editor, &with_variables, bash("echo is-$KEPT")),
        "is-shell"
    );

    signal(holding[0], Signal::TERM);
    editor.sees(&with_variables, |seen| {
        seen.thoughts().contains("goes on in a new runtime")
    });
    editor
        .call("session/close", json!({"sessionId": with_command}))
        .unwrap();
    await_no_runtime(&daemon);
}

#[test]
fn an_edit_does_not_notice_that_its_runtime_was_replaced() {
    let world = World::with_hashline();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto", "--idle-timeout", "1"]);
    let editor = daemon.editor_with(json!({"fs": {"readTextFile": true}}));
    let draft = Arc::new(Mutex::new("saved\n"));
    let buffer = draft.clone();
    editor.handle(move |_, params| {
        let is_draft = params["path"].as_str()?.ends_with("draft.txt");
        Some(if is_draft {
            json!({"content": *buffer.lock().unwrap()})
        } else {
            json!({"errorCode": -32002})
        })
    });
    world.write("draft.txt", "saved\n");
    world.write("code.txt", "one\ntwo\n");
    let thread = editor.new_thread();
    let before = [
        (
            "todo",
            json!({"op": "init", "list": [{"phase": "Work", "items": ["FIRST-TASK", "SECOND-TASK"]}]}),
        ),
        ("write", json!({"path": "new.txt", "content": "new"})),
        ("read", json!({"path": "draft.txt"})),
    ];
    assert_eq!(
        calls(&world, &editor, &thread, &before).statuses().last().unwrap(),
        "completed"
    );
    let read = result_of(&world, &editor, &thread, ("read", json!({"path": "code.txt"})));
    let header = &read[read.find("[code.txt#").unwrap()..][.."[code.txt#0000]".len()];

    await_no_runtime(&daemon);
    *draft.lock().unwrap() = "saved\nUNSAVED\n";
    let edit = ("edit", json!({"input": format!("{header}\nPUT 2.=2:\n+TWO\n")}));
    let edited = result_of(&world, &editor, &thread, edit);
    assert_eq!(world.read("code.txt").unwrap(), "one\nTWO\n", "{edited}");
    assert_lacks!(edited.to_lowercase(), "warning");
    let overwrite = ("write", json!({"path": "draft.txt", "content": "other"}));
    assert_has!(
        result_of(&world, &editor, &thread, overwrite),
        "unsaved changes that you have not seen"
    );
    let done = ("todo", json!({"op": "done", "task": "FIRST-TASK"}));
    assert_has!(result_of(&world, &editor, &thread, done), "SECOND-TASK");
}

#[test]
fn a_new_runtime_waits_for_slow_mcp_servers_and_goes_on_without_a_silent_one() {
    for is_trusted in [false, true] {
        let world = World::new();
        if is_trusted {
            world.trust();
        }
        let script = repository().join("tests/tools/mcp-server.mjs");
        // Each takes as many seconds to start as the file with its name says.
        let arguments = |name: &str| {
            json!([
                "-c",
                "sleep $(cat \"$0\"); exec node \"$1\"",
                world.root.join(name),
                script
            ])
        };
        let set_delays = |delays: [&str; 3]| {
            for (name, delay) in ["alpha", "beta", "editors"].into_iter().zip(delays) {
                world.write(world.root.join(name), delay);
            }
        };
        let mut own = json!({});
        for name in ["alpha", "beta"] {
            own[name] = json!({"command": "sh", "args": arguments(name)});
        }
        if is_trusted {
            own["silent"] = json!({"command": "sleep", "args": ["600"]});
        }
        world.write(world.agent.join("mcp.json"), &json!({"mcpServers": own}).to_string());
        set_delays(["0", "1.5", "0.7"]);
        let daemon = world.daemon(&["--authority", "auto", "--mode", "auto", "--idle-timeout", "1"]);
        let editor = daemon.editor();
        let editors = json!([{"name": "editors", "command": "sh", "args": arguments("editors"), "env": []}]);
        let thread = editor.new_thread_with(json!({"cwd": world.project, "mcpServers": editors}));
        let start_of_request = || {
            let said = editor.prompt(&thread, "hello").thoughts();
            let request = world.last_request();
            (
                said,
                json!([request["tools"], request["messages"][0], request["messages"][1]]),
            )
        };
        let (said, first) = start_of_request();
        assert_eq!(said.contains("silent has not started yet"), is_trusted, "{said}");
        for name in ["alpha", "beta", "editors"] {
            assert_has!(first, &format!("mcp__{name}_word"));
        }
        set_delays(["4", "0", "1.5"]);
        await_no_runtime(&daemon);
        let (said, second) = start_of_request();
        assert_eq!(said.contains("silent has not started yet"), is_trusted, "{said}");
        assert_eq!(second, first);
    }
}
