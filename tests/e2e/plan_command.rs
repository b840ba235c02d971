//! `/plan`, which is our mode and not OMP's.

use omp_acp_tests::*;

/// The modes that the editor was told of during a prompt.
fn modes_told(editor: &Editor, thread: &str, text: &str) -> Vec<String> {
    let turn = editor.prompt(thread, text);
    let updates = turn.of("current_mode_update");
    let mode = |update: &&Value| update["currentModeId"].as_str().unwrap().to_owned();
    updates.iter().map(mode).collect()
}

#[test]
fn the_plan_command_enters_plan_and_goes_back_to_the_starting_mode() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "edits"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    for command in ["/plan", "/plan on"] {
        assert_eq!(modes_told(&editor, &thread, command), ["plan"]);
        assert_eq!(modes_told(&editor, &thread, "/plan off"), ["edits"]);
    }
    assert_has!(editor.wire(), "Switch to the mode Plan");
    assert_lacks!(editor.wire(), "Toggle plan mode");
    assert_lacks!(world.model_saw(), "/plan");

    let thread = editor.new_thread_in_mode("read-only");
    assert_has!(editor.prompt(&thread, "/plan off").text(), "It stays in Read-only");
}

#[test]
fn the_plan_command_takes_a_guest_no_higher_than_its_ceiling() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let guest = daemon.guest();
    let thread = guest.new_thread();
    assert_eq!(modes_told(&guest, &thread, "/plan"), ["plan"]);
    assert_eq!(modes_told(&guest, &thread, "/plan off"), ["read-only"]);
}

#[test]
fn the_plan_command_runs_its_task_in_plan() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = daemon.editor();
    for (command, task) in [("/plan", "FIRST-TASK"), ("/plan /plan", "SECOND-TASK")] {
        let write = Reply::call("write", json!({"path": "early.txt", "content": "x"}));
        world.model.on(task, [write, Reply::text("so")]);
        let turn = editor.prompt(&editor.new_thread(), &format!("{command} {task}"));
        assert_eq!(turn.of("current_mode_update")[0]["currentModeId"], "plan");
        assert_eq!(turn.statuses(), ["failed"]);
        assert_eq!(world.read("early.txt"), None);
        assert_lacks!(world.model_saw(), &format!("/plan {task}"));
    }
}
