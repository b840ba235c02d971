//! A whole conversation from clients that we did not write.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use omp_acp_tests::*;

fn scripted(world: &World) -> Daemon<'_> {
    world.model.on(
        "write",
        [Reply::call("write", json!({"path": "new.txt", "content": "x"}))],
    );
    world
        .model
        .on("slow", [Reply::text("begun.").then("\n\n").wait(&Gate::default())]);
    world.daemon(&["--authority", "ask"])
}

fn converse(interpreter: &str, script: &str) {
    let world = World::new();
    let daemon = scripted(&world);
    let tools = repository().join("tests/tools");
    let mut client = world.command(interpreter);
    client
        .arg(tools.join("clients").join(script))
        .arg(binary("omp-acp-shim"))
        .args(["127.0.0.1", &daemon.port.to_string()]);
    let output = client.env("PYTHONPATH", tools.join("site-packages")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let expected = [
        "permission Write new.txt",
        "tool in_progress",
        "tool in_progress",
        "tool completed",
        "end_turn",
        "cancelled",
        "replayed write",
        "tool completed",
        "replayed slow",
    ];
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap(),
        json!(expected)
    );
    assert_eq!(world.read("new.txt").unwrap(), "x");
}

#[test]
fn the_typescript_sdk_has_a_whole_conversation() {
    converse("node", "typescript-sdk.mjs");
}

#[test]
fn the_python_sdk_has_a_whole_conversation() {
    converse(
        &std::env::var("OMP_ACP_TEST_PYTHON").unwrap_or("python3".to_owned()),
        "python_sdk.py",
    );
}

#[test]
fn acpx_has_a_whole_conversation() {
    let world = World::new();
    let daemon = scripted(&world);
    let agent = format!("\"{}\" 127.0.0.1 {}", binary("omp-acp-shim").display(), daemon.port);
    let acpx = |arguments: &[&str]| {
        let mut command = world.command("acpx");
        command
            .args(["--agent", &agent, "--approve-all", "--ttl", "1", "--format", "json"])
            .args(arguments);
        command
    };
    let run = |arguments: &[&str]| {
        let output = acpx(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run(&["sessions", "new"]);
    assert_has!(run(&["prompt", "write"]), "session/request_permission");
    assert_eq!(world.read("new.txt").unwrap(), "x");

    // Once its helper has gone, acpx has to load the thread.
    eventually("acpx has disconnected", || {
        (items(&daemon.status()["connections"]).len() == 1).then_some(())
    });
    let mut slow = acpx(&["prompt", "slow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(slow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("begun.")));
    assert_has!(world.last_request()["messages"], "new.txt");
    run(&["cancel"]);
    assert!(lines.any(|line| line.contains("cancelled")));
    slow.wait().unwrap();
    eventually("acpx has disconnected", || {
        (items(&daemon.status()["connections"]).len() == 1).then_some(())
    });
}
