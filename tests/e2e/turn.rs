//! One turn, and the ways in which it ends.

use omp_acp_tests::*;

#[test]
fn a_turn_streams_thinking_text_and_a_real_read_once_and_in_order() {
    let world = World::new();
    let gate = Gate::default();
    let first = Reply::thought("Let me look.")
        .then("Reading")
        .wait(&gate)
        .then(" now.")
        .and_call("read", json!({"path": "notes.txt:2-3"}));
    world.model.on("what is in it", [first, Reply::text("Three lines.")]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    let turn = editor.start(&thread, "what is in it?");
    editor.sees_text(&thread, "Reading");
    gate.open();
    let turn = turn.wait();

    assert_eq!(
        turn.story(),
        [
            "thought: Let me look.",
            "agent: Reading now.",
            "tool: Read notes.txt:2-3",
            "agent: Three lines."
        ]
    );
    let read = &turn.tools()[0];
    assert_eq!((&read["kind"], &read["status"]), (&json!("read"), &json!("completed")));
    assert_eq!(
        read["locations"],
        json!([{"path": world.project.join("notes.txt"), "line": 2}])
    );
    assert_has!(read["content"], "three");
    assert_eq!(turn.stop_reason(), "end_turn");
    assert_eq!(turn.result["usage"]["outputTokens"], 20);
    assert!(turn.of("usage_update")[0]["cost"]["amount"].as_f64() > Some(0.0));
    assert_eq!(turn.of("session_info_update")[0]["title"], "what is in it?");
    let sandbox = if cfg!(target_os = "macos") {
        "seatbelt"
    } else {
        "landlock"
    };
    let meta = json!({"omp-acp": {
        "origin": {"transport": "tcp", "peer": "owner", "client": "test"},
        "disclosure": {"runtime": "omp", "model": "demo/small", "authority": "read-only", "sandbox": sandbox, "refused": [], "trusted": false},
    }});
    assert_eq!(turn.result["_meta"], meta);
    assert_lacks!(daemon.log(), "what is in it");
}

#[test]
fn a_cancelled_turn_says_so_and_leaks_nothing_into_the_next() {
    let world = World::new();
    let gate = Gate::default();
    world.model.on("slow", [Reply::text("old ").wait(&gate).then("LATE")]);
    world.model.on("fresh", [Reply::text("new")]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    let old = editor.start(&thread, "slow");
    editor.sees_text(&thread, "old");
    editor.cancel(&thread);
    let new = editor.start(&thread, "fresh");
    assert_eq!(old.wait().stop_reason(), "cancelled");
    gate.open();
    let new = new.wait();
    assert_eq!((&*new.text(), new.stop_reason()), ("new", "end_turn"));

    for round in 0..5 {
        world.model.on("never", [Reply::default().wait(&Gate::default())]);
        let early = editor.start(&thread, "never");
        if round % 2 == 0 {
            editor.cancel(&thread);
        } else {
            early.withdraw();
        }
        assert_eq!(early.wait().stop_reason(), "cancelled");
    }
    assert_eq!(editor.prompt(&thread, "fresh again").text(), "ok");
}

#[test]
fn a_providers_error_is_a_json_rpc_error_and_the_next_prompt_works() {
    let world = World::new();
    world.settings("retry: {maxRetries: 1, baseDelayMs: 1}");
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    for (status, code) in [(400, -32603), (401, -32000), (429, -32603)] {
        let marker = format!("fail with {status}");
        world
            .model
            .on(&marker, vec![Reply::error(status, "the provider's own words"); 40]);
        let failure = editor.start(&thread, &marker).result().unwrap_err();
        assert_eq!(failure.code, code, "{failure:?}");
        assert_eq!(
            failure.message.matches("the provider's own words").count(),
            1,
            "{failure:?}"
        );
    }
    assert_has!(editor.sees(&thread, |_| true).thoughts(), "Retrying (1 of 1)");
    world.model.on("again", [Reply::text("fine")]);
    assert_eq!(editor.prompt(&thread, "again").text(), "fine");
}

#[test]
fn an_overflow_and_a_provider_that_has_gone_say_how_to_go_on() {
    let world = World::new();
    world.settings("retry: {enabled: false}\ncompaction: {enabled: false}");
    world.model.on(
        "HUGE",
        [Reply::error(
            400,
            "request (9000 tokens) exceeds the available context size",
        )],
    );
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    assert_has!(editor.start(&thread, "HUGE").result().unwrap_err().message, "`/undo`");
    editor.prompt(&thread, "/undo");
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
    assert_lacks!(world.last_request(), "HUGE");

    let provider = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    world.edit_models(
        &world.model.url(),
        &format!("http://{}/v1", provider.local_addr().unwrap()),
    );
    std::thread::spawn(move || provider.incoming().for_each(drop));
    let editor = daemon.editor();
    let failure = editor.start(&editor.new_thread(), "hello").result().unwrap_err();
    assert_has!(failure.message, "send the prompt again");
    assert_lacks!(failure.message, "fetch()");
}

#[test]
fn a_split_emoji_and_a_frame_of_megabytes_arrive_whole_and_a_cut_answer_is_max_tokens() {
    let world = World::new();
    let long = counting_to(300_000);
    world.model.on(
        "emoji",
        [Reply::default()
            .raw(r#"{"content":"a\ud83d"}"#)
            .raw(r#"{"content":"\ude00b"}"#)],
    );
    world.model.on("long", [Reply::text(&long)]);
    world.model.on("cut", [Reply::text("half").cut()]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "emoji").text(), "a😀b");
    assert!(editor.prompt(&editor.new_thread(), "long").text() == long);
    assert_eq!(editor.prompt(&editor.new_thread(), "cut").stop_reason(), "max_tokens");
}

#[test]
fn a_launchers_greeting_loses_no_frame_in_any_mode() {
    let world = World::new();
    let daemon = world.daemon_through(
        "#!/bin/sh\necho 'Welcome {\"back\"'\nprintf 'no newline'\nexec omp \"$@\"\n",
        &["--authority", "ask"],
    );
    let editor = daemon.editor();
    for mode in ["ask", "read-only"] {
        assert_eq!(editor.prompt(&editor.new_thread_in_mode(mode), "hello").text(), "ok");
    }
    assert_has!(daemon.log(), "skipped text");
}

/// A launcher whose OMP never sends these kinds of frame.
fn without(kinds: &str) -> String {
    format!("#!/bin/sh\nomp \"$@\" | grep --line-buffered -Ev '^\\{{\"type\":\"({kinds})\"'\n")
}

#[test]
fn the_turn_ends_when_the_runtime_never_sends_agent_end() {
    let world = World::new();
    let daemon = world.daemon_through(&without("agent_end"), &["--authority", "ask"]);
    let editor = daemon.editor();
    let turn = editor.prompt(&editor.new_thread(), "hello");
    assert_eq!((&*turn.text(), turn.stop_reason()), ("ok", "end_turn"));
}

#[test]
fn with_no_deltas_the_finished_text_is_sent_once() {
    for missing in ["message_update", "message_update|message_end"] {
        let world = World::new();
        world.model.on("hello", [Reply::text("one, ").then("two")]);
        let daemon = world.daemon_through(&without(missing), &["--authority", "ask"]);
        let editor = daemon.editor();
        let turn = editor.prompt(&editor.new_thread(), "hello");
        assert_eq!((&*turn.text(), turn.of("agent_message_chunk").len()), ("one, two", 1));
    }
}

#[test]
fn a_runtime_that_is_missing_dies_or_has_no_model_gives_an_error_that_says_how_to_mend_it() {
    let world = World::new();
    let failure = |daemon: &Daemon| {
        daemon
            .editor()
            .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
            .unwrap_err()
    };

    let missing = Daemon::start(&world, world.serve(&[]).env("OMP_ACP_RUNTIME_COMMAND", "no-such-omp"));
    assert_has!(failure(&missing).message, "npm install");
    for mode in ["read-only", "ask"] {
        let crash = "#!/bin/sh\nprintf '12 | var a=MINIFIED;\\nTypeError: out of cheese\\n  at STACK\\n' >&2\nexit 3\n";
        let daemon = world.daemon_through(crash, &["--authority", mode]);
        let message = failure(&daemon).message;
        assert!(!message.contains("MINIFIED") && !message.contains("STACK"), "{message}");
        assert_has!(daemon.log(), "MINIFIED");
        assert_has!(message, "out of cheese");
        assert_has!(message, "omp-acp doctor");
    }
    let panic = "#!/bin/sh\nprintf 'panic(main thread): Segmentation fault\\nPlease report it.\\n' >&2\nexit 3\n";
    assert_has!(failure(&world.daemon_through(panic, &[])).message, "Segmentation fault");
    std::fs::remove_file(world.agent.join("models.yml")).unwrap();
    let no_model = failure(&world.daemon(&[]));
    assert_eq!(no_model.code, -32000, "{no_model:?}");
    assert_has!(no_model.message, "--terminal-login");
}

#[test]
fn a_prompt_takes_images_links_and_embedded_files() {
    const PIXEL: &str =
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
    let world = World::new();
    let linked = world.write("with space.txt", "LINKED-CONTENT");
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let prompt = json!([
        {"type": "text", "text": "compare "},
        {"type": "resource_link", "name": "linked", "uri": format!("file://{}", linked.display()).replace(' ', "%20")},
        {"type": "resource", "resource": {"uri": "file:///buffer.rs", "text": "EMBEDDED-CONTENT"}},
        {"type": "image", "mimeType": "image/png", "data": PIXEL},
    ]);
    editor
        .call("session/prompt", json!({"sessionId": thread, "prompt": prompt}))
        .unwrap();
    for part in ["LINKED-CONTENT", "EMBEDDED-CONTENT", "data:image/"] {
        assert_has!(world.model_saw(), part);
    }

    let replay = daemon.editor().load(&thread);
    let kinds: Vec<_> = replay
        .of("user_message_chunk")
        .iter()
        .map(|chunk| chunk["content"]["type"].clone())
        .collect();
    assert_eq!(kinds, ["text", "image", "resource_link"]);
    assert_lacks!(json!(replay.updates), "LINKED-CONTENT");
    assert_lacks!(json!(replay.updates), "blob:");
}

#[test]
fn todo_becomes_the_plan_and_an_empty_list_clears_it() {
    let world = World::new();
    world.settings("todo: {reminders: false}");
    world.model.on(
        "plan",
        [Reply::call(
            "todo",
            json!({"op": "init", "list": [{"phase": "Work", "items": ["first", "second"]}]}),
        )],
    );
    world
        .model
        .on("clear", [Reply::call("todo", json!({"op": "rm", "phase": "Work"}))]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let planned = editor.prompt(&thread, "plan");
    let entries: Vec<_> = items(&planned.of("plan")[0]["entries"])
        .iter()
        .map(|entry| json!([entry["content"], entry["status"]]))
        .collect();
    assert_eq!(entries, [json!(["first", "in_progress"]), json!(["second", "pending"])]);
    assert_eq!(daemon.editor().load(&thread).of("plan"), planned.of("plan"));
    assert_eq!(editor.prompt(&thread, "clear").of("plan")[0]["entries"], json!([]));
}

#[test]
fn compaction_is_visible_live_and_in_a_replay() {
    let world = World::new();
    world.settings(
        "compaction: {thresholdTokens: 9000, keepRecentTokens: 10, asyncEnabled: false, autoContinue: false}",
    );
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    for _ in 0..3 {
        editor.prompt(&thread, &counting_to(4000));
    }
    editor.sees(&thread, |seen| seen.thoughts().contains("Compacting"));
    assert_has!(daemon.editor().load(&thread).thoughts(), "was compacted");
}

#[test]
fn the_commands_come_after_the_response_and_again_once_the_editor_has_registered_the_thread() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let seen = editor.sees(&thread, |seen| seen.of("available_commands_update").len() >= 2);
    assert_eq!(editor.messages()[1]["result"]["sessionId"], thread);
    assert_has!(seen.updates[0], "\"compact\"");
    assert_lacks!(seen.updates[0], "\"export\"");
}

#[test]
fn a_command_that_never_calls_the_model_ends_its_turn_with_its_output() {
    let world = World::new();
    world.extension(
        r#"pi.registerCommand("greet", { description: "Greets", handler: async (_, { ui }) => {
            ui.setWidget("empty", []);
            ui.setWidget("full", ["WIDGET"]);
            ui.notify("GREETING");
        } });"#,
    );
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    let greeted = editor.prompt(&thread, "/greet");
    assert_eq!(greeted.story(), ["thought: \nWIDGET\n", "agent: GREETING\n"]);
    assert_has!(editor.prompt(&thread, "/tools").text(), "bash");
    assert!(world.model.requests().is_empty());
    assert_eq!(
        editor.prompt(&thread, "/rename Better").of("session_info_update")[0]["title"],
        "Better"
    );
    assert_eq!(editor.prompt(&thread, "/usr/bin/env fails, why?").text(), "ok");
    assert_has!(world.model_saw(), "/usr/bin/env fails, why?");
}

#[test]
fn a_turn_that_omp_starts_by_itself_reaches_the_editor() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    crate::isolation::start_reporting_job(&world, &editor, &thread);
    world.model.on("JOB-DONE", [Reply::text("the job has reported")]);
    world.write("go", "");
    editor.sees_text(&thread, "the job has reported");
    assert_eq!(editor.prompt(&thread, "and now").stop_reason(), "end_turn");
}
