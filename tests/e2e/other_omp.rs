//! The user's own OMP runs beside ours, and neither disturbs the other.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use omp_acp_tests::*;

use crate::handover::prompts;
use crate::permissions::write;
use crate::read_only::calls;
use crate::services::{service, service_process};

/// An OMP that the user has started, and not we.
struct OtherOmp {
    process: Child,
    frames: Receiver<String>,
}

impl OtherOmp {
    fn start(world: &World, arguments: &[&str]) -> Self {
        let mut command = world.command("omp");
        command.args(["--mode", "rpc"]).args(arguments);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let (sender, frames) = channel();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, frames }
    }

    /// Returns when the turn has ended.
    fn prompt(&mut self, text: &str) {
        let command = json!({"type": "prompt", "message": text});
        writeln!(self.process.stdin.as_mut().unwrap(), "{command}").unwrap();
        while !self
            .frames
            .recv_timeout(PATIENCE)
            .unwrap()
            .contains(r#""type":"prompt_result""#)
        {}
    }

    /// Returns the call's result.
    fn call(&mut self, world: &World, (tool, input): (&str, Value)) -> String {
        world.model.on("IN-THE-TERMINAL", [Reply::call(tool, input)]);
        self.prompt("IN-THE-TERMINAL");
        let is_its_own = |request: &Value| request["messages"].to_string().contains("IN-THE-TERMINAL");
        last_result(&world.model.requests().into_iter().rfind(is_its_own).unwrap())
    }
}

impl Drop for OtherOmp {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Whether the text has reached the model as a prompt, and not only inside a call.
fn has_prompted(world: &World, text: &str) -> bool {
    let requests = world.model.requests();
    let mut messages = requests.iter().flat_map(|request| items(&request["messages"]));
    messages.any(|message| {
        !["assistant", "tool"].contains(&message["role"].as_str().unwrap()) && text_of(message).contains(text)
    })
}

#[test]
fn a_message_to_another_omp_is_asked_about_and_none_starts_a_turn_of_ours() {
    let world = World::new();
    let mut other = OtherOmp::start(&world, &[]);
    other.prompt("hello");
    let address = format!("agent://{}", other.process.id());
    // Between two of the user's own, such a message starts a turn, once both have reached OMP's daemon.
    let mut third = OtherOmp::start(&world, &[]);
    eventually("a message is delivered", || {
        third
            .call(&world, write(&address, "FROM-A-THIRD"))
            .contains("Delivered")
            .then_some(())
    });
    eventually("it arrives", || has_prompted(&world, "FROM-A-THIRD").then_some(()));

    let daemon = world.daemon(&["--authority", "edits"]);
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    let thread = editor.new_thread();
    for (index, mode) in ["ask", "edits"].into_iter().enumerate() {
        editor.set(&thread, "mode", mode).unwrap();
        let turn = calls(&world, &editor, &thread, &[write(&address, "FROM-OURS")]);
        assert_eq!(turn.disclosure()["refused"], json!(["rejected"]));
        assert_has!(
            editor.requests("session/request_permission")[index]["toolCall"],
            address
        );
    }

    let ours = daemon.runtimes(&["busy", "idle"])[0];
    let result = third.call(&world, write(&format!("agent://{ours}"), "TO-OURS"));
    assert_has!(result, "Failed");
    editor.prompt(&thread, "hello");
    assert!(!has_prompted(&world, "FROM-OURS") && !has_prompted(&world, "TO-OURS"));
}

#[test]
fn the_users_services_get_none_of_the_editors_variables_and_outlive_us() {
    let world = World::new();
    let mut daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let editor = Editor::spawn(daemon.shim().env("FROM_EDITOR", "leaked"), &world.project).initialized(json!({}));
    let report = |name: &str| service(name, &format!("echo ${{FROM_EDITOR-unset}} > {name}.seen"));
    calls(&world, &editor, &editor.new_thread(), &[report("ours")]);
    let ours = service_process(&world, "ours");

    let mut other = OtherOmp::start(&world, &[]);
    other.call(&world, report("users"));
    let users = service_process(&world, "users");
    assert_eq!(
        ["ours.seen", "users.seen"].map(|file| world.read(file).unwrap()),
        ["leaked\n", "unset\n"]
    );

    editor.quit();
    daemon.stop(Signal::TERM);
    eventually("our service has ended", || (!is_running(ours)).then_some(()));
    assert!(is_running(users));
    assert_has!(other.call(&world, ("read", json!({"path": "proc://users"}))), "running");
}

#[test]
fn a_thread_that_it_has_open_is_refused_clearly_and_never_copied() {
    for (mode, is_closed) in [("read-only", false), ("ask", false), ("ask", true)] {
        let world = World::new();
        let daemon = world.daemon(&["--authority", "ask"]);
        let editor = daemon.editor();
        let thread = editor.new_thread_in_mode(mode);
        editor.prompt(&thread, "A");
        if is_closed {
            editor.call("session/close", json!({"sessionId": thread})).unwrap();
        }
        let file = world.session_file(&thread).unwrap();
        let histories = || {
            let entries = std::fs::read_dir(file.parent().unwrap()).unwrap().flatten();
            entries
                .filter(|entry| entry.path().extension() == file.extension())
                .count()
        };
        let mut other = OtherOmp::start(&world, &["--resume", file.to_str().unwrap()]);
        // OMP starts its daemon in the background, and holds nothing until that runs.
        eventually("it holds the thread", || {
            let mut ask = world.command("omp");
            let printed = ask
                .args(["session", "lease", "--json", "--", &thread])
                .output()
                .unwrap()
                .stdout;
            let leases: Value = serde_json::from_slice(&printed).unwrap();
            (leases["held"] == json!([thread])).then_some(())
        });
        other.prompt("B");
        assert_eq!(histories(), 1, "in {mode}, the other OMP has gone on in a copy");
        if is_closed {
            assert_eq!(prompts(&editor.load(&thread)), ["A", "B"]);
        }

        for prompt in ["REFUSED", "REFUSED", "/undo"] {
            let refusal = editor.start(&thread, prompt).result().unwrap_err().message;
            assert_eq!(
                refusal.matches("open in the agent's own terminal").count(),
                1,
                "{refusal}"
            );
        }
        other.prompt("C");
        drop(other);
        assert_eq!(editor.prompt(&thread, "D").story(), ["agent: ok"]);
        assert_lacks!(world.model_saw(), "REFUSED");
        assert_eq!(prompts(&daemon.editor().load(&thread)), ["A", "B", "C", "D"]);
        assert_eq!(histories(), 1);
    }
}
