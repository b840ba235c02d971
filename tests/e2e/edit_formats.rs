//! In the mode `edits`, each of OMP's formats edits a plain file unasked, and asks about a protected one.

use omp_acp_tests::*;

const PERMISSION: &str = "session/request_permission";

/// `edit` is given a path and the first line that reading it has shown. It must turn `two` into `TWO`.
fn check(format: &str, edit: fn(&str, &str) -> Value) {
    let world = World::new();
    world.settings(&format!("edit: {{mode: {format}, magic: {{model: demo/plain}}}}"));
    world.write(".vscode/kept.txt", "one\ntwo\nthree\n");
    let editor = world.stdio(&["--mode", "edits"], json!({}));
    editor.always_choose("reject_once");
    let thread = editor.new_thread();
    let attempt = |path: &'static str| {
        let edit =
            Reply::from(move |request| Reply::call("edit", edit(path, last_result(request).lines().next().unwrap())));
        world
            .model
            .on("EDIT-IT", [Reply::call("read", json!({"path": path})), edit]);
        // In the format `magic`, a second model makes the change.
        let replace = Reply::call("replace", json!({"old_string": "two", "new_string": "TWO"}));
        world.model.on("IN-CAPITALS", [replace, Reply::text("DONE")]);
        let turn = editor.prompt(&thread, "EDIT-IT");
        (turn, world.read(path).unwrap(), editor.requests(PERMISSION).len())
    };

    let (turn, text, questions) = attempt("notes.txt");
    assert_eq!((&*text, questions), ("one\nTWO\nthree\n", 0), "{}", json!(turn.tools()));
    assert_eq!(turn.tools()[1]["content"][0]["newText"], text);
    editor.prompt(&thread, "/undo");
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");

    let (turn, text, questions) = attempt(".vscode/kept.txt");
    assert_eq!((&*text, questions), ("one\ntwo\nthree\n", 1), "{}", json!(turn.tools()));
    assert_has!(editor.requests(PERMISSION)[0]["toolCall"]["title"], ".vscode/kept.txt");
}

#[test]
fn sloppy() {
    check(
        "sloppy",
        |path, _| json!({"input": format!("@@:open {path}\n@@:find\ntwo\n@@:rep\nTWO\n")}),
    );
}

#[test]
fn hashline() {
    check(
        "hashline",
        |_, header| json!({"input": format!("{header}\nPUT 2.=2:\n+TWO\n")}),
    );
}

#[test]
fn apply_patch() {
    check(
        "apply_patch",
        |path, _| json!({"input": format!("*** Begin Patch\n*** Update File: {path}\n@@\n-two\n+TWO\n*** End Patch\n")}),
    );
}

#[test]
fn patch() {
    check(
        "patch",
        |path, _| json!({"path": path, "edits": [{"op": "update", "diff": "@@\n one\n-two\n+TWO\n"}]}),
    );
}

#[test]
fn replace() {
    check(
        "replace",
        |path, _| json!({"path": path, "old_string": "two", "new_string": "TWO"}),
    );
}

#[test]
fn magic() {
    check(
        "magic",
        |path, _| json!({"input": format!("# {path}\n- Put the second line IN-CAPITALS.\n")}),
    );
}
