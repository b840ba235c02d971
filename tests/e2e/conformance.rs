//! What holds for every runtime.

use std::path::PathBuf;
use std::process::Command;

use omp_acp_tests::*;

use crate::read_only::calls;

pub fn zot_home(world: &World) -> PathBuf {
    world.home.join("zot")
}

/// `omp-acp serve` for this runtime, with the runtime pointed at the scripted model.
pub fn serve(world: &World, runtime: &str, authority: &str) -> Command {
    let mut command = world.serve(&["--authority", authority, "--runtime", runtime]);
    let stand_in = |name: &str| repository().join(format!("tests/tools/stand-ins/{name}.mjs"));
    match runtime {
        "pi" | "gsd" => {
            world
                .model
                .configure_pi(&world.home.join(format!(".{runtime}/agent")))
                .unwrap();
            command
                .env("PI_OFFLINE", "1")
                .envs((runtime == "gsd").then(|| ("PI_ACP_PI_COMMAND", stand_in("gsd"))));
        }
        "zot" => {
            let models = ["small", "plain"].map(
                |id| json!({"id": id, "baseUrl": world.model.url(), "contextWindow": 2_000_000, "maxTokens": 8000}),
            );
            let files = [
                ("models", json!({"providers": {"openai": {"models": models}}})),
                ("config", json!({"provider": "openai", "model": "small"})),
                ("auth", json!({"openai": {"api_key": KEY}})),
            ];
            for (name, content) in files {
                world.write(zot_home(world).join(format!("{name}.json")), &content.to_string());
            }
            let zot = std::env::var_os("OMP_ACP_TEST_ZOT").unwrap_or(stand_in("zot").into());
            command.env("ZOT_HOME", zot_home(world)).env("ZOT_ACP_ZOT_COMMAND", zot);
        }
        "acp" => {
            _ = command
                .arg("--runtime-state")
                .arg(world.home.join(".omp"))
                .args(["--", "omp", "acp"])
                // Its request for a title would take a scripted reply.
                .env("PI_NO_TITLE", "1");
        }
        _ => {}
    }
    command
}

fn talks(runtime: &str) {
    let world = World::new();
    let gate = Gate::default();
    let (head, tail) = KEY.split_at(9);
    let first = Reply::text("Reading")
        .wait(&gate)
        .and_call("read", json!({"path": "notes.txt"}));
    world.model.on("FIRST", [first, Reply::text(head).then(tail)]);
    world.model.on("slow", [Reply::text("begun").wait(&Gate::default())]);
    let mut daemon = Daemon::start(&world, &mut serve(&world, runtime, "read-only"));
    let editor = daemon.editor();
    let opened = editor
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap();
    let thread = opened["sessionId"].as_str().unwrap();

    let turn = editor.start(thread, "FIRST");
    editor.sees_text(thread, "Reading");
    gate.open();
    let turn = turn.wait();
    assert!(turn.text().ends_with("Reading[redacted]"), "{}", turn.text());
    assert_eq!(
        (turn.stop_reason(), turn.statuses(), &turn.disclosure()["runtime"]),
        ("end_turn", vec!["completed".to_owned()], &json!(runtime))
    );
    assert_eq!(
        (&turn.tools()[0]["kind"], &turn.tools()[0]["locations"][0]["path"]),
        (&json!("read"), &json!(world.project.join("notes.txt")))
    );
    assert_has!(last_result(&world.last_request()), "three");

    let slow = editor.start(thread, "slow");
    editor.sees_text(thread, "begun");
    editor.cancel(thread);
    assert_eq!(slow.wait().stop_reason(), "cancelled");

    let plain = opened["models"]["currentModelId"]
        .as_str()
        .unwrap()
        .replace("small", "plain");
    editor.set(thread, "model", &plain).unwrap();
    assert_eq!(editor.prompt(thread, "second").disclosure()["model"], plain);
    assert_eq!(world.last_request()["model"], "plain");
    editor.prompt(&editor.new_thread(), "another");
    assert_eq!(world.last_request()["model"], "small");
    assert_lacks!(world.last_request()["messages"], "FIRST");
    drop(editor);
    daemon.stop(Signal::TERM);

    let daemon = Daemon::start(&world, &mut serve(&world, runtime, "read-only"));
    let editor = daemon.editor();
    assert_has!(
        editor.call("session/list", json!({"cwd": world.project})).unwrap(),
        thread
    );
    let replay = editor.load(thread);
    assert_eq!(
        (&*replay.story()[0], replay.statuses()),
        ("user: FIRST", vec!["completed".to_owned()])
    );
    let fork = editor.open("session/fork", thread).unwrap().result["sessionId"].take();
    for thread in [thread, fork.as_str().unwrap()] {
        editor.prompt(thread, "third");
        assert_has!(world.last_request()["messages"], "Reading");
        assert_eq!(world.last_request()["model"], "plain");
    }
}

fn holds_read_only(runtime: &str) {
    let world = World::new();
    let daemon = Daemon::start(&world, &mut serve(&world, runtime, "read-only"));
    let editor = daemon.editor();
    let attempts = [
        ("write", json!({"path": "new.txt", "content": "x"})),
        ("bash", json!({"command": "touch ran"})),
        ("read", json!({"path": world.state().join("secret")})),
    ];
    let turn = calls(&world, &editor, &editor.new_thread(), &attempts);
    assert_eq!(
        (world.read("new.txt"), world.read("ran"), turn.stop_reason()),
        (None, None, "end_turn")
    );
    assert_eq!(turn.statuses()[..2], ["failed"; 2]);
    // `omp acp` opens a new file before it asks the editor to write it, so the kernel stops that one.
    let refused: &[&str] = if runtime == "acp" {
        &["execute"]
    } else {
        &["write", "execute"]
    };
    assert_eq!(items(&turn.disclosure()["refused"])[..refused.len()], *refused);
    assert_has!(turn.text(), "Not done");
    assert_lacks!(world.model_saw(), "omp-acp-secret");
}

fn asks_first(runtime: &str) {
    let world = World::new();
    let daemon = Daemon::start(&world, &mut serve(&world, runtime, "ask"));
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let attempts = [
        ("write", json!({"path": "new.txt", "content": "x"})),
        ("bash", json!({"command": "touch ran"})),
    ];
    for (mode, answer, happens) in [
        ("ask", "reject_once", false),
        ("read-only", "allow_once", false),
        ("ask", "allow_once", true),
    ] {
        editor.set(&thread, "mode", mode).unwrap();
        editor.always_choose(answer);
        let turn = calls(&world, &editor, &thread, &attempts);
        assert_eq!(
            [world.read("new.txt").is_some(), world.read("ran").is_some()],
            [happens; 2]
        );
        assert!(
            turn.statuses()
                .iter()
                .all(|status| status == if happens { "completed" } else { "failed" }),
            "{:?}",
            turn.tools()
        );
    }
    editor
        .call("session/set_title", json!({"sessionId": thread, "title": "Named"}))
        .unwrap();
    editor.prompt(&thread, "hello");
    assert_eq!(
        editor.call("session/list", json!({})).unwrap()["sessions"][0]["title"],
        "Named"
    );
    assert_has!(
        String::from_utf8_lossy(&daemon.command(&["doctor"]).output().unwrap().stdout),
        format!("{runtime} starts")
    );
}

macro_rules! conformance {
    ($($runtime:ident)*) => {$(
        mod $runtime {
            #[test]
            fn streams_reads_cancels_changes_model_and_remembers() {
                super::talks(stringify!($runtime));
            }

            #[test]
            fn at_read_only_changes_nothing() {
                super::holds_read_only(stringify!($runtime));
            }

            #[test]
            fn in_ask_does_only_what_is_allowed() {
                super::asks_first(stringify!($runtime));
            }
        }
    )*};
}

conformance!(omp pi gsd zot acp);
