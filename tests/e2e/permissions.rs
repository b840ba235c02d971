//! What "always" covers, and the mode `edits`.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;

pub fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write", json!({"path": path, "content": content}))
}

fn asked(editor: &Editor) -> Vec<String> {
    let requests = editor.requests("session/request_permission");
    requests.iter().map(|asked| asked["toolCall"]["title"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn always_covers_what_its_label_says_through_a_restart_until_it_is_dropped() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.always_choose("allow_always");
    calls(&world, &editor, &thread, &[bash("git log"), bash("echo a"), write("a.txt", "a")]);
    assert_has!(
        editor.requests("session/request_permission")[0]["options"],
        "Always allow commands that only look, such as `ls`, `cat` and `git status` in this thread"
    );
    drop(editor);

    let editor = world.stdio(&[], json!({}));
    editor.load(&thread);
    editor.always_choose("reject_once");
    calls(&world, &editor, &thread, &[bash("git log -1; echo b > b.txt"), write("src/c.txt", "c")]);
    assert_eq!((asked(&editor).len(), world.read("b.txt").as_deref()), (0, Some("b\n")));
    let others = [
        bash("rm a.txt"),
        bash("git log || rm a.txt"),
        bash("git -c a=b log"),
        bash("echo > ../outside"),
        write("../outside", ""),
        write("~/outside", ""),
        write(".git/config", ""),
        ("bash", json!({"command": "git log", "env": {"GIT_PAGER": "x"}})),
    ];
    assert_eq!(
        (calls(&world, &editor, &thread, &others).statuses(), asked(&editor).len()),
        (vec!["failed".to_owned(); 8], 8)
    );
    assert_lacks!(editor.requests("session/request_permission")[2]["options"], "always");
    assert_has!(editor.prompt(&thread, "/permissions").text(), "- Allowed: commands that only look");
    editor.prompt(&thread, "/permissions clear");
    assert_eq!(calls(&world, &editor, &thread, &[bash("echo a")]).statuses(), ["failed"]);
}

#[test]
fn edits_writes_plain_files_unasked_and_asks_about_all_else() {
    let world = World::new();
    assert_eq!(world.serve(&["--authority", "ask", "--mode", "edits"]).output().unwrap().status.code(), Some(78));
    world.link("link", &world.home);
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.always_choose("reject_once");
    let read = || Reply::call("read", json!({"path": "notes.txt"}));
    let moves = Reply::from(|request| {
        let header = last_result(request).lines().next().unwrap().to_owned();
        Reply::call("edit", json!({"input": format!("{header}\nMV ../moved.txt\n")}))
    });
    world.model.on("edit", [read(), crate::edits::edit_line_two(), read(), moves]);
    let turn = editor.prompt(&thread, "edit");
    assert_eq!(
        (&turn.disclosure()["authority"], &turn.statuses()[1..]),
        (&json!("edits"), &["completed", "completed", "failed"].map(str::to_owned)[..])
    );
    let attempts = [
        write("src/a b.rs", ""),
        write(".vscode/tasks.json", ""),
        write(".omp/config.yml", ""),
        write("link/x", ""),
        bash("ls"),
    ];
    assert_eq!(
        calls(&world, &editor, &thread, &attempts).statuses(),
        ["completed", "failed", "failed", "failed", "failed"]
    );
    assert_eq!(
        (asked(&editor).len(), editor.set(&thread, "mode", "auto").unwrap_err().refusal),
        (5, "above_ceiling".to_owned())
    );
    assert_eq!(
        daemon.guest().send("session/new", json!({"cwd": world.project})).wait().disclosure()["authority"],
        "read-only"
    );
}
