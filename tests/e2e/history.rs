//! Stored threads, as OMP and crashes really leave them.

use std::io::Write;

use omp_acp_tests::*;

fn listed(editor: &Editor, query: Value) -> Vec<Value> {
    items(&editor.call("session/list", query).unwrap()["sessions"]).to_vec()
}

fn said(id: &str, parent: Option<&str>, role: &str, text: &str) -> Value {
    json!({"type": "message", "id": id, "parentId": parent, "message": {"role": role, "content": [{"type": "text", "text": text}]}})
}

fn store(world: &World, id: &str, cwd: &std::path::Path, lines: &[String]) -> std::path::PathBuf {
    let header =
        json!({"type": "session", "version": 3, "id": id, "timestamp": "2026-01-01T00:00:00.000Z", "cwd": cwd});
    world.write(
        world.agent.join(format!("sessions/any-folder/2026_{id}.jsonl")),
        &format!("\u{feff}{header}\r\n{}", lines.join("\r\n")),
    )
}

#[test]
fn load_replays_the_thread_and_resume_does_not_and_both_keep_its_context() {
    let world = World::new();
    world.model.on(
        "FIRST",
        [
            Reply::thought("hmm").and_call("read", json!({"path": "notes.txt"})),
            Reply::text("Three lines."),
        ],
    );
    let (thread, live) = {
        let editor = world.stdio(&[], json!({}));
        let thread = editor.new_thread();
        let live = editor.prompt(&thread, "FIRST question");
        (thread, live)
    };
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let entry = &listed(&editor, json!({"cwd": world.project}))[0];
    assert_eq!(
        (&entry["sessionId"], &entry["title"], entry["updatedAt"].is_string()),
        (&json!(thread), &json!("FIRST question"), true)
    );

    let replay = editor.load(&thread);
    assert_eq!(
        replay.story(),
        [
            "user: FIRST question",
            "thought: hmm",
            "tool: Read notes.txt",
            "agent: Three lines."
        ]
    );
    assert_eq!(replay.tools(), live.tools());
    assert!(
        daemon
            .editor()
            .open("session/resume", &thread)
            .unwrap()
            .story()
            .is_empty()
    );

    // An editor that outlived the agent prompts with no load.
    daemon.editor().prompt(&thread, "second");
    assert_has!(world.last_request()["messages"], "Three lines.");
    let elsewhere = json!({"sessionId": thread, "cwd": world.write("../other/x", "").parent(), "mcpServers": []});
    assert_eq!(editor.refusal("session/load", elsewhere), "other_cwd");
}

#[test]
fn a_thread_moves_between_omps_terminal_and_the_editor_with_every_turn_kept() {
    let world = World::new();
    world.terminal_turn(&["TERMINAL-ONE"]);
    let mut daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = listed(&editor, json!({}))[0]["sessionId"].as_str().unwrap().to_owned();
    editor.load(&thread);
    editor.prompt(&thread, "EDITOR-ONE");
    world.terminal_turn(&["--resume", &thread, "TERMINAL-TWO"]);
    assert_has!(world.last_request()["messages"], "EDITOR-ONE");
    editor.prompt(&thread, "EDITOR-TWO");
    assert_has!(world.last_request()["messages"], "TERMINAL-TWO");

    // The runtime that still holds the thread must not hide this turn as it exits.
    world.terminal_turn(&["--resume", &thread, "TERMINAL-THREE"]);
    daemon.stop(Signal::TERM);
    let story = world.stdio(&[], json!({})).load(&thread).story();
    let prompts: Vec<_> = story.iter().filter_map(|line| line.strip_prefix("user: ")).collect();
    assert_eq!(
        prompts,
        [
            "TERMINAL-ONE",
            "EDITOR-ONE",
            "TERMINAL-TWO",
            "EDITOR-TWO",
            "TERMINAL-THREE"
        ]
    );
}

#[test]
fn the_conversation_is_the_active_branch_and_what_cannot_be_mapped_is_skipped() {
    let world = World::new();
    let call = json!({"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": "make"}});
    let lines = [
        said("a", None, "user", "question").to_string(),
        said("b", Some("a"), "assistant", "ABANDONED").to_string(),
        String::new(),
        json!({"type": "from_a_later_release", "id": "c", "parentId": "a"}).to_string(),
        said("d", Some("c"), "assistant", "kept X")
            .to_string()
            .replace('X', "\\ud83d"),
        json!({"type": "message", "id": "e", "parentId": "d", "message": {"role": "assistant", "content": [call]}})
            .to_string(),
        r#"{"type":"message","id":"f","parentId":"e","mess"#.to_owned(),
    ];
    store(&world, "tree", &world.project, &lines);
    world.write(
        world.agent.join("sessions/any-folder/2026_broken.jsonl"),
        "not a session\n",
    );
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();

    let replay = editor.load("tree");
    assert_eq!(replay.story(), ["user: question", "agent: kept \u{fffd}", "tool: make"]);
    assert_eq!(replay.statuses(), ["failed"]);
    assert_has!(
        editor.open("session/load", "broken").unwrap_err().message,
        "no session header"
    );
    assert_eq!(
        editor.open("session/load", "../absent").unwrap_err().refusal,
        "unknown_thread"
    );
}

#[test]
fn a_thread_whose_last_line_a_crash_cut_short_goes_on_and_one_whose_file_is_gone_does_not() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "before");
    let file = world.session_file(&thread).unwrap();
    std::fs::File::options()
        .append(true)
        .open(&file)
        .unwrap()
        .write_all(br#"{"type":"message","id":"x","par"#)
        .unwrap();
    editor.prompt(&thread, "after");
    assert_eq!(
        daemon.editor().load(&thread).story(),
        ["user: before", "agent: ok", "user: after", "agent: ok"]
    );

    std::fs::remove_file(file).unwrap();
    assert_has!(
        editor.start(&thread, "lost").result().unwrap_err().message,
        "history cannot be used"
    );
}

#[test]
fn a_thread_with_no_turn_is_not_listed_but_opens_again_with_its_settings_until_it_is_deleted() {
    let world = World::new();
    let thread = world.stdio(&[], json!({})).new_thread_in_mode("read-only");
    let editor = world.stdio(&[], json!({}));
    assert_eq!(editor.load(&thread).result["modes"]["currentModeId"], "read-only");
    assert!(listed(&editor, json!({})).is_empty());
    editor.call("session/delete", json!({"sessionId": thread})).unwrap();
    assert_eq!(
        editor.open("session/load", &thread).unwrap_err().refusal,
        "unknown_thread"
    );
}

#[test]
fn the_list_is_by_directory_newest_first_and_paged() {
    let world = World::new();
    let first = [said("a", None, "user", "a question").to_string()];
    (0..230).for_each(|number| _ = store(&world, &format!("t{number:03}"), &world.project, &first));
    store(&world, "elsewhere", &world.root, &first);
    store(&world, "unused", &world.project, &[]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let (mut ids, mut cursor) = (Vec::new(), Value::Null);
    for size in [100, 100, 30] {
        let mut page = editor
            .call("session/list", json!({"cwd": world.project, "cursor": cursor}))
            .unwrap();
        assert_eq!(items(&page["sessions"]).len(), size);
        ids.extend(items(&page["sessions"]).iter().map(|entry| entry["sessionId"].clone()));
        cursor = page["nextCursor"].take();
        store(&world, &format!("z{size}{}", ids.len()), &world.project, &first);
    }
    assert_eq!(
        (ids, cursor),
        (
            (0..230).rev().map(|number| json!(format!("t{number:03}"))).collect(),
            Value::Null
        )
    );
    assert_eq!(
        editor.refusal("session/list", json!({"cursor": "nonsense"})),
        "invalid_params"
    );
}

#[test]
fn a_later_page_goes_on_in_the_listing_of_the_first_without_what_was_deleted() {
    let world = World::new();
    let first = [said("a", None, "user", "a question").to_string()];
    for number in 0..103 {
        store(&world, &format!("t{number:03}"), &world.project, &first);
    }
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let other = daemon.editor();
    let cursor = editor.call("session/list", json!({})).unwrap()["nextCursor"].take();
    let second_page = |editor: &Editor| -> Vec<Value> {
        let page = listed(editor, json!({"cursor": cursor}));
        page.iter().map(|entry| entry["sessionId"].clone()).collect()
    };

    // A new listing has this thread on its first page.
    store(&world, "t001", &world.project, &first);
    other.call("session/delete", json!({"sessionId": "t002"})).unwrap();
    assert_eq!(second_page(&editor), ["t001", "t000"]);
    assert_eq!(second_page(&other), ["t000"]);
}

#[test]
fn a_fork_has_the_history_and_leaves_its_source_untouched() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let source = editor.new_thread();
    editor.prompt(&source, "shared past");
    let before = world.read(world.session_file(&source).unwrap());
    let fork = editor.open("session/fork", &source).unwrap().result["sessionId"]
        .as_str()
        .unwrap()
        .to_owned();
    editor.prompt(&fork, "only in the fork");
    assert_has!(world.last_request()["messages"], "shared past");
    assert_eq!(world.read(world.session_file(&source).unwrap()), before);
    editor.prompt(&source, "back");
    assert_lacks!(world.last_request()["messages"], "only in the fork");
}

#[test]
fn a_title_is_kept_whenever_it_is_set_and_a_deleted_thread_is_gone() {
    let world = World::new();
    let gate = Gate::default();
    world.model.on("slow", [Reply::text("begun").wait(&gate)]);
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    let rename = |id: &str, title: &str| {
        editor
            .send("session/set_title", json!({"sessionId": id, "title": title}))
            .wait()
    };
    let title = || listed(&editor, json!({}))[0]["title"].take();

    assert_eq!(
        rename(&thread, "Before any turn").of("session_info_update")[0]["title"],
        "Before any turn"
    );
    editor.prompt(&thread, "hello");
    assert_eq!(title(), "Before any turn");
    rename(&thread, "While \"idle\" é");
    editor.prompt(&thread, "hello");
    assert_eq!(title(), "While \"idle\" é");
    let turn = editor.start(&thread, "slow");
    editor.sees_text(&thread, "begun");
    rename(&thread, "In mid-turn");
    gate.open();
    turn.wait();
    assert_eq!(title(), "In mid-turn");

    editor.call("session/delete", json!({"sessionId": thread})).unwrap();
    assert_eq!(
        (world.session_file(&thread), listed(&editor, json!({}))),
        (None, Vec::new())
    );
    assert_eq!(
        editor.start(&thread, "hello").result().unwrap_err().refusal,
        "unknown_thread"
    );

    store(
        &world,
        "old",
        &world.root.join("removed"),
        &[said("a", None, "user", "question").to_string()],
    );
    rename("old", "Never opened");
    assert_eq!(title(), "Never opened");
}

#[test]
fn threads_run_side_by_side_prompts_queue_in_order_and_a_cancel_clears_the_queue() {
    let world = World::new();
    let gate = Gate::default();
    world.model.on(
        "slow",
        [
            Reply::text("begun").wait(&gate),
            Reply::text("again").wait(&Gate::default()),
        ],
    );
    world.model.on("second", [Reply::text(" 2")]);
    world.model.on("third", [Reply::text(" 3")]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let (one, other) = (editor.new_thread(), editor.new_thread());
    let queue = ["slow", "second", "third"].map(|text| editor.start(&one, text));
    editor.sees_text(&one, "begun");
    assert_eq!(editor.prompt(&other, "beside").text(), "ok");
    assert_lacks!(world.last_request()["messages"], "begun");
    gate.open();
    assert_eq!(queue.map(|turn| turn.wait().text()), ["begun", "begun 2", "begun 2 3"]);

    let queue = ["slow", "DROPPED"].map(|text| editor.start(&one, text));
    editor.sees_text(&one, "again");
    editor.cancel(&one);
    assert_eq!(queue.map(|turn| turn.wait().stop_reason().to_owned()), ["cancelled"; 2]);
    assert_lacks!(world.model_saw(), "DROPPED");
}

#[test]
fn a_thread_that_starts_with_an_attached_file_is_listed_by_its_words() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let link = json!({"type": "resource_link", "name": "notes.txt", "uri": format!("file://{}/notes.txt", world.project.display())});
    let prompt = json!({"sessionId": editor.new_thread(), "prompt": [link, {"type": "text", "text": "Fix the typo"}]});
    editor.call("session/prompt", prompt).unwrap();
    assert_eq!(listed(&editor, json!({}))[0]["title"], "Fix the typo");
}
