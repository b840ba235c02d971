//! Changes that are known only by their time: those of jobs, of a killed daemon's commands, and the user's own.

use omp_acp_tests::*;

use crate::checkpoints::{GIT, shell};
use crate::isolation::{bash, start_reporting_job};
use crate::permissions::write;
use crate::read_only::calls;
use crate::services::{service, service_process};

/// A file outside the project, by which a test and a command tell each other to go on.
fn wait_for(name: &str) -> String {
    format!("until [ -e ../{name} ]; do sleep 0.05; done")
}

fn await_file(world: &World, name: &str) {
    eventually(name, || world.read(name).map(drop));
}

/// Starts a turn whose one command runs `first`, and then waits for `../go`.
fn start_command<'a>(world: &World, editor: &'a Editor, thread: &str, first: &str) -> Pending<'a> {
    let command = format!("{first}; touch ../running; {}", wait_for("go"));
    world.model.on("LONG", [Reply::call("bash", bash(&command).1)]);
    let turn = editor.start(thread, "LONG");
    await_file(world, "../running");
    turn
}

/// Answers the question of an `/undo`. Returns the names in it, and the reply.
fn undo_and_choose(editor: &Editor, thread: &str, kind: &str) -> (Vec<String>, String) {
    let undoing = editor.start(thread, "/undo");
    let question = editor.asked();
    let locations = items(&question.params["toolCall"]["locations"]).iter();
    let name = |location: &Value| {
        location["path"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned()
    };
    let names = locations.map(name).collect();
    question.choose(kind);
    (names, undoing.wait().text())
}

#[test]
fn what_the_user_saves_during_a_command_is_asked_about_and_never_lost() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let command = format!("touch ../running; {}", wait_for("go"));
    let steps = [write("written.txt", "x"), bash(&command)];
    world
        .model
        .on("WORK", steps.map(|(tool, input)| Reply::call(tool, input)));
    let turn = editor.start(&thread, "WORK");
    await_file(&world, "../running");
    world.write("NOTES.md", "mine\n");
    world.write("../go", "");
    turn.wait();
    let files = || ["NOTES.md", "written.txt"].map(|name| world.read(name).is_some());

    let undoing = editor.start(&thread, "/undo");
    editor.asked().answer(json!({"outcome": {"outcome": "cancelled"}}));
    assert_has!(undoing.wait().text(), "Nothing was changed");
    assert_eq!(files(), [true, true]);
    let (asked, said) = undo_and_choose(&editor, &thread, "reject_once");
    assert_eq!(asked, ["NOTES.md"]);
    assert_has!(said, "Kept `NOTES.md`");
    assert_eq!(files(), [true, false]);
    editor.prompt(&thread, "/redo");
    drop(editor);

    let script = |prompt: &str| daemon.command(&["ask", "--thread", &thread, prompt]).output().unwrap();
    let refused = script("/undo");
    assert!(!refused.status.success());
    assert_has!(String::from_utf8_lossy(&refused.stderr), "`/undo --yes`");
    assert_eq!(files(), [true, true]);
    let lines = std::fs::File::open(world.write("../lines", "/undo\nn\n/redo\n")).unwrap();
    let attached = daemon.command(&["attach", &thread]).stdin(lines).output().unwrap();
    assert_has!(String::from_utf8_lossy(&attached.stdout), "Kept `NOTES.md`");
    assert!(script("/undo --yes").status.success());
    assert_eq!(files(), [false, false]);
    script("a later prompt");
    assert_has!(
        String::from_utf8_lossy(&script("/redo NOTES.md").stdout),
        "Restored `NOTES.md`"
    );
    assert_eq!(world.read("NOTES.md").unwrap(), "mine\n");
    assert_eq!(files(), [true, false]);
}

#[test]
fn what_goes_on_in_the_background_of_a_turn_is_the_turns() {
    let later = format!(
        "touch ../running; {}; echo late > notes.txt; touch ../done",
        wait_for("go")
    );
    for (tool, input) in [
        bash(&format!("({later}) &")),
        bash(&format!("nohup /bin/sh -c '{later}' > /dev/null 2>&1 &")),
        #[cfg(target_os = "linux")]
        bash(&format!("/bin/sh -c '({later}) > /dev/null 2>&1 &'")),
        (
            "bash",
            json!({"name": "late", "command": format!("echo up; {later}; sleep 600")}),
        ),
    ] {
        let world = World::new();
        let gate = Gate::default();
        let editor = world.stdio(&[], json!({}));
        let thread = editor.new_thread_in_mode("auto");
        let waits = Reply::text("waiting.").wait(&gate);
        world.model.on("WORK", [Reply::call(tool, input.clone()), waits]);
        let turn = editor.start(&thread, "WORK");
        editor.sees_text(&thread, "waiting.");
        world.write("../go", "");
        await_file(&world, "../done");
        gate.open();
        assert!(turn.wait().text().contains("This turn changed 1 file"), "{input}");
        assert_eq!(undo_and_choose(&editor, &thread, "allow_once").0, ["notes.txt"]);
        assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
    }
}

#[test]
fn a_command_that_outlasts_its_turn_is_watched_and_a_service_is_named_instead() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    start_reporting_job(&world, &editor, &thread);
    world.write("after.txt", "x");
    let (asked, said) = undo_and_choose(&editor, &thread, "allow_once");
    assert_eq!(asked, ["after.txt", "job"]);
    assert_has!(said, "Took back the turn `START-JOB`.");

    calls(&world, &editor, &thread, &[service("web", "true")]);
    service_process(&world, "web");
    world.write("mine.txt", "x");
    let said = editor.prompt(&thread, "/undo --yes").text();
    assert_has!(said, "`web` has outlasted its turn");
    assert_lacks!(said, "Took back");
    assert!(world.read("mine.txt").is_some());
}

#[test]
fn what_a_command_had_changed_at_a_kill_is_found_at_the_next_start() {
    let world = World::new();
    world.write("gone.txt", "old");
    let mut daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let turn = start_command(
        &world,
        &editor,
        &thread,
        "echo new | tee notes.txt made.txt; rm gone.txt",
    );
    // The worker writes nothing more, and goes with its supervisor.
    let worker = u32::try_from(daemon.status()["pid"].as_u64().unwrap()).unwrap();
    signal(worker, Signal::KILL);
    daemon.stop(Signal::KILL);
    drop(turn);
    drop((editor, daemon));

    let daemon = world.daemon(&["--authority", "auto"]);
    world.write("since.txt", "mine");
    let editor = daemon.editor();
    editor.load(&thread);
    assert_has!(editor.prompt(&thread, "/diff").text(), "killed");
    let (asked, said) = undo_and_choose(&editor, &thread, "allow_once");
    assert_eq!(asked, ["gone.txt", "made.txt", "notes.txt"]);
    assert_lacks!(said, "Took back");
    let texts = ["gone.txt", "made.txt", "notes.txt", "since.txt"].map(|name| world.read(name).unwrap_or_default());
    assert_eq!(texts, ["old", "", "one\ntwo\nthree\n", "mine"]);

    calls(&world, &editor, &thread, &[bash("true")]);
    drop((editor, daemon));
    assert_eq!(std::fs::read_dir(world.state().join("watching/1")).unwrap().count(), 0);
}

#[test]
fn another_threads_edit_and_commit_and_the_files_of_another_branch_stay() {
    let world = World::new();
    shell(
        &world,
        &format!(
            "git init -qb main; echo 1 > other.txt; git add -A; {GIT} commit -qm first; git switch -qc topic
            echo topic > notes.txt; {GIT} commit -qam second; git switch -q main"
        ),
    );
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let (editor, other) = (daemon.editor(), daemon.editor());
    let (thread, others) = (editor.new_thread(), other.new_thread());
    calls(&world, &editor, &thread, &[bash("git switch -q topic")]);
    let said = editor.prompt(&thread, "/undo").text();
    assert_has!(said, "the branch `topic`");
    assert_eq!(shell(&world, "git status --short; cat notes.txt"), "topic\n");

    let turn = start_command(&world, &editor, &thread, "echo own > own.txt");
    let edit_and_commit = bash(&format!("echo 2 > other.txt; {GIT} commit -qam 'by the other'"));
    calls(&world, &other, &others, &[write("written.txt", "x"), edit_and_commit]);
    world.write("../go", "");
    turn.wait();
    let (asked, said) = undo_and_choose(&editor, &thread, "allow_once");
    assert_eq!(asked, ["own.txt"]);
    assert_lacks!(said, "by the other");
    assert_eq!(
        shell(&world, "git status --short; cat other.txt"),
        "?? written.txt\n2\n"
    );
    assert_has!(other.prompt(&others, "/undo --yes").text(), "by the other");
    assert_eq!(world.read("other.txt").unwrap(), "1\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_turn_says_at_once_that_the_disk_is_full_and_its_undo_claims_nothing() {
    let world = World::new();
    let gate = Gate::default();
    let daemon = Daemon::start(
        &world,
        &mut world.serve_on_a_disk_that_can_fill(&["--authority", "auto", "--mode", "auto"]),
    );
    let editor = daemon.editor();
    let thread = editor.new_thread();
    calls(&world, &editor, &thread, &[write("earlier.txt", "x")]);
    daemon.fill_disk(true);
    let steps = [write("notes.txt", "changed"), bash("echo 2 > earlier.txt")];
    let replies = steps.map(|(tool, input)| Reply::call(tool, input));
    world
        .model
        .on("WORK", replies.into_iter().chain([Reply::text("last.").wait(&gate)]));
    let turn = editor.start(&thread, "WORK");
    let seen = editor.sees_text(&thread, "last.").text();
    assert_eq!(seen.matches("cannot keep a copy").count(), 1, "{seen}");
    gate.open();
    turn.wait();
    daemon.fill_disk(false);
    let said = editor.prompt(&thread, "/undo").text();
    assert_has!(said, "`WORK`");
    assert_has!(said, "Kept `notes.txt`: there is no copy of it");
    assert_lacks!(said, "Took back");
}
