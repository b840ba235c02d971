#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::process::Command;

use omp_acp_base::disk::FileTime;
use proptest::prelude::*;
use proptest::sample::select;
use tempfile::TempDir;

use super::*;
use crate::{Version, diff, restore};

struct WatchedProject {
    _folder: TempDir,
    home: PathBuf,
    root: PathBuf,
    watcher: Watcher,
}

impl WatchedProject {
    fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let root = home.join("work/project");
        let store = Store::at(&root.join("store"), Disk::here()).unwrap();
        let project = Self {
            _folder: folder,
            home,
            root,
            watcher: Watcher::new(store),
        };
        project.run(script);
        project
    }

    fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.root).env_clear();
        shell
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", &self.home);
        for name in ["AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"] {
            shell.env(format!("GIT_{name}"), "test");
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn owner(&self, thread: &str) -> Owner {
        Owner::new(Ledger::of(&self.watcher.store, thread), TurnId::now())
    }

    fn begin_command(&self, owner: &Owner) -> WatchedCall {
        let reach = Reach::Folders {
            roots: vec![self.root.clone()],
            home: self.home.clone(),
        };
        self.watcher.begin(owner.clone(), reach, Disk::here())
    }

    fn begin_write(&self, owner: &Owner, name: &str, buffer: Option<&str>) -> WatchedCall {
        let reach = Reach::Files(vec![self.named(name, buffer)]);
        self.watcher.begin(owner.clone(), reach, Disk::here())
    }

    fn named(&self, name: &str, buffer: Option<&str>) -> Named {
        Named {
            path: self.root.join(name),
            text: buffer.map(str::to_owned),
        }
    }

    fn end(&self, call: WatchedCall) {
        self.watcher.end(call, Disk::here());
    }

    /// What a turn with this one command has changed.
    fn command(&self, script: &str) -> Vec<String> {
        let owner = self.owner("thread");
        let call = self.begin_command(&owner);
        self.run(script);
        self.end(call);
        self.changes(&owner)
    }

    fn changes(&self, owner: &Owner) -> Vec<String> {
        let changes = owner.ledger.changes(&[owner.turn], Disk::here()).unwrap();
        let held = diff::held(&changes, &self.root);
        let mut lines = Vec::new();
        for (path, net) in changes.paths {
            let before = describe(&net.before, &owner.ledger);
            let after = describe(&net.after, &owner.ledger);
            let mixed = if net.is_mixed() { " mixed" } else { "" };
            lines.push(format!("{}: {before} > {after}{mixed}", path.display()));
        }
        lines.extend(changes.commits.iter().map(|(_, subject)| format!("commit {subject}")));
        lines.extend(changes.left_out);
        lines.extend(held);
        let root = format!("{}/", self.root.display());
        lines.iter().map(|line| line.replace(&root, "")).collect()
    }
}

fn describe(version: &Version, ledger: &Ledger) -> String {
    match version {
        Version::Absent => "absent".to_owned(),
        Version::File { content, mode } => {
            let text = std::io::read_to_string(ledger.open(content, Disk::here()).unwrap()).unwrap();
            let executable = if mode & 0o100 == 0 { "" } else { "*" };
            format!("{}{executable}", text.trim_end_matches('\n'))
        }
        Version::Link { target } => format!("@{}", target.display()),
        Version::Folder { .. } => "folder".to_owned(),
        Version::Uncopied(why) => format!("{why:?}"),
    }
}

#[test]
fn a_command_has_every_change_made_while_it_ran_and_none_of_the_users() {
    let project =
        WatchedProject::new("mkdir d; for f in a b same d/c; do echo 1 > $f; done; ln -s a link; mkfifo pipe");
    let script = "echo 2 > a; chmod +x b; echo 1 > same; rm -r d link; echo 3 > d; mkdir -p n/m; ln -s x n/m/l";
    let expected = [
        "a: 1 > 2",
        "b: 1 > 1*",
        "d: folder > 3",
        "d/c: 1 > absent",
        "link: @a > absent",
        "n: absent > folder",
        "n/m: absent > folder",
        "n/m/l: absent > @x",
    ];
    assert_eq!(project.command(script), expected);
    project.run("echo 4 > a; echo 4 > mine");
    let expected = [
        "a: 4 > 5",
        "large: absent > TooLarge",
        "Files of more than 64 MiB have no copy.",
    ];
    assert_eq!(
        project.command("echo 5 > a; dd if=/dev/null of=large bs=1048576 seek=65"),
        expected
    );
    assert_eq!(project.command("true"), [""; 0]);
}

#[test]
fn ignored_files_are_left_out_and_a_change_of_the_rules_creates_and_deletes_nothing() {
    let project = WatchedProject::new(
        "git init -q ..; echo '*.log' > ../.gitignore; echo excluded > ../.git/info/exclude
        git config --global core.excludesFile '~/everywhere'; echo global > ~/everywhere
        echo out > .gitignore; mkdir out node_modules cache; touch cache/CACHEDIR.TAG
        echo 1 | tee out/tracked out/other plain; git add -f out/tracked",
    );
    let script = "echo 2 | tee a.log excluded global out/tracked out/other node_modules/a cache/a store/a";
    let expected = [
        "out/tracked: 1 > 2",
        "`out/other` has changed. It is ignored, so it has no copy.",
    ];
    assert_eq!(project.command(script), expected);
    assert_eq!(
        project.command("echo 22 > a.log"),
        ["`a.log` has changed. It is ignored, so it has no copy."]
    );
    let expected = [
        ".gitignore: out > plain",
        "`plain` is left out, since it is now ignored.",
    ];
    assert_eq!(project.command("echo plain > .gitignore"), expected);
    let expected = [
        "out/other: 2 > 3",
        "`a.log` is gone. It was left out, so it has no copy.",
    ];
    assert_eq!(project.command("echo 3 > out/other; rm a.log"), expected);
}

#[test]
fn a_repository_at_the_home_counts_as_none() {
    let project = WatchedProject::new(r"git init -q ~; printf '*\n!*/\n' > ~/.gitignore; echo 1 > a");
    assert_eq!(project.command("echo 2 > a"), ["a: 1 > 2"]);
}

#[test]
fn braces_in_a_pattern_are_plain_letters_and_a_linked_gitignore_has_no_patterns() {
    let project = WatchedProject::new(
        "git init -q; echo '*.{js,map}' > .gitignore; mkdir d; echo b > ~/b; ln -s ~/b d/.gitignore",
    );
    let changes = project.command("echo 1 | tee a.js 'a.{js,map}' d/b");
    assert_eq!(changes, ["a.js: absent > 1", "d/b: absent > 1"]);
}

/// What the generated patterns are made of.
const PATTERN_PARTS: &[&str] = &[
    "a",
    "b",
    "d",
    "e",
    "A",
    ".js",
    "é",
    "*",
    "*",
    "**",
    "?",
    "/",
    "/",
    "**/",
    "/**",
    "!",
    "#",
    "$",
    " ",
    "\\",
    "\r",
    "[",
    "]",
    "[a-c]",
    "[!a]",
    "[^b]",
    "[[:upper:]]",
    "{a,b}",
    "{",
    "}",
];
/// Each of these is in each of [`FOLDERS`].
const FILES: &[&str] = &[
    "a", "b", "ab", "B", "a.js", "é", "{a,b}", "[", "a ", "!a", "#a", "$a", "*", "\\",
];
const FOLDERS: &[&str] = &["", "d/", "d/e/", "d/d/", "de/", "e/"];

/// Against its manual, an older git lets the stars of `a**/b` match a slash.
fn has_double_star_in_name(pattern: &str) -> bool {
    let Some((start, _)) = pattern.split_once("**") else {
        return false;
    };
    !matches!(start, "" | "!") && !start.ends_with('/')
}

fn ignore_file() -> impl Strategy<Value = String> {
    let parts = prop::collection::vec(select(PATTERN_PARTS), 1..4);
    let line =
        (select(&["", "", "", "!", "/"][..]), parts).prop_map(|(start, parts)| format!("{start}{}\n", parts.concat()));
    let line = line.prop_filter("releases of git disagree", |line| !has_double_star_in_name(line));
    prop::collection::vec(line, 0..6).prop_map(|lines| lines.concat())
}

#[test]
fn what_is_ignored_is_what_git_ignores() {
    let project = WatchedProject::new("git init -q; mkdir -p d/e d/d de e");
    let mut paths = Vec::new();
    for folder in FOLDERS {
        for file in FILES {
            std::fs::write(project.root.join(folder).join(file), "").unwrap();
            paths.push(format!("{folder}{file}"));
        }
    }
    let sources = [".git/info/exclude", ".gitignore", "d/.gitignore"];
    let texts = [ignore_file(), ignore_file(), ignore_file()];
    proptest!(|(texts in texts, ignores_case: bool)| {
        for (source, text) in sources.iter().zip(texts) {
            std::fs::write(project.root.join(source), text).unwrap();
        }
        let listed = project.run(&format!("git config core.ignoreCase {ignores_case}; git ls-files -zo --exclude-standard"));
        let unignored: BTreeSet<&str> = listed.split('\0').collect();
        drop(project.begin_command(&project.owner("thread")));
        let tree = Arc::clone(&project.watcher.trees.locked()[&project.root]);
        for path in &paths {
            let is_watched = tree.locked().watches(&project.root.join(path));
            prop_assert_eq!(is_watched, unignored.contains(path.as_str()), "{}", path);
        }
    });
}

#[test]
fn a_write_is_its_owners_alone_and_a_dropped_call_gets_nothing() {
    let project = WatchedProject::new("echo 1 > a; ln -s a link");
    let runner = project.owner("runner");
    let writer = project.owner("writer");
    let cancelled = project.owner("cancelled");
    drop(project.begin_command(&cancelled));
    let first = project.begin_command(&runner);
    let second = project.begin_command(&runner);
    project.run("echo 2 > a");
    let write = project.begin_write(&writer, "link", None);
    project.run("echo 3 > link");
    project.end(first);
    project.end(write);
    let write = project.begin_write(&writer, "new/b", None);
    project.run("mkdir new; echo 4 | tee new/b new/c");
    project.end(write);
    project.end(second);
    assert_eq!(project.changes(&runner), ["a: 1 > 2", "new/c: absent > 4"]);
    let expected = ["a: 2 > 3", "new: absent > folder", "new/b: absent > 4"];
    assert_eq!(project.changes(&writer), expected);
    assert_eq!(project.changes(&cancelled), [""; 0]);
}

#[test]
fn an_unsaved_buffer_counts_instead_of_the_disk_unless_the_call_wrote_nothing() {
    let project = WatchedProject::new("echo 1 > a");
    let owner = project.owner("thread");
    project.end(project.begin_write(&owner, "a", Some("typed")));
    assert_eq!(project.changes(&owner), [""; 0]);
    let call = project.begin_write(&owner, "a", Some("typed"));
    std::fs::write(project.named("a", None).path, "edited").unwrap();
    project.end(call);
    assert_eq!(project.changes(&owner), ["a: typed > edited"]);
}

#[test]
fn a_large_repository_lends_only_the_very_bytes_and_a_prune_loses_none_that_could_be_saved() {
    let project = WatchedProject::new(
        "git init -q; echo store > .git/info/exclude; git config gc.auto 0
        git config filter.swap.clean 'tr a b'; printf 'crlf text\\nswapped filter=swap\\n' > .gitattributes
        printf 'x\\r\\n' > crlf; echo a > swapped; echo staged > staged
        mkdir many; for n in $(seq 2100); do echo 1 > many/$n; done
        git add -A; git commit -qm first -- many crlf swapped",
    );
    let expected = ["crlf: x\r > 2", "many/7: 1 > 2", "swapped: a > 2", "commit second"];
    let script = "echo 2 | tee many/7 crlf swapped; touch many/8; git commit -qm second many/7";
    assert_eq!(project.command(script), expected);
    project.run("git rm -q --cached staged; git gc -q --prune=now");
    assert_eq!(
        project.command("rm staged many/9"),
        ["many/9: 1 > absent", "staged: staged > absent"]
    );
    let said = project.command("git reset -q --soft HEAD~");
    assert!(
        matches!(&said[..], [only] if only.starts_with("Git went from the branch")),
        "{said:?}"
    );
    let outer_rules = Arc::new(git_rules::OuterRules::read(&project.root, &project.home, Disk::here()));
    let path = project.root.join("many/1");
    let stamp = rustix::fs::lstat(&path).unwrap().into();
    let blob = git_rules::GitRules::new(&outer_rules).borrow(&path, &stamp).unwrap();
    assert_eq!(blob.read().unwrap(), b"1\n");
}

#[test]
fn the_home_is_not_copied() {
    let mut project = WatchedProject::new("true");
    project.home = project.root.join("home");
    let changes = project.command("echo 1 > a");
    assert_eq!(changes.len(), 1);
    assert!(changes[0].ends_with("only a project's folder is copied."));
}

#[test]
fn a_folder_that_cannot_be_read_is_never_taken_for_empty() {
    let project = WatchedProject::new("mkdir d; echo 1 > d/a");
    let mut changes = project.command("chmod 0 d");
    changes.extend(project.command("chmod 755 d"));
    assert!(changes.iter().all(|line| !line.contains("absent")), "{changes:?}");
    assert_eq!(project.command("echo 2 > d/a"), ["d/a: 1 > 2"]);
}

/// Waits until all that has been made so far counts as older than a call.
fn let_files_age() {
    let made = FileTime::now();
    while !made.is_surely_before(FileTime::now()) {
        std::thread::yield_now();
    }
}

#[test]
fn a_file_from_an_unwatched_place_is_not_taken_for_a_new_one() {
    let project =
        WatchedProject::new("echo .env > .gitignore; echo key > .env; echo data > ../data; echo 1 > a; echo 2 > b");
    let owner = project.owner("thread");
    for script in [
        "mv .env env.bak; mv ../data .; mv a moved; echo more >> moved; mv b ../b; echo 3 > made",
        "mv made later; mv ../b back; echo more >> back; echo 4 > part; mv part whole",
    ] {
        let_files_age();
        let call = project.begin_command(&owner);
        project.run(script);
        project.end(call);
    }
    let expected = [
        "a: 1 > absent",
        "b: 2 > absent",
        "back: absent > 2\nmore",
        "data: MovedIn > data",
        "env.bak: MovedIn > key",
        "later: absent > 3",
        "moved: absent > 1\nmore",
        "whole: absent > 4",
        "`.env` is gone. It was left out, so it has no copy.",
    ];
    assert_eq!(project.changes(&owner), expected);
    let before = if FileTime::of_birth(&project.root, Disk::here()).is_some() && cfg!(target_os = "linux") {
        "absent"
    } else {
        "MovedIn"
    };
    assert_eq!(project.command("cp -p data copy"), [format!("copy: {before} > data")]);
}

#[test]
fn a_git_directory_is_left_out_whatever_its_name() {
    let project = WatchedProject::new("git init -q --bare .bare; git init -q; mkdir later");
    assert_eq!(project.command("echo 1 > .bare/refs/heads/a"), [""; 0]);
    let expected = [
        "`.git.bak` is left out, since it is a git directory.",
        "`.git` is gone. It was left out, so it has no copy.",
        "`later` is left out, since it is a git directory.",
    ];
    assert_eq!(project.command("mv .git .git.bak; git init -q --bare later"), expected);
}

#[test]
fn what_could_not_be_recorded_is_recorded_before_the_next() {
    let project = WatchedProject::new("echo 1 > a");
    let owner = project.owner("thread");
    let obstacle = owner.ledger.turn_file(owner.turn);
    std::fs::create_dir_all(&obstacle).unwrap();
    let call = project.begin_command(&owner);
    project.run("echo 2 > a");
    project.end(call);
    std::fs::remove_dir(&obstacle).unwrap();
    let call = project.begin_command(&owner);
    project.run("echo 3 > a");
    project.end(call);
    assert_eq!(project.changes(&owner), ["a: 1 > 3"]);
}

const TWO_BRANCHES: &str =
    "git init -q -b main; echo store > .git/info/exclude; mkdir old; echo main | tee a b same old/c
    git add -A; git commit -qm first; git switch -qc topic; echo topic | tee a b; git mv old new; git commit -qam second
    git switch -q main";

/// Without the ids of commits.
fn with_git(scripts: &[&str]) -> Vec<String> {
    let project = WatchedProject::new(TWO_BRANCHES);
    let owner = project.owner("thread");
    for script in scripts {
        let call = project.begin_command(&owner);
        project.run(script);
        project.end(call);
    }
    let ids = project.run("git log --all --reflog --format=%h --abbrev=10");
    let without_ids = |line: String| ids.lines().fold(line, |line, id| line.replace(id, "ID"));
    project.changes(&owner).into_iter().map(without_ids).collect()
}

#[test]
fn what_git_brings_is_not_the_turns_and_an_edit_after_it_is() {
    let switched = "Git went from the branch `main` at ID to the branch `topic` at ID, and stays there.";
    let moved = "Git went from the branch `main` at ID to the branch `main` at ID, and stays there.";
    let all = "What git has brought stays: `a`, `b`, `new/c`, `old/c`.";
    assert_eq!(with_git(&["git switch -q topic"]), [switched, all]);
    assert_eq!(
        with_git(&[
            "rm -r .git/logs; git config core.logAllRefUpdates false",
            "git switch -q topic"
        ]),
        [switched, all]
    );
    for script in ["git merge -q topic", "git reset -q --hard topic", "git rebase -q topic"] {
        assert_eq!(with_git(&[script]), [moved, all], "{script}");
    }
    let edit = "echo edited | tee a same; git commit -qam third";
    let expected = [
        "a: topic > edited",
        "same: main > edited",
        "commit third",
        switched,
        all,
    ];
    assert_eq!(with_git(&["git switch -q topic", edit]), expected);
    assert_eq!(with_git(&[&format!("git switch -q topic; {edit}")]), expected);
    assert_eq!(
        with_git(&["echo edited > a; git commit -qam third", "git switch -q topic"]),
        ["commit third", switched, all]
    );
    assert_eq!(
        with_git(&[
            "echo edited > a; git commit -qam third",
            "git switch -q topic",
            "git switch -q main"
        ]),
        ["a: main > edited", "commit third"]
    );
    assert_eq!(
        with_git(&["echo mine > a", "git stash -q"]),
        ["Git's stash has changed, and stays so."]
    );
    assert_eq!(
        with_git(&["echo mine > a", "git stash -q", "git stash pop -q"]),
        ["a: main > mine"]
    );

    let after_saving = |script| {
        let project = WatchedProject::new(&format!("{TWO_BRANCHES}; echo mine > a"));
        project.command(script).join("\n")
    };
    assert!(after_saving("git reset -q --hard topic").starts_with("a: mine > topic\n"));
    assert!(after_saving("git reset -q --soft topic; echo edited > b").starts_with("b: main > edited"));
    assert!(after_saving("git switch -qf topic").starts_with("`a` had uncommitted changes"));
    let conflict = with_git(&["echo edited > a; git commit -qam third; git merge -q topic || true"]);
    assert!(conflict.last().unwrap().contains("`--abort`"), "{conflict:?}");
}

#[test]
fn a_command_within_anothers_time_has_its_changes_and_of_two_that_overlap_neither_has() {
    let shared = |names| {
        format!("Changed while another turn's command ran too, and so shown and taken back only by name: {names}.")
    };
    let project = WatchedProject::new(TWO_BRANCHES);
    let (long, short) = (project.owner("long"), project.owner("short"));
    let outer = project.begin_command(&long);
    project.run("echo long > a");
    let inner = project.begin_command(&short);
    project.run("echo short > b; git commit -qm short b");
    project.end(inner);
    let overlapping = project.begin_command(&short);
    project.run("echo whose > same; git commit -qm whose same");
    project.end(outer);
    project.end(overlapping);
    assert_eq!(
        project.changes(&long),
        ["a: main > long".to_owned(), shared("`b`, `same`")]
    );
    assert_eq!(
        project.changes(&short),
        ["b: main > short", "commit short", &shared("`same`")]
    );
}

#[test]
fn what_an_undo_changes_is_no_running_commands() {
    let project = WatchedProject::new("echo 1 > a");
    let owner = project.owner("thread");
    let call = project.begin_command(&owner);
    let exempt = project
        .watcher
        .exempt(BTreeSet::from([project.root.join("a")]), Disk::here());
    project.run("echo 2 > a");
    project.watcher.end_exemption(exempt, Disk::here());
    project.end(call);
    assert_eq!(project.changes(&owner), [""; 0]);
}

#[test]
fn the_calls_of_a_killed_process_are_ended_by_the_next() {
    let mut project = WatchedProject::new(
        "git init -q; printf 'store\\n*.log\\n' > .git/info/exclude; mkdir many gone; echo 1 | tee gone/x a.log
        for n in $(seq 2100); do echo 1 > many/$n; done; git add -A; git commit -qm first; echo 1 | tee untracked named",
    );
    project.command("echo 2 | tee untracked earlier; rm many/2");
    project.run("echo mine > between");
    let owner = project.owner("thread");
    owner.ledger.keep(&b""[..], Disk::here()).unwrap();
    let calls = [
        project.begin_command(&owner),
        project.begin_write(&owner, "named", None),
    ];
    recover(&project.watcher.store, Disk::here());
    project.run("echo 3 | tee many/1 untracked new a.log named; rm -r gone; git commit -qm second many/1");
    assert_eq!(project.changes(&owner), [""; 0], "its process was alive");

    let store = project.watcher.store.clone();
    let watcher = std::mem::replace(&mut project.watcher, Watcher::new(store.clone()));
    crate::fixture::as_if_killed((watcher, calls), &store);
    let expected = [
        "gone: folder > absent",
        "gone/x: 1 > absent",
        "many/1: 1 > 3",
        "named: 1 > 3",
        "new: absent > 3",
        "untracked: 2 > 3",
        "commit second",
    ];
    assert_eq!(project.changes(&owner), expected);
    let changes = owner.ledger.changes(&[owner.turn], Disk::here()).unwrap();
    assert!(changes.paths.values().all(|net| net.is_by_command));
}

#[test]
fn a_copy_that_a_crash_has_damaged_is_not_believed() {
    let mut project = WatchedProject::new("echo 1 > a");
    let owner = project.owner("thread");
    owner.ledger.keep(&b""[..], Disk::here()).unwrap();
    let call = project.begin_command(&owner);
    project.run("echo 2 > a; echo 9 | tee store/watching/1/*.bytes");
    let store = project.watcher.store.clone();
    let watcher = std::mem::replace(&mut project.watcher, Watcher::new(store.clone()));
    crate::fixture::as_if_killed((watcher, call), &store);
    assert_eq!(project.changes(&owner), ["a: Lost > 2"]);
}

#[test]
fn an_edit_that_git_has_carried_to_another_commit_is_undone_there() {
    let project = WatchedProject::new(
        "git init -qb main; echo store > .git/info/exclude; seq 5 > a; git add -A; git commit -qm first
        git switch -qc up; printf 'UP\\n2\\n3\\n4\\n5\\n' > a; git commit -qam up; git switch -q main",
    );
    let owner = project.owner("thread");
    for script in ["echo turn >> a", "git rebase -q --autostash up"] {
        let call = project.begin_command(&owner);
        project.run(script);
        project.end(call);
    }
    let disk = Disk::here();
    let changes = owner.ledger.changes(&[owner.turn], disk).unwrap();
    let unsaved = restore::Unsaved::default();
    restore::apply(&owner.ledger, &changes, restore::Way::Back, &unsaved, |_| Ok(()), disk).unwrap();
    assert_eq!(project.run("git status --short; head -1 a"), "UP\n");
}
