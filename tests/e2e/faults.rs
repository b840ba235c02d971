//! Processes are really killed here. Nothing is lost, and nothing is left behind.

use omp_acp_tests::*;

/// Starts a turn that runs one command in the open and one in a session of its own. Returns their ids.
fn run_commands(world: &World, editor: &Editor, thread: &str) -> [u32; 2] {
    let escape = r#"node -e 'const c = require("child_process").spawn("sleep", ["600"], {detached: true, stdio: "ignore"}); c.unref(); console.log(c.pid)' > escaped"#;
    world.model.on(
        "run",
        [Reply::call(
            "bash",
            json!({"command": format!("{escape}; /bin/sh -c 'echo $$ > open; exec sleep 600'")}),
        )],
    );
    std::mem::forget(editor.start(thread, "run"));
    ["open", "escaped"].map(|name| eventually("the command runs", || world.read(name)?.trim().parse().ok()))
}

fn assert_all_end(pids: impl IntoIterator<Item = u32>) {
    pids.into_iter()
        .for_each(|pid| eventually("the process has ended", || (!is_running(pid)).then_some(())));
}

#[test]
fn a_killed_runtime_costs_one_turn_and_one_that_keeps_dying_is_not_restarted() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "REMEMBER-THIS");
    for round in 0..3 {
        let begun = format!("begun {round}");
        world.model.on("slow", [Reply::text(&begun).wait(&Gate::default())]);
        let turn = editor.start(&thread, "slow");
        editor.sees_text(&thread, &begun);
        assert_has!(world.last_request()["messages"], "REMEMBER-THIS");
        signal(daemon.runtimes(&["busy"])[0], Signal::KILL);
        assert_has!(turn.result().unwrap_err().message, "killed by signal 9");
    }
    assert_has!(
        editor.start(&thread, "again").result().unwrap_err().message,
        "not started again"
    );
}

#[test]
fn a_killed_runtime_takes_its_commands_with_it() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let commands = run_commands(&world, &editor, &thread);
    signal(daemon.runtimes(&["busy"])[0], Signal::KILL);
    assert_all_end(commands);
    editor.sees(&thread, |seen| seen.statuses() == ["failed"]);
    assert_eq!(editor.prompt(&thread, "hello").stop_reason(), "end_turn");
}

#[test]
fn after_sigkill_of_the_daemon_nothing_that_it_started_lives_not_even_a_frozen_runtime() {
    let world = World::new();
    let mut daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    editor.prompt(&editor.new_thread_in_mode("read-only"), "hello");
    let commands = run_commands(&world, &editor, &editor.new_thread_in_mode("auto"));
    let runtimes = daemon.runtimes(&["busy", "idle", "spare"]);
    assert!(runtimes.len() >= 2);
    signal(daemon.runtimes(&["busy"])[0], Signal::STOP);
    daemon.stop(Signal::KILL);
    assert_all_end(runtimes.into_iter().chain(commands));
}

#[test]
fn sigterm_and_sigint_end_turns_stop_runtimes_and_exit_zero() {
    for how in [Signal::TERM, Signal::INT] {
        let world = World::new();
        world.model.on("slow", [Reply::text("begun").wait(&Gate::default())]);
        let mut daemon = world.daemon(&[]);
        let editor = daemon.editor();
        let thread = editor.new_thread();
        let turn = editor.start(&thread, "slow");
        editor.sees_text(&thread, "begun");
        let (runtime, _silent) = (daemon.runtimes(&["busy"])[0], daemon.raw());
        assert!(daemon.stop(how).success());
        assert_eq!((turn.wait().stop_reason(), is_running(runtime)), ("cancelled", false));
    }
}

#[test]
fn a_cancel_gets_past_a_frozen_runtime() {
    let world = World::new();
    world.model.on("slow", [Reply::text("begun").wait(&Gate::default())]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let turn = editor.start(&thread, "slow");
    editor.sees_text(&thread, "begun");
    signal(daemon.runtimes(&["busy"])[0], Signal::STOP);
    editor.cancel(&thread);
    assert_eq!(turn.wait().stop_reason(), "cancelled");
    assert_eq!(editor.prompt(&thread, "next").text(), "ok");
}

#[test]
fn the_editor_outlives_a_restart_with_its_context_and_settings_and_nothing_is_sent_twice() {
    let world = World::new();
    world
        .model
        .on("IN-FLIGHT", [Reply::text("begun").wait(&Gate::default())]);
    let mut daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let (used, unused) = (
        editor.new_thread_in_mode("auto"),
        editor.new_thread_in_mode("read-only"),
    );
    for thread in [&used, &unused] {
        editor.set(thread, "model", "demo/plain").unwrap();
    }
    editor.prompt(&used, "REMEMBER-THIS");
    let lost = editor.start(&used, "IN-FLIGHT");
    editor.sees_text(&used, "begun");
    daemon.stop(Signal::KILL);
    assert_has!(lost.result().unwrap_err().message, "was not repeated");
    world.model.take_requests();

    let _restarted = world.daemon(&["--authority", "auto", "--port", &daemon.port.to_string()]);
    for (thread, mode) in [(&used, "auto"), (&unused, "read-only")] {
        let turn = editor.prompt(thread, "next");
        assert_eq!(
            [&turn.disclosure()["authority"], &turn.disclosure()["model"]],
            [mode, "demo/plain"]
        );
        assert_eq!(turn.result["_meta"]["omp-acp"]["origin"]["client"], "test");
    }
    assert_eq!(world.model.requests().len(), 2);
    assert_has!(world.model.requests()[0]["messages"], "REMEMBER-THIS");
}

#[test]
fn closed_threads_and_idle_runtimes_are_released_and_an_idle_thread_wakes_unnoticed() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "hello");
    let runtime = daemon.runtimes(&["idle"])[0];
    editor.call("session/close", json!({"sessionId": thread})).unwrap();
    assert_all_end([runtime]);
    assert_eq!(daemon.status()["threads"], json!([]));
    assert_eq!(
        editor.start(&thread, "hello").result().unwrap_err().refusal,
        "unknown_thread"
    );

    let impatient = world.daemon(&["--idle-timeout", "1"]);
    let editor = impatient.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "REMEMBER-THIS");
    eventually("no runtime is left", || {
        (impatient.status()["runtimes"] == json!([])).then_some(())
    });
    assert_eq!(editor.prompt(&thread, "wake").story(), ["agent: ok"]);
    assert_has!(world.last_request()["messages"], "REMEMBER-THIS");
}

#[test]
fn a_killed_daemon_leaves_no_folder_of_a_runtime_that_has_let_go_of_its_thread() {
    let world = World::new();
    let mut daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    crate::isolation::start_job(&world, &editor, &thread);
    let other = daemon.editor();
    other.load(&thread);
    other.prompt(&thread, "hello");
    let folders = || std::fs::read_dir(world.state().join("tmp")).map_or(0, Iterator::count);
    assert_ne!(folders(), 0);
    daemon.stop(Signal::KILL);
    eventually("the keepers have tidied up", || (folders() == 0).then_some(()));
}
