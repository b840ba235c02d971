//! A large file's edit is shown by its changed part, and is undone whole.

use omp_acp_tests::*;

#[test]
fn edits_of_a_large_file_show_only_their_surroundings_and_are_undone() {
    let world = World::new();
    let lines: Vec<String> = (1..=30_000).map(|number| format!("é line {number}\n")).collect();
    let text = lines.concat();
    world.write("large.txt", &text);
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let edit = |line: usize| {
        Reply::from(move |request| {
            let result = last_result(request);
            let header = result.lines().find(|line| line.starts_with('[')).unwrap();
            Reply::call(
                "edit",
                json!({"input": format!("{header}\nPUT {line}.={line}:\n+changed\n")}),
            )
        })
    };
    let read = Reply::call("read", json!({"path": "large.txt:20000-20010"}));
    world.model.on("EDIT", [read, edit(20_001), edit(20_002)]);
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
