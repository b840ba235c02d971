//! With all of the guard's patches off, only features are lost. `tests/release --unpatched` checks the promises.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::permissions::write;
use crate::read_only::calls;
use crate::what_asks::questions;

#[test]
fn a_thread_reads_edits_and_undoes_and_each_loss_is_named_once() {
    let world = World::fresh();
    let mut serve = world.serve(&["--authority", "edits", "--mode", "edits"]);
    let daemon = Daemon::start(&world, serve.env("OMP_ACP_PATCHES", "off"));
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    let thread = editor.new_thread_in_mode("read-only");
    let read = calls(&world, &editor, &thread, &[("read", json!({"path": "notes.txt"}))]);
    assert_has!(read.tools()[0]["content"], "three");

    editor.set(&thread, "mode", "edits").unwrap();
    let edit = (
        "edit",
        json!({"input": "@@:open notes.txt\n@@:find\ntwo\n@@:rep\nTWO\n"}),
    );
    let asked = questions(
        &world,
        &editor,
        &thread,
        &[edit, write("new.txt", "x"), bash("touch ran")],
    );
    assert_eq!(asked.len(), 1, "{}", json!(asked));
    assert_eq!(world.read("notes.txt").unwrap(), "one\nTWO\nthree\n");
    editor.prompt(&thread, "/undo");
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
    assert_eq!(world.read("new.txt"), None);

    let doctor = daemon.command(&["doctor"]).output().unwrap();
    let report = String::from_utf8(doctor.stdout).unwrap();
    assert!(doctor.status.success(), "{report}");
    for loss in [
        "through the editor's buffers",
        "shows its patch and not a diff",
        "is asked about as a command",
        "a background job's report is dropped",
        "get no `session_start`",
        "a subagent cannot make a call",
    ] {
        assert_eq!(report.matches(loss).count(), 1, "{loss} in: {report}");
        assert!(editor.wire().matches(loss).count() <= 1, "{loss}");
    }
    assert_has!(editor.wire(), "through the editor's buffers");
}
