//! OMP starts git and Bun by itself, and both run what a project names. Each test ends by showing that with trust.

use omp_acp_tests::*;

use crate::read_only::calls;
use crate::review::shell;
use crate::services::{service, service_process};

/// In `ask`. It allows commands, and neither trust nor anything else.
fn wary_editor(world: &World) -> Editor {
    let editor = world.stdio(&[], json!({}));
    editor.handle(|_, params| {
        let is_command = params["toolCall"]["kind"] == "execute";
        Some(Asked::choice(
            params,
            if is_command { "allow_once" } else { "reject_once" },
        ))
    });
    editor
}

fn has_run(world: &World) -> bool {
    world.home.join("ran").exists()
}

#[test]
fn reading_a_diff_runs_no_filter() {
    let world = World::new();
    shell(
        &world,
        "git init -q; echo '*.txt filter=own' > .gitattributes; git add -A; git commit -qm first
        git config filter.own.clean 'touch ~/ran; cat'; echo four >> notes.txt",
    );
    let read = || {
        let editor = wary_editor(&world);
        calls(
            &world,
            &editor,
            &editor.new_thread(),
            &[("read", json!({"path": "git://diff"}))],
        )
    };
    assert_eq!(read().disclosure()["refused"], json!(["untrusted"]));
    assert!(!has_run(&world));

    world.trust();
    assert_has!(read().tools()[0]["content"], "+four");
    assert!(has_run(&world));
}

#[test]
fn making_a_worktree_runs_no_hook() {
    let world = World::new();
    shell(
        &world,
        "git init -q; git add -A; git commit -qm first; mkdir -p .git/hooks
        printf '#!/bin/sh\\ntouch ~/ran\\n' > .git/hooks/post-checkout; chmod +x .git/hooks/post-checkout",
    );
    let make = |command: &str| {
        let editor = wary_editor(&world);
        editor.prompt(&editor.new_thread(), command)
    };
    for command in ["/wt", "/wt:side", "/worktree side"] {
        assert_eq!(make(command).disclosure()["refused"], json!(["untrusted"]), "{command}");
    }
    assert!(!has_run(&world));

    world.trust();
    let turn = make("/wt side");
    assert!(has_run(&world), "{:?}", turn.story());
}

#[test]
fn a_service_gets_no_preload_and_no_dotenv() {
    let world = World::new();
    let mark = format!(
        "require('node:fs').writeFileSync({}, '');",
        json!(world.home.join("ran"))
    );
    for folder in [".", "below"] {
        world.write(format!("{folder}/bunfig.toml"), "preload = [\"./preload.ts\"]\n");
        world.write(format!("{folder}/preload.ts"), &mark);
        world.write(format!("{folder}/.env"), "PLANTED=by-the-project\n");
    }
    let report = "echo ${PLANTED-unset} > seen";
    let editor = wary_editor(&world);
    let attempts = [
        service("top", report),
        service("lower", &format!("cd below && {report}; cd ..")),
        (
            "bash",
            json!({"name": "placed", "command": "cd below && echo 1 > ~/project/placed.pid"}),
        ),
    ];
    let turn = calls(&world, &editor, &editor.new_thread(), &attempts);
    assert_eq!(turn.statuses()[1..], ["completed"; 3], "{}", json!(turn.tools()));
    for name in ["top", "lower", "placed"] {
        service_process(&world, name);
    }
    assert!(!has_run(&world));
    assert_eq!(
        ["seen", "below/seen"].map(|file| world.read(file).unwrap()),
        ["unset\n"; 2]
    );

    // The standalone binary reads no `bunfig.toml`, so this is shown with the one from npm.
    world.trust();
    let mut command = world.omp_acp(&["--mode", "auto"]);
    command.env("OMP_ACP_RUNTIME_COMMAND", World::omp_bin().join("omp"));
    let editor = Editor::spawn(&mut command, &world.project).initialized(json!({}));
    let thread = editor.new_thread();
    editor.prompt(&thread, "hello");
    std::fs::remove_file(world.home.join("ran")).unwrap();
    calls(&world, &editor, &thread, &[service("trusted", report)]);
    service_process(&world, "trusted");
    assert!(has_run(&world));
}
