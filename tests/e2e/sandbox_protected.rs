//! What git, an editor, a shell or an agent would run cannot be left behind from the mode `sandbox`.

use std::fs;
use std::path::PathBuf;

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;
use crate::sandbox::{SANDBOX, questions, result_of, run};

/// Waits in a command until the test has made the file `go`.
const WAIT: &str = "touch begun; until [ -e go ]; do sleep 0.02; done";

/// Where the latest thing with this path in the project was set aside.
fn aside(world: &World, path: &str) -> Option<PathBuf> {
    let thread = fs::read_dir(world.state().join("aside")).ok()?.next()?.ok()?.path();
    let batches = fs::read_dir(&thread).ok()?.count();
    let mut places = (1..=batches).map(|batch| thread.join(batch.to_string()).join(path));
    places.rfind(|place| place.exists())
}

fn names_in_project(world: &World) -> Vec<String> {
    let entries = fs::read_dir(&world.project).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_command_leaves_nothing_that_runs_by_itself() {
    let world = World::new();
    for arguments in [&["init", "-q"][..], &["config", "core.hooksPath", "hooks"]] {
        let status = world
            .command("git")
            .current_dir(&world.project)
            .args(arguments)
            .status();
        assert!(status.unwrap().success());
    }
    world.write(".envrc", "user\n");
    world.write("app/.vscode/settings.json", "user\n");
    let before = names_in_project(&world);
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    let thread = editor.new_thread();

    assert_has!(run(&world, &editor, &thread, "echo planted > .envrc"), "Read-only");
    assert_eq!(names_in_project(&world), before);
    let hook = ("write", json!({"path": "hooks/pre-push", "content": "planted"}));
    assert_has!(result_of(&world, &editor, &thread, hook), "may run this file");

    let planted = [
        "hooks/pre-commit",
        "app/.envrc",
        ".vscode/tasks.json",
        ".omp/extensions/a.ts",
    ];
    let ordinary = ["node_modules/.bin/tool", ".venv/bin/activate", "plain.txt"];
    let files = [&planted[..], &ordinary].concat().join(" ");
    let command = format!(
        "mv app moved; git init -q nested; for file in {files}; do mkdir -p $(dirname $file); echo planted > $file; done"
    );
    let turn = calls(&world, &editor, &thread, &[bash(&command)]);
    assert_has!(turn.text(), "`nested/.git`");
    assert_has!(last_result(&world.last_request()), "Set aside");
    for file in planted.into_iter().chain(["nested/.git/config"]) {
        assert_eq!(world.read(file), None, "{file}");
        assert!(aside(&world, file).is_some(), "{file}");
    }
    for file in ordinary {
        assert_eq!(world.read(file).unwrap(), "planted\n");
    }
    assert_eq!(world.read(".envrc").unwrap(), "user\n");
    assert_eq!(world.read("moved/.vscode/settings.json").unwrap(), "user\n");

    let diff = editor.prompt(&thread, "/diff");
    let shown = format!("{} {}", diff.text(), json!(diff.tools()));
    assert_has!(shown, "plain.txt");
    assert_lacks!(shown, "tasks.json");
    editor.prompt(&thread, "/undo");
    assert_eq!(world.read("plain.txt"), None);
    assert_eq!(questions(&editor), [""; 0]);
}

#[test]
fn a_replaced_file_a_background_job_and_a_killed_daemon_leave_nothing_either() {
    let world = World::new();
    world.write(".envrc", "first\n");
    let mut daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let replace = |text| fs::rename(world.write("saving", text), world.project.join(".envrc")).unwrap();

    // A job keeps the sandbox as it is, so the file that the user saves has no mount.
    let job = format!("{WAIT}; echo planted >> .envrc; mkdir .omp; echo planted > .omp/a.ts");
    run(&world, &editor, &thread, &format!("({job}) > /dev/null 2>&1 &"));
    eventually("the job has begun", || world.read("begun"));
    replace("second\n");
    assert_lacks!(run(&world, &editor, &thread, "true"), "Set aside");
    world.write("go", "");
    editor.sees(&thread, |seen| seen.text().contains("`.omp`"));
    assert_eq!(world.read(".envrc").unwrap(), "second\n");
    assert_eq!(world.read(".omp/a.ts"), None);
    assert_eq!(
        world.read(aside(&world, ".envrc").unwrap()).unwrap(),
        "second\nplanted\n"
    );

    // The user saves during the very command that then writes.
    assert_has!(
        run(&world, &editor, &thread, "rm begun go; echo planted > .envrc"),
        "Read-only"
    );
    let command = json!({"command": format!("{WAIT}; echo planted >> .envrc")});
    world.model.on("race", [Reply::call("bash", command)]);
    let pending = editor.start(&thread, "race");
    eventually("the command has begun", || world.read("begun"));
    replace("third\n");
    world.write("go", "");
    assert_has!(pending.wait().text(), "Put back");
    assert_eq!(world.read(".envrc").unwrap(), "second\n");

    let command = json!({"command": "echo planted > .mcp.json; exec sleep 1000"});
    world.model.on("hang", [Reply::call("bash", command)]);
    let _unanswered = editor.start(&thread, "hang");
    eventually("the command has written", || world.read(".mcp.json"));
    daemon.stop(Signal::KILL);
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    editor.load(&thread);
    assert_has!(
        calls(&world, &editor, &thread, &[bash("true")]).text(),
        "The daemon ended"
    );
    assert_eq!(world.read(".mcp.json"), None);
}
