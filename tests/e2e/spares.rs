//! A waiting runtime makes a thread fast, and is never stale or anyone else's.

use omp_acp_tests::*;

use crate::read_only::calls;

fn spare(daemon: &Daemon) -> u32 {
    eventually("a spare is ready", || daemon.runtimes(&["spare"]).first().copied())
}

fn turn(daemon: &Daemon) -> Transcript {
    let editor = daemon.editor();
    editor.prompt(&editor.new_thread(), "hello")
}

#[test]
fn the_next_editor_gets_the_spare_and_never_a_used_runtime() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let first = daemon.editor();
    first.prompt(&first.new_thread(), "hello");
    let (used, waiting) = (daemon.runtimes(&["idle"])[0], spare(&daemon));

    let second = Editor::spawn(daemon.shim().env("WINDOWID", "2"), &world.project).initialized(json!({}));
    second.prompt(&second.new_thread(), "hello");
    assert_eq!(daemon.runtimes(&["idle"]), [used, waiting]);

    let waiting = spare(&daemon);
    let other = Editor::spawn(daemon.shim().env("VIRTUAL_ENV", "other"), &world.project).initialized(json!({}));
    other.prompt(&other.new_thread(), "hello");
    assert!(!daemon.runtimes(&["idle"]).contains(&waiting));
}

#[test]
fn a_change_to_instructions_settings_credentials_or_omp_shows_in_the_next_thread() {
    let world = World::new();
    let daemon = world.daemon_through("#!/bin/sh\nexec omp \"$@\"\n", &[]);
    let editor = daemon.editor();
    let after = |change: &dyn Fn()| {
        spare(&daemon);
        change();
        editor.prompt(&editor.new_thread(), "hello");
        world.last_request()
    };
    turn(&daemon);
    assert_has!(
        after(&|| _ = world.write("AGENTS.md", "NEW-INSTRUCTIONS @more.md")),
        "NEW-INSTRUCTIONS"
    );
    assert_has!(after(&|| _ = world.write("more.md", "NEW-IMPORT")), "NEW-IMPORT");
    assert_eq!(
        after(&|| world.settings("defaultThinkingLevel: low"))["reasoning_effort"],
        "low"
    );
    assert_has!(
        after(&|| world.edit_models(KEY, "rotated-key-0001"))["authorization"],
        "rotated-key-0001"
    );
    assert_eq!(
        after(&|| _ = world.script("launcher", "#!/bin/sh\nexec omp --model demo/plain \"$@\"\n"))["model"],
        "plain"
    );
}

#[test]
fn a_new_key_in_any_dotenv_file_of_a_trusted_project_is_used_by_the_next_thread_and_hidden() {
    let world = World::new();
    world.edit_models(KEY, "DEMO_API_KEY");
    world.write(".env", "DEMO_API_KEY=first-key-4c1d9e\n");
    world.trust();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    editor.prompt(&editor.new_thread(), "hello");

    // Each of these files overrides those before it.
    for file in [".env.development", ".env.local", ".env.development.local"] {
        spare(&daemon);
        let key = format!("key-7f3a-of{file}");
        world.write(file, &format!("DEMO_API_KEY={key}\n"));
        let prompt = format!("repeat {file} now");
        world.model.on(&prompt, [Reply::text(&key)]);
        let turn = editor.prompt(&editor.new_thread(), &prompt);
        assert_eq!(world.last_request()["authorization"], format!("Bearer {key}"));
        assert_eq!(turn.text(), "[redacted]", "{file}");
    }
}

#[test]
fn a_spare_that_moves_to_another_project_brings_nothing_of_the_first() {
    let world = World::new();
    for (folder, word) in [("../projects/first", "FIRST"), ("../projects/second", "SECOND")] {
        world.write(format!("{folder}/AGENTS.md"), &format!("{word}-AGENTS"));
        world.write(format!("{folder}/{word}.txt"), word);
        world.write(
            format!("{folder}/.omp/rules/always.md"),
            &format!("---\nalwaysApply: true\n---\n{word}-RULE"),
        );
        world.write(
            format!("{folder}/.omp/rules/{word}.md"),
            &format!("---\ndescription: {word}-BOOK\n---\nText"),
        );
        world.write(
            format!("{folder}/.omp/skills/s/SKILL.md"),
            &format!("---\nname: s\ndescription: {word}-SKILL\n---\n"),
        );
    }
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let open = |name: &str| editor.new_thread_with(json!({"cwd": world.home.join(name), "mcpServers": []}));
    open("projects/first");
    let waiting = spare(&daemon);

    let reads = ["SECOND.txt", "../first/AGENTS.md"].map(|path| ("read", json!({"path": path})));
    assert_eq!(
        calls(&world, &editor, &open("projects/second"), &reads).statuses(),
        ["completed", "failed"]
    );
    assert_eq!(daemon.runtimes(&["idle"]), [waiting]);
    assert_lacks!(world.model_saw(), "FIRST");
    for part in ["SECOND-AGENTS", "SECOND-RULE", "SECOND-BOOK", "SECOND-SKILL"] {
        assert_has!(world.model_saw(), part);
    }

    // The jail of a waiting runtime does not extend to a folder that has just appeared in the home directory.
    spare(&daemon);
    world.write("../cloned/new.txt", "new");
    assert_eq!(
        calls(
            &world,
            &editor,
            &open("cloned"),
            &[("read", json!({"path": "new.txt"}))]
        )
        .statuses(),
        ["completed"]
    );
}

#[test]
fn an_executable_is_tried_before_an_editor_comes_and_again_when_it_changes() {
    let world = World::fresh();
    let omp = world.tampered_omp("");
    let daemon = Daemon::start(&world, world.serve(&[]).env("OMP_ACP_RUNTIME_COMMAND", omp));
    let trials = || daemon.log().matches("tried an executable").count();
    eventually("it has been tried", || (trials() == 1).then_some(()));
    world.tampered_omp("// A later release.");
    eventually("it has been tried again", || (trials() == 2).then_some(()));
    assert_eq!(daemon.runtimes(&["spare", "starting"]).len(), 0);
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
    assert_eq!(trials(), 2);
}

#[test]
fn two_threads_that_take_turns_get_a_runtime_each() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let threads = [editor.new_thread(), editor.new_thread()];
    for thread in &threads {
        editor.prompt(thread, "hello");
    }
    assert_eq!(daemon.runtimes(&["idle"]).len(), 1);
    eventually("a spare is ready", || daemon.runtimes(&["spare"]).pop());
    editor.prompt(&threads[0], "hello");
    assert_eq!(daemon.runtimes(&["idle"]).len(), 2);
}
