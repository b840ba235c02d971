//! Past each limit there is a clear refusal, and other editors go on.

use omp_acp_policy::limits;
use omp_acp_tests::*;

#[test]
fn a_line_of_512_mb_is_refused_and_not_kept() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut raw = daemon.raw().initialized();
    raw.send(r#"{"jsonrpc":"2.0","id":7,"method":"session/new","params":{"cwd":""#);
    let megabyte = vec![b'x'; 1 << 20];
    (0..512).for_each(|_| _ = raw.send(&megabyte));
    let refused = raw.send("\"}}\n").response();
    assert_eq!(
        (&refused["id"], &refused["error"]["data"]["refusal"]),
        (&json!(7), &json!("line_too_long"))
    );
    raw.initialized();
    #[cfg(target_os = "linux")]
    {
        let status = world.read(format!("/proc/{}/status", daemon.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(
            peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 195_000,
            "{peak}"
        );
    }
}

#[test]
fn the_shim_refuses_a_line_over_the_limit_and_passes_one_of_several_screenshots() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let prompt = |bytes: usize| json!({"sessionId": "none", "prompt": [{"type": "image", "mimeType": "image/png", "data": "A".repeat(bytes)}]});
    assert_eq!(
        editor.refusal("session/prompt", prompt(limits::LINE_BYTES)),
        "line_too_long"
    );
    assert_eq!(editor.refusal("session/prompt", prompt(40 << 20)), "unknown_thread");
}

#[test]
fn deep_json_is_refused() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut raw = daemon.raw().initialized();
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let refused = raw
        .send(format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":3,\"method\":\"session/new\",\"params\":{deep}}}\n"
        ))
        .response();
    assert_eq!(
        (&refused["id"], &refused["error"]["data"]["refusal"]),
        (&json!(3), &json!("too_deep"))
    );
}

#[test]
fn one_connection_too_many_is_told_so() {
    let world = World::new();
    let daemon = world.daemon(&[]);

    let mut seated: Vec<Raw> = (0..limits::CONNECTIONS).map(|_| daemon.raw().initialized()).collect();
    let shim = Editor::spawn(daemon.shim().stderr(std::process::Stdio::null()), &world.project);
    assert_has!(
        shim.call("initialize", json!({"protocolVersion": 1}))
            .unwrap_err()
            .message,
        "limit of connections"
    );
    seated.pop().unwrap().initialized();
    eventually("its place is free", || {
        daemon
            .raw()
            .request(0, "initialize", json!({"protocolVersion": 1}))
            .response()
            .get("result")
            .map(drop)
    });
}

#[test]
fn threads_and_unanswered_requests_are_bounded_for_each_connection() {
    let world = World::new();
    world.model.on("slow", [Reply::text("begun").wait(&Gate::default())]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let threads: Vec<String> = (0..limits::THREADS_PER_CONNECTION)
        .map(|_| editor.new_thread())
        .collect();
    assert_eq!(
        editor.refusal("session/new", json!({"cwd": world.project, "mcpServers": []})),
        "too_many_threads"
    );

    let queued: Vec<Pending> = (0..limits::PENDING_REQUESTS)
        .map(|_| editor.start(&threads[0], "slow"))
        .collect();
    assert_eq!(
        editor.start(&threads[0], "slow").result().unwrap_err().refusal,
        "too_many_requests"
    );
    let other = daemon.editor();
    assert_eq!(other.prompt(&other.new_thread(), "hello").text(), "ok");
    editor.cancel(&threads[0]);
    assert!(queued.into_iter().all(|turn| turn.wait().stop_reason() == "cancelled"));
}

#[test]
fn one_connection_cannot_take_every_runtime() {
    let world = World::new();
    // Runtimes that never become ready hold their places without the memory of real ones.
    let daemon = world.daemon_through(
        "#!/bin/sh\n[ -e \"$HOME/hang\" ] && exec sleep 600\nexec omp \"$@\"\n",
        &["--authority", "ask"],
    );
    let editor = daemon.editor();
    let threads: Vec<String> = (0..=limits::RUNTIMES_PER_CONNECTION)
        .map(|_| editor.new_thread())
        .collect();
    let hang = world.write("../hang", "");
    world.model.on("slow", [Reply::default().wait(&Gate::default())]);
    threads[1..]
        .iter()
        .for_each(|thread| std::mem::forget(editor.start(thread, "slow")));
    eventually("every place is taken", || {
        (daemon.runtimes(&["busy", "starting"]).len() == limits::RUNTIMES_PER_CONNECTION).then_some(())
    });
    assert_eq!(
        editor.start(&threads[0], "slow").result().unwrap_err().refusal,
        "too_many_runtimes"
    );
    std::fs::remove_file(hang).unwrap();
    let guest = daemon.guest();
    assert_eq!(guest.prompt(&guest.new_thread(), "hello").text(), "ok");
}
