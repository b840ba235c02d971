//! What a read-only thread has for a review: git, and the sources of dependencies.

use omp_acp_tests::*;

use crate::read_only::calls;

pub fn shell(world: &World, script: &str) -> String {
    world.write(
        "../.gitconfig",
        "[user]\nname = Author\nemail = author@example.org\n[init]\ndefaultBranch = main\n",
    );
    let output = world.command("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn git(world: &World, editor: &Editor, thread: &str, query: Value) -> String {
    calls(world, editor, thread, &[("git", query)]);
    last_result(&world.last_request())
}

#[test]
fn git_answers_and_runs_and_writes_nothing() {
    for runtime in ["omp", "pi"] {
        let world = World::new();
        shell(
            &world,
            r#"git init -q; git add .; git commit -qm First; git checkout -qb topic; echo four >> notes.txt; git commit -qam Second
            echo STAGED > staged; git add staged; echo five >> notes.txt; touch untracked; echo '* filter=x diff=x' > .gitattributes
            for key in core.fsmonitor core.pager filter.x.clean diff.x.textconv diff.external; do git config $key "touch $HOME/ran"; done"#,
        );
        let listing = || shell(&world, "find . -type f -exec cksum {} + | sort");
        let before = listing();
        let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, runtime, "read-only"));
        let editor = daemon.editor();
        let thread = editor.new_thread();
        for (query, has, lacks) in [
            (json!({"op": "status"}), "?? untracked", "## main"),
            (
                json!({"op": "log", "revision": "main..HEAD", "path": "notes.txt"}),
                "Author: Second",
                "First",
            ),
            (json!({"op": "diff", "revision": "main...HEAD"}), "+four", "five"),
            (json!({"op": "diff"}), "+five", "+four"),
            (json!({"op": "diff", "staged": true}), "+STAGED", "five"),
            (json!({"op": "show", "stat": true}), "1 insertion", "four"),
            (json!({"op": "show", "revision": "main:notes.txt"}), "three", "four"),
            (
                json!({"op": "blame", "revision": "HEAD", "path": "notes.txt"}),
                " 4) four",
                "five",
            ),
            (json!({"op": "log", "revision": "absent"}), "not found", "First"),
        ] {
            let answer = git(&world, &editor, &thread, query);
            assert!(
                answer.contains(has) && !answer.contains(lacks),
                "{runtime}, {has}: {answer}"
            );
        }
        assert_eq!((listing(), world.read("../ran")), (before, None));
    }
}

#[test]
fn git_reads_no_repository_or_file_outside() {
    let world = World::new();
    shell(
        &world,
        r#"git init -q ../other; cd ../other; echo OUTSIDE > file; git add .; git commit -qm OUTSIDE; cd ../project
        mkdir pointer link; echo "gitdir: $HOME/other/.git" > pointer/.git; ln -s ../../other/.git link/.git
        git clone -q --shared ../other shared
        git init -q objects; rm -r objects/.git/objects; ln -s "$HOME/other/.git/objects" objects/.git/; cp -r ../other/.git/refs objects/.git
        git init -q tree; git -C tree config core.worktree "$HOME/other"
        git init -q fake; cd fake; ln -s a file; git add .; git commit -qm a; ln -sf "$HOME/other/file" file; git config core.symlinks false"#,
    );
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    for path in ["pointer", "link", "shared", "objects", "tree", "../other"] {
        assert_has!(
            git(&world, &editor, &thread, json!({"op": "show", "path": path})),
            "Refused"
        );
    }
    assert_has!(
        git(&world, &editor, &thread, json!({"op": "diff", "path": "fake"})),
        "other/file"
    );
    assert_lacks!(world.model_saw(), "OUTSIDE");
}

#[test]
fn the_sources_of_dependencies_are_open_and_their_credentials_are_not() {
    let world = World::new();
    let open = [
        ".cargo/registry/src/index/a-1/lib.rs",
        ".rustup/toolchains/stable/lib/a.rs",
        "go/pkg/mod/a@v1/a.go",
    ];
    let closed = [
        ".cargo/credentials.toml",
        ".cargo/registry/src/../../config.toml",
        "go/pkg/mod/cache/vcs/a/config",
    ];
    let read = |path: &&str| ("read", json!({"path": world.write(world.home.join(path), "SOURCE")}));
    let reads: Vec<_> = open.iter().chain(&closed).map(read).collect();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    assert_eq!(
        calls(&world, &editor, &editor.new_thread(), &reads).statuses(),
        [["completed"; 3], ["failed"; 3]].concat()
    );
}
