//! Seeing what a turn has changed and taking it back, whatever changed it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use omp_acp_tests::*;

use crate::conformance::serve;
use crate::isolation::{bash, start_job};
use crate::permissions::write;
use crate::read_only::calls;

pub fn shell(world: &World, line: &str) -> String {
    let mut command = world.command("sh");
    let output = command
        .args(["-ec", line])
        .current_dir(&world.project)
        .output()
        .unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub const GIT: &str = "git -c user.name=Test -c user.email=test@example.com";

#[test]
fn a_commands_changes_are_shown_and_taken_back_for_every_agent_after_a_restart() {
    for runtime in ["omp", "pi", "gsd", "zot", "acp"] {
        let world = World::new();
        shell(
            &world,
            "echo key > private; chmod 600 private; echo true > run.sh; chmod 755 run.sh; ln -s notes.txt link",
        );
        let daemon = Daemon::start(&world, &mut serve(&world, runtime, "auto"));
        let editor = daemon.editor();
        editor.always_choose("allow_once");
        let thread = editor.new_thread_in_mode("auto");
        let command = "rm private run.sh link; echo four >> notes.txt; mkdir made; echo new > made/new.txt";
        let turn = calls(&world, &editor, &thread, &[bash(command)]);
        assert_has!(turn.text(), "This turn changed 5 files");
        drop((editor, daemon));

        let daemon = Daemon::start(&world, &mut serve(&world, runtime, "auto"));
        let editor = daemon.editor();
        editor.load(&thread);
        let shown = editor.prompt(&thread, "/diff").tools()[0]["content"].clone();
        let notes = items(&shown)
            .iter()
            .find(|diff| diff["path"] == json!(world.project.join("notes.txt")));
        assert_eq!(notes.unwrap()["newText"], "one\ntwo\nthree\nfour\n", "{runtime}");
        let patch = world.omp_acp(&["diff", &thread]).output().unwrap().stdout;
        assert_has!(String::from_utf8(patch).unwrap(), "+four");

        let said = editor.prompt(&thread, "/undo --yes").text();
        assert_has!(said, "Deleted `made/new.txt`");
        assert_eq!(
            said.contains("cannot go back"),
            ["zot", "acp"].contains(&runtime),
            "{said}"
        );
        let mode = |name: &str| fs::metadata(world.project.join(name)).unwrap().permissions().mode() & 0o777;
        assert_eq!([mode("private"), mode("run.sh")], [0o600, 0o755]);
        assert_eq!(
            fs::read_link(world.project.join("link")).unwrap().to_str(),
            Some("notes.txt")
        );
        assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
        assert!(!world.project.join("made").exists());
        editor.prompt(&thread, "/redo");
        assert_eq!(
            (world.read("private"), world.read("made/new.txt")),
            (None, Some("new\n".to_owned()))
        );
    }
}

#[test]
fn only_the_turns_own_changes_go_and_the_repository_is_left_alone() {
    let world = World::new();
    let gate = Gate::default();
    shell(
        &world,
        &format!("git init -q; echo '*.log' > .gitignore; echo a > a.py; git add -A; {GIT} commit -qm first"),
    );
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    let first = json!({"command": "echo x > left.log; echo four >> notes.txt"});
    let second = json!({"command": format!("{GIT} commit -qam 'by the agent'")});
    let named = json!({"path": "named.log", "content": "x"});
    world.model.on(
        "WORK",
        [
            Reply::call("bash", first),
            Reply::text("between.").wait(&gate).and_call("bash", second),
            Reply::call("write", named),
            Reply::call("bash", json!({"command": "echo more >> named.log"})),
        ],
    );
    let turn = editor.start(&thread, "WORK");
    editor.sees_text(&thread, "between");
    world.write("mine.txt", "by hand");
    gate.open();
    turn.wait();
    shell(&world, "git gc -q --prune=now");
    let repository = "find .git -type f -exec cksum {} + | sort";
    let before = shell(&world, repository);
    let said = editor.prompt(&thread, "/undo --yes").text();
    assert_has!(said, "stays: `by the agent`");
    assert_eq!(shell(&world, repository), before);
    let is_there = ["mine.txt", "left.log", "named.log"].map(|name| world.read(name).is_some());
    assert_eq!(is_there, [true, true, false]);
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");

    calls(&world, &editor, &thread, &[bash("mv a.py b.py")]);
    world.write("a.py", "mine");
    assert_has!(editor.prompt(&thread, "/undo").text(), "Kept `b.py`");
    assert_eq!(
        [world.read("a.py").unwrap(), world.read("b.py").unwrap()],
        ["mine", "a\n"]
    );
}

#[test]
fn undo_means_the_turns_on_the_screen_and_the_picker_follows() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    calls(&world, &editor, &thread, &[write("[notes.txt#B6C1]", "first")]);
    assert_eq!(world.read("notes.txt").unwrap(), "first");
    editor.prompt(&thread, "/context");
    assert_has!(editor.prompt(&thread, "/diff").text(), "changed 1 file");
    editor.set(&thread, "model", "demo/plain").unwrap();
    calls(&world, &editor, &thread, &[bash("printf second > notes.txt")]);
    let cancelled = editor.start(&thread, "MISTAKE");
    editor.cancel(&thread);
    assert_eq!(cancelled.wait().stop_reason(), "cancelled");
    assert_has!(editor.prompt(&thread, "/undo").text(), "`MISTAKE`");
    assert_eq!(world.read("notes.txt").unwrap(), "second");
    assert_has!(editor.prompt(&thread, "/diff all").tools()[0]["content"], "three");

    let undone = editor.prompt(&thread, "/undo --yes 2");
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
    assert_has!(
        undone.of("config_option_update").last().unwrap(),
        "\"currentValue\":\"demo/small\""
    );
    editor.prompt(&thread, "hello");
    assert_eq!(world.last_request()["model"], "small");
    assert_lacks!(world.last_request()["messages"], "make the calls");
}

#[test]
fn a_subagents_writes_go_with_the_turn_that_started_it_and_an_undone_turns_jobs_stop() {
    let world = World::new();
    let gate = Gate::default();
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "SUBTASK"}]});
    world.model.on("delegate", [Reply::call("task", task)]);
    let writes = Reply::default()
        .wait(&gate)
        .and_call("write", json!({"path": "helpers.txt", "content": "x"}));
    world
        .model
        .on("SUBTASK", [writes, Reply::default().wait(&Gate::default())]);
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    editor.prompt(&thread, "delegate");
    eventually("the subagent has started", || {
        let is_subagents = |request: &Value| !request.to_string().contains("delegate\"");
        world.model.requests().iter().any(is_subagents).then_some(())
    });
    let job = start_job(&world, &editor, &thread);
    gate.open();
    eventually("the subagent has written", || {
        world.model_saw().contains("helpers.txt").then_some(())
    });

    assert_has!(editor.prompt(&thread, "/undo --yes").text(), "Stopped its job");
    eventually("the job has ended", || (!is_running(job)).then_some(()));
    assert!(world.read("helpers.txt").is_some());
    assert_has!(editor.prompt(&thread, "/undo").text(), "Deleted `helpers.txt`");
}

#[test]
#[cfg(target_os = "linux")]
fn on_a_full_disk_an_undo_changes_nothing_and_works_once_there_is_room() {
    let world = World::new();
    let daemon = Daemon::start(
        &world,
        &mut world.serve_on_a_disk_that_can_fill(&["--authority", "auto"]),
    );
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    calls(&world, &editor, &thread, &[write("notes.txt", "changed")]);
    daemon.fill_disk(true);
    let undone = editor.start(&thread, "/undo").result();
    let said = undone.map_or_else(|failure| failure.message, |turn| turn.text());
    assert_has!(said, "no file was changed");
    assert_eq!(world.read("notes.txt").unwrap(), "changed");
    daemon.fill_disk(false);
    assert_has!(editor.prompt(&thread, "/undo").text(), "Restored `notes.txt`");
}
