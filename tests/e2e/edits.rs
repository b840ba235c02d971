//! Above read-only: permission, diffs, commands, and the editor's files and terminal.

use omp_acp_tests::*;

use crate::read_only::calls;

const PERMISSION: &str = "session/request_permission";

/// Replaces line 2 of the file that was just read, in OMP's own patch format.
pub fn edit_line_two() -> Reply {
    Reply::from(|request| {
        let header = last_result(request).lines().next().unwrap().to_owned();
        Reply::call("edit", json!({"input": format!("{header}\nPUT 2.=2:\n+TWO\n+MORE\n")}))
    })
}

#[test]
fn a_write_waits_for_permission_with_its_change_shown_and_only_a_yes_is_a_yes() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    let diff = json!([{"type": "diff", "path": world.project.join("notes.txt"), "oldText": "one\ntwo\nthree\n", "newText": "one\nnew\n"}]);
    for answer in ["reject_once", "dismiss", "nonsense", "cancel", "allow_once"] {
        world.model.on(
            "write",
            [Reply::call(
                "write",
                json!({"path": "notes.txt", "content": "one\nnew\n"}),
            )],
        );
        let turn = editor.start(&thread, "write");
        let asked = editor.asked();
        assert_eq!(asked.params["toolCall"]["content"], diff);
        match answer {
            "dismiss" => asked.answer(json!({"outcome": {"outcome": "cancelled", "optionId": "allow_once"}})),
            "nonsense" => asked.answer(json!({"outcome": {"outcome": "selected", "optionId": "allow_whatever"}})),
            "cancel" => {
                editor.cancel(&thread);
                asked.choose("allow_once");
            }
            kind => asked.choose(kind),
        }
        let turn = turn.wait();
        assert_eq!(
            turn.stop_reason(),
            if answer == "cancel" { "cancelled" } else { "end_turn" }
        );
        if answer == "allow_once" {
            assert_eq!(
                (&turn.tools()[0]["content"], &turn.tools()[0]["locations"][0]["line"]),
                (&diff, &json!(2))
            );
        } else {
            assert_eq!(
                (turn.statuses(), world.read("notes.txt").unwrap()),
                (vec!["failed".to_owned()], "one\ntwo\nthree\n".to_owned())
            );
        }
    }
    assert_eq!(world.read("notes.txt").unwrap(), "one\nnew\n");
}

#[test]
fn always_holds_for_that_program_until_it_is_dropped() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let touch = |name: &str| ("bash", json!({"command": format!("touch {name}")}));
    for (kind, prefix, status) in [("allow_always", "yes", "completed"), ("reject_always", "no", "failed")] {
        editor.always_choose(kind);
        let thread = editor.new_thread();
        editor.prompt(&thread, "/permissions clear");
        let turn = calls(
            &world,
            &editor,
            &thread,
            &[touch(&format!("{prefix}1")), touch(&format!("{prefix}2"))],
        );
        assert_eq!(turn.statuses(), [status; 2]);
    }
    assert_eq!(
        ["yes1", "yes2", "no1", "no2"].map(|name| world.read(name).is_some()),
        [true, true, false, false]
    );
    assert_eq!(editor.requests(PERMISSION).len(), 2);
    assert_has!(editor.requests(PERMISSION)[0]["toolCall"]["content"], "touch yes1");
}

#[test]
fn what_the_users_settings_allow_or_deny_is_not_asked_again() {
    let world = World::new();
    world.settings("tools: {approval: {write: allow}}\nbash: {patterns: [{match: 'touch fine*', approval: allow}, {match: 'touch never*', approval: deny}]}");
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("allow_once");
    let bash = |command: &str| ("bash", json!({"command": command}));
    let attempts = [
        ("write", json!({"path": "a", "content": "x"})),
        bash("touch fine"),
        bash("touch never"),
        bash("touch other"),
        ("read", json!({"path": "a"})),
    ];
    let turn = calls(&world, &editor, &editor.new_thread(), &attempts);
    assert_eq!(
        turn.statuses(),
        ["completed", "completed", "failed", "completed", "completed"]
    );
    assert_eq!(world.read("never"), None);
    assert_has!(turn.tools()[2]["content"], "touch never*");
    assert_eq!(
        editor
            .requests(PERMISSION)
            .iter()
            .map(|asked| &asked["toolCall"]["title"])
            .collect::<Vec<_>>(),
        ["touch other"]
    );
}

#[test]
fn a_subagents_write_waits_for_permission_too() {
    let world = World::new();
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "SUBTASK"}]});
    world
        .model
        .on("delegate", [Reply::call("task", task), Reply::call("wait", json!({}))]);
    let writes = ["refused", "allowed"].map(|name| Reply::call("write", json!({"path": name, "content": "x"})));
    world.model.on(
        "SUBTASK",
        writes
            .into_iter()
            .chain([Reply::call("yield", json!({"data": "done"}))]),
    );
    let editor = world.stdio(&[], json!({}));
    editor.handle(|_, params| {
        Some(Asked::choice(
            params,
            if params["toolCall"]["title"] == "Write refused" {
                "reject_once"
            } else {
                "allow_once"
            },
        ))
    });
    let turn = editor.prompt(&editor.new_thread(), "delegate");
    assert_eq!(
        (world.read("refused"), world.read("allowed")),
        (None, Some("x".to_owned())),
        "{:?}",
        turn.tools()
    );
    let tools = turn.tools();
    let titled = |title: &str| tools.iter().find(|call| call["title"] == title).unwrap();
    assert_eq!(titled("Write refused")["status"], "failed");
    assert_eq!(titled("Write allowed")["content"][0]["type"], "diff");
}

#[test]
fn an_edit_shows_the_true_old_and_new_text_even_of_a_large_file() {
    let world = World::with_hashline();
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("allow_once");
    for rest in ["three\n".to_owned(), "filler line\n".repeat(10_000)] {
        let path = world.write("notes.txt", &format!("one\ntwo\n{rest}"));
        world.model.on(
            "edit",
            [Reply::call("read", json!({"path": "notes.txt:1-3"})), edit_line_two()],
        );
        let edit = editor.prompt(&editor.new_thread(), "edit").tools().remove(1);
        let diff = json!({"type": "diff", "path": path, "oldText": format!("one\ntwo\n{rest}"), "newText": format!("one\nTWO\nMORE\n{rest}")});
        assert!(edit["content"] == json!([diff]), "{:.500}", edit.to_string());
        assert_eq!(
            (&edit["kind"], &edit["locations"]),
            (&json!("edit"), &json!([{"path": path, "line": 2}]))
        );
        let shown = editor.requests(PERMISSION).pop().unwrap()["toolCall"]["content"].take();
        assert!(shown == edit["content"], "{:.500}", shown.to_string());
    }
}

#[test]
fn a_command_streams_its_output_and_a_cancelled_or_failed_one_reaches_a_final_status() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    assert_eq!(
        calls(&world, &editor, &thread, &[("bash", json!({"command": "exit 3"}))]).statuses(),
        ["failed"]
    );

    world.model.on(
        "run",
        [Reply::call(
            "bash",
            json!({"command": "/bin/sh -c 'echo $$ > pid; echo EARLY$((1+1)); exec sleep 600'"}),
        )],
    );
    let turn = editor.start(&thread, "run");
    editor.sees(&thread, |seen| {
        json!(seen.of("tool_call_update")).to_string().contains("EARLY2")
    });
    editor.cancel(&thread);
    let turn = turn.wait();
    assert_eq!(
        (turn.stop_reason(), turn.statuses()),
        ("cancelled", vec!["failed".to_owned()])
    );
    let command = world.read("pid").unwrap().trim().parse().unwrap();
    eventually("the command has ended", || (!is_running(command)).then_some(()));
    assert!(editor.requests(PERMISSION).is_empty());
}

#[test]
fn reads_see_unsaved_buffers_even_at_read_only() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor_with(json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true}));
    editor.handle(|_, _| Some(json!({"content": "UNSAVED"})));
    calls(
        &world,
        &editor,
        &editor.new_thread(),
        &[("read", json!({"path": "notes.txt"}))],
    );
    assert_has!(last_result(&world.last_request()), "UNSAVED");
    assert_eq!(
        editor.requests("fs/read_text_file")[0]["path"],
        json!(world.project.join("notes.txt"))
    );
}

#[test]
fn writes_go_through_the_editor_and_reach_the_disk() {
    let world = World::new();
    let editor = world.stdio(&[], json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    let mut buffer = json!("unsaved\n");
    editor.handle(move |method, params| {
        if method == "fs/write_text_file" {
            buffer = params["content"].clone();
            return Some(json!({}));
        }
        Some(json!({"content": buffer}))
    });
    let write = ("write", json!({"path": "notes.txt", "content": "new\n"}));
    let turn = calls(&world, &editor, &editor.new_thread_in_mode("auto"), &[write]);

    assert_eq!(editor.requests("fs/write_text_file")[0]["content"], "new\n");
    assert_eq!(world.read("notes.txt").unwrap(), "new\n");
    let diff = &turn.tools()[0]["content"][0];
    assert_eq!([&diff["oldText"], &diff["newText"]], ["unsaved\n", "new\n"]);
}
