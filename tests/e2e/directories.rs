//! Each thread works in its own directories, wherever they go.

use omp_acp_tests::*;

use crate::read_only::calls;

fn write(name: &str) -> [(&'static str, Value); 1] {
    [("write", json!({"path": name, "content": "x"}))]
}

#[test]
fn a_moved_thread_goes_on_there_and_takes_no_other_with_it() {
    let world = World::new();
    let other = world.write("../other/x", "").with_file_name("");
    let mut daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let moved = editor.new_thread_in_mode("auto");
    editor.prompt(&moved, "BEFORE");
    editor.prompt(&moved, &format!("/move {}", other.display()));
    calls(&world, &editor, &editor.new_thread_in_mode("auto"), &write("a.txt"));
    calls(&world, &editor, &moved, &write("b.txt"));
    daemon.stop(Signal::TERM);
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    editor.load(&moved);
    calls(&world, &editor, &moved, &write("c.txt"));
    assert_has!(world.last_request()["messages"], "BEFORE");
    assert_eq!(
        ["a.txt", "../other/a.txt", "../other/b.txt", "../other/c.txt"].map(|path| world.read(path).is_some()),
        [true, false, true, true]
    );
}

#[test]
fn a_thread_whose_file_has_moved_is_found_by_its_id() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let project = world.write(world.root.join("elsewhere/x"), "").with_file_name("");
    let thread = editor.new_thread_with(json!({"cwd": project, "mcpServers": []}));
    editor.prompt(&thread, "BEFORE");
    assert!(
        world
            .command("omp")
            .args(["-p", "hi"])
            .current_dir(&project)
            .output()
            .unwrap()
            .status
            .success()
    );
    editor.prompt(&thread, "between");
    std::fs::rename(
        world.session_file(&thread).unwrap().parent().unwrap(),
        world.agent.join("sessions/renamed"),
    )
    .unwrap();
    editor.prompt(&thread, "after");
    assert_has!(world.last_request()["messages"], "BEFORE");
}

#[test]
fn a_renamed_project_keeps_its_threads() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let (thread, renamed) = (editor.new_thread_in_mode("auto"), world.home.join("renamed"));
    editor.prompt(&thread, "BEFORE");
    std::fs::rename(&world.project, &renamed).unwrap();
    assert_has!(
        editor
            .send(
                "session/load",
                json!({"sessionId": thread, "cwd": renamed, "mcpServers": []})
            )
            .wait()
            .story()[0],
        "BEFORE"
    );
    calls(&world, &editor, &thread, &write("a.txt"));
    assert_has!(world.last_request()["messages"], "BEFORE");
    assert!(renamed.join("a.txt").exists());
    assert_eq!(
        editor.call("session/list", json!({"cwd": renamed})).unwrap()["sessions"][0]["sessionId"],
        thread
    );
}

#[test]
fn an_added_directory_is_kept_and_listed() {
    let world = World::new();
    let extra = world.write(world.home.join("extra/file.txt"), "EXTRA");
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.prompt(&thread, "hello");
    editor.prompt(&thread, &format!("/add-dir {}", extra.parent().unwrap().display()));
    drop(editor);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    assert_eq!(
        editor.call("session/list", json!({})).unwrap()["sessions"][0]["additionalDirectories"],
        json!([extra.parent()])
    );
    editor.load(&thread);
    assert_eq!(
        calls(&world, &editor, &thread, &[("read", json!({"path": extra}))]).statuses(),
        ["completed"]
    );
    assert_has!(world.last_request()["messages"][0], extra.parent().unwrap().display());
}

#[test]
fn read_only_opens_without_a_directory_that_is_too_broad_and_says_so() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let opened = editor
        .send(
            "session/new",
            json!({"cwd": world.project, "additionalDirectories": [world.home], "mcpServers": []}),
        )
        .wait();
    let thread = opened.result["sessionId"].as_str().unwrap();
    assert_eq!(opened.disclosure()["refused"], json!(["broad_cwd"]));
    editor.sees(thread, |seen| seen.thoughts().contains("is left out"));
    assert_eq!(
        calls(
            &world,
            &editor,
            thread,
            &[("read", json!({"path": world.write("../diary", "x")}))]
        )
        .statuses(),
        ["failed"]
    );
}
