//! The user's extensions, their questions, and the editor's MCP servers.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use omp_acp_tests::*;

use crate::read_only::calls;

const QUIZ: &str = r#"
pi.registerCommand("quiz", { description: "Asks", handler: async (_, { ui }) => {
    ui.notify(JSON.stringify([await ui.confirm("Sure?", "Really"), await ui.select("Colour?", ["red", "blue"]), await ui.input("Name?")]));
} });
pi.registerTool({ name: "own_tool", label: "Own", description: "The user's own", parameters: { type: "object", properties: {} },
    execute: async () => ({ content: [{ type: "text", text: "own result" }] }) });"#;

#[test]
fn questions_become_permission_requests_and_elicitations() {
    let world = World::new();
    world.extension(QUIZ);
    let editor = world.stdio(&[], json!({"elicitation": {"form": {}}}));
    editor.handle(|method, params| {
        let choice = params["requestedSchema"]["properties"]["value"]["enum"].get(1).cloned();
        Some(match method {
            "session/request_permission" => Asked::choice(params, "allow_once"),
            _ => json!({"action": "accept", "content": {"value": choice.unwrap_or(json!("Ada"))}}),
        })
    });
    let thread = editor.new_thread();
    let quiz = editor.prompt(&thread, "/quiz");
    assert_eq!(
        (&*quiz.text(), quiz.statuses()),
        ("[true,\"blue\",\"Ada\"]\n", vec!["completed".to_owned()])
    );

    let question =
        json!({"questions": [{"id": "q", "question": "Which?", "options": [{"label": "left"}, {"label": "right"}]}]});
    calls(&world, &editor, &thread, &[("ask", question)]);
    assert_has!(last_result(&world.last_request()), "right");
}

#[test]
fn without_elicitation_questions_are_declined_at_once_and_only_ask_is_left_out() {
    let world = World::new();
    world.extension(QUIZ);
    let tools = |capabilities: Value| {
        let editor = world.stdio(&[], capabilities.clone());
        editor.always_choose("reject_once");
        let thread = editor.new_thread();
        if capabilities == json!({}) {
            assert_eq!(editor.prompt(&thread, "/quiz").text(), "[false,null,null]\n");
        }
        editor.prompt(&thread, "hello");
        assert_has!(world.last_request(), "own_tool");
        items(&world.last_request()["tools"])
            .iter()
            .map(|tool| tool["function"]["name"].clone())
            .collect::<Vec<_>>()
    };
    let (without, mut with) = (tools(json!({})), tools(json!({"elicitation": {"form": {}}})));
    assert!(with.contains(&json!("ask")));
    with.retain(|name| name != "ask");
    assert_eq!(with, without);
}

#[test]
fn the_editors_mcp_servers_reach_the_agent_beside_the_users_own_and_nothing_is_written() {
    let world = World::new();
    let script = repository().join("tests/tools/mcp-server.mjs");
    let own =
        json!({"mcpServers": {"own": {"command": "node", "args": [script], "env": {"WORD": "from-own"}}}}).to_string();
    world.write(world.agent.join("mcp.json"), &own);
    let mut http = world
        .command("node")
        .arg(&script)
        .arg("http")
        .env("WORD", "from-http")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(http.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let servers = json!([
        {"name": "pipe", "command": "node", "args": [script], "env": [{"name": "WORD", "value": "from-stdio"}]},
        {"type": "http", "name": "web", "url": url, "headers": []},
        {"name": "broken", "command": "no-such-server", "args": [], "env": []},
    ]);
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("allow_once");
    let thread = editor.new_thread_with(json!({"cwd": world.project, "mcpServers": servers}));
    let turn = calls(
        &world,
        &editor,
        &thread,
        &["pipe", "web", "own"].map(|name| ("bash", json!({"command": format!("mcp__{name}_word")}))),
    );

    for word in ["from-stdio", "from-http", "from-own"] {
        assert_has!(json!(turn.tools()), word);
    }
    assert_eq!(editor.requests("session/request_permission").len(), 3);
    assert_has!(turn.thoughts(), "broken is not available");
    assert_eq!(
        (
            std::fs::read_dir(&world.project).unwrap().count(),
            world.read(world.agent.join("mcp.json"))
        ),
        (1, Some(own))
    );
    editor.prompt(&editor.new_thread(), "hello");
    assert_lacks!(world.last_request(), "mcp__pipe");
    drop(http.stdin.take());
    http.wait().unwrap();
}
