//! OMP's files where the user's variables, OMP's own `.env` files or a launcher put them.

use std::path::{Path, PathBuf};

use omp_acp_tests::*;

const SESSIONS: &str = "PI_CODING_AGENT_SESSION_DIR";

fn listed(editor: &Editor) -> Vec<String> {
    let list = editor.call("session/list", json!({})).unwrap();
    let mut titles: Vec<_> = items(&list["sessions"])
        .iter()
        .map(|it| it["title"].as_str().unwrap().into())
        .collect();
    titles.sort();
    titles
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

fn history_in(folder: &Path, thread: &str) -> String {
    let name = names_in(folder)
        .into_iter()
        .find(|name| name.ends_with(&format!("{thread}.jsonl")));
    std::fs::read_to_string(folder.join(name.expect("the thread is in this folder"))).unwrap()
}

/// A thread of two prompts, ONE and TWO, and then these entries.
fn store(world: &World, folder: &Path, id: &str, more: &[Value]) -> PathBuf {
    let said = |id: &str, parent: Option<&str>| {
        let message = json!({"role": "user", "content": [{"type": "text", "text": id}]});
        json!({"type": "message", "id": id, "parentId": parent, "message": message})
    };
    let header = json!({"type": "session", "version": 3, "id": id, "timestamp": "2026-01-01T00:00:00.000Z", "cwd": world.project});
    let start = [header, said("ONE", None), said("TWO", Some("ONE"))];
    let lines: String = start.iter().chain(more).map(|entry| entry.to_string() + "\n").collect();
    world.write(folder.join(format!("2026_{id}.jsonl")), &lines)
}

#[test]
fn omps_own_dotenv_files_move_its_folders_and_open_what_they_name_but_never_its_daemon() {
    let world = World::new();
    let certificate = world.write("../.certs/our ca.pem", "");
    let login = world.write("../.logins/google.json", "{}");
    let launchers = world.write("../.launcher/ca.pem", "");
    let overruled = world.write("../.overruled/ca.pem", "");
    let token = world.write("../.omp/run/daemon/token", "token");
    let data = world.home.join(".data");
    std::fs::create_dir_all(data.join("omp")).unwrap();
    let saved = format!(
        "\u{feff}export NODE_EXTRA_CA_CERTS = {} # ours\r\n\r\n",
        certificate.display()
    );
    world.write(world.agent.join(".env"), &saved);
    world.write(
        "../.omp/.env",
        &format!("NODE_EXTRA_CA_CERTS={overruled:?}\nGOOGLE_APPLICATION_CREDENTIALS={login:?}"),
    );
    world.write("../.env", &format!("XDG_DATA_HOME='{}'\n", data.display()));
    let report = world.home.join(".omp/logs/report");
    let omp = world.tampered_omp(&format!(
        "const fs = require('fs'), {{ OMP_DAEMON_TCP, OMP_DAEMON_DIR, TMPDIR, OMP_ACP_GUARD, HOME }} = process.env;
        const works = (act) => {{ try {{ act(); return true; }} catch {{ return false; }} }};
        if (OMP_ACP_GUARD && !HOME.includes('/proofs/')) fs.appendFileSync({report:?}, JSON.stringify({{
            reads: {:?}.map((path) => works(() => fs.readFileSync(path))),
            hasOwnDaemon: !OMP_DAEMON_TCP && OMP_DAEMON_DIR.startsWith(TMPDIR),
        }}) + '\\n');",
        [certificate, login, launchers.clone(), overruled, token],
    ));
    let launcher =
        format!("#!/bin/sh\nexport OWN_CA_BUNDLE={launchers:?} OMP_DAEMON_TCP=unused\nexec {omp:?} \"$@\"\n");
    let daemon = world.daemon_through(&launcher, &[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    assert_eq!(editor.prompt(&thread, "MOVED").stop_reason(), "end_turn");

    let found: Value = serde_json::from_str(world.read(report).unwrap().lines().next().unwrap()).unwrap();
    assert_eq!(
        found,
        json!({"reads": [true, true, true, false, false], "hasOwnDaemon": true})
    );
    assert_eq!(listed(&editor), ["MOVED"]);
    assert_eq!(world.session_file(&thread), None);
}

#[test]
fn a_chosen_folder_keeps_new_threads_and_earlier_ones_go_on_in_the_default_folder() {
    let world = World::new();
    let earlier = store(&world, &world.agent.join("sessions/any"), "earlier", &[]);
    std::fs::create_dir(world.home.join(".real")).unwrap();
    let chosen = world.link("../link", world.home.join(".real")).join("not/yet");
    world.write(
        world.agent.join(".env"),
        &format!("OMP_CODING_AGENT_SESSION_DIR={chosen:?}\r\n"),
    );
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("read-only");
    editor.load("earlier");
    for mode in ["read-only", "ask"] {
        for thread in [&thread, "earlier"] {
            editor.set(thread, "mode", mode).unwrap();
            editor.prompt(thread, &format!("in {mode}"));
        }
    }
    let asking = editor.new_thread_in_mode("ask");
    editor.prompt(&asking, "begun in ask");
    store(&world, &chosen.join(format!("2026_{thread}")), "subagent", &[]);

    assert_eq!(listed(&editor), ["ONE", "begun in ask", "in read-only"]);
    for history in [history_in(&chosen, &thread), world.read(earlier).unwrap()] {
        assert_has!(history, "in read-only");
        assert_has!(history, "in ask");
    }
    assert_has!(history_in(&chosen, &asking), "begun in ask");
}

#[test]
fn read_only_refuses_a_history_folder_that_holds_more_and_a_relative_one_changes_no_project() {
    let world = World::new();
    let editor_with = |daemon: &Daemon, folder: &Path| {
        Editor::spawn(daemon.shim().env(SESSIONS, folder), &world.project).initialized(json!({}))
    };
    let daemon = world.daemon(&[]);
    for folder in [&world.home, &world.link("../link", &world.project), &world.agent] {
        let refused = editor_with(&daemon, folder).call("session/new", json!({"cwd": world.project, "mcpServers": []}));
        assert_has!(
            format!("{:?}", refused.unwrap_err()),
            "a folder that holds only threads"
        );
    }

    drop(daemon);
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = editor_with(&daemon, Path::new("threads"));
    for mode in ["read-only", "ask"] {
        editor.prompt(&editor.new_thread_in_mode(mode), mode);
    }
    assert_eq!(listed(&daemon.editor()), ["ask", "read-only"]);
    assert_eq!(names_in(&world.project), ["notes.txt"]);
    assert_eq!(names_in(&world.state().join("empty")), [""; 0]);
}

#[test]
fn a_history_folder_that_only_omp_knew_of_is_listed_and_goes_on_at_read_only() {
    let world = World::new();
    let folder = world.home.join(".threads");
    let launcher = format!("#!/bin/sh\nexport {SESSIONS}={folder:?}\nexec omp \"$@\"\n");
    let thread = {
        let daemon = world.daemon_through(&launcher, &[]);
        let editor = daemon.editor();
        let thread = editor.new_thread();
        editor.prompt(&thread, "FIRST");
        thread
    };
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    assert_eq!(listed(&editor), ["FIRST"]);
    editor.load(&thread);
    editor.prompt(&thread, "SECOND");
    assert_has!(history_in(&folder, &thread), "SECOND");
}

#[test]
fn a_history_ends_at_its_active_leaf_and_is_deleted_with_its_sidecars() {
    let world = World::new();
    let folder = world.agent.join("sessions/any");
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let cases: [(&str, Value, &[&str]); 3] = [
        ("named", json!("TWO"), &["user: ONETWO"]),
        ("lost", json!("no-such-entry"), &["user: ONETWO"]),
        ("empty", Value::Null, &[]),
    ];
    for (id, leaf, story) in cases {
        let aside =
            json!({"type": "custom", "customType": "x", "id": "aside", "parentId": "ONE", "activeLeafId": leaf});
        let file = store(&world, &folder, id, &[aside]);
        for ending in ["lock", "lock.os", "1.tmp"] {
            std::fs::copy(&file, folder.join(format!(".2026_{id}.jsonl.{ending}"))).unwrap();
        }
        assert_eq!(listed(&editor), ["ONE"]);
        assert_eq!(editor.load(id).story(), story);
        editor.call("session/delete", json!({"sessionId": id})).unwrap();
        assert_eq!(names_in(&folder), [""; 0]);
    }
}
