//! `/undo` and `/redo`.

use omp_acp_tests::*;

use crate::conformance::serve;
use crate::permissions::write;
use crate::read_only::calls;

#[test]
fn a_turn_is_taken_back_with_its_files_after_a_restart_and_can_be_put_back() {
    for runtime in ["omp", "pi"] {
        let world = World::new();
        let odd = b"\xef\xbb\xbfone\r\n\xff\r\n";
        std::fs::write(world.project.join("odd.txt"), odd).unwrap();
        let daemon = Daemon::start(&world, &mut serve(&world, runtime, "auto"));
        let editor = daemon.editor();
        let thread = editor.new_thread_in_mode("auto");
        assert_has!(editor.prompt(&thread, "/undo").text(), "nothing to undo");
        editor.prompt(&thread, "FIRST");
        let writes = [
            write("notes.txt", "a"),
            write("notes.txt", "CHANGED"),
            write("new.txt", "b"),
            write("odd.txt", "c"),
            write("kept.txt", "d"),
        ];
        calls(&world, &editor, &thread, &writes);
        world.write("kept.txt", "by hand");
        drop((editor, daemon));

        let daemon = Daemon::start(&world, &mut serve(&world, runtime, "auto"));
        let editor = daemon.editor();
        editor.load(&thread);
        let files = || ["notes.txt", "new.txt", "kept.txt"].map(|name| world.read(name).unwrap_or("absent".to_owned()));
        editor.set(&thread, "mode", "read-only").unwrap();
        assert_has!(editor.prompt(&thread, "/undo").text(), "Switch to Ask");
        editor.set(&thread, "mode", "ask").unwrap();
        let said = editor.prompt(&thread, "/undo").text();
        assert!(
            said.contains("Kept `kept.txt`: it has changed since") && said.contains("is not undone"),
            "{said}"
        );
        assert_eq!(files(), ["one\ntwo\nthree\n", "absent", "by hand"]);
        assert_eq!(std::fs::read(world.project.join("odd.txt")).unwrap(), odd);
        assert_has!(editor.prompt(&thread, "/undo").text(), "`FIRST`");
        assert_eq!(daemon.editor().load(&thread).story(), [""; 0]);

        (0..2).for_each(|_| assert_has!(editor.prompt(&thread, "/redo").text(), "Put back"));
        assert_eq!(files(), ["CHANGED", "b", "by hand"]);
        editor.prompt(&thread, "THIRD");
        assert_has!(world.last_request()["messages"], "CHANGED");
        (0..2).for_each(|_| drop(editor.prompt(&thread, "/undo")));
        editor.prompt(&thread, "OTHER");
        let sent = world.last_request()["messages"].to_string();
        assert!(
            sent.contains("FIRST") && !sent.contains("CHANGED") && !sent.contains("THIRD"),
            "{runtime}"
        );
        assert_has!(editor.prompt(&thread, "/redo").text(), "nothing to redo");
        editor.call("session/delete", json!({"sessionId": thread})).unwrap();
        assert_eq!(
            std::fs::read_dir(world.state().join("checkpoints/1")).unwrap().count(),
            0
        );
    }
}

#[test]
fn unsaved_text_is_kept_and_a_change_with_no_copy_is_named() {
    let world = World::new();
    let editor = world.stdio(&[], json!({"fs": {"readTextFile": true}}));
    editor.handle(|_, _| Some(json!({"errorCode": -32002})));
    let thread = editor.new_thread_in_mode("auto");
    calls(&world, &editor, &thread, &[write("first.txt", "x")]);
    std::fs::remove_dir_all(world.state().join("checkpoints")).unwrap();
    calls(&world, &editor, &thread, &[write("notes.txt", "x")]);
    editor.handle(|_, _| Some(json!({"content": "typed since"})));
    assert_has!(editor.prompt(&thread, "/undo").text(), "Kept `notes.txt`");
    assert_has!(editor.prompt(&thread, "/undo").text(), "1 of its writes");
}
