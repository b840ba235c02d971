//! The `git` tool says what git says, and shows nothing outside the thread's directories.

use omp_acp_tests::*;

use crate::review::{git, shell};

/// `make NAME [OPTION]` makes a repository with three commits, of which the last renames a file into `in`.
const MAKE: &str = r#"make() { git init -q "$@"; ( cd "$1"; mkdir in out; seq 9 > in/a; echo OUTSIDE > out/hidden; seq 20 40 > out/old
    git add .; git commit -qm First; echo ten >> in/a; echo OUTSIDE >> out/hidden; git commit -qam Second
    git mv out/old in/moved; echo eleven >> in/a; git commit -qam Third ) }
"#;

#[test]
fn the_git_tool_agrees_with_git_on_every_layout() {
    let world = World::new();
    let script = r#"make origin; git -C origin config uploadpack.allowFilter true; url="file://$PWD/origin"
        git clone -q origin sparse; git -C sparse sparse-checkout set in
        git clone -q origin index; git -C index sparse-checkout set --sparse-index in
        git clone -q origin split; git -C split update-index --split-index
        mkdir -p ~/.config/git; git config -f ~/.config/git/config core.autocrlf true; git clone -q origin crlf
        git clone -q --depth 2 "$url" shallow
        git clone -q --filter=blob:none "$url" partial
        git clone -q origin ahead; git -C ahead commit -q --allow-empty -m Ahead
        make sha --object-format=sha256
        make super; git -C super -c protocol.file.allow=always submodule -q add "$url" sub; git -C super commit -qm Sub
        echo dirty >> super/sub/in/a
        git init -q unborn; echo new > unborn/file; git -C unborn add .
        git config -f ~/.config/git/config filter.unused.clean cat; echo ignored > ~/.config/git/ignore
        for name in sparse index split crlf shallow sha super; do
            echo staged > $name/in/staged; git -C $name add in/staged 2>/dev/null
            echo more >> $name/in/a; touch $name/in/new $name/in/ignored
        done
        touch -d 2001-01-01 crlf/in/moved"#;
    shell(&world, &format!("{MAKE}{script}"));
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let agrees = |query: Value, folder: &str, command: &str| {
        let expected = shell(&world, &format!("cd {folder}; git {command}"));
        let answer = git(&world, &editor, &thread, query);
        assert!(!expected.is_empty(), "{folder}: {command}");
        let said = answer.split("Branches:").next().unwrap();
        let said = said.split("\n[This is a shallow clone.").next().unwrap();
        assert_eq!(said.trim_end(), expected.trim_end(), "{folder}: {command}");
    };
    let log = "log --format='%h %as %an: %s'";
    for name in ["sparse", "index", "split", "crlf", "shallow", "sha", "super"] {
        agrees(json!({"op": "status", "path": name}), name, "status -sb");
        agrees(json!({"op": "log", "path": name}), name, log);
        agrees(json!({"op": "show", "path": name}), name, "show");
        agrees(json!({"op": "diff", "path": name}), name, "diff HEAD");
        let blame = json!({"op": "blame", "revision": "HEAD", "path": format!("{name}/in/a")});
        agrees(blame, name, "blame HEAD in/a");
    }
    let ahead = json!({"op": "log", "revision": "@{u}..", "path": "ahead"});
    agrees(ahead, "ahead", &format!("{log} @{{u}}.."));
    agrees(json!({"op": "status", "path": "unborn"}), "unborn", "status -sb");
    agrees(json!({"op": "diff", "path": "unborn"}), "unborn", "diff --cached");
    agrees(json!({"op": "log", "path": "partial"}), "partial", log);

    let objects = || shell(&world, "find partial/.git/objects -type f | sort");
    let before = objects();
    for (query, expected) in [
        (json!({"op": "blame", "path": "partial/in/a"}), "is missing"),
        (json!({"op": "show", "path": "partial"}), "is missing"),
        (
            json!({"op": "show", "revision": "HEAD~2:in/a", "path": "partial"}),
            "is missing",
        ),
        (json!({"op": "log", "path": "unborn"}), "any commits yet"),
        (json!({"op": "log", "path": "shallow"}), "shallow clone"),
    ] {
        assert_has!(git(&world, &editor, &thread, query), expected);
    }
    assert_eq!(objects(), before);
}

#[test]
fn the_git_tool_serves_a_worktree_and_keeps_to_a_subfolder() {
    let world = World::new();
    let script = r"make main; cd main; git worktree add -q ../linked; echo more >> ../linked/in/a
        echo ignored > .gitignore; touch in/ignored in/new; echo more >> in/a; echo OUTSIDE >> out/hidden; ln -s ../in out/link
        git config log.follow true; git config blame.ignoreRevsFile out/hidden; git rev-parse HEAD:out/hidden HEAD:out";
    let ids = shell(&world, &format!("{MAKE}{script}"));
    let (blob, tree) = ids.trim().split_once('\n').unwrap();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let mut thread = String::new();
    for folder in ["linked", "main/in"] {
        thread = editor.new_thread_with(json!({"cwd": world.project.join(folder)}));
        for (op, command) in [
            ("status", "status -sb"),
            ("diff", "diff HEAD"),
            ("show", "-c log.follow=false show"),
        ] {
            let expected = shell(&world, &format!("cd {folder}; git {command} -- ."));
            let answer = git(&world, &editor, &thread, json!({"op": op}));
            assert_eq!(answer.split("Branches:").next().unwrap().trim(), expected.trim());
        }
    }
    for (query, expected) in [
        (json!({"op": "show", "revision": "HEAD:./a"}), "eleven"),
        (json!({"op": "show", "revision": "HEAD~"}), "+ten"),
        (json!({"op": "blame", "path": "a"}), "Not Committed Yet"),
        (json!({"op": "blame", "path": "moved"}), "renames were not followed"),
        (json!({"op": "show", "revision": "HEAD:out/hidden"}), "Refused"),
        (json!({"op": "show", "revision": "HEAD:in/../out"}), "Refused"),
        (json!({"op": "show", "revision": ":0:out/hidden"}), "Refused"),
        (json!({"op": "show", "revision": "HEAD:"}), "Refused"),
        (json!({"op": "show", "revision": blob}), "not found"),
        (json!({"op": "show", "revision": format!("{tree}:in")}), "not found"),
        (json!({"op": "diff", "revision": format!("{tree}..HEAD")}), "not found"),
        (
            json!({"op": "diff", "revision": "--output=written"}),
            "cannot start with",
        ),
        (json!({"op": "diff", "revision": "HEAD -- ../out"}), "not found"),
        (json!({"op": "diff", "path": ":/out"}), "Nothing."),
        (json!({"op": "diff", "path": "../out/link"}), "Refused"),
    ] {
        let answer = git(&world, &editor, &thread, query);
        assert_has!(answer, expected);
        assert_lacks!(answer, "out/old");
        assert_lacks!(answer, "OUTSIDE");
    }
}

#[test]
fn the_git_tool_runs_nothing_of_a_submodule_and_says_what_it_left_out() {
    let world = World::new();
    let script = r#"make ../other; make super; make super/sub; make stray; make stray/sub
        git -C super add sub 2>/dev/null; git -C stray add sub 2>/dev/null
        rm -rf stray/sub/.git; echo "gitdir: $HOME/other/.git" > stray/sub/.git
        make quoted; echo "\"$HOME/other/.git/objects\"" > quoted/.git/objects/info/alternates
        make odd; sed -i 's|out/hidden|../.bashrc|' odd/.git/index
        make large; seq 100000 > large/in/a
        cd super/sub; echo '* filter=x' > .git/info/attributes; echo 0 > in/a; touch -d 2001-01-01 in/moved
        for key in core.fsmonitor filter.x.clean; do git config $key "touch $HOME/ran"; done"#;
    shell(&world, &format!("{MAKE}{script}"));
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let ask = |op: &str, path: &str| git(&world, &editor, &thread, json!({"op": op, "path": path}));
    let status = ask("status", "super");
    assert_has!(status, "Am sub");
    assert_has!(status, "have a filter");
    assert_lacks!(status, "git also said");
    assert_has!(ask("diff", "stray"), "Submodules are left out");
    assert_has!(ask("log", "quoted"), "Refused");
    assert_has!(ask("diff", "odd"), "outside its work tree");
    assert!(ask("diff", "large").len() < 110 * 1024);
    assert_eq!(world.read("../ran"), None);
}
