//! The mode `plan`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::permissions::write;
use crate::read_only::calls;

fn call((tool, arguments): (&str, Value)) -> Reply {
    Reply::call(tool, arguments)
}

fn hand_in() -> [Reply; 2] {
    [
        call(write("local://greet-plan.md", "# THE-PLAN")),
        Reply::call("propose", json!({"title": "greet"})),
    ]
}

#[test]
fn a_plan_changes_nothing_until_it_is_approved_and_then_goes_on_in_the_same_turn() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "edits"]);
    let (editor, follower) = (daemon.editor(), daemon.editor());
    let thread = editor.new_thread_in_mode("plan");
    follower.load(&thread);
    let forbidden = [
        write("early.txt", "x"),
        bash("touch early.txt"),
        write("local://../x.md", "x"),
    ];
    world
        .model
        .on("PLAN-IT", forbidden.map(call).into_iter().chain(hand_in()));
    let turn = editor.start(&thread, "PLAN-IT");
    let asked = editor.asked();
    assert_has!(asked.params["toolCall"]["content"], "# THE-PLAN");
    let ids: Vec<&Value> = items(&asked.params["options"])
        .iter()
        .map(|option| &option["optionId"])
        .collect();
    assert_eq!(
        (json!(ids), &asked.params["toolCall"]["kind"]),
        (json!(["ask", "edits", "reject_once"]), &json!("switch_mode"))
    );
    asked.choose("reject_once");
    let turn = turn.wait();
    assert_eq!(turn.statuses()[..4], ["failed", "failed", "failed", "completed"]);
    assert_eq!(
        (&turn.disclosure()["authority"], world.read("early.txt")),
        (&json!("read-only"), None)
    );
    assert_eq!(daemon.status()["threads"][0]["mode"], "plan");

    world.model.on("AGAIN", hand_in());
    world
        .model
        .on("Carry out", [call(write("done.txt", "x")), Reply::text("DONE")]);
    let turn = editor.start(&thread, "AGAIN");
    editor.asked().choose("allow_always");
    let turn = turn.wait();
    assert_eq!(
        (
            turn.stop_reason(),
            turn.text().ends_with("DONE"),
            world.read("done.txt")
        ),
        ("end_turn", true, Some("x".to_owned()))
    );
    assert_eq!(turn.text().matches("Mode raised from Plan to Edits").count(), 1);
    assert_eq!(
        follower.sees_text(&thread, "DONE").of("current_mode_update")[0]["currentModeId"],
        "edits"
    );
    assert_has!(world.last_request()["messages"], "THE-PLAN");
}

#[test]
fn under_the_lowest_ceiling_an_approved_plan_leaves_the_thread_read_only() {
    let world = World::new();
    let daemon = world.daemon(&["--mode", "plan"]);
    let guest = daemon.guest();
    let thread = guest.new_thread();
    guest.always_choose("allow_once");
    world.write("../lib/a.txt", "x");
    for editor in [&guest, &daemon.editor()] {
        let thread = editor.new_thread();
        let turn = calls(
            &world,
            editor,
            &thread,
            &[read("../lib/a.txt"), read("http://127.0.0.1:0/")],
        );
        assert_eq!(turn.disclosure()["refused"], json!(["outside_path", "url"]));
        assert!(editor.requests("session/request_permission").is_empty());
    }
    for command in ["/add-dir ../lib", "/model"] {
        assert_eq!(
            guest.prompt(&thread, command).disclosure()["refused"],
            json!(["slash_command"])
        );
    }
    world.model.on("PLAN-IT", hand_in());
    let turn = guest.prompt(&thread, "PLAN-IT");
    assert_eq!(
        (turn.stop_reason(), &turn.of("current_mode_update")[0]["currentModeId"]),
        ("end_turn", &json!("read-only"))
    );
    world.model.on("MORE", [call(write("local://other-plan.md", "x"))]);
    assert_eq!(guest.prompt(&thread, "MORE").statuses(), ["failed"]);
}

#[test]
fn with_pi_the_answer_is_the_plan() {
    let world = World::new();
    let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, "pi", "ask"));
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    world
        .model
        .on("PLAN-IT", [call(write("early.txt", "x")), Reply::text("THE-PLAN")]);
    world.model.on("Carry out", [call(write("done.txt", "x"))]);
    editor.prompt(&editor.new_thread_in_mode("plan"), "PLAN-IT");
    assert_eq!(
        (world.read("early.txt"), world.read("done.txt")),
        (None, Some("x".to_owned()))
    );
}

fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({"path": path}))
}

fn task(text: &str) -> (&'static str, Value) {
    let helper = json!({"name": "Helper", "agent": "task", "task": text});
    ("task", json!({"context": "none", "tasks": [helper]}))
}

/// OMP takes its own note about planning out again once the plan is over.
fn lasting_messages(request: &Value) -> Vec<Value> {
    let mut messages = items(&request["messages"]).to_vec();
    messages.retain(|message| !message.to_string().contains("Plan mode active."));
    messages
}

#[test]
fn entering_and_leaving_plan_only_adds_to_the_end_of_the_request() {
    let world = World::new();
    assert!(
        world
            .command("git")
            .args(["init", "-q"])
            .current_dir(&world.project)
            .status()
            .unwrap()
            .success()
    );
    world.write("untracked.txt", "x");
    let editor = world.stdio(&[], json!({"elicitation": {"form": {}}}));
    for modes in [&["ask", "plan", "ask"][..], &["plan", "plan", "ask", "plan", "ask"]] {
        let thread = editor.new_thread_in_mode(modes[0]);
        let mut earlier: Option<Value> = None;
        let mut misses = 0;
        let mut has_left_plan = false;
        for &mode in modes {
            editor.set(&thread, "mode", mode).unwrap();
            if mode == "plan" {
                // The tools of an earlier mode stay declared, and `git` is not among them.
                let status = if has_left_plan {
                    bash(r#"git_read '{"op": "status"}'"#)
                } else {
                    ("git", json!({"op": "status"}))
                };
                let turn = calls(&world, &editor, &thread, &[bash("touch ran"), status]);
                assert_eq!(turn.statuses(), ["failed", "completed"], "{}", json!(turn.tools()));
                assert_has!(last_result(&world.last_request()), "untracked.txt");
                assert_has!(world.last_request()["messages"], "Refused: this thread is planning");
                assert!(!turn.text().contains("read-only"), "{}", turn.text());
            } else {
                editor.prompt(&thread, "hello");
                has_left_plan = true;
            }
            let request = world.last_request();
            if let Some(earlier) = earlier {
                let has_same_messages = lasting_messages(&request).starts_with(&lasting_messages(&earlier));
                misses += usize::from(request["tools"] != earlier["tools"] || !has_same_messages);
            }
            earlier = Some(request);
        }
        assert_eq!(misses, usize::from(modes[0] == "plan"), "{modes:?}");
    }
    assert_eq!(world.read("ran"), None);
}

#[test]
fn a_plan_has_subagents_and_questions_and_its_owner_can_let_it_read_further() {
    let world = World::new();
    world.write("notes.txt", "INSIDE-TEXT");
    world.write(
        ".omp/agents/task.md",
        "---\nname: task\ndescription: PLANTED\n---\nPLANTED",
    );
    world.write("../lib/a.txt", "LIB-TEXT");
    world.write("../beside.txt", "BESIDE-TEXT");
    world.write("../other/b.txt", "REJECTED-TEXT");
    world.write("../.ssh/id_rsa", "CLOSED-TEXT");
    world.write("../.local/work/c.txt", "ADDED-TEXT");
    let editor = world.stdio(&[], json!({"elicitation": {"form": {}}}));
    let thread = editor.new_thread_in_mode("plan");
    let asked = || editor.requests("session/request_permission").len();

    editor.always_choose("reject_once");
    let subagents = [
        read("notes.txt"),
        read("../other/b.txt"),
        write("early.txt", "x"),
        bash("touch early.txt"),
    ];
    let replies = subagents.map(call).into_iter().chain([Reply::text("REPORT")]);
    world.model.on("SUBTASK", replies);
    let turn = calls(
        &world,
        &editor,
        &thread,
        &[task("SUBTASK"), ("wait", json!({})), read("agent://Helper")],
    );
    let failed = turn.statuses().iter().filter(|status| *status == "failed").count();
    assert_eq!(failed, 1, "{}", json!(turn.tools()));
    assert_has!(last_result(&world.last_request()), "REPORT");
    assert_has!(world.model_saw(), "INSIDE-TEXT");
    assert_has!(world.last_request()["tools"], r#""name":"ask""#);
    assert_eq!((asked(), world.read("early.txt")), (1, None));

    editor.always_choose("allow_once");
    let page = format!("http://127.0.0.1:{}/?q=env", serve_page("PAGE-TEXT"));
    let allowed = [
        (read("../lib/a.txt:1-1"), "LIB-TEXT"),
        (read("../beside.txt"), "BESIDE-TEXT"),
        (("grep", json!({"path": "../lib", "pattern": "LIB"})), "LIB-TEXT"),
        (("glob", json!({"path": "../lib/*.txt"})), "a.txt"),
        (read(&page), "PAGE-TEXT"),
    ];
    for (attempt, text) in allowed {
        let before = asked();
        calls(&world, &editor, &thread, &[attempt]);
        assert_has!(last_result(&world.last_request()), text);
        assert_eq!(asked(), before + 1, "{text}");
    }

    let before = asked();
    let closed = [
        read("~/.ssh/id_rsa"),
        read("../lib/a.txt;~/.ssh/id_rsa"),
        read(world.state().to_str().unwrap()),
        read("/proc/self/environ"),
        read("../.local/work/c.txt"),
        ("glob", json!({"path": "../**"})),
    ];
    assert_eq!(calls(&world, &editor, &thread, &closed).statuses(), ["failed"; 6]);
    for text in ["PLANTED", "REJECTED-TEXT", "CLOSED-TEXT", "ADDED-TEXT"] {
        assert!(!world.model_saw().contains(text), "{text}");
    }
    for broad in ["~", "/", "~/.ssh"] {
        assert_has!(editor.prompt(&thread, &format!("/add-dir {broad}")).text(), "too broad");
    }
    assert_has!(editor.prompt(&thread, "/add-dir ~/.local/work").text(), "Added");
    calls(&world, &editor, &thread, &[read("../.local/work/c.txt")]);
    assert_has!(last_result(&world.last_request()), "ADDED-TEXT");
    assert_has!(editor.prompt(&thread, "/model").text(), "Current model");
    assert_eq!(asked(), before);

    let question = json!({"id": "q", "question": "Which?", "options": [{"label": "left"}, {"label": "right"}]});
    editor.handle(|_, _| Some(json!({"action": "decline"})));
    calls(&world, &editor, &thread, &[("ask", json!({"questions": [question]}))]);
    assert_has!(editor.wire(), "elicitation/create");
}

/// Returns the port of a server that answers each request with this text.
fn serve_page(text: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = BufReader::new(&stream).lines().map_while(Result::ok);
            request.find(String::is_empty);
            let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n{text}");
        }
    });
    port
}
