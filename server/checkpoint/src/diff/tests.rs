#![expect(clippy::disallowed_methods, reason = "a test serves no editor")]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::limits;
use proptest::prelude::*;

use super::{FileDiff, Scope, Sign, changes, hunks, patch, review};
use crate::{Began, Change, Content, Entry, Ledger, Mark, NetChanges, TurnId, Uncopied, Version};

#[derive(Clone, Debug, PartialEq)]
enum Item {
    File(Vec<u8>, u32),
    Link(PathBuf),
}

type Items = BTreeMap<PathBuf, Item>;

fn file(bytes: &[u8]) -> Item {
    Item::File(bytes.to_vec(), 0o644)
}

struct Fixture {
    root: tempfile::TempDir,
    project: PathBuf,
    ledger: Ledger,
    changes: NetChanges,
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let project = root.path().canonicalize().unwrap().join("project");
        fs::create_dir(&project).unwrap();
        let store = Store::at(&root.path().join("state"), Disk::here()).unwrap();
        Self {
            root,
            project,
            ledger: Ledger::of(&store, "thread"),
            changes: NetChanges::default(),
        }
    }

    fn version(&self, item: Option<&Item>) -> Version {
        match item {
            None => Version::Absent,
            Some(Item::Link(target)) => Version::Link { target: target.clone() },
            Some(Item::File(bytes, mode)) => Version::File {
                content: self.ledger.keep(&bytes[..], Disk::here()).unwrap(),
                mode: *mode,
            },
        }
    }

    fn text(&self, text: &str) -> Version {
        self.version(Some(&file(text.as_bytes())))
    }

    fn change(&mut self, name: impl AsRef<Path>, before: Version, after: Version) {
        let path = self.project.join(name);
        self.changes.add(Entry::Found(Change { path, before, after }));
    }

    fn patch(&self) -> (Vec<u8>, Vec<String>) {
        let mut bytes = Vec::new();
        let collect = |file: super::FilePatch| {
            for section in file.sections {
                bytes.extend(section.header.bytes());
                bytes.extend(section.body);
            }
            Ok(())
        };
        let notes = patch(&self.ledger, &self.changes, &self.project, collect, Disk::here()).unwrap();
        (bytes, notes)
    }

    fn git(&self, arguments: &[&str]) {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.root.path())
            .env("GIT_CONFIG_NOSYSTEM", "1");
        let output = git.current_dir(&self.project).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn plant(&self, tree: &Items) {
        for (name, item) in tree {
            let path = self.project.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match item {
                Item::Link(target) => symlink(target, &path).unwrap(),
                Item::File(bytes, mode) => {
                    fs::write(&path, bytes).unwrap();
                    fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
                }
            }
        }
    }

    /// Modes are reduced to the two that git knows, since the umask decides the other bits.
    fn tree(&self) -> Items {
        let mut tree = Items::new();
        for entry in walkdir::WalkDir::new(&self.project) {
            let path = entry.unwrap().into_path();
            let name = path.strip_prefix(&self.project).unwrap().to_owned();
            let found = path.symlink_metadata().unwrap();
            if found.is_symlink() {
                tree.insert(name, Item::Link(path.read_link().unwrap()));
            } else if found.is_file() && !name.starts_with(".git") {
                let is_executable = found.permissions().mode() & 0o100 != 0;
                let mode = if is_executable { 0o755 } else { 0o644 };
                tree.insert(name, Item::File(fs::read(&path).unwrap(), mode));
            }
        }
        tree
    }

    /// Files that neither a patch nor a review can show, and one that both can.
    fn with_gaps() -> Self {
        let mut fixture = Self::new();
        let text = fixture.text("text\n");
        let stated = |size| Version::File {
            content: Content {
                hash: "0".repeat(64),
                size,
            },
            mode: 0o644,
        };
        let private = fixture.version(Some(&Item::File(b"text\n".to_vec(), 0o600)));
        fixture.change("folder", Version::Absent, Version::Folder { mode: 0o755 });
        fixture.change("huge", text.clone(), stated(limits::PATCH_FILE_BYTES + 1));
        fixture.change("lost", stated(5), text.clone());
        fixture.change("mixed", text.clone(), fixture.text("ours\n"));
        fixture.change("mixed", fixture.text("theirs\n"), fixture.text("both\n"));
        fixture.change("private", text.clone(), private);
        fixture.change("un\nread", Version::Uncopied(Uncopied::Unreadable), text);
        fixture.changes.add(Entry::LeftOut("Left out.".into()));
        fixture.changes.add(Entry::Commit {
            id: "0123456789abcdef".into(),
            subject: "Mend it".into(),
        });
        fixture
    }
}

/// A tree before and after, with a path for each change from one kind of item to another, and each with odd names.
fn every_change() -> [Items; 2] {
    let lines = "line\n".repeat(2000);
    let items = [
        None,
        Some(file(b"")),
        Some(file(b"one\ntwo\n")),
        Some(file(b"one\ntwo")),
        Some(file(b"other\ntwo")),
        Some(file(b"one\r\ntwo\r\n")),
        Some(file(b"one\rtwo\r\n\n-- a/x\n\\ \xe9\x1b \n")),
        Some(file(b"\0\x01\x02")),
        Some(file(format!("{lines}\0").as_bytes())),
        Some(file(format!("first\n{lines}last\n").as_bytes())),
        Some(file(lines.as_bytes())),
        Some(Item::File(Vec::new(), 0o755)),
        Some(Item::File(b"one\ntwo\n".to_vec(), 0o755)),
        Some(Item::File(b"\0\x01\x02".to_vec(), 0o755)),
        Some(Item::Link("nowhere".into())),
        Some(Item::Link("../else where".into())),
    ];
    let mut names: Vec<&[u8]> = vec![b"plain", b" a b/c ", b"\"q\\\t\n\xe6\x97\xa5 x"];
    // The file systems of macOS refuse such a name.
    if cfg!(target_os = "linux") {
        names.push(b"-\xff");
    }
    let mut before = Items::new();
    let mut after = Items::new();
    for name in names {
        for (row, old) in items.iter().enumerate() {
            for (column, new) in items.iter().enumerate() {
                let path = Path::new(&format!("{row}-{column}")).join(OsStr::from_bytes(name));
                before.extend(old.clone().map(|item| (path.clone(), item)));
                after.extend(new.clone().map(|item| (path, item)));
            }
        }
    }
    for (name, item) in [("file", file(b"x\n")), ("link", Item::Link("nowhere".into()))] {
        before.insert(format!("was-{name}").into(), item.clone());
        after.insert(format!("was-{name}/inner").into(), file(b"y\n"));
        before.insert(format!("now-{name}/inner").into(), file(b"y\n"));
        after.insert(format!("now-{name}").into(), item);
    }
    [before, after]
}

#[test]
fn git_applies_a_patch_of_every_kind_of_change_both_ways() {
    let [before, after] = every_change();
    let mut fixture = Fixture::new();
    let mut both = before.clone();
    both.extend(after.clone());
    for path in both.keys() {
        fixture.change(
            path,
            fixture.version(before.get(path)),
            fixture.version(after.get(path)),
        );
    }
    fixture.changes.drop_unchanged();
    let (bytes, notes) = fixture.patch();
    assert_eq!(notes, [""; 0]);
    fs::write(fixture.root.path().join("patch"), bytes).unwrap();

    fixture.plant(&before);
    fixture.git(&["init", "-q"]);
    let steps = [
        (&["apply", "../patch"][..], &after),
        (&["apply", "-R", "../patch"][..], &before),
    ];
    for (arguments, expected) in steps {
        fixture.git(arguments);
        let found = fixture.tree();
        for path in both.keys() {
            assert_eq!(found.get(path), expected.get(path), "{arguments:?} {}", path.display());
        }
        assert_eq!(found.len(), expected.len());
    }
}

#[test]
fn what_a_patch_lacks_is_named() {
    let mut fixture = Fixture::with_gaps();
    fixture.change(".git/config", Version::Absent, fixture.text("x"));
    fixture.change("/~outside", Version::Absent, fixture.text("x"));
    let (bytes, notes) = fixture.patch();
    let text = String::from_utf8(bytes).unwrap();
    assert_eq!(text.matches("diff --git").count(), 1);
    assert!(text.ends_with("--- a/mixed\n+++ b/mixed\n@@ -1 +1 @@\n-text\n+both\n"));
    let expected = [
        "`.git/config` is not in the patch: git applies no patch to `.git`.",
        "`huge` is not in the patch: it is too large for a diff.",
        "`lost` is not in the patch: there is no copy of it.",
        "The diff of `mixed` includes changes that this thread did not make.",
        "`private` is not in the patch: a patch cannot hold this change of permissions.",
        "`un\\nread` is not in the patch: it could not be read.",
        "`/~outside` is not in the patch: it is outside the thread's directory.",
        "Left out.",
        "Committed 0123456789: `Mend it`",
    ];
    assert_eq!(notes, expected);
}

#[test]
fn a_review_has_a_diff_or_a_note_for_each_file() {
    let mut fixture = Fixture::with_gaps();
    fixture.change("binary", Version::Absent, fixture.text("\0"));
    fixture.change("deleted", fixture.text("x"), Version::Absent);
    fixture.change("link", fixture.text("x"), Version::Link { target: "/to".into() });
    fixture.change("new", Version::Absent, fixture.text(""));
    fixture.change(OsStr::from_bytes(b"\xff"), Version::Absent, fixture.text("x"));
    let shown = review(&fixture.ledger, &fixture.changes, &fixture.project, Disk::here());
    let diff = |name: &str, old: Option<&str>, new: &str| FileDiff {
        path: fixture.project.join(name),
        old: old.map(Into::into),
        new: new.into(),
    };
    assert_eq!(
        shown.diffs,
        [diff("mixed", Some("text\n"), "both\n"), diff("new", None, "")]
    );
    let expected = [
        "No diff of `binary`: it is not text.",
        "Deleted `deleted`.",
        "No diff of `huge`: it is too large for a diff.",
        "`link` is now a link to `/to`.",
        "No diff of `lost`: there is no copy of it.",
        "The diff of `mixed` includes changes that this thread did not make.",
        "The mode of `private` went from 644 to 600.",
        "No diff of `un\\nread`: it could not be read.",
        "No diff of `\u{fffd}`: its name is not UTF-8.",
        "Left out.",
        "Committed 0123456789: `Mend it`",
    ];
    assert_eq!(shown.notes, expected);
}

#[test]
fn a_review_keeps_to_its_limits() {
    let mut fixture = Fixture::new();
    let large = fixture.text(&"x".repeat(usize::try_from(limits::REVIEW_FILE_BYTES).unwrap()));
    for number in 0..limits::REVIEW_FILES + 7 {
        fixture.change(format!("{number:04}"), Version::Absent, large.clone());
    }
    for number in 0..limits::REVIEW_NOTES + 3 {
        fixture.changes.add(Entry::LeftOut(number.to_string()));
    }
    let shown = review(&fixture.ledger, &fixture.changes, &fixture.project, Disk::here());
    assert_eq!(
        shown.diffs.len() as u64,
        limits::REVIEW_BYTES / limits::REVIEW_FILE_BYTES
    );
    assert_eq!(
        shown.diffs.len() + shown.notes.len(),
        limits::REVIEW_FILES + limits::REVIEW_NOTES + 2
    );
    let notes = shown.notes.join("\n");
    for part in ["has reached its limit", "not shown: 7.", "prints: 3."] {
        assert!(notes.contains(part), "{part}");
    }
}

#[test]
fn only_standing_turns_count() {
    let fixture = Fixture::new();
    let ledger = &fixture.ledger;
    let disk = Disk::here();
    let paths = |scope| -> Vec<_> { changes(ledger, scope, disk).unwrap().paths.into_keys().collect() };
    assert!(paths(Scope::LastTurn).is_empty());

    let files = ["first", "second", "undone"].map(|name| fixture.project.join(name));
    for path in &files {
        let turn = TurnId::now();
        let began = Began {
            turn,
            thread: "thread".into(),
            cwd: fixture.project.clone(),
            prompt: String::new(),
            at: jiff::Timestamp::now(),
        };
        ledger.mark(&Mark::Began(began), disk).unwrap();
        let change = Change {
            path: path.clone(),
            before: Version::Absent,
            after: fixture.text("x"),
        };
        ledger.record(turn, &[Entry::Written(change)], disk).unwrap();
        if path.ends_with("undone") {
            ledger.mark(&Mark::Undone(turn, 1), disk).unwrap();
        }
    }
    assert_eq!(paths(Scope::LastTurn), files[1..2]);
    assert_eq!(paths(Scope::Thread), files[..2]);
}

fn some_lines() -> impl Strategy<Value = String> {
    let line = prop::sample::select(&["a\n", "a\n", "a\n", "b\n", "c\r\n", "\n", "d\re\n"][..]);
    let last = prop::sample::select(&["", "a"][..]);
    (prop::collection::vec(line, 0..60), last).prop_map(|(lines, last)| lines.concat() + last)
}

proptest! {
    #[test]
    fn hunks_are_where_their_headers_say_and_make_the_new_text_of_the_old(old in some_lines(), new in some_lines()) {
        let old_lines: Vec<&[u8]> = old.as_bytes().split_inclusive(|byte| *byte == b'\n').collect();
        let mut made = Vec::new();
        let mut next = 0;
        for hunk in hunks(old.as_bytes(), new.as_bytes()) {
            let header = hunk.header(0);
            let [old_start, new_start] = [1, 2].map(|word| {
                let span = &header.split(' ').nth(word).unwrap()[1..];
                let (start, length) = span.split_once(',').unwrap_or((span, "1"));
                start.parse::<usize>().unwrap() - usize::from(length != "0")
            });
            made.extend(&old_lines[next..old_start]);
            prop_assert_eq!(made.len(), new_start);
            next = old_start;
            for (sign, line) in hunk.lines {
                if sign != Sign::Added {
                    prop_assert_eq!(line, old_lines[next]);
                    next += 1;
                }
                if sign != Sign::Removed {
                    made.push(line);
                }
            }
        }
        made.extend(&old_lines[next..]);
        prop_assert_eq!(made.concat(), new.as_bytes());
    }
}
