//! Threads from a terminal or a script: `ask`, `threads`, `attach`, `cancel` and notifications.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use omp_acp_tests::*;

/// Its stdout and stderr.
fn run(mut command: Command, input: &str) -> [String; 2] {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
}

fn rows(daemon: &Daemon) -> Value {
    serde_json::from_str(&run(daemon.command(&["threads", "--json"]), "")[0]).unwrap()
}

#[test]
fn ask_takes_piped_input_files_and_options_and_goes_on_with_a_thread() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let ask = |arguments: &[&str], input| run(daemon.command(&[&["ask"], arguments].concat()), input);
    assert_has!(ask(&["--continue", "hello"], "")[1], "no thread yet");
    assert_has!(ask(&[], "")[1], "no question");
    assert_has!(ask(&["--file", "absent", "hello"], "")[1], "absent: No such file");
    let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    std::fs::write(
        world.project.join("shot"),
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, pixel).unwrap(),
    )
    .unwrap();
    let options = [
        "--json",
        "--model",
        "demo/plain",
        "--mode",
        "read-only",
        "--file",
        "notes.txt",
        "--file",
        "shot",
        "REVIEW",
    ];
    let lines: Vec<Value> = ask(&options, "\u{feff}+PIPED\r\n")[0]
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    for part in ["REVIEW", "\\n+PIPED", "two\\nthree", "image_url", "\"plain\""] {
        assert_has!(world.last_request(), part);
    }
    let last = lines.last().unwrap();
    assert_eq!(
        [
            &last["stopReason"],
            &last["_meta"]["omp-acp"]["disclosure"]["authority"]
        ],
        ["end_turn", "read-only"]
    );

    let thread = last["sessionId"].as_str().unwrap();
    assert_eq!(ask(&["--continue"], "SECOND"), ["ok\n", ""]);
    ask(&["OTHER"], "");
    assert_has!(ask(&["--thread", "0", "x"], "")[1], "2 threads");
    ask(&["--thread", &thread[..20], "THIRD"], "");
    assert!(world.last_request().to_string().contains("SECOND") && !world.last_request().to_string().contains("OTHER"));
    let listed = run(daemon.command(&["threads"]), "")[0].clone();
    assert!(
        listed.starts_with(&format!("{thread}  idle")) && listed.contains("s  OTHER\n"),
        "{listed}"
    );
    let mut elsewhere = daemon.command(&["threads"]);
    elsewhere.current_dir(&world.root);
    assert_eq!(run(elsewhere, "")[0], "");
}

#[test]
fn ask_copes_with_a_silent_stdin_a_closed_stdout_and_no_terminal() {
    let (world, gate) = (World::new(), Gate::default());
    let daemon = world.daemon(&["--authority", "ask"]);
    let spawn = |arguments: &[&str]| {
        daemon
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let (mut patient, mut silent) = (spawn(&["ask", "--file", "-", "wait"]), spawn(&["ask", "hello"]));
    let _open = silent.stdin.take();
    let output = silent.wait_with_output().unwrap();
    assert!(output.stdout == b"ok\n" && String::from_utf8_lossy(&output.stderr).contains("silent"));
    patient.stdin.take().unwrap().write_all(b"LATE").unwrap();
    assert!(patient.wait().unwrap().success() && world.model_saw().contains("LATE"));

    world.model.on(
        "long",
        [Reply::text("begun").wait(&gate).then("more").wait(&Gate::default())],
    );
    let mut cut = spawn(&["ask", "long"]);
    drop(cut.stdin.take());
    cut.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
    gate.open();
    let output = cut.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    eventually("its turn has ended", || {
        (!rows(&daemon).to_string().contains("running")).then_some(())
    });

    world
        .model
        .on("run", [Reply::call("bash", json!({"command": "touch ran"}))]);
    assert_has!(
        run(daemon.command(&["ask", "run"]), "")[1],
        "no terminal to ask on: touch ran"
    );
    assert_has!(last_result(&world.last_request()), "nobody was there");
    world
        .model
        .on("run", [Reply::call("bash", json!({"command": "touch ran"}))]);
    let mut piped = world.command("sh");
    piped
        .args(["-c", "echo input | \"$0\" ask run --port $1"])
        .arg(binary("omp-acp"))
        .arg(daemon.port.to_string());
    assert!(Terminal::run(piped).sees("Allow?").types("y\r").exit().success() && world.read("ran").is_some());
}

#[test]
fn a_turn_with_no_editor_says_that_it_waits_and_attach_sees_it_through() {
    let (world, gate) = (World::new(), Gate::default());
    let notify = "echo \"$OMP_ACP_EVENT|$OMP_ACP_TITLE|$OMP_ACP_ATTACH\" >> \"$HOME/told\"";
    let daemon = world.daemon(&["--authority", "ask", "--notify", notify]);
    let (editor, prompt) = (daemon.editor(), "EDIT $(touch $HOME/ran)");
    let thread = editor.new_thread();
    editor.prompt(&editor.new_thread(), "seen by its editor");
    let write = json!({"path": "notes.txt", "content": "one\nTWO\u{1b}]0;x\u{7}\nthree\n"});
    world.model.on(
        "EDIT",
        [
            Reply::text("before\u{1b}[2J\u{9b}2J").and_call("write", write),
            Reply::text("WRITTEN"),
        ],
    );
    world
        .model
        .on("SLOW", [Reply::text("begun").wait(&gate).then(", finished")]);
    std::mem::forget(editor.start(&thread, prompt));
    let _asked = editor.asked();
    editor.kill();
    let told = |event: &str| {
        eventually("the user is told", || {
            world.read("../told").filter(|told| told.contains(event))
        })
    };
    assert_eq!(
        told("waiting"),
        format!("waiting|{prompt}|omp-acp attach {thread} --port {}\n", daemon.port)
    );
    assert_eq!(
        [
            &rows(&daemon)[0]["state"],
            &daemon.status()["threads"][0]["waiting"]["what"]
        ],
        ["waiting", "Write notes.txt"]
    );
    assert_has!(run(daemon.command(&["status"]), "")[0], "s for: Write notes.txt");

    assert!(
        Terminal::run(daemon.command(&["attach"]))
            .sees("Allow?")
            .types("\u{3}")
            .exit()
            .success()
    );
    let mut terminal = Terminal::run(daemon.command(&["attach", &thread[..20]]));
    terminal
        .sees("> ")
        .sees("EDIT")
        .sees("\u{1b}[31m-two")
        .sees("\u{1b}[32m+TWO")
        .sees("Allow?")
        .types("y\r")
        .sees("WRITTEN");
    assert!(
        !["\u{1b}]", "\u{7}", "\u{1b}[2J", "\u{9b}"]
            .iter()
            .any(|sequence| terminal.shown().contains(sequence))
    );
    assert!(terminal.types("SLOW\r").sees("begun").types("\u{4}").exit().success());
    gate.open();
    told("ended");
    assert_has!(daemon.editor().load(&thread).text(), "begun, finished");
    assert_eq!(world.read("../ran"), None);
}

#[test]
fn cancel_ends_a_turn_and_then_a_job_and_a_question_that_another_answers_is_closed() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.always_choose("allow_once");
    let job = crate::isolation::start_job(&world, &editor, &thread);
    editor.handle(|_, _| None);
    world.model.on(
        "run",
        [
            Reply::call("bash", json!({"command": "ls"})),
            Reply::text("begun").wait(&Gate::default()),
        ],
    );
    let turn = editor.start(&thread, "run");
    let (asked, mut terminal) = (editor.asked(), Terminal::run(daemon.command(&["attach"])));
    terminal.sees("Allow?");
    asked.choose("allow_once");
    terminal.sees("closed").sees("begun");
    let cancel = || run(daemon.command(&["cancel", &thread[..8]]), "")[1].clone();
    assert_eq!(
        (cancel(), turn.wait().stop_reason(), is_running(job)),
        ("Cancelled.\n".to_owned(), "cancelled", true)
    );
    assert_eq!([cancel(), cancel()], ["Cancelled.\n", "Nothing was running.\n"]);
    eventually("the job has ended", || (!is_running(job)).then_some(()));
}
