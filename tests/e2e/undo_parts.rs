//! `/undo` and `/redo` of some files, and of files that have changed since.

use omp_acp_tests::*;

use crate::conformance::serve;
use crate::permissions::write;
use crate::read_only::calls;

#[test]
fn a_part_goes_back_around_the_users_change_and_the_model_is_told_once() {
    for runtime in ["omp", "pi"] {
        let world = World::new();
        world.write("3", "a\nb\nc\nd\ne\n");
        let daemon = Daemon::start(&world, &mut serve(&world, runtime, "auto"));
        let editor = daemon.editor();
        let thread = editor.new_thread_in_mode("auto");
        let writes = [
            write("3", "TURN\nb\nc\nd\ne\n"),
            write("new folder/x.txt", "x"),
            write("notes.txt", "stays"),
        ];
        calls(&world, &editor, &thread, &writes);
        world.write("3", "TURN\nb\nc\nd\nMINE\n");
        assert_has!(editor.prompt(&thread, "/undo absent.txt").text(), "No change");
        let said = editor.prompt(&thread, "/undo ./3 'new folder'").text();
        assert_has!(said, "Restored `3`, and merged");
        assert_eq!(world.read("3").unwrap(), "a\nb\nc\nd\nMINE\n");
        assert!(!world.project.join("new folder").exists());
        assert_has!(editor.prompt(&thread, "/diff").text(), "changed 1 file");
        assert_has!(editor.prompt(&thread, "/redo").text(), "nothing to redo");
        editor.prompt(&thread, "/redo 'new folder/x.txt'");
        assert_has!(editor.prompt(&thread, "/diff").text(), "changed 2 files");
        drop((editor, daemon));

        let daemon = Daemon::start(&world, &mut serve(&world, runtime, "auto"));
        let editor = daemon.editor();
        editor.load(&thread);
        for prompt in ["next", "and one more"] {
            editor.prompt(&thread, prompt);
            let sent = world.last_request()["messages"].to_string();
            assert_has!(sent, "make the calls");
            assert_eq!(
                sent.matches("has undone what you last changed in `3`").count(),
                1,
                "{runtime}"
            );
        }
        editor.prompt(&thread, "/redo ./3");
        assert_eq!(world.read("3").unwrap(), "TURN\nb\nc\nd\nMINE\n");
        assert!(editor.requests("session/request_permission").is_empty());
    }
}

#[test]
fn each_version_that_an_undo_has_replaced_comes_back_if_need_be_beside_its_file() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    for text in ["first", "second", "third"] {
        calls(&world, &editor, &thread, &[write("notes.txt", text)]);
    }
    editor.prompt(&thread, "/undo 3");
    editor.prompt(&thread, "a later prompt");
    editor.set(&thread, "mode", "read-only").unwrap();
    assert_has!(editor.prompt(&thread, "/redo notes.txt").text(), "Switch to Ask");
    editor.set(&thread, "mode", "auto").unwrap();
    for text in ["first", "second"] {
        editor.prompt(&thread, "/redo notes.txt");
        assert_eq!(world.read("notes.txt").unwrap(), text);
    }
    editor.prompt(&thread, "/undo");
    assert_eq!(world.read("notes.txt").unwrap(), "first");
    editor.prompt(&thread, "/redo notes.txt");
    world.write("notes.txt", "mine");
    let said = editor.prompt(&thread, "/redo .").text();
    let beside = said.split('`').find(|word| word.contains("undone-")).unwrap();
    assert_eq!(
        [beside, "notes.txt"].map(|name| world.read(name).unwrap()),
        ["third", "mine"]
    );
    assert_has!(editor.prompt(&thread, "/redo notes.txt").text(), "No undo has replaced");
}

#[test]
fn a_fork_undoes_what_it_has_inherited_and_the_to_do_list_goes_back() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    let list = |task: &str| {
        (
            "todo",
            json!({"op": "init", "list": [{"phase": "Work", "items": [task]}]}),
        )
    };
    calls(&world, &editor, &thread, &[list("EARLIER-TASK")]);
    calls(
        &world,
        &editor,
        &thread,
        &[list("LATER-TASK"), write("notes.txt", "changed")],
    );
    let forked = editor.open("session/fork", &thread).unwrap().result;
    let fork = forked["sessionId"].as_str().unwrap();
    editor.call("session/delete", json!({"sessionId": thread})).unwrap();

    let to_do = |command: &str| editor.prompt(fork, command).of("plan").last().unwrap()["entries"].clone();
    assert_eq!(to_do("/undo")[0]["content"], "EARLIER-TASK");
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
    assert_eq!(to_do("/redo")[0]["content"], "LATER-TASK");
    assert_eq!(to_do("/undo 2"), json!([]));
    editor.prompt(fork, "hello");
    assert_lacks!(world.last_request()["messages"], "-TASK");
}

#[test]
fn a_turn_from_the_agents_terminal_is_never_said_to_have_changed_nothing() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    editor.prompt(&thread, "hello");
    editor.call("session/close", json!({"sessionId": thread})).unwrap();
    let command = json!({"command": "echo changed > notes.txt"});
    world.model.on("IN-TERMINAL", [Reply::call("bash", command)]);
    world.terminal_turn(&["--resume", &thread, "IN-TERMINAL"]);
    editor.load(&thread);
    assert_lacks!(editor.prompt(&thread, "/diff").text(), "changed no files");
    for command in ["/undo", "/redo", "/undo"] {
        let said = editor.prompt(&thread, command).text();
        assert_has!(said, "`IN-TERMINAL`");
        assert_lacks!(said, "Took back");
    }
}
