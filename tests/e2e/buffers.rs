//! A file has two versions, the editor's buffer and the disk, and no text of either is lost.

use std::sync::{Arc, Mutex};

use omp_acp_tests::*;

use crate::edits::edit_line_two;
use crate::isolation::bash;
use crate::read_only::calls;

/// An editor with one buffer. It saves what is written to it, and never notices a change on disk.
fn with_buffer(world: &World, text: &str) -> (Editor, String, Arc<Mutex<String>>) {
    let editor = world.stdio(&[], json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    let buffer = Arc::new(Mutex::new(text.to_owned()));
    let (shared, project) = (buffer.clone(), world.project.clone());
    editor.handle(move |method, params| {
        let path = params["path"].as_str().unwrap_or_default();
        Some(match method {
            "session/request_permission" => Asked::choice(params, "allow_once"),
            _ if path.ends_with("locked.txt") => json!({"errorCode": -32603}),
            _ if path.ends_with("ignored.txt") => json!({}),
            _ if !std::path::Path::new(path).starts_with(&project) => json!({"errorCode": -32002}),
            "fs/read_text_file" => json!({"content": *shared.lock().unwrap()}),
            _ => {
                let content = params["content"].as_str().unwrap();
                content.clone_into(&mut shared.lock().unwrap());
                std::fs::write(path, &*shared.lock().unwrap())
                    .map(|()| json!({}))
                    .unwrap()
            }
        })
    });
    let thread = editor.new_thread();
    (editor, thread, buffer)
}

fn read() -> (&'static str, Value) {
    ("read", json!({"path": "notes.txt"}))
}

fn write(path: &str) -> (&'static str, Value) {
    ("write", json!({"path": path, "content": "written\n"}))
}

#[test]
fn an_edit_keeps_an_unsaved_line_and_one_that_fails_saves_nothing() {
    let world = World::with_hashline();
    let (editor, thread, buffer) = with_buffer(&world, "one\ntwo\nthree\nUNSAVED\n");
    assert_eq!(
        calls(
            &world,
            &editor,
            &thread,
            &[("edit", json!({"input": "[notes.txt#0000]\nPUT 99.=99:\n+x\n"}))]
        )
        .statuses(),
        ["failed"]
    );
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
    world
        .model
        .on("edit it", [Reply::call("read", read().1), edit_line_two()]);
    let turn = editor.prompt(&thread, "edit it");
    assert_eq!(*buffer.lock().unwrap(), "one\nTWO\nMORE\nthree\nUNSAVED\n");
    assert_eq!(turn.tools()[1]["content"][0]["oldText"], "one\ntwo\nthree\nUNSAVED\n");
}

#[test]
fn a_write_does_not_replace_what_was_typed_since_the_model_read() {
    let world = World::new();
    let (editor, thread, buffer) = with_buffer(&world, "one\ntwo\nthree\n");
    calls(&world, &editor, &thread, &[read()]);
    *buffer.lock().unwrap() += "TYPED\n";
    let turn = calls(
        &world,
        &editor,
        &thread,
        &[write("notes.txt"), read(), write("notes.txt")],
    );
    assert_eq!(turn.statuses(), ["failed", "completed", "completed"]);
    assert_has!(turn.tools()[0]["content"], "unsaved changes");
}

#[test]
fn the_model_is_never_shown_a_buffer_older_than_its_own_command() {
    for (text, reads_first, write_status) in [
        ("one\ntwo\nthree\n", true, "completed"),
        ("UNSAVED\n", true, "failed"),
        ("UNSAVED\n", false, "failed"),
    ] {
        let world = World::new();
        let (editor, thread, _) = with_buffer(&world, text);
        let steps = [read(), bash("echo COMMANDED > notes.txt"), read(), write("notes.txt")];
        let tools = calls(&world, &editor, &thread, &steps[usize::from(!reads_first)..]).tools();
        assert_has!(tools[tools.len() - 2]["content"], "COMMANDED");
        assert_eq!(tools[tools.len() - 1]["status"], write_status, "{text}");
    }
}

#[test]
fn a_write_that_the_editor_does_not_take_goes_to_disk_and_one_that_it_fails_is_failed() {
    let world = World::new();
    let (editor, thread, _) = with_buffer(&world, "");
    let paths = ["../outside/new.txt", "ignored.txt", "locked.txt"];
    assert_eq!(
        calls(&world, &editor, &thread, &paths.map(write)).statuses(),
        ["completed", "completed", "failed"]
    );
    assert_eq!(paths.map(|path| world.read(path).is_some()), [true, true, false]);
}

#[test]
fn an_edit_that_fails_leaves_a_file_that_is_not_utf8_as_it_is() {
    let world = World::new();
    std::fs::write(world.project.join("notes.txt"), b"caf\xe9\n").unwrap();
    let (editor, thread, _) = with_buffer(&world, "café\n");
    let edit = json!({"input": "@@:open notes.txt\n@@:find\nnothing like it is there\n@@:rep\nx\n"});
    assert_eq!(
        calls(&world, &editor, &thread, &[("edit", edit)]).statuses(),
        ["failed"]
    );
    assert_eq!(std::fs::read(world.project.join("notes.txt")).unwrap(), b"caf\xe9\n");
}

#[test]
fn an_undo_is_merged_into_unsaved_text() {
    let world = World::new();
    let (editor, thread, buffer) = with_buffer(&world, "one\ntwo\nthree\n");
    editor.set(&thread, "mode", "auto").unwrap();
    let changed = ("write", json!({"path": "notes.txt", "content": "TURN\ntwo\nthree\n"}));
    calls(&world, &editor, &thread, &[changed]);
    *buffer.lock().unwrap() = "TURN\ntwo\nthree\nTYPED\n".to_owned();
    editor.prompt(&thread, "/undo");
    assert_eq!(*buffer.lock().unwrap(), "one\ntwo\nthree\nTYPED\n");
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\nTYPED\n");
}
