//! No wait outlasts its cancel, and no ending goes untold.

use omp_acp_tests::*;

use crate::isolation::start_job;
use crate::permissions::write;
use crate::read_only::calls;

#[test]
fn a_prompt_that_a_restart_holds_delays_no_other_request() {
    let world = World::new();
    let gate = Gate::default();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let other = editor.new_thread();
    let command = json!({"command": "touch ran"});
    world
        .model
        .on("SLOW", [Reply::text("begun").wait(&gate).and_call("bash", command)]);
    let running = editor.start(&thread, "SLOW");
    editor.sees_text(&thread, "begun");
    let operator = daemon.editor();
    operator.call("_omp-acp/drain", json!({})).unwrap();

    let held = editor.start(&thread, "HELD");
    editor.set(&thread, "mode", "read-only").unwrap();
    let steering = json!({"sessionId": thread, "prompt": [{"type": "text", "text": "STEERED"}]});
    assert_eq!(
        editor.call("_session/steering", steering).unwrap()["outcome"],
        "injected"
    );
    let closed = editor.start(&other, "CLOSED");
    editor.call("session/close", json!({"sessionId": other})).unwrap();
    assert_eq!(closed.wait().stop_reason(), "cancelled");
    gate.open();
    running.wait();
    assert_eq!(world.read("ran"), None);
    assert_lacks!(world.model_saw(), "HELD");

    drop(operator);
    assert_eq!(held.wait().stop_reason(), "end_turn");
    assert_has!(world.model_saw(), "HELD");
}

#[test]
fn a_cancel_ends_a_stop_that_a_frozen_runtime_never_answers() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let job = start_job(&world, &editor, &thread);
    signal(daemon.runtimes(&["busy"])[0], Signal::STOP);
    let stopping = editor.start(&thread, "/stop");
    eventually("the command runs", || {
        (daemon.status()["threads"][0]["state"] == "running").then_some(())
    });
    editor.cancel(&thread);
    assert_eq!(stopping.wait().stop_reason(), "cancelled");

    assert!(daemon.command(&["cancel", &thread]).output().unwrap().status.success());
    eventually("the job has ended", || (!is_running(job)).then_some(()));
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
}

#[test]
fn a_cancel_ends_an_undo_that_the_editor_never_answers_and_leaves_nothing_half_done() {
    let world = World::new();
    let editor = world.stdio(&[], json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    editor.handle(|_, _| Some(json!({"errorCode": -32002})));
    let thread = editor.new_thread_in_mode("auto");
    calls(&world, &editor, &thread, &[write("notes.txt", "changed")]);
    editor.handle(|_, _| None);

    let undoing = editor.start(&thread, "/undo");
    let _unanswered_read = editor.asked();
    editor.cancel(&thread);
    assert_has!(undoing.wait().text(), "Nothing was changed");
    assert_eq!(world.read("notes.txt").unwrap(), "changed");

    let undoing = editor.start(&thread, "/undo");
    editor.asked().answer(json!({"content": "changed"}));
    let unanswered_write = editor.asked();
    assert_eq!(unanswered_write.method, "fs/write_text_file");
    editor.cancel(&thread);
    assert_has!(undoing.wait().text(), "Restored `notes.txt`");
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
}

#[test]
fn every_editor_is_told_why_a_turn_has_failed() {
    let world = World::new();
    let gate = Gate::default();
    let daemon = world.daemon(&[]);
    let author = daemon.editor();
    let thread = author.new_thread();
    let read = Reply::text("begun")
        .wait(&gate)
        .and_call("read", json!({"path": "notes.txt"}));
    world.model.on("SLOW", [read, Reply::error(400, "NOT-ACCEPTED")]);
    std::mem::forget(author.start(&thread, "SLOW"));
    author.sees_text(&thread, "begun");
    author.kill();
    let follower = daemon.editor();
    follower.load(&thread);
    gate.open();
    follower.sees_text(&thread, "NOT-ACCEPTED");
}

#[test]
fn a_thread_is_told_when_its_job_ends_with_its_runtime() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    for cause in ["no longer trusted", "the mode was lowered", "the agent stopped"] {
        world.trust();
        let editor = daemon.editor();
        let thread = editor.new_thread_in_mode("auto");
        world.write("job", "");
        let job = start_job(&world, &editor, &thread);
        match cause {
            "no longer trusted" => {
                assert!(world.omp_acp(&["trust", "--remove"]).output().unwrap().status.success());
                editor.prompt(&thread, "hello");
            }
            "the mode was lowered" => {
                editor.set(&thread, "mode", "read-only").unwrap();
                editor.prompt(&thread, "hello");
            }
            _ => signal(daemon.runtimes(&["busy"])[0], Signal::KILL),
        }
        let seen = editor.sees(&thread, |seen| seen.thoughts().contains(cause));
        assert_has!(seen.thoughts(), "echo $$ > job");
        eventually("the job has ended", || (!is_running(job)).then_some(()));
    }
}

#[test]
fn an_editor_that_comes_later_is_told_that_a_job_has_ended() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    start_job(&world, &editor, &thread);
    editor.kill();
    eventually("the editor has left", || {
        items(&daemon.status()["threads"][0]["connections"])
            .is_empty()
            .then_some(())
    });
    signal(daemon.runtimes(&["busy"])[0], Signal::KILL);
    eventually("the daemon has closed the thread", || {
        items(&daemon.status()["threads"]).is_empty().then_some(())
    });
    let later = daemon.editor();
    assert_has!(later.load(&thread).text(), "has ended, because the agent stopped");
    later.prompt(&thread, "hello");
    assert_lacks!(daemon.editor().load(&thread).text(), "has ended");
}
