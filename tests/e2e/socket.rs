//! The switch, the address, and who gets in.

use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use omp_acp_tests::*;

fn stderr(command: &mut std::process::Command) -> (Option<i32>, String) {
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let start = std::time::Instant::now();
    let status = eventually("it exits", || {
        process
            .try_wait()
            .unwrap()
            .or_else(|| (start.elapsed().as_secs() > 10).then(|| process.kill()).and(None))
    });
    (
        status.code(),
        std::io::read_to_string(process.stderr.take().unwrap()).unwrap(),
    )
}

#[test]
fn the_socket_is_off_unless_the_switch_is_exactly_one() {
    let world = World::fresh();
    for value in [
        None,
        Some(""),
        Some("true"),
        Some("yes"),
        Some("on"),
        Some("01"),
        Some(" 1"),
        Some("1 "),
    ] {
        let mut serve = world.serve(&[]);
        serve
            .env_remove("OMP_ACP_SERVER")
            .envs(value.map(|value| ("OMP_ACP_SERVER", value)));
        let (code, message) = stderr(&mut serve);
        assert_eq!(code, Some(78), "{value:?}");
        assert_has!(message, "OMP_ACP_SERVER");
    }
    assert!(!world.state().exists());
}

#[test]
fn only_the_two_loopback_literals_are_hosts() {
    let world = World::new();
    for host in ["localhost", "0.0.0.0", "::", "127.0.0.2"] {
        assert_has!(stderr(&mut world.serve(&["--host", host])).1, "127.0.0.1 or ::1");
        assert_has!(
            stderr(world.command(binary("omp-acp-shim")).arg(host)).1,
            "127.0.0.1 or ::1"
        );
    }
    let daemon = world.daemon(&["--host", "::1"]);
    let mut shim = world.command(binary("omp-acp-shim"));
    let editor = Editor::spawn(shim.args(["::1", &daemon.port.to_string()]), &world.project).initialized(json!({}));
    assert_eq!(editor.hello["_meta"]["omp-acp"]["origin"]["peer"], "owner");
}

#[test]
fn a_port_in_use_gets_a_message_that_says_what_to_do() {
    let world = World::new();
    let first = world.daemon(&[]);
    let (code, message) = stderr(&mut world.serve(&["--port", &first.port.to_string()]));
    assert_eq!(code, Some(1));
    assert_has!(message, "--port");
}

#[test]
fn http_and_tls_are_closed_even_with_json_rpc_inside() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let body = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}"#;
    for start in [
        format!("POST / HTTP/1.1\r\nHost: x\r\n\r\n{body}\n"),
        "\x16\x03\x01".to_owned(),
        format!("{{\"a\":1}}\n{body}\n"),
    ] {
        assert_eq!(daemon.raw().send(start).message(), None);
    }
    assert_eq!(daemon.raw().send(format!("\r\n{body}\r\n")).response()["id"], 1);
}

#[test]
#[ignore = "only root can connect as another account; tests/run includes this when it is root"]
fn another_account_is_closed() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let script = r#"exec 3<>/dev/tcp/127.0.0.1/$0; echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}' >&3; head -n1 <&3"#;
    let answer = |account: u32| {
        let mut client = world.command("bash");
        String::from_utf8(
            client
                .args(["-c", script, &daemon.port.to_string()])
                .current_dir("/")
                .uid(account)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    assert_has!(answer(0), "protocolVersion");
    assert_eq!(answer(54321), "");
    assert_has!(daemon.log(), "not from this account");
}

#[test]
fn a_peer_whose_account_cannot_be_determined_is_closed() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    signal(daemon.pid(), Signal::STOP);
    daemon.raw().request(1, "initialize", json!({"protocolVersion": 1}));
    signal(daemon.pid(), Signal::CONT);
    eventually("it is turned away", || {
        daemon.log().contains("not from this account").then_some(())
    });
}

#[test]
fn a_guest_is_read_only_and_has_only_its_own_threads() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let (owner, guest) = (daemon.editor(), daemon.guest());
    let (theirs, own) = (owner.new_thread_in_mode("read-only"), guest.new_thread());
    assert_eq!(
        guest.hello["_meta"]["omp-acp"]["origin"],
        json!({"transport": "tcp", "peer": "guest", "client": "test"})
    );
    assert_eq!(guest.hello["authMethods"], json!([]));

    assert_eq!(guest.set(&own, "mode", "auto").unwrap_err().refusal, "owner_only");
    assert_eq!(
        guest.refusal("session/set_mode", json!({"sessionId": own, "modeId": "ask"})),
        "owner_only"
    );
    assert_eq!(
        guest.start(&theirs, "hello").result().unwrap_err().refusal,
        "unknown_thread"
    );
    assert_eq!(
        guest.refusal("session/close", json!({"sessionId": theirs})),
        "unknown_thread"
    );
    assert_eq!(guest.open("session/load", &theirs).unwrap_err().refusal, "owner_only");
    assert_eq!(guest.prompt(&own, "hello").disclosure()["authority"], "read-only");

    owner.load(&own);
    owner.set(&own, "mode", "auto").unwrap();
    owner.prompt(&own, "OWNERS-WORDS");
    assert_eq!(
        guest.start(&own, "hello").result().unwrap_err().refusal,
        "unknown_thread"
    );
    assert_lacks!(guest.wire(), "OWNERS-WORDS");
}

#[test]
fn a_wrong_proof_is_refused_and_the_secret_is_private() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut raw = daemon.raw();
    let hello = raw.request(0, "_omp-acp/hello", json!({"nonce": "00"})).response();
    let reflected = json!({"proof": hello["result"]["proof"], "environment": []});
    assert_eq!(
        raw.request(0, "_omp-acp/prove", reflected).response()["error"]["data"]["refusal"],
        "bad_proof"
    );
    assert_eq!(raw.message(), None);
    assert_eq!(
        world.state().join("secret").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn a_squatter_that_relays_to_the_real_daemon_learns_no_prompt_and_no_environment() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = squatter.local_addr().unwrap().port().to_string();
    for mut client in [
        world.command(binary("omp-acp-shim")),
        world.omp_acp(&["ask", "PRIVATE-PROMPT"]),
    ] {
        let client = client
            .env("OMP_ACP_SERVER_PORT", &port)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut victim = Raw::over(squatter.accept().unwrap().0);
        let hello = victim.message().unwrap();
        assert_eq!(
            hello["params"].as_object().unwrap().keys().collect::<Vec<_>>(),
            ["nonce"]
        );
        victim.send(format!("{}\n", daemon.raw().send(format!("{hello}\n")).response()));
        assert_eq!(victim.message(), None);
        let output = client.wait_with_output().unwrap();
        assert!(!output.status.success());
        assert_has!(String::from_utf8_lossy(&output.stderr), "did not prove");
    }
}

#[test]
fn plain_nc_gets_a_whole_turn() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut nc = world.command("nc");
    let editor = Editor::spawn(nc.args(["127.0.0.1", &daemon.port.to_string()]), &world.project).initialized(json!({}));
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
    editor.kill();
}

#[test]
fn a_bare_socket_gets_a_whole_turn_after_a_half_close() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut raw = daemon.raw().initialized();
    let thread = raw
        .request(1, "session/new", json!({"cwd": world.project, "mcpServers": []}))
        .response()["result"]["sessionId"]
        .take();
    raw.request(
        2,
        "session/prompt",
        json!({"sessionId": thread, "prompt": [{"type": "text", "text": "hello"}]}),
    );
    TcpStream::shutdown(raw.0.get_ref(), Shutdown::Write).unwrap();
    let mut rest = String::new();
    raw.0.read_to_string(&mut rest).unwrap();
    assert_has!(rest, r#""text":"ok""#);
    assert_has!(rest, "end_turn");
}
