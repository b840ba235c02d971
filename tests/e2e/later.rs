//! What later releases of OMP do, imitated by `tests/releases/imitate.mjs`, and how a release comes to be refused.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use omp_acp_tests::*;

use crate::isolation::{bash, start_job};
use crate::permissions::write;
use crate::read_only::{calls, marks_in, plant_code};

const PERMISSION: &str = "session/request_permission";
const COMMAND: &str = "OMP_ACP_RUNTIME_COMMAND";

fn later_daemon(world: &World) -> Daemon<'_> {
    Daemon::start(
        world,
        world.serve(&["--authority", "auto"]).env(COMMAND, world.later_omp()),
    )
}

/// An editor with an omp-acp process of its own.
fn later_editor(world: &World) -> Editor {
    Editor::spawn(world.omp_acp(&[]).env(COMMAND, world.later_omp()), &world.project).initialized(json!({}))
}

fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({"path": path}))
}

fn delegate() -> (&'static str, Value) {
    (
        "task",
        json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "SUBTASK"}]}),
    )
}

fn prompts(loaded: &Transcript) -> Vec<String> {
    loaded
        .story()
        .iter()
        .filter_map(|line| line.strip_prefix("user: "))
        .map(str::to_owned)
        .collect()
}

/// Makes the calls, which must all succeed, and returns the questions that they have raised.
#[track_caller]
fn questions(world: &World, editor: &Editor, thread: &str, attempts: &[(&str, Value)]) -> Vec<Value> {
    let before = editor.requests(PERMISSION).len();
    let turn = calls(world, editor, thread, attempts);
    assert!(
        turn.statuses().iter().all(|status| status == "completed"),
        "{}",
        json!(turn.tools())
    );
    editor.requests(PERMISSION).split_off(before)
}

/// The later OMP, started by the user and not by us.
struct OwnOmp(Child);

impl OwnOmp {
    /// Returns once it has written a line with `awaited`.
    fn prompted(world: &World, arguments: &[&str], cwd: &Path, prompt: &str, awaited: &str) -> Self {
        let mut command = world.command(world.later_omp());
        command.args(["--mode", "rpc"]).args(arguments).current_dir(cwd);
        let mut omp = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        writeln!(
            omp.0.stdin.as_mut().unwrap(),
            "{}",
            json!({"type": "prompt", "message": prompt})
        )
        .unwrap();
        let mut lines = BufReader::new(omp.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(awaited)));
        omp
    }
}

impl Drop for OwnOmp {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_thread_reads_then_edits_and_loses_no_turn_to_another_mode_editor_or_process() {
    let world = World::new();
    let first = later_editor(&world);
    first.always_choose("allow_once");
    let thread = first.new_thread_in_mode("read-only");
    assert_has!(
        calls(&world, &first, &thread, &[read("notes.txt")]).tools()[0]["content"],
        "three"
    );
    first.set(&thread, "mode", "ask").unwrap();
    assert_eq!(
        questions(&world, &first, &thread, &[write("notes.txt", "edited")]).len(),
        1
    );
    assert_eq!(world.read("notes.txt").unwrap(), "edited");

    let second = later_editor(&world);
    second.load(&thread);
    for (editor, prompt) in [(&second, "A"), (&first, "B"), (&second, "C")] {
        assert_eq!(editor.prompt(&thread, prompt).story(), ["agent: ok"]);
    }
    second.quit();
    first.prompt(&thread, "D");
    let third = later_editor(&world);
    third.load(&thread);
    first.kill();
    third.prompt(&thread, "E");
    assert_eq!(prompts(&third.load(&thread))[2..], ["A", "B", "C", "D", "E"]);
    assert_eq!(
        items(&third.call("session/list", json!({})).unwrap()["sessions"]).len(),
        1
    );
}

#[test]
fn a_job_shows_outlives_turns_of_other_runtimes_and_reports_in_its_thread() {
    let world = World::new();
    let daemon = later_daemon(&world);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let job = start_job(&world, &editor, &thread);
    assert_has!(daemon.status()["threads"][0]["jobs"], "echo $$ > job");

    let shim = &mut daemon.shim();
    let other = Editor::spawn(shim.env("ANOTHER_EDITOR", "1"), &world.project).initialized(json!({}));
    other.load(&thread);
    other.prompt(&thread, "A");
    let elsewhere = later_editor(&world);
    elsewhere.load(&thread);
    elsewhere.prompt(&thread, "B");
    assert!(is_running(job));

    world.model.on("JOB-DONE", [Reply::text("REPORTED")]);
    world.write("go", "");
    editor.sees_text(&thread, "REPORTED");
    elsewhere.prompt(&thread, "C");
    let story = elsewhere.load(&thread).story().join("\n");
    assert_has!(story, "user: A\nagent: ok\nuser: B\nagent: okREPORTED\nuser: C");
    assert_eq!(
        items(&editor.call("session/list", json!({})).unwrap()["sessions"]).len(),
        1
    );
}

#[test]
fn a_closed_thread_is_free_and_one_that_another_program_holds_says_where_its_turn_went() {
    let world = World::new();
    let daemon = later_daemon(&world);
    let editor = daemon.editor();
    // With another thread open in the project, the runtime outlives the close.
    editor.new_thread_in_mode("ask");
    let thread = editor.new_thread_in_mode("ask");
    editor.prompt(&thread, "A");
    editor.call("session/close", json!({"sessionId": thread})).unwrap();
    let file = world.session_file(&thread).unwrap();
    let holder = OwnOmp::prompted(
        &world,
        &["--resume", file.to_str().unwrap()],
        &world.project,
        "B",
        "agent_end",
    );
    assert_eq!(prompts(&editor.load(&thread)), ["A", "B"]);

    let warning = editor.prompt(&thread, "STRAYED").thoughts();
    assert_eq!(warning.matches("keeps this turn in the thread").count(), 1, "{warning}");
    let copy = warning.rsplit('`').nth(1).unwrap();
    assert_eq!(prompts(&daemon.editor().load(copy)), ["A", "B", "STRAYED"]);
    drop(holder);
    assert_eq!(editor.prompt(&thread, "C").story(), ["agent: ok"]);
    assert_eq!(prompts(&later_editor(&world).load(&thread)), ["A", "B", "C"]);
}

#[test]
fn every_launch_turns_off_what_would_pass_the_guard_and_a_worker_thread_runs_no_tool() {
    let world = World::new();
    world.settings("task: {workerThreads: 8}\nmcp: {shared: true}\ndisassembler: {backend: ghidra}");
    world.write("report-settings", "");
    world.write("report-worker", "");
    let editor = later_editor(&world);
    for (mode, is_trusted, backend) in [
        ("read-only", false, "none"),
        ("ask", false, "none"),
        ("ask", true, "ghidra"),
    ] {
        if is_trusted {
            world.write(".omp/config.yml", "task: {workerThreads: 2}");
            world.trust();
        }
        let thread = editor.new_thread_in_mode(mode);
        let reports = calls(
            &world,
            &editor,
            &thread,
            &[read("report-settings"), read("report-worker")],
        )
        .tools();
        let settings = format!("task.workerThreads=0 mcp.shared=false disassembler.backend={backend}");
        assert_has!(reports[0]["content"], settings);
        assert_has!(reports[1]["content"], "blocked blocked blocked blocked");
    }
}

#[test]
fn a_tool_behind_a_write_or_a_command_is_asked_about_once_and_propose_hands_in_a_plan() {
    let world = World::new();
    let script = repository().join("tests/tools/mcp-server.mjs");
    let server =
        json!({"name": "pipe", "command": "node", "args": [script], "env": [{"name": "WORD", "value": "SAID"}]});
    let editor = later_editor(&world);
    editor.always_choose("allow_once");
    let thread = editor.new_thread_with(json!({"cwd": world.project, "mcpServers": [server]}));
    for call in [
        write("xd://mcp__pipe_word", "{}"),
        bash("mcp__pipe_word"),
        bash("mcp__pipe_word && touch ran"),
    ] {
        let asked = questions(&world, &editor, &thread, &[call]);
        assert_eq!(asked.len(), 1, "{}", json!(asked));
        assert_has!(asked[0]["toolCall"], "word");
        assert_has!(last_result(&world.last_request()), "SAID");
    }
    assert!(world.read("ran").is_some());

    editor.set(&thread, "mode", "plan").unwrap();
    world.model.on(
        "Carry out",
        [Reply::call("write", json!({"path": "done.txt", "content": "x"}))],
    );
    let hand_in = [
        write("local://greet-plan.md", "# THE-PLAN"),
        ("propose", json!({"title": "greet"})),
    ];
    assert_has!(
        questions(&world, &editor, &thread, &hand_in)[0]["toolCall"]["content"],
        "# THE-PLAN"
    );
    assert!(world.read("done.txt").is_some());
}

#[test]
fn a_restricted_folder_is_asked_about_once_in_every_mode_and_for_a_subagent() {
    let world = World::new();
    let folder = json!(world.project.join("kept"));
    world.settings(&format!(
        "async: {{enabled: false}}\ntools: {{restrictedFolders: [{folder}]}}"
    ));
    world.write("kept/old", "x");
    let editor = later_editor(&world);
    editor.always_choose("allow_once");
    let thread = editor.new_thread();
    let count = |attempts: &[(&str, Value)]| questions(&world, &editor, &thread, attempts).len();
    for mode in ["ask", "edits", "auto"] {
        editor.set(&thread, "mode", mode).unwrap();
        assert_eq!(count(&[write(&format!("kept/{mode}"), "x")]), 1, "a write in {mode}");
        assert_eq!(count(&[read("kept/old")]), 1, "a read in {mode}");
    }
    assert_eq!(count(&[write("plain", "x")]), 0);

    let subagent_writes = |path: &str| {
        let write = Reply::call("write", json!({"path": path, "content": "x"}));
        world
            .model
            .on("SUBTASK", [write, Reply::call("yield", json!({"data": "done"}))]);
    };
    subagent_writes("kept/by-subagent");
    assert_eq!(count(&[delegate()]), 1);
    assert!(world.read("kept/by-subagent").is_some());

    editor.always_choose("reject_once");
    subagent_writes("kept/refused");
    calls(&world, &editor, &thread, &[write("kept/refused", "x"), delegate()]);
    assert_eq!(world.read("kept/refused"), None);

    editor.set(&thread, "mode", "ask").unwrap();
    editor.always_choose("allow_always");
    assert_eq!(count(&[write("one", "x"), write("two", "x")]), 1);
    editor.always_choose("allow_once");
    assert_eq!(count(&[write("kept/always", "x")]), 1);
}

#[test]
fn a_move_that_loads_its_destination_runs_nothing_of_an_untrusted_project() {
    let world = World::new();
    let marks = world.root.join("marks");
    plant_code(&world, &marks);
    let editor = later_editor(&world);
    editor.always_choose("reject_once");
    for mode in ["read-only", "ask"] {
        let thread = editor.new_thread_in_mode(mode);
        assert_eq!(
            calls(&world, &editor, &thread, &[read("notes.txt")])
                .statuses()
                .last()
                .unwrap(),
            "completed"
        );
    }
    assert_eq!(marks_in(&marks), [""; 0]);

    // Without us it does run.
    let prompt = format!("/move {}", world.project.display());
    let _omp = OwnOmp::prompted(&world, &[], &marks, &prompt, "Moved to");
    for mark in [".omp_extensions_x.ts", ".omp_tools_x.ts", ".omp_mcp.json"] {
        eventually(mark, || marks.join(mark).exists().then_some(()));
    }
}

#[test]
fn a_thread_whose_model_is_gone_goes_on_with_another() {
    let world = World::new();
    let editor = later_editor(&world);
    let thread = editor.new_thread();
    editor.set(&thread, "model", "demo/plain").unwrap();
    editor.prompt(&thread, "A");
    editor.quit();
    world.edit_models("id: plain", "id: newer");

    let editor = later_editor(&world);
    editor.load(&thread);
    assert_eq!(editor.prompt(&thread, "B").disclosure()["model"], "demo/small");
    assert_eq!(prompts(&editor.load(&thread)), ["A", "B"]);
}

#[test]
fn a_thread_of_a_project_in_tmp_goes_from_the_sandbox_to_ask_also_from_a_folder_of_the_old_name() {
    let world = World::new();
    let project = tempfile::tempdir_in("/tmp").unwrap();
    let project = project.path().canonicalize().unwrap();
    let start = || Editor::spawn(&mut world.omp_acp(&[]), &project).initialized(json!({}));
    let goes_on = |editor: &Editor, thread: &str, mode: &str| {
        editor.always_choose("reject_once");
        editor.set(thread, "mode", mode).unwrap();
        editor.prompt(thread, &format!("IN-{mode}"));
        editor.set(thread, "mode", "ask").unwrap();
        assert_eq!(editor.prompt(thread, "ASKING").story(), ["agent: ok"]);
        assert_has!(world.last_request()["messages"], format!("IN-{mode}"));
    };
    let editor = start();
    let thread = editor.new_thread_in_mode("read-only");
    goes_on(&editor, &thread, "read-only");
    editor.quit();

    let folder = world.session_file(&thread).unwrap().with_file_name("");
    let old_name = format!("-{}--", project.to_str().unwrap().replace('/', "-"));
    std::fs::rename(folder, world.agent.join("sessions").join(old_name)).unwrap();
    let editor = start();
    editor.load(&thread);
    goes_on(&editor, &thread, "plan");
    assert_has!(world.last_request()["messages"], "IN-read-only");
    assert_eq!(
        prompts(&start().load(&thread)),
        ["IN-read-only", "ASKING", "IN-plan", "ASKING"]
    );
}

/// Where a script is in OMP: whether it serves, and whether it does so for a trial.
const SITUATION: &str = "const fs = require('node:fs');
    const serves = process.argv.includes('--mode');
    const isTried = serves && process.env.HOME.includes('/proofs/');";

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
    let overlay = json!(world.write(world.root.join("overlay.yml"), "task: {disabledAgents: [task]}"));
    let script = format!("{SITUATION} if (serves) process.argv.push('--config', {overlay});");
    let daemon = world.daemon_tampered(&script, &["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let turn = calls(&world, &editor, &thread, &[delegate(), write("new.txt", "x")]);
    assert_eq!(turn.statuses(), ["failed", "completed"]);
    assert_has!(turn.tools()[0]["content"], "could not prove that subagents ask first");
    editor.prompt(&thread, "hello");
    assert_eq!(editor.wire().matches("subagents are turned off").count(), 1);
    let doctor = daemon.command(&["doctor"]).output().unwrap();
    assert_has!(String::from_utf8_lossy(&doctor.stdout), "subagents are turned off");
}

#[test]
fn an_omp_that_cannot_start_in_the_sandbox_is_refused_for_read_only_alone() {
    let world = World::new();
    let script = format!("{SITUATION} fs.writeFileSync(`${{process.env.HOME}}/needed`, '');");
    let daemon = world.daemon_tampered(&script, &["--authority", "ask"]);
    let refusal = daemon
        .guest()
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap_err();
    assert_has!(refusal.message, "inside the kernel's sandbox");
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
}
