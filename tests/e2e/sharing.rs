//! A turn outlives its window, and several windows share a thread.

use omp_acp_tests::*;

#[test]
fn a_turn_outlives_its_editor_and_the_next_gets_every_piece_once() {
    let world = World::new();
    let (first, second) = (Gate::default(), Gate::default());
    let look = Reply::text("A").and_call("read", json!({"path": "notes.txt"}));
    world.model.on(
        "long",
        [look, Reply::text("B").wait(&first).then("C").wait(&second).then("D")],
    );
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "earlier");
    std::mem::forget(editor.start(&thread, "long"));
    editor.sees_text(&thread, "AB");
    editor.kill();
    first.open();

    let next = daemon.editor();
    next.load(&thread);
    next.sees_text(&thread, "BC");
    second.open();
    let story = [
        "user: earlier",
        "agent: ok",
        "user: long",
        "agent: A",
        "tool: Read notes.txt",
        "agent: BCD",
    ];
    assert_eq!(next.sees(&thread, |seen| seen.text().ends_with('D')).story(), story);
    eventually("the lost editor's runtime has ended", || {
        daemon.runtimes(&["busy", "idle"]).is_empty().then_some(())
    });
    assert_eq!(daemon.editor().load(&thread).story(), story);
}

#[test]
fn two_editors_share_one_history_and_so_does_the_model() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let (one, other) = (daemon.editor(), daemon.editor());
    let thread = one.new_thread();
    other.load(&thread);
    for (editor, text) in [(&one, "first"), (&other, "second"), (&one, "third")] {
        world.model.on(text, [Reply::text(&text.to_uppercase())]);
        editor.prompt(&thread, text);
    }
    assert_has!(world.last_request()["messages"], "SECOND");
    assert_eq!(
        one.sees_text(&thread, "THIRD").story(),
        ["agent: FIRST", "user: second", "agent: SECONDTHIRD"]
    );
    assert_eq!(
        other.sees_text(&thread, "THIRD").story(),
        ["user: first", "agent: FIRSTSECOND", "user: third", "agent: THIRD"]
    );

    one.set(&thread, "model", "demo/plain").unwrap();
    other.sees(&thread, |seen| {
        seen.of("config_option_update")
            .iter()
            .any(|update| crate::options::current(update)[1] == "demo/plain")
    });
    one.call("session/close", json!({"sessionId": thread})).unwrap();
    assert_eq!(other.prompt(&thread, "still here").stop_reason(), "end_turn");
}

#[test]
fn the_first_answer_wins_and_a_request_waits_for_an_editor() {
    let world = World::new();
    world.model.on(
        "write",
        ["first", "second"].map(|name| Reply::call("write", json!({"path": name, "content": "x"}))),
    );
    let daemon = world.daemon(&["--authority", "ask"]);
    let (one, other) = (daemon.editor(), daemon.editor());
    let thread = one.new_thread();
    other.load(&thread);
    std::mem::forget(one.start(&thread, "write"));
    let late = one.asked();
    other.asked().choose("reject_once");
    let open = (one.asked(), other.asked());
    late.choose("allow_once");
    assert_eq!(one.requests("$/cancel_request").len(), 1);
    one.kill();
    other.kill();
    drop(open);

    let next = daemon.editor();
    next.load(&thread);
    let asked = next.asked();
    assert_eq!(
        (&asked.params["toolCall"]["title"], world.read("second")),
        (&json!("Write second"), None)
    );
    asked.choose("allow_once");
    assert_eq!(next.sees_text(&thread, "ok").statuses(), ["failed", "completed"]);
    assert_eq!(
        (world.read("first"), world.read("second")),
        (None, Some("x".to_owned()))
    );
}

#[test]
fn with_no_editor_only_a_question_waits_and_its_refusal_is_told() {
    let world = World::new();
    let notify = "echo \"$OMP_ACP_EVENT: $1\" >> \"$HOME/$OMP_ACP_THREAD\"";
    let daemon = world.daemon(&["--authority", "auto", "--editor-wait", "1", "--notify", notify]);
    for (mode, event, is_written) in [
        ("ask", "refused", false),
        ("edits", "ended", true),
        ("auto", "ended", true),
    ] {
        let gate = Gate::default();
        world.model.on(
            "write",
            [Reply::text("begun")
                .wait(&gate)
                .and_call("write", json!({"path": mode, "content": "x"}))],
        );
        let editor = daemon.editor();
        let thread = editor.new_thread_in_mode(mode);
        std::mem::forget(editor.start(&thread, "write"));
        editor.sees_text(&thread, "begun");
        editor.kill();
        // By the time that it answers a later connection, the daemon has seen this one end.
        daemon.status();
        gate.open();
        let told = eventually("the user is told", || {
            world.read(format!("../{thread}")).filter(|told| told.contains(event))
        });
        assert_eq!(
            [told.contains("finished"), world.read(mode).is_some()],
            [is_written; 2],
            "{mode}: {told}"
        );
        assert_eq!(
            last_result(&world.last_request()).contains("nobody was there"),
            !is_written
        );
        if !is_written {
            eventually("the daemon has closed the thread", || {
                items(&daemon.status()["threads"]).is_empty().then_some(())
            });
            assert_has!(
                daemon.editor().load(&thread).text(),
                "**Not done**\n- `Write ask`: nobody was there"
            );
        }
    }
}

#[test]
fn a_frozen_editor_holds_up_nobody_is_dropped_past_its_backlog_and_can_load_again() {
    let world = World::new();
    world.extension(r#"pi.registerCommand("flood", { description: "", handler: async (_, { ui }) => { for (let i = 0; i < 20; i++) ui.notify("x".repeat(900000)); } });"#);
    let daemon = world.daemon(&["--authority", "ask"]);
    let (working, frozen) = (daemon.editor(), daemon.editor());
    let thread = working.new_thread();
    working.prompt(&thread, "hello");
    frozen.load(&thread);
    signal(frozen.pid(), Signal::STOP);
    for _ in 0..5 {
        assert_eq!(working.prompt(&thread, "/flood").text().len(), 20 * 900_001);
    }
    assert_has!(daemon.log(), "stopped reading");
    signal(frozen.pid(), Signal::CONT);
    // A request that the shim sends before it has read to the end of the old connection fails.
    let replay = eventually("it has reconnected", || frozen.open("session/load", &thread).ok());
    assert_eq!(replay.story()[0], "user: hello");
}
