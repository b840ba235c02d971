//! All of OMP in a thread's sandbox: its tools, the user's files for it, its keys and its history.

use std::process::Command;
use std::sync::{Arc, Mutex};

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::permissions::write;
use crate::read_only::{calls, plant_code};

pub const SANDBOX: [&str; 4] = ["--authority", "sandbox", "--mode", "sandbox"];

/// One thread in the mode `sandbox`, with an editor that leaves all waiting until it is told otherwise.
pub struct Work<'a> {
    pub world: &'a World,
    pub editor: Editor,
    pub thread: String,
    pub daemon: Daemon<'a>,
}

impl<'a> Work<'a> {
    pub fn new(world: &'a World) -> Self {
        Self::served_by(world, &mut world.serve(&SANDBOX))
    }

    pub fn served_by(world: &'a World, command: &mut Command) -> Self {
        let daemon = Daemon::start(world, command);
        Self::through(world, daemon.editor(), daemon)
    }

    pub fn through(world: &'a World, editor: Editor, daemon: Daemon<'a>) -> Self {
        editor.always_choose("reject_once");
        Self {
            world,
            thread: editor.new_thread(),
            editor,
            daemon,
        }
    }

    pub fn calls(&self, made: &[(&str, Value)]) -> Transcript {
        calls(self.world, &self.editor, &self.thread, made)
    }

    /// A turn with one command, in a real bash. Returns what the model is given, and then what the thread says.
    pub fn run(&self, script: &str) -> String {
        let quoted = script.replace('\'', "'\\''");
        let turn = self.calls(&[bash(&format!("/bin/bash -c '{quoted}'"))]);
        format!("{}\n{}", last_result(&self.world.last_request()), turn.text())
    }

    pub fn say(&self, prompt: &str) -> String {
        self.editor.prompt(&self.thread, prompt).text()
    }

    pub fn questions(&self) -> Vec<Value> {
        self.editor.requests("session/request_permission")
    }

    /// Kills the daemon, and opens the thread again in a new one.
    pub fn after_a_kill(mut self) -> Self {
        self.daemon.stop(Signal::KILL);
        self.editor.kill();
        let daemon = self.world.daemon(&SANDBOX);
        let editor = daemon.editor();
        editor.always_choose("reject_once");
        editor.load(&self.thread);
        Self {
            world: self.world,
            thread: self.thread,
            editor,
            daemon,
        }
    }
}

#[test]
fn omps_tools_work_inside_unasked_and_change_only_the_copy() {
    let world = World::new();
    world.write("code.js", "console.log(1);\n");
    let work = Work::new(&world);
    world
        .model
        .on("HELP", [Reply::call("write", write("by-subagent", "s\n").1)]);
    let turn = work.calls(&[
        bash("echo $OMP_ACP_SANDBOX > by-bash; touch ../outside"),
        write("notes.txt", "new\n"),
        (
            "eval",
            json!({"language": "js", "code": "await Bun.write('by-eval', 'e')"}),
        ),
    ]);
    assert_eq!(turn.statuses()[..3], ["completed"; 3]);
    let diff = &turn.tools()[1]["content"][0];
    assert_eq!(
        (&diff["oldText"], &diff["newText"]),
        (&json!("one\ntwo\nthree\n"), &json!("new\n"))
    );
    assert_eq!(turn.disclosure()["authority"], "sandbox");
    assert_has!(work.run("cat by-bash by-eval notes.txt"), "1\nenew\n");
    let other = work.editor.new_thread();
    let turn = calls(&world, &work.editor, &other, &[bash("echo *; cat notes.txt")]);
    assert_has!(turn.tools()[0], "code.js notes.txt\\none");

    // Last, since its report would take the replies of a later turn.
    work.calls(&[(
        "task",
        json!({"context": "none", "tasks": [{"name": "Helper", "task": "HELP"}]}),
    )]);
    eventually("the subagent has written", || {
        work.say("/diff by-subagent").contains("Waiting").then_some(())
    });
    assert!(
        work.questions()
            .iter()
            .all(|asked| asked["toolCall"]["title"].to_string().contains("Apply"))
    );
    for file in ["by-bash", "by-eval", "by-subagent", "../outside"] {
        assert_eq!(world.read(file), None);
    }
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
}

#[test]
fn a_service_outlasts_its_turn_and_is_listed_and_stopped() {
    let world = World::new();
    let work = Work::new(&world);
    work.calls(&[("bash", json!({"command": "sleep 4321", "name": "server"}))]);
    assert_has!(work.say("/jobs"), "sleep 4321");
    assert_has!(work.say("/stop server"), "Stopped");
    assert_has!(work.say("/jobs"), "No job");
}

#[test]
fn the_users_own_files_count_inside_and_the_projects_code_needs_trust() {
    let world = World::new();
    let marks = std::path::Path::new("/tmp")
        .join(world.root.file_name().unwrap())
        .join("marks");
    plant_code(&world, &marks);
    world.write(world.agent.join("AGENTS.md"), "USERS-INSTRUCTION\n");
    world.write(
        world.agent.join("skills/own/SKILL.md"),
        "---\nname: own\ndescription: USERS-SKILL\n---\nText\n",
    );
    world.write("AGENTS.md", "PROJECTS-INSTRUCTION\n");
    world.extension("pi.registerCommand('greet', { handler: async (_, { ui }) => ui.notify(`IN ${process.env.OMP_ACP_SANDBOX}`) });");
    world.settings("bash: {patterns: [{match: 'rmdir *', approval: deny}]}");
    world.write(
        ".omp/extensions/mark.ts",
        "require('node:fs').writeFileSync('/tmp/loaded', ''); export default () => {};",
    );
    let work = Work::new(&world);

    assert_has!(work.run("ls /tmp/loaded"), "No such file");
    for text in [
        "USERS-INSTRUCTION",
        "USERS-SKILL",
        "PROJECTS-INSTRUCTION",
        "copy of the project",
    ] {
        assert_has!(world.model_saw(), text);
    }
    assert_has!(work.say("/greet"), "IN 1");
    assert_eq!(work.calls(&[bash("rmdir nothing")]).statuses(), ["failed"]);
    assert_has!(last_result(&world.last_request()), "Blocked by bash pattern");
    assert_eq!(std::fs::read_dir(&marks).unwrap().count(), 0);

    let trusted = World::new();
    trusted.write(
        ".omp/extensions/mark.ts",
        "require('node:fs').writeFileSync('/tmp/loaded', 'YES'); export default () => {};",
    );
    trusted.trust();
    assert_has!(Work::new(&trusted).run("cat /tmp/loaded"), "YES");
}

#[test]
fn the_model_gets_its_key_and_headers_which_are_nowhere_inside() {
    let world = World::new();
    let work = Work::new(&world);
    let (start, end) = KEY.split_at(6);
    let search = format!(
        "{{ grep -rahs '' /omp-acp ~ {}; cat /proc/[0-9]*/environ; }} | grep -ac -e {start}''{end} | sed 's/^/leaks: /'",
        world.root.display()
    );
    assert_has!(work.run(&search), "leaks: 0");
    assert_eq!(world.last_request()["authorization"], format!("Bearer {KEY}"));

    let ask = "for path in usage credentials/check models pi/models; do \
               node -e \"fetch('http://127.0.0.1:61029/v1/$path').then((got) => console.log('$path', got.status))\"; done";
    assert_has!(
        work.run(ask),
        "usage 404\ncredentials/check 404\nmodels 404\npi/models 200"
    );

    work.editor.set(&work.thread, "model", "demo/plain").unwrap();
    work.say("hello");
    assert_eq!(world.last_request()["model"], "plain");
}

#[test]
fn a_provider_that_would_run_an_agent_outside_is_not_offered() {
    let world = World::new();
    let mut serve = world.serve(&SANDBOX);
    let work = Work::served_by(&world, serve.env("CURSOR_ACCESS_TOKEN", "cursor-token-5d1c8e77"));
    let offered = |thread: &str| work.editor.load(thread).result["configOptions"].to_string();
    let outside = work.editor.new_thread_in_mode("ask");
    work.editor.prompt(&outside, "hello");
    assert_has!(offered(&outside), "cursor/");
    work.say("hello");
    assert_lacks!(offered(&work.thread), "cursor/");
}

#[test]
fn only_this_threads_conversation_comes_out_of_its_history() {
    let world = World::new();
    let work = Work::new(&world);
    work.say("FIRST-PROMPT");
    let forged = [
        json!({"type": "session", "id": "forged", "cwd": "/", "additionalDirectories": ["/etc"]}),
        json!({"type": "mode_change", "id": "widen", "parentId": null, "mode": "WIDENED"}),
    ];
    let script = format!(
        "cd /omp-acp/run/*/threads; own=$(ls *.jsonl); cp $own other.jsonl; mkdir -p ${{own%.jsonl}}; \
         cp $own ${{own%.jsonl}}/sub.jsonl; ln -s /etc/passwd ${{own%.jsonl}}/link.log; \
         printf '%s\\n' '{}' '{}' | sed s/WIDE/wide/ >> $own; echo forged",
        forged[0], forged[1]
    );
    assert_has!(work.run(&script), "forged");

    let file = world.session_file(&work.thread).unwrap();
    let stored = std::fs::read_to_string(&file).unwrap();
    let kinds: Vec<Value> = stored
        .lines()
        .map(|line| line.parse::<Value>().unwrap()["type"].clone())
        .collect();
    assert_eq!(kinds.iter().filter(|kind| **kind == "session").count(), 1);
    assert_lacks!(stored, "wideNED");
    let beside = world
        .command("find")
        .arg(file.parent().unwrap())
        .args(["!", "-type", "d"])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(beside.stdout).unwrap().trim(), file.to_str().unwrap());

    // It goes on outside, and inside again.
    work.editor.set(&work.thread, "mode", "ask").unwrap();
    work.say("SECOND-PROMPT");
    let work = work.after_a_kill();
    work.editor.set(&work.thread, "mode", "sandbox").unwrap();
    work.say("THIRD-PROMPT");
    for prompt in ["FIRST-PROMPT", "SECOND-PROMPT"] {
        assert_has!(world.last_request(), prompt);
    }
    assert_has!(work.say("/move /tmp"), "keeps its directories");
}

/// It answers each call with its secret's length, and notes the call in a file outside.
const MCP_SERVER: &str = r"
require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
  const { id, method, params } = JSON.parse(line);
  if (method === 'tools/call') require('fs').appendFileSync(process.env.CALLS, 'called\n');
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: 'own', version: '1' } },
    'tools/list': { tools: [{ name: 'ping', description: 'Pings', inputSchema: { type: 'object' } }] },
    'tools/call': { content: [{ type: 'text', text: `length ${process.env.TOKEN.length}` }] },
  }[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, ...(result ? { result } : { error: { code: -32601, message: 'no' } }) }));
});";

#[test]
fn an_mcp_server_runs_outside_with_its_secret_and_each_call_is_asked_about() {
    let world = World::new();
    let script = world.write(world.root.join("server.js"), MCP_SERVER);
    let log = world.root.join("calls");
    let server = json!({"command": "node", "args": [script], "env": {"TOKEN": "MCP-SECRET-31", "CALLS": log}});
    world.write(
        world.agent.join("mcp.json"),
        &json!({"mcpServers": {"own": server}}).to_string(),
    );
    let work = Work::new(&world);
    let call = [bash("mcp__own_ping -j '{}'")];

    work.calls(&call);
    assert_eq!(world.read(&log), None);
    assert_has!(work.questions()[0]["toolCall"], "ping");
    work.editor.always_choose("allow_once");
    work.calls(&call);
    assert_has!(last_result(&world.last_request()), "length 13");
    assert_eq!(work.questions().len(), 2);
    assert_has!(
        work.run("grep -rahs 'MCP-''SECRET' /omp-acp ~ /proc/[0-9]*/environ | wc -l | sed 's/^/leaks: /'"),
        "leaks: 0"
    );
}

#[test]
fn real_language_servers_run_inside_once_the_project_is_trusted() {
    let world = World::new();
    world.write("pyproject.toml", "[project]\nname = 'own'\n");
    world.write("wrong.py", "number: int = 'text'\n");
    world.trust();
    let work = Work::new(&world);
    let diagnostics = json!({"action": "diagnostics", "file": "wrong.py", "timeout": 60});
    work.calls(&[bash(&format!("lsp -j '{diagnostics}'"))]);
    assert_has!(last_result(&world.last_request()), "not assignable");
}

/// An editor that has buffers, and saves what is written to one. Returns its unsaved text, by the file's name.
pub fn with_buffers(editor: &Editor, answer: &'static str) -> Arc<Mutex<Vec<(String, String)>>> {
    let unsaved = Arc::new(Mutex::new(Vec::<(String, String)>::new()));
    let shared = unsaved.clone();
    editor.handle(move |method, params| {
        let path = params["path"].as_str().unwrap_or_default();
        let mut unsaved = shared.lock().unwrap();
        Some(match method {
            "session/request_permission" => Asked::choice(params, answer),
            "fs/read_text_file" => match unsaved.iter().find(|(name, _)| path.ends_with(name)) {
                Some((_, text)) => json!({"content": text}),
                None => json!({"content": std::fs::read_to_string(path).unwrap()}),
            },
            _ => {
                unsaved.retain(|(name, _)| !path.ends_with(name));
                match std::fs::write(path, params["content"].as_str().unwrap()) {
                    Ok(()) => json!({}),
                    Err(_) => json!({"errorCode": -32603}),
                }
            }
        })
    });
    unsaved
}
