//! What an earlier release stored opens whole. `tests/fixtures/COMMIT` has the files that it wrote in a home.

use omp_acp_tests::*;

use crate::conformance::serve;

fn restore(world: &World, from: &std::path::Path, to: &std::path::Path) {
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        match std::fs::read_to_string(entry.path()) {
            Ok(text) => drop(world.write(target, &text.replace("@HOME@", world.home.to_str().unwrap()))),
            Err(_) => restore(world, &entry.path(), &target),
        }
    }
}

#[test]
fn the_files_of_a3302b7_open_whole() {
    let (world, fixtures) = (World::new(), repository().join("tests/fixtures/a3302b7"));
    for (name, place) in [
        ("state", world.state()),
        ("omp", world.agent.join("sessions/stored")),
        ("zot", world.home.join("zot")),
    ] {
        restore(&world, &fixtures.join(name), &place);
    }
    let secret = world.state().join("secret");
    std::fs::set_permissions(&secret, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let before = world.read(&secret);
    // For each thread: its runtime, and what that release's own `session/load` gave.
    let threads: Value = serde_json::from_str(&world.read(fixtures.join("threads.json")).unwrap()).unwrap();
    assert_eq!(items(&threads).len(), 4);
    for thread in items(&threads) {
        let daemon = Daemon::start(&world, &mut serve(&world, thread["runtime"].as_str().unwrap(), "auto"));
        let loaded = daemon.editor().load(thread["id"].as_str().unwrap());
        let found = json!({"story": loaded.story(), "statuses": loaded.statuses(), "options": crate::options::current(&loaded.result)});
        assert_eq!(found, thread["loaded"]);
    }
    assert_eq!(world.read(secret), before);
}

#[test]
fn the_copies_of_7935e11_can_still_be_undone() {
    let world = World::new();
    let fixtures = repository().join("tests/fixtures/7935e11");
    restore(&world, &fixtures.join("state"), &world.state());
    restore(&world, &fixtures.join("omp"), &world.agent.join("sessions/stored"));
    world.write("a.txt", "changed\n");
    world.write("new.txt", "changed\n");
    let thread = "01a2d633-d505-73c3-ac69-64484745ebf2";
    let editor = world.stdio(&[], json!({}));
    editor.load(thread);
    let files = || ["a.txt", "new.txt"].map(|name| world.read(name).unwrap_or("absent".to_owned()));
    for _ in 0..2 {
        assert_has!(editor.prompt(thread, "/undo").text(), "`Write both`");
        assert_eq!(files(), ["hello\n", "absent"]);
        editor.prompt(thread, "/redo");
        assert_eq!(files(), ["changed\n"; 2]);
    }
}

#[test]
fn a_record_that_is_torn_or_of_a_later_version_is_kept_and_named() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let cases = [
        ("threads", r#"{"version":1,"mode":"a"#, "it is damaged"),
        ("threads", r#"{"version":2,"mode":{}}"#, "it has version 2"),
        ("unused", "", "it is damaged"),
    ];
    for (folder, content, cause) in cases {
        let editor = daemon.editor();
        let thread = editor.new_thread_in_mode("read-only");
        if folder == "threads" {
            editor.prompt(&thread, "first");
        }
        editor.call("session/close", json!({"sessionId": thread})).unwrap();
        let file = world.state().join(format!("{folder}/{thread}.json"));
        assert!(file.exists());
        world.write(&file, content);

        let editor = world.stdio(&[], json!({}));
        let params = json!({"sessionId": thread, "cwd": world.project, "mcpServers": [], "additionalDirectories": [world.agent]});
        editor.call("session/load", params).unwrap();
        for (option, value) in [("mode", "ask"), ("model", "demo/plain")] {
            let message = editor.set(&thread, option, value).unwrap_err().message;
            assert_has!(message, format!("{}: {cause}", file.display()));
            assert_has!(message, "delete");
        }
        assert_eq!(editor.prompt(&thread, "next").disclosure()["authority"], "read-only");
        assert_eq!(world.read(&file).unwrap(), content);
        editor.call("session/delete", json!({"sessionId": thread})).unwrap();
        assert!(!file.exists() && world.session_file(&thread).is_none());
    }
}

#[test]
fn no_lock_outlives_its_thread_and_none_is_removed_while_it_is_held() {
    let world = World::new();
    let locks = world.state().join("locks");
    let of_threads = || -> Vec<String> {
        let names = std::fs::read_dir(&locks)
            .unwrap()
            .map(|file| file.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.len() >= 32).collect()
    };
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();

    // What an earlier release and a killed daemon left behind, and the lock of another process's turn.
    world.write(locks.join("a".repeat(32)), "");
    let pipe = locks.join("b".repeat(32) + ".open");
    assert!(world.command("mkfifo").arg(pipe).status().unwrap().success());
    let held_name = "0".repeat(32);
    let held = std::fs::File::create(locks.join(&held_name)).unwrap();
    held.lock().unwrap();
    let thread = editor.new_thread();
    eventually("only the held lock is left", || {
        (of_threads() == [held_name.clone()]).then_some(())
    });

    editor.prompt(&thread, "hello");
    assert!(of_threads().len() > 1);
    editor.call("session/delete", json!({"sessionId": thread})).unwrap();
    eventually("the thread's files are gone", || {
        (of_threads() == [held_name.clone()]).then_some(())
    });
}
