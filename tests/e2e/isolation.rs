//! What belongs to one editor, turn, thread or process reaches no other.

use omp_acp_policy::limits;
use omp_acp_tests::*;

use crate::read_only::calls;

pub fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({"command": command}))
}

/// Runs until the file `go` appears. OMP's shell has an `sh` of its own, which is no process.
const JOB: &str = "/bin/sh -c 'echo $$ > job; while [ ! -e go ]; do sleep 0.05; done; echo JOB-DONE'";

/// Returns the job's process.
pub fn start_job(world: &World, editor: &Editor, thread: &str) -> u32 {
    let turn = calls(world, editor, thread, &[bash(&format!("{JOB} &"))]);
    assert_eq!(turn.stop_reason(), "end_turn");
    await_job(world)
}

/// Only a command that OMP has itself moved to the background starts a turn when it ends. Steering has it do that.
pub fn start_reporting_job(world: &World, editor: &Editor, thread: &str) -> u32 {
    world.model.on("START-JOB", [Reply::call("bash", bash(JOB).1)]);
    let turn = editor.start(thread, "START-JOB");
    let job = await_job(world);
    crate::meanwhile::steer(editor, thread, "promptRequired").unwrap();
    assert_eq!(turn.wait().stop_reason(), "end_turn");
    job
}

fn await_job(world: &World) -> u32 {
    eventually("the job runs", || world.read("job")?.trim().parse().ok())
}

#[test]
fn a_withdrawn_prompt_withdraws_its_question() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    world
        .model
        .on("run", [Reply::call("bash", json!({"command": "touch first"}))]);
    let turn = editor.start(&thread, "run");
    let asked = editor.asked();
    turn.withdraw();
    assert_eq!(turn.wait().stop_reason(), "cancelled");
    asked.choose("allow_always");
    editor.always_choose("reject_once");
    assert_eq!(
        calls(&world, &editor, &thread, &[bash("touch second")]).statuses(),
        ["failed"]
    );
    assert_eq!(
        (world.read("first"), editor.requests("$/cancel_request").len()),
        (None, 1)
    );
}

#[test]
fn each_editors_turns_have_its_own_directories() {
    let world = World::new();
    let [own, other] = ["a", "b"].map(|name| world.write(format!("../{name}/file.txt"), name));
    let daemon = world.daemon(&[]);
    let (first, second, third) = (daemon.editor(), daemon.editor(), daemon.editor());
    let thread =
        first.new_thread_with(json!({"cwd": world.project, "additionalDirectories": [own.parent()], "mcpServers": []}));
    let load =
        json!({"sessionId": thread, "cwd": world.project, "additionalDirectories": [other.parent()], "mcpServers": []});
    second.call("session/load", load).unwrap();
    third.load(&thread);
    let reads = [&own, &other].map(|path| ("read", json!({"path": path})));
    for (editor, statuses) in [
        (&first, ["completed", "failed"]),
        (&second, ["failed", "completed"]),
        (&third, ["failed"; 2]),
    ] {
        assert_eq!(calls(&world, editor, &thread, &reads).statuses()[..], statuses);
    }
}

#[test]
fn beside_anothers_job_a_turn_has_its_own_environment_and_the_job_reports_after_it() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let [first, second] = ["first", "second"]
        .map(|name| Editor::spawn(daemon.shim().env("WHO", name), &world.project).initialized(json!({})));
    let thread = first.new_thread_in_mode("auto");
    let job = start_reporting_job(&world, &first, &thread);
    second.load(&thread);
    world.model.on(
        "SECONDS-TURN",
        [
            Reply::call("bash", json!({"command": "echo $WHO > who"})),
            Reply::text("said"),
            Reply::text("REPORTED"),
        ],
    );
    second.prompt(&thread, "SECONDS-TURN");
    assert_eq!(
        (world.read("who").as_deref(), is_running(job)),
        (Some("second\n"), true)
    );
    world.write("go", "");
    second.sees_text(&thread, "REPORTED");
    assert_has!(world.last_request()["messages"], "JOB-DONE");
    assert_has!(daemon.editor().load(&thread).story().join("\n"), "user: SECONDS-TURN");
}

#[test]
fn a_job_with_no_end_and_no_editor_ends_with_the_idle_timeout() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--idle-timeout", "2"]);
    let editor = daemon.editor();
    let job = start_job(&world, &editor, &editor.new_thread_in_mode("auto"));
    drop(editor);
    eventually("both have ended", || {
        (!is_running(job) && daemon.status()["runtimes"] == json!([])).then_some(())
    });
}

#[test]
fn threads_that_open_at_once_keep_to_the_limit_of_runtimes() {
    let world = World::new();
    // Each runtime waits, and then fails, so that a place is held without the memory of a real one.
    let waits = "#!/bin/sh\necho >> \"$HOME/starts\"\nwhile [ ! -e \"$HOME/go\" ]; do sleep 0.05; done\n";
    let daemon = world.daemon_through(waits, &[]);
    let editor = daemon.editor();
    let open = |number| {
        editor.send(
            "session/new",
            json!({"cwd": world.write(format!("{number}/x"), "").parent(), "mcpServers": []}),
        )
    };
    let opening: Vec<Pending> = (0..limits::RUNTIMES_PER_CONNECTION + 2).map(open).collect();
    eventually("every thread is there", || {
        (items(&daemon.status()["threads"]).len() == opening.len()).then_some(())
    });
    eventually("they have started", || {
        world
            .read("../starts")
            .filter(|starts| starts.len() >= limits::RUNTIMES_PER_CONNECTION)
    });
    assert_eq!(
        items(&daemon.status()["runtimes"]).len(),
        limits::RUNTIMES_PER_CONNECTION
    );
    world.write("../go", "");
    for thread in opening {
        assert_has!(thread.result().unwrap_err().message, "did not start it");
    }
}

#[test]
fn a_setting_that_waits_for_a_runtime_holds_up_only_its_own_thread() {
    let world = World::new();
    let launcher = "#!/bin/sh\nwhile [ -e \"$HOME/hang\" ]; do sleep 0.05; done\nexec omp \"$@\"\n";
    let mut daemon = world.daemon_through(launcher, &[]);
    let editor = daemon.editor();
    let (slow, other) = (editor.new_thread(), editor.new_thread());
    daemon.stop(Signal::TERM);
    let hang = world.write("../hang", "");
    let _restarted = world.daemon_through(launcher, &["--port", &daemon.port.to_string()]);
    eventually("it has reconnected", || editor.call("session/list", json!({})).ok());
    let setting = editor.send("session/set_model", json!({"sessionId": slow, "modelId": "demo/plain"}));
    let (behind, beside) = (editor.start(&slow, "behind"), editor.start(&other, "DROPPED"));
    editor.cancel(&other);
    assert_eq!(beside.wait().stop_reason(), "cancelled");
    std::fs::remove_file(hang).unwrap();
    setting.wait();
    assert_eq!(behind.wait().disclosure()["model"], "demo/plain");
}

#[test]
fn an_editor_joins_a_turn_of_many_large_edits_whose_log_is_bounded() {
    let (world, gate) = (World::new(), Gate::default());
    let filler = "filler line\n".repeat(75_000);
    world.write("large.txt", &format!("v0.\n{filler}"));
    world.settings("edit: {mode: replace}");
    let edit = |round: usize| json!({"path": "large.txt", "old_string": format!("v{round}."), "new_string": format!("v{}.", round + 1)});
    world.model.on(
        "edit",
        (0..45)
            .map(|round| Reply::call("edit", edit(round)))
            .chain([Reply::text("edited").wait(&gate)]),
    );
    let daemon = world.daemon(&["--authority", "auto"]);
    let (working, joining) = (daemon.editor(), daemon.editor());
    let thread = working.new_thread_in_mode("auto");
    let turn = working.start(&thread, "edit");
    eventually("the edits are made", || {
        world.read("large.txt").filter(|text| text.starts_with("v45."))
    });
    let joined = joining.load(&thread);
    assert!(joined.of("tool_call").len() == 45 && joining.wire().len() < limits::TURN_LOG_BYTES * 3 / 2);
    gate.open();
    joining.sees_text(&thread, "edited");
    drop(turn.wait());
}

fn faulty<'a>(world: &'a World, fault: &str) -> Daemon<'a> {
    let agent = repository().join("tests/tools/stand-ins/faulty-acp.mjs");
    world.daemon(&[
        "--authority",
        "auto",
        "--runtime",
        "acp",
        "--",
        "node",
        agent.to_str().unwrap(),
        fault,
    ])
}

#[test]
fn a_native_agents_nonsense_fails_that_request() {
    for method in ["initialize", "session/new"] {
        let world = World::new();
        let daemon = faulty(&world, method);
        let failure = daemon
            .editor()
            .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
            .unwrap_err();
        assert_has!(failure.message, "\"x\"");
        assert_eq!(daemon.status()["pid"], daemon.pid());
    }
}

#[test]
fn a_native_agents_pipe_or_huge_file_is_refused() {
    let world = World::new();
    assert!(world.command("mkfifo").arg("pipe").status().unwrap().success());
    std::fs::File::create(world.project.join("huge"))
        .unwrap()
        .set_len(200 << 20)
        .unwrap();
    let daemon = faulty(&world, "none");
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    for (method, name, reason) in [
        ("write", "pipe", "not a plain file"),
        ("read", "pipe", "not a plain file"),
        ("read", "huge", "larger than"),
    ] {
        let params = json!({"sessionId": "s", "path": world.project.join(name), "content": "x"});
        assert_has!(
            editor
                .prompt(
                    &thread,
                    &json!({"method": format!("fs/{method}_text_file"), "params": params}).to_string()
                )
                .text(),
            reason
        );
    }
}

#[test]
fn a_thread_goes_on_in_a_project_that_was_removed_and_made_again() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    for (mode, call) in [
        ("read-only", ("read", json!({"path": "notes.txt"}))),
        ("auto", bash("/bin/cat notes.txt")),
    ] {
        let thread = editor.new_thread_in_mode(mode);
        calls(&world, &editor, &thread, std::slice::from_ref(&call));
        std::fs::remove_dir_all(&world.project).unwrap();
        world.write("notes.txt", &format!("CLONED-{mode}"));
        assert_has!(
            calls(&world, &editor, &thread, &[call]).tools()[0]["content"],
            format!("CLONED-{mode}")
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_change_that_cannot_be_stored_has_no_effect_and_no_mode_rises() {
    let world = World::new();
    let mut daemon = Daemon::start(
        &world,
        &mut world.serve_on_a_disk_that_can_fill(&["--authority", "ask"]),
    );
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("read-only");
    daemon.guest().new_thread();

    // The daemon begins a thread's history, so a first turn cannot run on a full disk.
    daemon.fill_disk(true);
    let refusal = editor.start(&thread, "hello").result().unwrap_err().message;
    assert_has!(refusal, world.agent.join("sessions").display());
    assert_has!(refusal, format!("{thread}.jsonl: File too large"));
    assert_eq!(world.session_file(&thread), None);
    assert_eq!(world.model.requests().len(), 0);
    daemon.fill_disk(false);
    world.model.on("FIRST", [Reply::text("first ")]);
    editor.prompt(&thread, "FIRST");

    daemon.fill_disk(true);
    for (option, value) in [("mode", "ask"), ("model", "demo/plain")] {
        assert_has!(
            editor.set(&thread, option, value).unwrap_err().message,
            world.state().display()
        );
    }
    let turn = editor.prompt(&thread, "hello");
    assert_eq!(
        [&turn.disclosure()["authority"], &turn.disclosure()["model"]],
        ["read-only", "demo/small"]
    );
    daemon.stop(Signal::TERM);
    let loaded = world.daemon(&["--authority", "ask"]).editor().load(&thread);
    assert_eq!(
        (&loaded.result["modes"]["currentModeId"], loaded.text()),
        (&json!("read-only"), "first ok".to_owned())
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_thread_goes_on_once_the_disk_that_filled_during_its_turn_has_room() {
    use std::io::Write;

    let world = World::new();
    let daemon = Daemon::start(
        &world,
        &mut world.serve_on_a_disk_that_can_fill(&["--authority", "ask"]),
    );
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("read-only");
    editor.prompt(&thread, "STORED-FIRST");
    let file = world.session_file(&thread).unwrap();
    let mut expected = vec!["STORED-FIRST".to_owned()];

    for meanwhile in ["nothing", "a prompt", "another writer", "another mode"] {
        let gate = Gate::default();
        let begun = format!("begun before {meanwhile}.");
        let slow = format!("SLOW before {meanwhile}");
        world.model.on(&slow, [Reply::text(&begun).wait(&gate)]);
        let turn = editor.start(&thread, &slow);
        editor.sees_text(&thread, &begun);
        let runtime = daemon.runtimes(&["busy"])[0];
        // There is room for a part of the next entry.
        limit_file_size(runtime, Some(file.metadata().unwrap().len() + 20));
        gate.open();
        assert_has!(turn.wait().thoughts(), "file too large");
        if meanwhile == "a prompt" {
            assert_eq!(editor.prompt(&thread, "STILL-FULL").text(), "ok");
        }
        limit_file_size(runtime, None);
        if meanwhile == "another mode" {
            editor.set(&thread, "mode", "ask").unwrap();
        }
        if meanwhile == "another writer" {
            let stored = world.read(&file).unwrap();
            let last: Value = serde_json::from_str(stored.lines().last().unwrap()).unwrap();
            let message = json!({"role": "user", "content": "STORED-ELSEWHERE", "timestamp": 1});
            let entry = json!({"type": "message", "id": "elsewhere", "parentId": last["id"], "timestamp": last["timestamp"], "message": message});
            writeln!(std::fs::File::options().append(true).open(&file).unwrap(), "{entry}").unwrap();
            expected.push("STORED-ELSEWHERE".to_owned());
        } else {
            expected.push(begun);
        }

        let next = format!("STORED after {meanwhile}");
        assert_eq!(editor.prompt(&thread, &next).text(), "ok");
        expected.push(next);
        let story = daemon.editor().load(&thread).story().join("\n");
        for text in &expected {
            assert_has!(world.last_request()["messages"], text);
            assert_has!(story, text);
        }
    }
}

#[test]
fn two_of_our_processes_take_turns_on_one_thread_and_share_its_mode() {
    let (world, gate) = (World::new(), Gate::default());
    let write = Reply::text("begun")
        .wait(&gate)
        .and_call("write", json!({"path": "new.txt", "content": "x"}));
    world.model.on("FIRST", [write]);
    let (one, other) = (world.stdio(&[], json!({})), world.stdio(&[], json!({})));
    let thread = one.new_thread_in_mode("auto");
    other.load(&thread);
    let first = one.start(&thread, "FIRST");
    one.sees_text(&thread, "begun");
    let second = other.start(&thread, "SECOND");
    other.sees(&thread, |seen| seen.thoughts().contains("Another omp-acp process"));
    other.set(&thread, "mode", "read-only").unwrap();
    gate.open();
    assert_eq!(
        (first.wait().statuses(), world.read("new.txt")),
        (vec!["failed".to_owned()], None)
    );
    second.wait();
    assert_eq!(one.prompt(&thread, "THIRD").disclosure()["authority"], "read-only");
    let story = world.stdio(&[], json!({})).load(&thread).story();
    assert_eq!(
        story
            .iter()
            .filter_map(|line| line.strip_prefix("user: "))
            .collect::<Vec<_>>(),
        ["FIRST", "SECOND", "THIRD"]
    );
}
