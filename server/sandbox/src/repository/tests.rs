//! Real git plays both sides. It gets the sandbox's git directory by `GIT_DIR`, with links in the place of the mounts.

#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use omp_acp_base::disk::Disk;
use omp_acp_policy::environment::Environment;
use tempfile::TempDir;

use super::{Carried, SandboxRepository};
use crate::mount::Mount;

const FIRST_COMMIT: &str = "git init -q -b main . && echo a > a && echo b > b && git add -A && git commit -qm first";
const REFS: &str = "git for-each-ref refs/heads refs/tags";

struct Fixture {
    _folder: TempDir,
    root: PathBuf,
    directory: PathBuf,
    repository: Option<SandboxRepository>,
}

impl Fixture {
    fn new(setup: &str) -> Self {
        Self::at("project", setup)
    }

    /// `setup` runs in `project`.
    fn at(directory: &str, setup: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("project")).unwrap();
        fs::create_dir_all(root.join("home")).unwrap();
        let identity = "[user]\nname = Ada\nemail = ada@example.com\n";
        fs::write(root.join("home/.gitconfig"), identity).unwrap();
        let mut fixture = Self {
            _folder: folder,
            directory: root.join("project"),
            root,
            repository: None,
        };
        fixture.user(setup);
        fixture.directory = fixture.root.join(directory);
        fixture.restart();
        fixture
    }

    fn restart(&mut self) {
        let path = format!("{}/bin:{}", self.root.display(), std::env::var("PATH").unwrap());
        let environment = Environment::default().with([
            ("HOME".into(), self.root.join("home").into()),
            ("PATH".into(), path.into()),
        ]);
        let directories = [self.directory.clone()];
        let store = self.root.join(format!("store/{}", uuid::Uuid::now_v7()));
        let found = SandboxRepository::find_all(&directories, &store, &environment, Disk::here());
        self.repository = found.unwrap().pop();
    }

    /// Runs `script` in the project before the next of the daemon's runs of git that has this argument.
    fn interrupt(&mut self, argument: &str, script: &str) {
        let root = self.root.display();
        self.user(&format!(
            r#"mkdir -p ../bin; : > ../armed; echo '#!/bin/sh' > ../bin/git; cat >> ../bin/git <<END
PATH='$PATH'
case " \$* " in *" {argument} "*)
    if rm {root}/armed 2> /dev/null; then
        env -i PATH="\$PATH" sh -ec 'cd {root}/project; {script}' || exit 128
    fi
esac
exec git "\$@"
END
chmod +x ../bin/git"#
        ));
        self.restart();
    }

    fn private(&self) -> Option<PathBuf> {
        self.repository.as_ref()?.mounts.iter().find_map(|mount| match mount {
            Mount::Writable { source, .. } => Some(source.clone()),
            Mount::ReadOnly { .. } => None,
        })
    }

    fn shell(&self, script: &str, variables: &[(&str, &Path)]) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.directory).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("GIT_EDITOR", "true");
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{printed}\n{complaint}");
        printed
    }

    fn user(&self, script: &str) -> String {
        self.shell(script, &[("HOME", &self.root.join("home"))])
    }

    fn inside(&self, script: &str) -> String {
        let private = self.private().unwrap();
        let objects = self.user("git rev-parse --path-format=absolute --git-path objects");
        if fs::remove_dir(private.join("borrowed")).is_ok() || !private.join("borrowed").exists() {
            std::os::unix::fs::symlink(objects, private.join("borrowed")).unwrap();
        }
        self.shell(script, &[("GIT_DIR", &private), ("GIT_WORK_TREE", &self.directory)])
    }

    /// Ends the sandbox.
    fn carry_out(&mut self) -> Carried {
        let mut carried = Carried::default();
        self.repository.take().unwrap().carry_out(&mut carried, Disk::here());
        carried
    }

    /// Ends the sandbox and starts the next. Returns the notes.
    fn finish(&mut self) -> String {
        let carried = self.carry_out();
        self.restart();
        carried.notes.join("\n")
    }

    /// As a command in a sandbox. Returns the notes.
    fn command(&mut self, script: &str) -> String {
        self.inside(script);
        let refs = self.inside(REFS);
        let notes = self.finish();
        if notes.is_empty() {
            assert_eq!(self.user(REFS), refs, "{script}");
        }
        self.assert_alike();
        notes
    }

    fn assert_alike(&self) {
        assert_eq!(self.inside(REFS), self.user(REFS));
        self.user("git fsck --no-dangling");
    }
}

#[test]
fn everyday_work_arrives_in_every_kind_of_repository() {
    let kinds = [
        ("project", FIRST_COMMIT.to_owned()),
        ("project", "git init -q -b main .".to_owned()),
        ("project", FIRST_COMMIT.replace("init", "init --object-format=sha256")),
        (
            "project",
            format!("{FIRST_COMMIT}; git tag -am v0 v0; git gc -q; git update-index --split-index"),
        ),
        (
            "linked",
            format!("{FIRST_COMMIT}; git checkout -qb other; git worktree add -q ../linked main"),
        ),
        (
            "shallow",
            format!("{FIRST_COMMIT}; git commit -qm 2 --allow-empty; git clone -q --depth 1 file://$PWD ../shallow"),
        ),
        ("shared", format!("{FIRST_COMMIT}; git clone -q --shared . ../shared")),
        (
            "outer/part",
            format!(
                "{FIRST_COMMIT}; git init -q ../outer; cd ../outer; git -c protocol.file.allow=always submodule -q add ../project part"
            ),
        ),
    ];
    for (directory, setup) in kinds {
        let mut fixture = Fixture::at(directory, &setup);
        assert_eq!(fixture.inside("git status --short"), "", "{setup}");
        let head = fixture.user("cat $(git rev-parse --git-path HEAD)");
        for script in [
            "git switch -qc topic; echo c > c; git add -A; git commit -qm second; git tag -am one v1",
            "git reset -q --hard; git clean -qf; git switch -qc side topic; echo d > d; git add -A; git commit -qm third",
            "git reset -q --hard; git clean -qf; git switch -q topic; git merge -q --no-ff side; git gc -q",
        ] {
            assert_eq!(fixture.command(script), "", "{setup}: {script}");
        }
        assert!(fixture.user("git reflog side").contains("commit: third"));
        assert_eq!(fixture.user("git log -1 --format=%an topic"), "Ada");
        assert_eq!(fixture.user("cat $(git rev-parse --git-path HEAD)"), head);
        fixture.user("git branch -qD side; git tag users topic");
        let users_refs = fixture.user(REFS);
        assert_eq!(fixture.finish(), "");
        assert_eq!(fixture.user(REFS), users_refs);
    }
}

#[test]
fn what_the_user_has_checked_out_stays_and_the_sandboxes_commits_arrive_as_branches() {
    let mut fixture = Fixture::new(&format!(
        "{FIRST_COMMIT}; git worktree add -q ../linked -b elsewhere; echo 1 > a; git stash -q; echo 2 > b; git add b"
    ));
    let report = "git show -s --format=%s HEAD main elsewhere; git ls-files --stage; git stash list";
    let before = fixture.user(report);
    for script in [
        "echo 3 > a; git commit -qam on-main",
        "git switch -q --detach; git commit -qm detached --allow-empty",
        "git update-ref refs/heads/elsewhere $(git commit-tree -m beside HEAD^{tree})",
    ] {
        let note = fixture.command(script);
        assert!(note.contains("is checked out outside the sandbox"), "{script}: {note}");
        assert_eq!(fixture.user(report), before, "{script}");
    }
    let kept = fixture.user("git for-each-ref --sort=subject --format='%(subject)' 'refs/heads/sandbox-*'");
    assert_eq!(kept, "beside\ndetached\non-main");
    fixture.inside("! git switch elsewhere");
}

#[test]
fn what_the_user_does_meanwhile_is_not_lost() {
    let mut fixture = Fixture::new(&format!("{FIRST_COMMIT}; git branch topic"));
    fixture.user("git commit -qm users --allow-empty; git branch -f topic");
    let id = fixture.inside("git switch -q topic; git commit -qm sandboxes --allow-empty; git rev-parse HEAD");
    let kept = format!("sandbox-topic-{}", &id[..10]);
    assert!(fixture.finish().contains(&kept));
    let subjects = fixture.user(&format!("git show -s --format=%s topic {kept}"));
    assert_eq!(subjects, "users\nsandboxes");
    fixture.assert_alike();

    let note = fixture.command(&format!("git branch -qD {kept}"));
    assert!(note.contains(&id), "{note}");
}

#[test]
fn a_passing_failure_costs_no_commit() {
    let mut fixture = Fixture::new(FIRST_COMMIT);
    fixture.interrupt("unpack-objects", "echo fatal: No space left on device >&2; false");
    fixture.inside("git switch -qc topic; echo 1 > a; git commit -qam second");
    let private = fixture.private().unwrap();
    assert!(fixture.carry_out().is_incomplete);
    assert_eq!(fixture.user("git branch --list topic"), "");
    assert_eq!(
        fixture.shell("git log -1 --format=%s topic", &[("GIT_DIR", &private)]),
        "second"
    );
}

#[test]
fn a_branch_whose_name_nests_with_the_users_is_kept_under_another() {
    for (old, new) in [("main", "main/x"), ("main/x", "main")] {
        let mut fixture = Fixture::new(&FIRST_COMMIT.replace("main", old));
        let note = fixture.command(&format!("git branch -m {new}; git commit -qm kept --allow-empty"));
        assert!(note.contains("is kept as"), "{note}");
    }
}

#[test]
fn a_damaged_git_directory_takes_nothing_from_the_user() {
    let mut fixture = Fixture::new(&format!(
        "{FIRST_COMMIT}; git branch other; git tag v; echo 1 > a; git stash -q; echo 2 > b; git add b"
    ));
    let report = "git for-each-ref; git status --short --branch; git stash list";
    let before = fixture.user(report);
    for damage in [
        "rm -rf ./*",
        "rm -rf ./*; git init -q",
        "rm -rf refs logs packed-refs",
        "rm -rf refs/heads/* index HEAD config",
        ": > packed-refs; echo x > index; echo x > HEAD; echo '[' > config",
        "rm index HEAD packed-refs; mkfifo index packed-refs; mkdir -p HEAD/x",
        "rm -rf refs objects info; for name in refs objects info; do ln -s ../../../project/.git/$name; done",
        "echo 1111111111111111111111111111111111111111 > refs/heads/other",
        "git rev-parse main:a > refs/heads/other; echo /nowhere > commondir",
    ] {
        fixture.inside(&format!("cd $GIT_DIR; {damage}"));
        fixture.finish();
        assert_eq!(fixture.user(report), before, "{damage}");
    }
}

#[test]
fn only_sound_data_is_carried_back() {
    let mut fixture = Fixture::new(FIRST_COMMIT);
    fixture.command("git update-ref refs/replace/$(git rev-parse HEAD:a) HEAD:b");
    assert_eq!(fixture.user("git replace -l"), "");

    let forged = fixture.inside(
        "path() { echo $GIT_DIR/objects/$(echo $1 | sed 's|..|&/|'); }
         git switch -qc topic; echo true > c; git add c; git commit -qm forged; id=$(git rev-parse HEAD:c)
         mv -f $(path $(echo fake | git hash-object -w --stdin)) $(path $id); echo $id",
    );
    assert!(fixture.finish().contains("only in the sandbox"));
    assert_eq!(
        fixture.user(&format!("! git cat-file -e {forged}; git log --all --format=%s")),
        "first"
    );
}

#[test]
fn nothing_that_a_repository_names_is_run_and_its_secrets_stay_outside() {
    let mut fixture = Fixture::new(&format!(
        r"{FIRST_COMMIT}; mkdir tools; printf '#!/bin/sh\ntouch %s/ran\n' $PWD > tools/run; chmod +x tools/run
          for hook in reference-transaction post-index-change; do ln -s ../../tools/run .git/hooks/$hook; done
          git config core.fsmonitor tools/monitor; git config filter.x.clean 'sh tools/run %f'; echo '* filter=x' > .gitattributes
          git config include.path ../shared.config; git config http.extraHeader SECRET
          git remote add origin https://me:SECRET@example.com/r.git"
    ));
    let config = fixture.inside("git config --list");
    assert!(
        config.contains("https://example.com/r.git") && !config.contains("SECRET"),
        "{config}"
    );
    assert_eq!(
        fixture.command("git switch -qc topic; git add -A; git commit -qm second"),
        ""
    );
    assert!(!fixture.directory.join("ran").exists());
}

#[test]
fn a_repository_that_is_not_the_projects_or_has_an_unknown_format_is_not_opened() {
    for claim in [
        "echo gitdir: ../project/.git > .git",
        "echo gitdir: ../project/.git/worktrees/linked > .git",
        "ln -s ../project/.git",
        "mkdir .git; cp ../project/.git/HEAD .git; echo ../../project/.git > .git/commondir",
    ] {
        let setup =
            format!("{FIRST_COMMIT}; git worktree add -q ../linked; mkdir ../stranger; cd ../stranger; {claim}");
        let mut fixture = Fixture::at("stranger", &setup);
        let mounts = &fixture.repository.as_ref().unwrap().mounts;
        assert!(!format!("{mounts:?}").contains("/project"), "{claim}");
        assert!(fixture.finish().contains("does not name it"), "{claim}");
    }
    let future = "git config core.repositoryFormatVersion 1; git config extensions.future yes";
    let mut fixture = Fixture::new(&format!("{FIRST_COMMIT}; {future}"));
    assert_eq!(fixture.private(), None);
    assert!(fixture.finish().contains("can only read"));
}

#[test]
fn an_object_over_the_limit_holds_back_only_what_needs_it() {
    let mut fixture = Fixture::new(FIRST_COMMIT);
    let id = fixture.inside("echo large | git hash-object -w --stdin");
    let path = fixture.private().unwrap().join("objects").join(&id[..2]).join(&id[2..]);
    fs::remove_file(&path).unwrap();
    let file = fs::File::create(path).unwrap();
    file.set_len(omp_acp_policy::limits::GIT_OBJECT_BYTES + 1).unwrap();
    fixture.inside(&format!(
        "git switch -qc small; echo 1 > a; git commit -qam second; echo {id} > $GIT_DIR/refs/tags/large"
    ));
    assert!(fixture.finish().contains("larger than"));
    assert_eq!(fixture.user("git tag; git log -1 --format=%s small"), "second");
}
