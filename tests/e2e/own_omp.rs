//! `omp-acp install-omp`: a tested OMP beside one that is refused.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use omp_acp_tests::*;

use crate::any_release::standalone_omp;
use crate::read_only::calls;
use crate::trials::posing_as;

/// Stands in for `npm install`. Bun and OMP's program are copies, so that they really lie in a hidden folder.
fn installer() -> String {
    let pinned = repository().join("deploy/omp");
    format!(
        r#"#!/bin/sh
set -e
pinned='{}'
cmp package.json "$pinned/package.json"
program=node_modules/@oh-my-pi/pi-coding-agent/dist/cli.js
mkdir -p "${{program%/*}}" node_modules/@oven/bun-a-foreign-one node_modules/@oven/bun-native/bin
cp "$pinned/$program" "$program"
cp "$pinned/node_modules/bun/bin/bun.exe" node_modules/@oven/bun-native/bin/bun
for path in "$pinned"/node_modules/* "$pinned"/node_modules/@oh-my-pi/* "$pinned/${{program%/dist/*}}"/* "$pinned/${{program%/*}}"/*; do
  [ -e "${{path#"$pinned"/}}" ] || ln -s "$path" "${{path#"$pinned"/}}"
done
"#,
        pinned.display()
    )
}

/// The world's own programs and the system's, with no Bun among them.
fn search_path(world: &World) -> OsString {
    let inherited = std::env::var_os("PATH").unwrap();
    let system = std::env::split_paths(&inherited).filter(|folder| !folder.join("bun").exists());
    std::env::join_paths([world.root.join("bin")].into_iter().chain(system)).unwrap()
}

/// Like a standalone binary, it needs no Bun on the `PATH`.
fn put_on_path(world: &World, omp: &Path) {
    let bun = World::omp_bin().join("bun");
    world.script(
        "omp",
        &format!("#!/bin/sh\nexec '{}' '{}' \"$@\"\n", bun.display(), omp.display()),
    );
}

/// What it printed on both streams, as `Err` if it failed.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() {
        Ok(printed)
    } else {
        Err(printed)
    }
}

fn installs(world: &World) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(world.state().join("omp")).unwrap();
    entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect()
}

#[test]
fn a_refusal_names_one_command_after_which_threads_answer_and_the_users_next_omp_still_works() {
    let world = World::new();
    let path = search_path(&world);
    let omp_acp = |arguments: &[&str]| outcome(world.omp_acp(arguments).env("PATH", &path));
    let users = standalone_omp();
    let users_turn = |arguments: &[&str]| outcome(world.command(&users).arg("-p").args(arguments)).unwrap();
    users_turn(&["BEFORE-THE-INSTALL"]);
    let settings = world.read(world.agent.join("config.yml"));

    put_on_path(&world, &world.tampered_omp(&posing_as("18.2.3")));
    world.script("npm", &installer());
    let daemon = Daemon::start(&world, world.serve(&["--authority", "ask"]).env("PATH", &path));
    let doctor = || outcome(daemon.command(&["doctor"]).env("PATH", &path)).unwrap();
    let connect = || Editor::spawn(daemon.shim().env("PATH", &path), &world.project).initialized(json!({}));
    let editor = connect();
    editor.always_choose("allow_once");
    let refusal = editor
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap_err();
    assert_has!(refusal.message, "`omp-acp install-omp`");

    assert_has!(omp_acp(&["install-omp"]).unwrap(), "OMP 19.9.4 is installed");
    let thread = editor.new_thread_in_mode("read-only");
    let read = calls(&world, &editor, &thread, &[("read", json!({"path": "notes.txt"}))]);
    assert_eq!(read.statuses(), ["completed"]);
    assert_eq!(read.disclosure()["sandbox"], daemon.status()["sandbox"]);
    editor.set(&thread, "mode", "ask").unwrap();
    calls(
        &world,
        &editor,
        &thread,
        &[("bash", json!({"command": "echo \"$PATH\" > seen-path"}))],
    );
    assert_eq!(world.read("seen-path").unwrap().trim(), path);
    assert_has!(doctor(), "omp-acp install-omp --remove");
    assert_has!(omp_acp(&["--setup"]).unwrap(), "omp-acp/omp/install-");

    let file = world.session_file(&thread).unwrap();
    users_turn(&["--resume", file.to_str().unwrap(), "IN-THE-TERMINAL"]);
    assert_has!(world.last_request()["messages"], "seen-path");
    assert_eq!(world.read(world.agent.join("config.yml")), settings);

    std::fs::remove_file(world.root.join("bin/omp")).unwrap();
    world.link(world.root.join("bin/omp"), &users);
    omp_acp(&["install-omp", "--remove"]).unwrap();
    assert!(installs(&world).is_empty());
    // A runtime stays with its thread for as long as its editor does.
    editor.quit();
    let editor = connect();
    editor.load(&thread);
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
    assert_has!(world.last_request()["messages"], "IN-THE-TERMINAL");
    assert_has!(
        outcome(world.command(&users).arg("--version")).unwrap(),
        daemon.status()["release"].as_str().unwrap()
    );
    assert_lacks!(doctor(), "install-omp");
}

#[test]
fn an_install_that_fails_is_killed_or_meets_another_leaves_one_whole_copy() {
    let world = World::new();
    let install = || {
        let mut command = world.omp_acp(&["install-omp"]);
        command.env("PATH", search_path(&world));
        command
    };
    assert_has!(
        outcome(install().env("PATH", &world.root)).unwrap_err(),
        "needs `npm` or `bun`"
    );

    world.script("npm", &installer());
    let both = [(); 2].map(|()| install().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    for mut process in both {
        assert!(process.wait().unwrap().success());
    }
    let marker = world.state().join("omp/installed.json");
    let in_use = world.read(&marker);
    let whole = installs(&world);
    assert_eq!(whole.len(), 1);

    for (ending, cause) in [
        ("exit 3", "`npm install` failed"),
        (
            "rm node_modules/@oh-my-pi/pi-natives-*",
            "did not install @oh-my-pi/pi-natives-",
        ),
        ("echo 'process.exit(1)' > $program", "does not run"),
        ("kill -9 $PPID", "Installing"),
    ] {
        world.script("npm", &(installer() + ending));
        assert_has!(outcome(&mut install()).unwrap_err(), cause);
        assert_eq!(world.read(&marker), in_use);
    }
    assert_has!(
        outcome(world.command(whole[0].join("omp")).arg("--version")).unwrap(),
        "19.9.4"
    );

    world.write(&marker, &in_use.unwrap().replace("\"version\":1", "\"version\":2"));
    assert_has!(
        outcome(&mut world.omp_acp(&["--setup"])).unwrap_err(),
        "Run `omp-acp install-omp` again"
    );
    // The operator's command comes first, so the marker is not even read.
    let chosen = outcome(
        world
            .omp_acp(&["--setup"])
            .env("OMP_ACP_RUNTIME_COMMAND", "no-such-omp"),
    );
    assert_has!(chosen.unwrap_err(), "no-such-omp");
    outcome(install().arg("--remove")).unwrap();
    assert!(installs(&world).is_empty() && !marker.exists());
}
