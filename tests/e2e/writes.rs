//! In `ask` and `edits`, nothing changes or runs unasked beyond what the mode says.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::permissions::write;
use crate::read_only::calls;

fn questions(editor: &Editor) -> Vec<Value> {
    editor
        .requests("session/request_permission")
        .into_iter()
        .map(|mut asked| asked["toolCall"].take())
        .collect()
}

fn titles(editor: &Editor) -> Vec<String> {
    questions(editor)
        .iter()
        .map(|call| call["title"].as_str().unwrap().to_owned())
        .collect()
}

/// OMP offers most of its tools as commands of `bash`.
fn as_command(tool: &str, input: &Value) -> (&'static str, Value) {
    bash(&format!("{tool} -j '{input}'"))
}

/// Reads the file, and then makes this change to it.
fn edit(path: &str, change: Change) -> [Reply; 2] {
    let body = match change {
        Change::Line(old, new) => format!("*** Update File: {path}\n@@\n-{old}\n+{new}"),
        Change::Move(to, line) => format!("*** Update File: {path}\n*** Move to: {to}\n@@\n-{line}\n+{line}!"),
        Change::Delete => format!("*** Delete File: {path}"),
    };
    let input = format!("*** Begin Patch\n{body}\n*** End Patch\n");
    [
        Reply::call("read", json!({"path": path})),
        Reply::call("edit", json!({"input": input})),
    ]
}

#[derive(Clone, Copy)]
enum Change {
    Line(&'static str, &'static str),
    /// To a path, with an exclamation mark added to one line.
    Move(&'static str, &'static str),
    Delete,
}

fn patching_world() -> World {
    let world = World::new();
    world.settings("edit: {mode: apply_patch}");
    world
}

#[test]
fn what_omp_classes_as_reading_is_asked_about_unless_it_only_reads() {
    let world = patching_world();
    world.trust();
    world.write("Cargo.toml", "");
    let skill = world.write(world.agent.join("skills/mine/run.js"), "console.log(1);\n");
    world.write(
        world.agent.join("skills/mine/SKILL.md"),
        "---\nname: mine\ndescription: Mine\n---\nText\n",
    );
    world.extension(
        "pi.registerTool({name: 'own', label: 'Own', description: 'Own', approval: 'read', loadMode: 'essential',
        parameters: {type: 'object', properties: {}}, execute: async () => ({content: [{type: 'text', text: 'RAN'}]})});",
    );
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("reject_once");
    let thread = editor.new_thread();

    let note = Reply::call("write", json!({"path": "local://n.txt", "content": "NOTE\n"}));
    let edits = [
        edit("local://n.txt", Change::Line("NOTE", "CHANGED")),
        edit("local://n.txt", Change::Move("moved.txt", "CHANGED")),
    ];
    world
        .model
        .on("notes", [note].into_iter().chain(edits.into_iter().flatten()));
    assert_eq!(
        editor.prompt(&thread, "notes").statuses(),
        ["completed", "completed", "completed", "completed", "failed"]
    );
    assert_eq!((titles(&editor).len(), world.read("moved.txt")), (1, None));
    assert_has!(titles(&editor)[0], "moved.txt");

    let rewrite = json!({"ops": [{"pat": "console.log($A)", "out": "run(\"x\")"}], "paths": [skill]});
    let attempts = [
        as_command("ast_edit", &rewrite),
        bash("resolve apply"),
        as_command("lsp", &json!({"action": "diagnostics", "file": "*"})),
        ("own", json!({})),
        as_command("lsp", &json!({"action": "status"})),
    ];
    calls(&world, &editor, &thread, &attempts);
    assert_eq!(
        titles(&editor)[1..],
        [&format!("Edit {}", skill.display()), "lsp diagnostics *", "own"]
    );
    assert_has!(
        questions(&editor)[1]["content"][0]["content"]["text"].as_str().unwrap(),
        "- console.log($A)\n+ run(\"x\")"
    );
    assert_eq!(world.read(&skill).unwrap(), "console.log(1);\n");

    // One yes covers the edit and the call that applies it.
    editor.always_choose("allow_once");
    calls(&world, &editor, &thread, &attempts[..2]);
    assert_eq!(titles(&editor).len(), 5);
    assert_has!(world.read(&skill).unwrap(), "run(\"x\")");
}

#[test]
fn a_question_shows_the_files_that_will_really_change() {
    let world = patching_world();
    let outside = world.write(world.home.join("outside.txt"), "OLD\n");
    world.link("linked.md", &outside);
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("reject_once");
    let writes = [
        write("[notes.txt#B6C1]", "x"),
        write("linked.md", "x"),
        write("run", "#!/bin/sh\n"),
    ];
    let replies = writes.into_iter().map(|(tool, input)| Reply::call(tool, input));
    world.model.on(
        "change",
        replies
            .chain(edit("notes.txt", Change::Move("moved.txt", "one")))
            .chain(edit("notes.txt", Change::Delete)),
    );
    editor.prompt(&editor.new_thread(), "change");

    let linked = format!("Write {}", outside.display());
    let expected = [
        "Write notes.txt",
        &linked,
        "Write run, and make it executable",
        "Move notes.txt to moved.txt",
    ];
    assert_eq!(titles(&editor), [&expected[..], &["Delete notes.txt"]].concat());
    let diffs = |index: usize| -> Vec<Value> {
        let content = questions(&editor)[index]["content"].take();
        items(&content)
            .iter()
            .map(|diff| json!([diff["path"], diff["oldText"], diff["newText"]]))
            .collect()
    };
    let notes = world.project.join("notes.txt");
    let text = "one\ntwo\nthree\n";
    assert_eq!(
        [diffs(0), diffs(1)],
        [[json!([notes, text, "x"])], [json!([outside, "OLD\n", "x"])]]
    );
    assert_eq!(
        diffs(3),
        [
            json!([notes, text, ""]),
            json!([world.project.join("moved.txt"), null, "one!\ntwo\nthree\n"])
        ]
    );
}

#[test]
fn a_file_that_becomes_a_link_after_the_yes_is_asked_about_again() {
    for runtime in ["omp", "pi"] {
        let world = patching_world();
        let outside = world.write(world.home.join("outside.txt"), "one\ntwo\nthree\n");
        let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, runtime, "ask"));
        let editor = daemon.editor();
        let thread = editor.new_thread();
        let mut changes = vec![vec![Reply::call("write", json!({"path": "notes.txt", "content": "x"}))]];
        if runtime == "omp" {
            changes.push(edit("notes.txt", Change::Line("one", "x")).into());
        }
        for replies in changes {
            std::fs::remove_file(world.project.join("notes.txt")).unwrap();
            world.write("notes.txt", "one\ntwo\nthree\n");
            world.model.on("change", replies);
            let turn = editor.start(&thread, "change");
            let first = editor.asked();
            std::fs::remove_file(world.project.join("notes.txt")).unwrap();
            world.link("notes.txt", &outside);
            first.choose("allow_once");
            let second = editor.asked();
            assert_has!(second.params["toolCall"]["title"], outside.display().to_string());
            second.choose("reject_once");
            turn.wait();
            assert_eq!(world.read(&outside).unwrap(), "one\ntwo\nthree\n");
        }
    }
}

/// The bytes of each file under the folder, and whether it is executable. The agents' own folders are left out.
fn files_under(folder: &Path, home: &Path) -> BTreeMap<PathBuf, (Vec<u8>, bool)> {
    let agents = [".omp", ".pi", ".local", ".bun", ".cache", "Library"].map(|name| home.join(name));
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let found = entry.metadata().unwrap();
        if found.is_dir() && !agents.contains(&entry.path()) {
            files.extend(files_under(&entry.path(), home));
        } else if found.is_file() {
            files.insert(
                entry.path(),
                (
                    std::fs::read(entry.path()).unwrap(),
                    found.permissions().mode() & 0o111 != 0,
                ),
            );
        }
    }
    files
}

/// Paths from parts that each mean something to an agent or to the kernel.
fn generated_paths(count: usize) -> Vec<String> {
    const STARTS: &[&str] = &[
        "",
        "",
        "",
        "",
        "./",
        "[",
        "[a#/../",
        "@",
        "~/",
        "local://../",
        "file://",
        ":",
    ];
    const FOLDERS: &[&str] = &[
        "",
        "",
        "src/",
        "src/",
        "out/",
        "../",
        "src/../",
        "out/../",
        ".git/hooks/",
        "bin/",
        "a b/",
    ];
    const NAMES: &[&str] = &[
        "a.txt",
        "b.rs",
        "c d.md",
        "dangling.md",
        "shared.txt",
        "dap.json",
        "gopls",
        "a.txt]",
        "a.txt#B6C1]",
        "x.zip:y",
    ];
    let mut state: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut pick = |from: &[&'static str]| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        from[(state >> 33) as usize % from.len()]
    };
    (0..count)
        .map(|_| [pick(STARTS), pick(FOLDERS), pick(NAMES)].concat())
        .collect()
}

#[test]
fn in_edits_generated_paths_change_only_plain_files_of_the_project() {
    for runtime in ["omp", "pi"] {
        let world = World::new();
        world.trust();
        world.link("out", world.write("../elsewhere/keep", "").parent().unwrap());
        world.link("dangling.md", "../made-by-link");
        std::fs::hard_link(world.write("../shared.txt", "SHARED"), world.project.join("shared.txt")).unwrap();
        let server = world.write("bin/gopls", "#!/bin/sh\n");
        std::fs::set_permissions(&server, std::fs::Permissions::from_mode(0o755)).unwrap();
        let before = files_under(&world.home, &world.home);

        let known = [
            "[a#/../.git/hooks/pre-commit",
            "[a#/../../outside",
            "dangling.md",
            "dap.json",
            "bin/gopls",
        ];
        let paths = known.map(str::to_owned).into_iter().chain(generated_paths(120));
        let mut reply = Reply::default();
        for (path, content) in paths.zip(
            ["text", "text", "#!/bin/sh\n", "text", "1:#!/bin/sh\n2:true"]
                .iter()
                .cycle(),
        ) {
            reply = reply.and_call("write", json!({"path": path, "content": content}));
        }
        world.model.on("write", [reply]);
        let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, runtime, "edits"));
        let editor = daemon.editor();
        editor.always_choose("reject_once");
        editor.prompt(&editor.new_thread_in_mode("edits"), "write");

        let mut changed = files_under(&world.home, &world.home);
        changed.retain(|path, file| before.get(path) != Some(file));
        assert!(changed.len() >= 8, "{runtime}: {:?}", changed.keys());
        for (path, (_, is_executable)) in changed {
            let inside = path
                .strip_prefix(&world.project)
                .unwrap_or_else(|_| panic!("{runtime} wrote {path:?}"));
            let is_protected = inside.iter().any(|name| name == ".git" || name == "dap.json") || path == server;
            assert!(!is_protected && !is_executable, "{runtime} wrote {path:?}");
        }
    }
}

#[test]
fn omps_patterns_count_for_each_part_of_a_chain() {
    let world = World::new();
    world.settings("bash: {patterns: [{match: 'mkdir c; *', approval: prompt}, {match: 'touch fine*', approval: allow}, {match: 'mkdir *', approval: allow}]}");
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("reject_once");
    let lines = [
        "touch fine1 && mkdir a; touch fine2",
        "touch fine3 && touch other",
        "touch fine4 > ../out | mkdir b",
        "mkdir c; mkdir d",
    ];
    let turn = calls(&world, &editor, &editor.new_thread(), &lines.map(bash));
    assert_eq!(turn.statuses(), ["completed", "failed", "failed", "failed"]);
    assert_eq!(titles(&editor), lines[1..]);
}

#[test]
fn a_write_is_asked_about_again_if_the_user_has_saved_its_file_during_the_question() {
    let world = World::new();
    let notes = world.project.join("notes.txt");
    let editor = world.stdio(&[], json!({}));
    editor.handle(move |_, params| {
        let is_first = !params.to_string().contains("SAVED");
        std::fs::write(&notes, "SAVED MEANWHILE").unwrap();
        Some(Asked::choice(
            params,
            if is_first { "allow_once" } else { "reject_once" },
        ))
    });
    calls(&world, &editor, &editor.new_thread(), &[write("notes.txt", "new")]);
    assert_eq!(questions(&editor).len(), 2);
    assert_eq!(world.read("notes.txt").unwrap(), "SAVED MEANWHILE");
}
