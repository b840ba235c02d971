//! A large file's edit is shown by its changed part, and is undone whole.

use omp_acp_tests::*;

fn numbered_lines() -> String {
    let lines: Vec<String> = (1..=30_000).map(|number| format!("é line {number}\n")).collect();
    lines.concat()
}

fn read() -> Reply {
    Reply::call("read", json!({"path": "large.txt:20000-20010"}))
}

/// Of the version that the last result names.
fn edit(line: usize) -> Reply {
    Reply::from(move |request| {
        let result = last_result(request);
        let header = result.lines().find(|line| line.starts_with('[')).unwrap();
        let input = format!("{header}\nPUT {line}.={line}:\n+changed\n");
        Reply::call("edit", json!({"input": input}))
    })
}

#[test]
fn edits_of_a_large_file_show_only_their_surroundings_and_are_undone() {
    let world = World::with_hashline();
    let text = numbered_lines();
    world.write("large.txt", &text);
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    world.model.on("EDIT", [read(), edit(20_001), edit(20_002)]);
    let turn = editor.prompt(&thread, "EDIT");
    assert_eq!(turn.statuses(), ["completed"; 3]);

    for (call, line) in turn.tools()[1..].iter().zip([20_001, 20_002]) {
        let diff = &call["content"][0];
        let old = diff["oldText"].as_str().unwrap();
        assert!(old.starts_with("é line 199") && old.lines().count() < 20, "{old}");
        assert_eq!(diff["newText"], old.replace(&format!("é line {line}"), "changed"));
        assert_eq!(call["locations"][0]["line"], line);
    }
    editor.prompt(&thread, "/undo");
    assert_eq!(world.read("large.txt").unwrap(), text);
}

#[test]
fn a_large_files_edit_is_asked_about_with_its_diff_also_after_one_that_was_not_asked_about() {
    let world = World::with_hashline();
    world.write("large.txt", &numbered_lines());
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    world.model.on("FIRST", [read(), edit(20_001)]);
    assert_eq!(editor.prompt(&thread, "FIRST").statuses(), ["completed"; 2]);

    editor.set(&thread, "mode", "ask").unwrap();
    editor.always_choose("allow_once");
    world.model.on("SECOND", [edit(20_002)]);
    assert_eq!(editor.prompt(&thread, "SECOND").statuses(), ["completed"]);
    let questions = editor.requests("session/request_permission");
    assert_eq!(questions.len(), 1);
    let diff = &questions[0]["toolCall"]["content"][0];
    assert_has!(diff["oldText"].as_str().unwrap(), "changed\né line 20002\n");
    assert_has!(diff["newText"].as_str().unwrap(), "changed\nchanged\né line 20003\n");
}

#[test]
fn attach_numbers_a_large_files_changed_part_by_its_place_in_the_file() {
    let world = World::with_hashline();
    world.write("large.txt", &numbered_lines());
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "hello");
    world.model.on("EDIT", [read(), edit(20_001)]);
    let mut terminal = Terminal::run(daemon.command(&["attach", &thread]));
    terminal.sees("ok").types("EDIT\r");
    terminal
        .sees("@@ -19998,7 +19998,7 @@")
        .sees("-é line 20001")
        .sees("+changed");
}
