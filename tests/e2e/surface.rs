//! The allowlist, against the published schema and against the running agent.

use omp_acp_policy::surface::TABLE;
use omp_acp_tests::*;

const GUEST: [&str; 9] = [
    "_session/steering",
    "initialize",
    "session/new",
    "session/prompt",
    "session/cancel",
    "session/close",
    "session/set_config_option",
    "session/set_mode",
    "session/set_model",
];
const OURS: [&str; 5] = [
    "_omp-acp/status",
    "_omp-acp/threads",
    "_omp-acp/cancel",
    "_omp-acp/drain",
    "_omp-acp/rejoin",
];
const OWNER: [&str; 6] = [
    "session/list",
    "session/load",
    "session/resume",
    "session/fork",
    "authenticate",
    "_omp/usage",
];
const WRITER: [&str; 2] = ["session/set_title", "session/delete"];

#[test]
fn the_table_has_every_method_of_the_schema_and_only_our_own_beside_them() {
    let mut table: Vec<&str> = TABLE.iter().map(|(name, _)| *name).collect();
    let mut expected = [
        schema::methods(),
        vec!["session/set_model", "_session/steering", "_omp/usage"],
        OURS.to_vec(),
    ]
    .concat();
    table.sort_unstable();
    expected.sort_unstable();
    assert_eq!(table, expected);
}

#[test]
fn each_caller_is_served_and_promised_exactly_its_part() {
    let world = World::new();
    let (reading, writing) = (world.daemon(&[]), world.daemon(&["--authority", "ask"]));
    let callers = [
        (writing.guest(), GUEST.to_vec()),
        (reading.editor(), [&GUEST[..], &OURS, &OWNER].concat()),
        (writing.editor(), [&GUEST[..], &OURS, &OWNER, &WRITER].concat()),
        (
            world.stdio(&[], json!({})),
            [&GUEST[..], &OURS, &OWNER, &WRITER].concat(),
        ),
    ];
    for (editor, served) in callers {
        let names = TABLE
            .iter()
            .map(|(name, _)| *name)
            .chain(["made/up", "_omp-acp/prove"])
            .filter(|name| *name != "$/cancel_request");
        for name in names {
            let refused = editor
                .call(name, json!({}))
                .err()
                .filter(|failure| failure.code == -32601);
            assert_eq!(refused.is_none(), served.contains(&name), "{name}");
            assert!(refused.is_none_or(|failure| !failure.refusal.is_empty()), "{name}");
        }
        let declared = &editor.hello["agentCapabilities"];
        assert_eq!(declared["loadSession"], served.contains(&"session/load"));
        for name in ["list", "resume", "fork", "close", "delete", "title"] {
            let is_served = served.iter().any(|method| method.ends_with(name));
            assert_eq!(declared["sessionCapabilities"][name].is_object(), is_served, "{name}");
        }
    }
}

#[test]
fn each_bad_request_gets_its_own_refusal_and_the_connection_goes_on() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut raw = daemon.raw();
    let refusal = |raw: &mut Raw| raw.response()["error"]["data"]["refusal"].take();
    assert_eq!(
        refusal(raw.request(1, "session/new", json!({"cwd": world.project}))),
        "not_initialized"
    );
    assert_eq!(
        raw.request(2, "initialize", json!({"protocolVersion": 2})).response()["result"]["protocolVersion"],
        1
    );
    for (params, token) in [
        (json!({"cwd": "project"}), "relative_cwd"),
        (json!({"cwd": world.root.join("absent")}), "missing_cwd"),
        (json!({"cwd": world.project.join("notes.txt")}), "missing_cwd"),
        (json!({}), "invalid_params"),
    ] {
        assert_eq!(refusal(raw.request(3, "session/new", params)), token);
    }
    let prompt = json!({"sessionId": "nothing", "prompt": [{"type": "text", "text": "hello"}]});
    assert_eq!(refusal(raw.request(4, "session/prompt", prompt)), "unknown_thread");
    for line in [&b"{not json\n"[..], b"\xff\xfe\n", b"[1]\n"] {
        assert_eq!(refusal(raw.send(line)), "malformed_line");
    }
    raw.send(b"{\"jsonrpc\":\"2.0\",\"id\":5,\"method\":\"session/new\",\"params\":{\"cwd\":\"\\ud83d\"}}\r\n");
    assert_eq!(raw.response()["id"], 5);
}
