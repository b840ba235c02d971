//! An OMP that fails its trial is refused in the modes that need the promise, and works in the others.

use std::path::Path;

use omp_acp_tests::*;

use crate::permissions::write;
use crate::read_only::calls;
use crate::what_asks::delegate;

const COMMAND: &str = "OMP_ACP_RUNTIME_COMMAND";

/// Where a script is in OMP: whether it serves, and whether it does so for a trial.
const SITUATION: &str = "const fs = require('node:fs');
    const serves = process.argv.includes('--mode');
    const isTried = serves && process.env.HOME.includes('/proofs/');";

/// Makes an OMP that takes `--untrusted-project` and does nothing about it.
const TRUSTS_ALL: &str = "process.argv = process.argv.filter((word) => word !== '--untrusted-project');";

/// Makes an OMP that gives this release as its own.
pub fn posing_as(release: &str) -> String {
    format!("if (process.argv.includes('--version')) {{ console.log('omp/{release}'); process.exit(0); }}")
}

/// Makes an OMP in which these settings go before all others.
fn with_settings(world: &World, yaml: &str) -> String {
    let overlay = json!(world.write(world.root.join("overlay.yml"), yaml));
    format!("{SITUATION} if (serves) process.argv.push('--config', {overlay});")
}

fn daemon<'a>(world: &'a World, omp: &Path, ceiling: &str) -> Daemon<'a> {
    Daemon::start(world, world.serve(&["--authority", ceiling]).env(COMMAND, omp))
}

fn refusal(world: &World, editor: &Editor) -> String {
    let params = json!({"cwd": world.project, "mcpServers": []});
    editor.call("session/new", params).unwrap_err().message
}

fn assert_refused(world: &World, omp: &Path, mode: &str, cause: &str) {
    let daemon = daemon(world, omp, mode);
    let editor = daemon.editor();
    for _ in 0..2 {
        let refusal = refusal(world, &editor);
        for part in [
            "OMP 19.9.4 is not used",
            cause,
            "19.9.1 and 19.9.4",
            "omp-acp install-omp",
        ] {
            assert_has!(refusal, part);
        }
    }
    assert_eq!(
        daemon.log().matches("tried an executable").count(),
        1,
        "the result is remembered"
    );
    assert!(world.model.requests().is_empty());
}

fn assert_answers(world: &World, omp: &Path, mode: &str) {
    let daemon = daemon(world, omp, mode);
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
}

#[test]
fn an_omp_before_19_9_is_refused_with_the_way_on() {
    // An old release may run, stop at a flag that it does not know, or wait with no guard.
    for (release, start) in [
        ("19.8.7", ""),
        ("18.2.3", "console.error('unknown flag'); process.exit(2);"),
        ("18.2.3", "await new Promise(() => setInterval(() => {}, 1000));"),
    ] {
        let world = World::fresh();
        let daemon = world.daemon_tampered(&(posing_as(release) + start), &["--authority", "ask"]);
        for editor in [daemon.guest(), daemon.editor()] {
            let refusal = refusal(&world, &editor);
            for part in [release, "19.9 or later", "`omp update`", "`omp-acp install-omp`"] {
                assert_has!(refusal, part);
            }
        }
        let doctor = daemon.command(&["doctor"]).output().unwrap();
        assert_has!(String::from_utf8_lossy(&doctor.stdout), "`omp update`");
        assert!(world.model.requests().is_empty());
    }
}

#[test]
fn an_omp_that_loads_an_untrusted_project_works_only_in_a_trusted_one() {
    let world = World::fresh();
    let omp = world.tampered_omp(TRUSTS_ALL);
    for mode in ["read-only", "ask"] {
        assert_refused(&world, &omp, mode, "it breaks the promise that a project's");
    }
    world.trust();
    assert_answers(&world, &omp, "ask");
}

#[test]
fn a_step_that_did_not_run_proves_nothing() {
    let world = World::fresh();
    let omp = world.tampered_omp(&with_settings(&world, "edit: {mode: replace}"));
    assert_refused(&world, &omp, "ask", "a step of its trial did not run");
    assert_answers(&world, &omp, "read-only");
}

#[test]
fn an_upgrade_lets_the_running_turn_finish_and_is_proved_before_it_is_used() {
    let (world, gate) = (World::new(), Gate::default());
    let omp = world.link("../bin/omp", World::omp_bin().join("omp"));
    world
        .model
        .on("slow", [Reply::text("begun").wait(&gate).then(", finished")]);
    let daemon = daemon(&world, &omp, "ask");
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    let thread = editor.new_thread();
    let turn = editor.start(&thread, "slow");
    editor.sees_text(&thread, "begun");
    std::fs::remove_file(&omp).unwrap();
    world.link(&omp, world.tampered_omp(TRUSTS_ALL));
    let refusal = daemon
        .editor()
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap_err();
    assert_has!(refusal.message, "is not used");
    gate.open();
    assert_eq!(turn.wait().text(), "begun, finished");

    std::fs::remove_file(&omp).unwrap();
    world.link(&omp, World::omp_bin().join("omp"));
    let write = ("write", json!({"path": "new.txt", "content": "x"}));
    assert_eq!(
        calls(&world, &editor, &editor.new_thread(), &[write]).statuses(),
        ["completed"]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_trial_that_is_killed_or_has_no_room_says_so_and_is_run_again() {
    let world = World::fresh();
    let script = format!(
        "{SITUATION}
        const root = {};
        if (isTried && fs.existsSync(`${{root}}/kill`)) process.kill(process.pid, 'SIGKILL');
        if (isTried && fs.existsSync(`${{root}}/pause`)) fs.writeFileSync(`${{root}}/paused`, '');
        while (isTried && fs.existsSync(`${{root}}/pause`)) await Bun.sleep(20);",
        json!(world.root)
    );
    let kill = world.write(world.root.join("kill"), "");
    let mut serve = world.serve_on_a_disk_that_can_fill(&["--authority", "ask"]);
    let daemon = Daemon::start(&world, serve.env(COMMAND, world.tampered_omp(&script)));
    let editor = daemon.editor();
    let new_thread = || editor.send("session/new", json!({"cwd": world.project, "mcpServers": []}));
    let killed = new_thread().result().unwrap_err().message;
    assert_has!(killed, "did not come to its end: its process ended (killed");

    let pause = world.write(world.root.join("pause"), "");
    std::fs::remove_file(kill).unwrap();
    let request = new_thread();
    eventually("the trial has begun", || world.read(world.root.join("paused")));
    daemon.fill_disk(true);
    std::fs::remove_file(pause).unwrap();
    let full = request.result().unwrap_err().message;
    assert_has!(full, "cannot be written: File too large");
    assert_lacks!(killed + &full, "is not used");

    daemon.fill_disk(false);
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
}

#[test]
fn an_omp_whose_subagents_do_not_run_is_used_without_them_and_says_so_once() {
    let world = World::new();
    let script = with_settings(&world, "task: {disabledAgents: [task]}");
    let daemon = world.daemon_tampered(&script, &["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let [task, _] = delegate();
    let turn = calls(&world, &editor, &thread, &[task, write("new.txt", "x")]);
    assert_eq!(turn.statuses(), ["failed", "completed"]);
    assert_has!(turn.tools()[0]["content"], "does not have this tool");
    editor.prompt(&thread, "hello");
    assert_eq!(editor.wire().matches("subagents are turned off").count(), 1);
    let doctor = daemon.command(&["doctor"]).output().unwrap();
    assert_has!(String::from_utf8_lossy(&doctor.stdout), "subagents are turned off");
}

#[test]
fn an_omp_that_cannot_start_in_the_jail_is_refused_for_read_only_alone() {
    let world = World::new();
    let script = format!("{SITUATION} fs.writeFileSync(`${{process.env.HOME}}/needed`, '');");
    let daemon = world.daemon_tampered(&script, &["--authority", "ask"]);
    let refusal = daemon
        .guest()
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap_err();
    assert_has!(refusal.message, "inside the kernel's jail");
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
}
