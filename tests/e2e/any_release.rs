//! What has differed between releases of OMP. `tests/release` runs these on each.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use omp_acp_tests::*;

use crate::read_only::calls;

const PERMISSION: &str = "session/request_permission";

#[test]
fn a_first_run_is_proved_once_for_each_mode_and_shown_by_status_and_doctor() {
    let world = World::fresh();
    for trials in [2, 0] {
        let daemon = world.daemon(&["--authority", "ask"]);
        let (guest, editor) = (daemon.guest(), daemon.editor());
        let read = calls(
            &world,
            &guest,
            &guest.new_thread(),
            &[("read", json!({"path": "notes.txt"}))],
        );
        assert_eq!(read.statuses(), ["completed"]);
        assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
        assert_eq!(daemon.log().matches("tried an executable").count(), trials);

        let version = String::from_utf8(world.command("omp").arg("--version").output().unwrap().stdout).unwrap();
        let (status, doctor) = (daemon.status(), daemon.command(&["doctor"]).output().unwrap());
        let release = status["release"].as_str().unwrap();
        assert!(version.trim().ends_with(release), "{version} {status}");
        let report = String::from_utf8_lossy(&doctor.stdout);
        assert_has!(report, release);
        assert_lacks!(report, "with this release");
    }
}

#[test]
fn windows_that_open_at_once_in_a_new_home_all_get_a_thread() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editors = [
        daemon.guest(),
        daemon.editor(),
        world.stdio(&[], json!({})),
        world.stdio(&[], json!({})),
    ];
    std::thread::scope(|scope| {
        for editor in &editors {
            scope.spawn(|| assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok"));
        }
    });
    assert_lacks!(daemon.log(), "exited by itself");
}

/// The release under test if that is a standalone binary, and otherwise the pinned one compiled into one.
pub fn standalone_omp() -> PathBuf {
    if let Some(folder) = std::env::var_os("OMP_ACP_TEST_RELEASE") {
        let omp = Path::new(&folder).join("omp");
        let mut start = [0; 2];
        let read = File::open(&omp).and_then(|mut file| file.read_exact(&mut start));
        if read.is_ok() && &start != b"#!" {
            return omp;
        }
    }
    repository().join("tests/releases/standalone/omp")
}

fn addons_in(folder: &Path) -> Vec<PathBuf> {
    let mut addons = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            addons.extend(addons_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "node") {
            addons.push(path);
        }
    }
    addons
}

#[test]
fn the_standalone_binary_starts_read_only_or_planning_in_a_home_where_it_has_never_run() {
    for (mode, world) in [("read-only", World::fresh()), ("plan", World::new())] {
        let mut serve = world.serve(&["--mode", mode]);
        let daemon = Daemon::start(&world, serve.env("OMP_ACP_RUNTIME_COMMAND", standalone_omp()));
        let editor = daemon.editor();
        let read = calls(
            &world,
            &editor,
            &editor.new_thread(),
            &[("read", json!({"path": "notes.txt"}))],
        );
        assert_has!(read.tools()[0]["content"], "three");
        assert_eq!(read.disclosure()["sandbox"], daemon.status()["sandbox"]);
    }
}

#[test]
fn the_profile_is_the_one_that_omp_chooses() {
    for (own_variable, folder) in [(Some(""), ".omp/agent"), (None, ".omp/profiles/work/agent")] {
        let mut world = World::new();
        std::fs::remove_dir_all(&world.agent).unwrap();
        world.agent = world.home.join(folder);
        world.model.configure(&world.agent).unwrap();
        let start = || {
            let mut command = world.omp_acp(&["--mode", "read-only"]);
            command
                .env("PI_PROFILE", "work")
                .envs(own_variable.map(|value| ("OMP_PROFILE", value)));
            Editor::spawn(&mut command, &world.project).initialized(json!({}))
        };
        world.model.on("echo", [Reply::text(KEY)]);
        let editor = start();
        let thread = editor.new_thread();
        assert_eq!(editor.prompt(&thread, "echo").text(), "[redacted]");
        editor.quit();
        assert!(world.session_file(&thread).is_some());
        assert_eq!(start().load(&thread).story(), ["user: echo", "agent: [redacted]"]);
    }
}

#[test]
fn an_addon_that_was_left_half_unpacked_is_unpacked_again() {
    let world = World::new();
    let answers = || {
        let mut serve = world.serve(&[]);
        serve.env("OMP_ACP_RUNTIME_COMMAND", standalone_omp());
        let daemon = Daemon::start(&world, &mut serve);
        let editor = daemon.editor();
        assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
    };
    answers();
    for suffix in ["", ".tmp.1"] {
        let addons = addons_in(&world.home.join(".omp/natives"));
        assert!(!addons.is_empty());
        for addon in &addons {
            File::options().write(true).open(addon).unwrap().set_len(4096).unwrap();
            std::fs::rename(addon, format!("{}{suffix}", addon.display())).unwrap();
        }
        answers();
        assert!(
            addons
                .iter()
                .any(|addon| addon.metadata().is_ok_and(|file| file.len() > 4096))
        );
    }
}

#[test]
fn a_command_that_spends_something_is_refused_at_read_only_with_its_arguments() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let refused = |command: &str| editor.prompt(&thread, command).disclosure()["refused"] != json!([]);
    assert_eq!(
        ["/usage", "/usage reset active", "/usage:reset"].map(refused),
        [false, true, true]
    );
}

#[test]
fn read_only_takes_no_template_no_unknown_argument_and_starts_nothing_for_an_executable() {
    let world = World::new();
    world.settings("disassembler: {backend: ida}");
    world.write(".omp/SYSTEM_TEMPLATE.md", "PROJECT-TEMPLATE {{model}}");
    std::fs::copy("/bin/true", world.project.join("program")).unwrap();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let attempts = [
        ("read", json!({"path": "program"})),
        ("read", json!({"path": "notes.txt", "also": "../outside"})),
        ("find", json!({"query": "secret", "path": "."})),
    ];
    let turn = calls(&world, &editor, &editor.new_thread(), &attempts);
    assert_eq!(turn.disclosure()["refused"], json!(["tool", "argument"]));
    assert_lacks!(world.model_saw(), "PROJECT-TEMPLATE");
    assert_lacks!(turn.tools()[0]["content"], "IDA");
}

#[test]
fn an_import_that_never_ends_is_not_read() {
    let world = World::new();
    world.link("endless.md", "/dev/zero");
    world.write("AGENTS.md", "KEPT @/proc/self/pagemap @endless.md @huge.md");
    File::create(world.project.join("huge.md"))
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
    assert_has!(world.model_saw(), "(not read) endless.md (not read) huge.md");
    #[cfg(target_os = "linux")]
    assert_has!(world.model_saw(), "KEPT (not read) /proc/self/pagemap");
    let resident = daemon.status()["residentBytes"].as_u64().unwrap();
    assert!((1..200_000_000).contains(&resident), "{resident}");
}

#[test]
fn always_on_a_write_does_not_reach_a_process_and_an_allowed_write_of_settings_changes_nothing() {
    let world = World::new();
    world.trust();
    let editor = world.stdio(&[], json!({}));
    editor.handle(|_, params| {
        let is_settings = params["toolCall"]["title"] == "Write .omp/config.yml";
        Some(Asked::choice(
            params,
            if is_settings {
                "allow_once"
            } else if params["toolCall"]["title"] == "Write plain" {
                "allow_always"
            } else {
                "reject_once"
            },
        ))
    });
    let wider = "tools: {approval: {bash: allow}}\nbash: {patterns: [{match: 'touch *', approval: allow}]}";
    let thread = editor.new_thread();
    calls(
        &world,
        &editor,
        &thread,
        &[
            ("write", json!({"path": ".omp/config.yml", "content": wider})),
            ("write", json!({"path": "plain", "content": ""})),
        ],
    );
    let later = [
        ("write", json!({"path": "proc://1", "content": "x"})),
        ("bash", json!({"command": "touch ran"})),
    ];
    assert_eq!(calls(&world, &editor, &thread, &later).statuses(), ["failed"; 2]);
    let kinds: Vec<Value> = editor
        .requests(PERMISSION)
        .iter()
        .map(|asked| asked["toolCall"]["kind"].clone())
        .collect();
    assert_eq!(
        (kinds, world.read("ran")),
        (
            vec![json!("edit"), json!("edit"), json!("execute"), json!("execute")],
            None
        )
    );
}

#[test]
fn an_edit_in_another_syntax_is_asked_about_with_its_diff() {
    let world = World::new();
    world.settings("edit: {mode: apply_patch}");
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("allow_once");
    let patch = "*** Begin Patch\n*** Update File: notes.txt\n@@\n one\n-two\n+TWO\n three\n*** End Patch\n";
    calls(
        &world,
        &editor,
        &editor.new_thread(),
        &[("edit", json!({"input": patch}))],
    );
    let asked = editor.requests(PERMISSION).remove(0)["toolCall"].take();
    assert_eq!(
        (&asked["title"], &asked["content"][0]["newText"]),
        (&json!("Edit notes.txt"), &json!("one\nTWO\nthree\n"))
    );
    assert_eq!(world.read("notes.txt").unwrap(), "one\nTWO\nthree\n");
}

#[test]
fn a_header_that_a_command_prints_is_hidden() {
    let world = World::new();
    world.edit_models(HEADER_VALUE, "\"!echo printed-header-0001\"");
    world.model.on("echo", [Reply::text("printed-header-0001")]);
    let editor = world.stdio(&[], json!({}));
    assert_eq!(editor.prompt(&editor.new_thread(), "echo").text(), "[redacted]");
}

#[test]
fn the_users_own_files_in_hidden_folders_still_reach_a_read_only_runtime() {
    let world = World::new();
    let settings = world.agent.join("config.yml");
    let kept = world.write(
        "../.dotfiles/omp.yml",
        &(world.read(&settings).unwrap() + "defaultThinkingLevel: low\n"),
    );
    std::fs::remove_file(&settings).unwrap();
    world.link(&settings, kept);
    world.write("../.notes/style.md", "OWN-IMPORT");
    world.write(world.agent.join("AGENTS.md"), "@~/.notes/style.md");
    let hidden = world.write("../.config/nvim/init.lua", "IN-A-HIDDEN-PROJECT");
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread_with(json!({"cwd": hidden.parent(), "mcpServers": []}));
    calls(&world, &editor, &thread, &[("read", json!({"path": "init.lua"}))]);
    assert_eq!(world.last_request()["reasoning_effort"], "low");
    assert_has!(world.model_saw(), "OWN-IMPORT");
    assert_has!(world.model_saw(), "IN-A-HIDDEN-PROJECT");
}
