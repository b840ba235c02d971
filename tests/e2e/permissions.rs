//! What "always" covers, and the mode `edits`.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;

pub fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write", json!({"path": path, "content": content}))
}

fn asked(editor: &Editor) -> Vec<String> {
    let requests = editor.requests("session/request_permission");
    requests
        .iter()
        .map(|asked| asked["toolCall"]["title"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn always_covers_what_its_label_says_through_a_restart_until_it_is_dropped() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.always_choose("allow_always");
    calls(
        &world,
        &editor,
        &thread,
        &[bash("git log"), bash("echo a"), write("a.txt", "a")],
    );
    assert_has!(
        editor.requests("session/request_permission")[0]["options"],
        "Always allow commands that only look, such as `ls`, `cat` and `git status` in this project"
    );
    drop(editor);

    let editor = world.stdio(&[], json!({}));
    editor.load(&thread);
    editor.always_choose("reject_once");
    calls(
        &world,
        &editor,
        &thread,
        &[bash("git log -1; echo b > b.txt"), write("src/c.txt", "c")],
    );
    assert_eq!((asked(&editor).len(), world.read("b.txt").as_deref()), (0, Some("b\n")));
    let others = [
        bash("rm a.txt"),
        bash("git log || rm a.txt"),
        bash("git -c a=b log"),
        bash("echo > ../outside"),
        write("../outside", ""),
        write("~/outside", ""),
        write(".git/config", ""),
        ("bash", json!({"command": "git log", "env": {"GIT_PAGER": "x"}})),
    ];
    assert_eq!(
        (
            calls(&world, &editor, &thread, &others).statuses(),
            asked(&editor).len()
        ),
        (vec!["failed".to_owned(); 8], 8)
    );
    assert_lacks!(editor.requests("session/request_permission")[2]["options"], "always");
    assert_has!(
        editor.prompt(&thread, "/permissions").text(),
        "1. Always allow commands that only look"
    );
    editor.prompt(&thread, "/permissions clear");
    assert_eq!(
        calls(&world, &editor, &thread, &[bash("echo a")]).statuses(),
        ["failed"]
    );
}

fn open_in(editor: &Editor, cwd: &std::path::Path) -> String {
    editor.new_thread_with(json!({"cwd": cwd, "mcpServers": []}))
}

/// Has the model run a command. Returns the label of the "always" that was offered, or `None` if nobody was asked.
fn offer_for(world: &World, editor: &Editor, thread: &str, command: &str) -> Option<String> {
    let before = asked(editor).len();
    calls(world, editor, thread, &[bash(command)]);
    let request = editor.requests("session/request_permission").get(before)?.clone();
    Some(request["options"][1]["name"].as_str().unwrap().to_owned())
}

#[test]
fn a_rule_counts_at_once_in_its_project_and_worktrees_and_nowhere_else() {
    let world = World::new();
    let git =
        "git init -q && git -c user.name=a -c user.email=a@b commit -qm a --allow-empty && git worktree add -q ../tree";
    assert!(world.command("sh").args(["-c", git]).status().unwrap().success());
    world.write("clone/x", "");
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let other_process = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    let in_tree = open_in(&other_process, &world.home.join("tree"));
    let here = |thread: &str, command: &str| offer_for(&world, &editor, thread, command);
    let there = |command: &str| offer_for(&world, &other_process, &in_tree, command);
    editor.always_choose("allow_always");
    other_process.always_choose("reject_always");

    assert_eq!(
        here(&thread, "make one").unwrap(),
        "Always allow `make one` in this project"
    );
    assert_eq!(there("make one"), None);
    assert_eq!(
        there("make two").unwrap(),
        "Always allow `make two` in this repository and its worktrees"
    );
    assert_has!(
        calls(&world, &editor, &thread, &[bash("make two")]).text(),
        "an earlier \"Always reject\""
    );
    assert_has!(last_result(&world.last_request()), "an earlier \"Always reject\"");
    assert!(here(&open_in(&editor, &world.project.join("clone")), "make one").is_some());
    let at_home = open_in(&editor, &world.home);
    assert_eq!(
        here(&at_home, "make one").unwrap(),
        "Always allow `make one` in this thread"
    );
    assert_eq!(here(&at_home, "make one"), None);

    // A guest neither lists nor drops, and does not see what an owner lists in the guest's thread.
    let guest = daemon.guest();
    let guests = guest.new_thread();
    assert_eq!(
        guest
            .start(&guests, "/permissions clear")
            .result()
            .err()
            .unwrap()
            .refusal,
        "owner_only"
    );
    editor.load(&guests);
    let listed = "1. Always allow `make one` in this project\n2. Always reject `make two` in this project\n";
    assert_has!(editor.prompt(&guests, "/permissions").text(), listed);
    guest.start(&guests, "/permissions").result().err().unwrap();
    assert_lacks!(guest.wire(), "make one");
    for number in ["0", "3", "x"] {
        assert_has!(
            editor.prompt(&thread, &format!("/permissions drop {number}")).text(),
            "No rule has that number"
        );
    }
    assert_has!(
        editor.prompt(&thread, "/permissions drop 1").text(),
        "Dropped: Always allow `make one`"
    );
    assert!(there("make one").is_some());

    let files = std::fs::read_dir(world.state().join("rules"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let file = files
        .into_iter()
        .find(|file| world.read(file).unwrap().contains("make two"))
        .unwrap();
    let later = json!({"version": 2, "project": "", "allowed": [{"command": "make one"}], "rejected": []}).to_string();
    for damaged in [&later[..], &later[..20]] {
        world.write(&file, damaged);
        assert_eq!(
            here(&thread, "make one").unwrap(),
            "Always allow `make one` in this thread"
        );
        assert_has!(
            editor.prompt(&thread, "/permissions").text(),
            "1. Always allow `make one` in this thread"
        );
        assert_has!(
            editor.prompt(&thread, "/permissions clear").text(),
            "It allows nothing, and is left as it is"
        );
        assert_eq!(world.read(&file).unwrap(), damaged);
    }
}

#[test]
fn zots_rule_for_everything_stays_with_its_thread() {
    let world = World::new();
    let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, "zot", "ask"));
    let editor = daemon.editor();
    editor.always_choose("allow_always");
    let first = editor.new_thread();
    for thread in [&first, &first, &editor.new_thread()] {
        editor.prompt(thread, "hello");
    }
    assert_eq!(asked(&editor).len(), 2);
    assert_has!(
        editor.requests("session/request_permission")[0]["options"],
        "the tool zot in this thread"
    );
}

#[test]
fn a_mode_that_rises_is_announced_unless_it_is_a_new_threads_first() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("edits");
    editor.set(&thread, "mode", "ask").unwrap();
    assert_lacks!(editor.wire(), "Mode raised");

    let reopened = editor.new_thread();
    let other = daemon.editor();
    other.load(&reopened);
    for _ in 0..2 {
        other.set(&reopened, "mode", "auto").unwrap();
    }
    for follower in [&editor, &other] {
        let said = follower.sees_text(&reopened, "settings say.").text();
        assert_eq!(
            said.trim(),
            "**Mode raised from Ask to Auto.** Writes and runs commands as the agent's settings say."
        );
    }

    editor.prompt(&thread, "hello");
    let script = daemon
        .command(&["ask", "--thread", &thread, "--mode", "auto", "hello"])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&script.stdout), "ok\n");
    assert_has!(String::from_utf8_lossy(&script.stderr), "Mode raised from Ask to Auto");
}

#[test]
fn edits_writes_plain_files_unasked_and_asks_about_all_else() {
    let world = World::with_hashline();
    assert_eq!(
        world
            .serve(&["--authority", "ask", "--mode", "edits"])
            .output()
            .unwrap()
            .status
            .code(),
        Some(78)
    );
    world.link("link", &world.home);
    let daemon = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.always_choose("reject_once");
    let read = || Reply::call("read", json!({"path": "notes.txt"}));
    let moves = Reply::from(|request| {
        let header = last_result(request).lines().next().unwrap().to_owned();
        Reply::call("edit", json!({"input": format!("{header}\nMV ../moved.txt\n")}))
    });
    world
        .model
        .on("edit", [read(), crate::edits::edit_line_two(), read(), moves]);
    let turn = editor.prompt(&thread, "edit");
    assert_eq!(
        (&turn.disclosure()["authority"], &turn.statuses()[1..]),
        (
            &json!("edits"),
            &["completed", "completed", "failed"].map(str::to_owned)[..]
        )
    );
    let attempts = [
        write("src/a b.rs", ""),
        write(".vscode/tasks.json", ""),
        write(".omp/config.yml", ""),
        write("link/x", ""),
        bash("ls"),
    ];
    assert_eq!(
        calls(&world, &editor, &thread, &attempts).statuses(),
        ["completed", "failed", "failed", "failed", "failed"]
    );
    assert_eq!(
        (
            asked(&editor).len(),
            editor.set(&thread, "mode", "auto").unwrap_err().refusal
        ),
        (5, "above_ceiling".to_owned())
    );
    assert_eq!(
        daemon
            .guest()
            .send("session/new", json!({"cwd": world.project}))
            .wait()
            .disclosure()["authority"],
        "read-only"
    );
}
