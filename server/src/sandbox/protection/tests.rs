//! On real folders. No mount is made, so a test changes a mounted file only as the user could.

#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::Command;

use tempfile::TempDir;

use super::*;

struct Project {
    root: PathBuf,
    ours: TempDir,
    _folder: TempDir,
}

impl Project {
    fn with(files: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let project = Self {
            root: folder.path().canonicalize().unwrap(),
            ours: TempDir::new().unwrap(),
            _folder: folder,
        };
        for file in files {
            project.write(file, "user");
        }
        project
    }

    fn survey(&self) -> Protection {
        let scope = Scope {
            directories: vec![self.root.clone()],
            also: vec![self.root.join("tools/hooks")],
            covered: vec![self.root.join(".git")],
            folder: self.ours.path().join("copies"),
            aside: self.ours.path().join("aside"),
        };
        Protection::survey(scope, Disk::here()).unwrap()
    }

    fn protect(&self) -> Protection {
        let mut protection = self.survey();
        protection.mounts();
        protection
    }

    fn write(&self, file: impl AsRef<Path>, text: &str) {
        Disk::here().write(&self.root.join(file), text.as_bytes()).unwrap();
    }

    fn replace(&self, file: &str, text: &str) {
        self.write("saving", text);
        self.rename("saving", file);
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.root.join(from), self.root.join(to)).unwrap();
    }

    fn text(&self, file: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.root.join(file)).ok()
    }

    fn aside(&self, file: impl AsRef<Path>) -> PathBuf {
        self.ours.path().join("aside").join(file)
    }
}

fn look(protection: &mut Protection) -> String {
    protection.set_aside(Disk::here()).concat()
}

#[test]
fn what_exists_is_mounted_with_all_that_it_leads_to() {
    let project = Project::with(&[
        ".envrc",
        ".git/config",
        ".gitignore",
        ".husky/keep",
        "bare/HEAD",
        "bare/config",
        "bare/refs/keep",
        "env.sh",
        "lint.sh",
        "node_modules/a/.eslintrc",
        "tools/hooks/pre-push",
        "vendor/a/.git",
        "vendor/a/.travis.yml",
    ]);
    symlink("env.sh", project.root.join(".env")).unwrap();
    symlink("../lint.sh", project.root.join(".husky/pre-commit")).unwrap();
    fs::hard_link(project.root.join(".envrc"), project.root.join("node_modules/a/twin")).unwrap();
    let _services = ["db", ".husky/db"].map(|name| UnixListener::bind(project.root.join(name)).unwrap());
    let mut protection = project.survey();
    let shown = |path: &Path| path.strip_prefix(&project.root).unwrap().display().to_string();
    let mounts = protection.mounts().into_iter().map(|mount| match mount {
        Mount::ReadOnly { at, .. } => shown(&at),
        Mount::Hidden(at) => format!("hidden:{}", shown(&at)),
        Mount::Writable { at, .. } => format!("writable:{}", shown(&at)),
    });
    assert_eq!(
        mounts.collect::<Vec<_>>().join(" "),
        ".envrc .husky bare/HEAD bare/config env.sh lint.sh node_modules/a/twin tools/hooks vendor/a/.git \
         hidden:.husky/db hidden:db"
    );
    assert_eq!(look(&mut protection), "");
    assert!(!protection.wants_new_mounts());
}

#[test]
fn new_protected_names_are_set_aside_and_the_files_of_ordinary_tools_stay() {
    let project = Project::with(&["src/main.rs"]);
    let mut protection = project.protect();
    let deep = format!("{}.envrc", "d/".repeat(150));
    let planted = [
        ".envrc",
        "src/.VSCode/tasks.json",
        "src/Lefthook.YML",
        "new/.git/config",
        "locked/.envrc",
        "target/.git/config",
        "dist/HEAD",
        "vendor/x/HEAD",
        "tools/hooks/pre-commit",
        ".coveragerc",
        &deep,
    ];
    let mut planted = planted.map(Path::new).to_vec();
    planted.push(OsStr::from_bytes(b"\xff\n/.envrc").as_ref());
    let ordinary = [
        ".git/index",
        "new/.gitignore",
        "node_modules/.bin/vite",
        "node_modules/a/.github/ci.yml",
        ".venv/bin/activate",
        "target/debug/.cargo-lock",
        ".coverage.host.1",
        "src/.main.rs.swp",
        "src/Head/index.js",
        "dist/head/index.js",
        "vendor/y/head/index.js",
    ];
    for file in planted.iter().copied().chain(ordinary.map(Path::new)) {
        project.write(file, "sandbox");
    }
    fs::set_permissions(project.root.join("locked"), Permissions::from_mode(0o0)).unwrap();
    let message = look(&mut protection);
    assert!(
        message.contains("`.envrc`") && message.contains("no repository"),
        "{message}"
    );
    assert!(!message.contains("Warning"), "{message}");
    for file in planted {
        assert_eq!(project.text(file), None, "{}", file.display());
        assert_eq!(fs::read(project.aside("1").join(file)).unwrap(), b"sandbox");
    }
    for file in ordinary {
        assert!(project.text(file).is_some(), "{file}");
    }
    project.write(".envrc", "again");
    let pipes = [project.root.join(".env"), project.root.join("queue")];
    assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
    look(&mut protection);
    assert_eq!(pipes.map(|pipe| pipe.exists()), [false, true]);
    assert_eq!(fs::read(project.aside("1/.envrc")).unwrap(), b"sandbox");
    assert_eq!(fs::read(project.aside("2/.envrc")).unwrap(), b"again");
}

#[test]
fn only_what_the_kernel_proves_is_taken_for_the_users() {
    let project = Project::with(&[".edited", ".saved", ".raced", ".deleted", ".remade", ".vscode/a"]);
    let mut protection = project.protect();
    project.write(".edited", "newer");
    project.write(".vscode/b", "newer");
    project.replace(".saved", "newer");
    fs::remove_file(project.root.join(".deleted")).unwrap();
    assert_eq!(look(&mut protection), "");
    assert!(protection.wants_new_mounts());

    project.write(".saved", "sandbox");
    project.replace(".raced", "newer");
    project.write(".raced", "sandbox");
    fs::remove_file(project.root.join(".remade")).unwrap();
    project.write(".remade", "sandbox");
    look(&mut protection);
    for (file, text) in [(".saved", "newer"), (".raced", "user"), (".remade", "user")] {
        assert_eq!(project.text(file).unwrap(), text);
        assert_eq!(fs::read(project.aside("1").join(file)).unwrap(), b"sandbox");
    }
    assert_eq!(project.text(".deleted"), None);
    assert_eq!(look(&mut protection), "");
}

#[test]
fn a_renamed_parent_takes_its_mounts_along_and_frees_no_name() {
    let project = Project::with(&["app/.envrc", "tools/hooks/pre-push"]);
    let mut protection = project.protect();
    project.rename("app", "moved");
    project.write("app/keep", "");
    project.replace("app/.envrc", "sandbox");
    project.rename("tools", "old");
    project.write("other/hooks/pre-push", "sandbox");
    symlink("other", project.root.join("tools")).unwrap();
    look(&mut protection);
    assert_eq!(project.text("moved/.envrc").unwrap(), "user");
    assert_eq!(project.text("app/.envrc"), None);
    assert_eq!(project.text("tools/hooks/pre-push"), None);
}

#[test]
fn what_no_mount_holds_is_put_back() {
    let project = Project::with(&["env.sh"]);
    for number in 0..limits::PROTECTED_MOUNTS {
        project.write(format!(".rc{number}"), "user");
    }
    for file in ["a/.omp/changed", "a/.omp/deleted", "b/.envrc"] {
        project.write(file, "user");
    }
    symlink("env.sh", project.root.join(".env")).unwrap();
    let mut protection = project.survey();
    assert_eq!(protection.mounts().len(), limits::PROTECTED_MOUNTS);
    project.write("a/.omp/changed", "evil");
    project.write("a/.omp/new", "evil");
    fs::remove_file(project.root.join("a/.omp/deleted")).unwrap();
    fs::remove_dir_all(project.root.join("b")).unwrap();
    project.replace(".env", "evil");
    project.write("env.sh", "evil");
    look(&mut protection);
    for file in ["a/.omp/changed", "a/.omp/deleted", "b/.envrc", ".env"] {
        assert_eq!(project.text(file).unwrap(), "user", "{file}");
    }
    assert_eq!(project.text("a/.omp/new"), None);
    assert_eq!(look(&mut protection), "");
}

#[test]
fn what_the_user_moves_back_stays_but_the_same_content_does_not() {
    // The second is on another file system.
    for ours in [TempDir::new(), TempDir::new_in("/dev/shm")] {
        let mut project = Project::with(&[]);
        project.ours = ours.unwrap();
        let mut protection = project.protect();
        for file in [".envrc", ".omp/extensions/a.ts", ".remade"] {
            project.write(file, "sandbox");
        }
        fs::hard_link(project.root.join(".remade"), project.root.join("twin")).unwrap();
        look(&mut protection);
        assert_eq!(fs::read_dir(&project.root).unwrap().count(), 1);
        let returned = [project.aside("1/.envrc"), project.aside("1/.omp")];
        assert!(
            Command::new("mv")
                .args(returned)
                .arg(&project.root)
                .status()
                .unwrap()
                .success()
        );
        fs::remove_file(project.aside("1/.remade")).unwrap();
        project.rename("twin", ".remade");
        look(&mut protection);
        assert!(project.text(".envrc").is_some() && project.text(".omp/extensions/a.ts").is_some());
        assert_eq!(project.text(".remade"), None);
    }
}

#[test]
fn an_allowed_write_covers_no_other_file_in_its_folder() {
    let project = Project::with(&[]);
    let mut protection = project.protect();
    project.write(".vscode/tasks.json", "sandbox");
    project.write(".vscode/settings.json", "allowed");
    let allowed = project.root.join(".vscode/settings.json");
    protection.accept(&allowed, Disk::here()).unwrap();
    look(&mut protection);
    assert_eq!(project.text(".vscode/settings.json").unwrap(), "allowed");
    assert_eq!(project.text(".vscode/tasks.json"), None);
}

#[test]
fn the_next_survey_undoes_a_command_whose_daemon_was_killed() {
    let project = Project::with(&[".envrc", "env.sh"]);
    symlink("env.sh", project.root.join(".env")).unwrap();
    project.protect().set_running(true, Disk::here()).unwrap();
    project.write(".omp/a.ts", "sandbox");
    project.replace(".env", "sandbox");
    assert!(look(&mut project.protect()).contains("The daemon ended"));
    assert_eq!(project.text(".omp/a.ts"), None);
    assert_eq!(project.text(".env").unwrap(), "user");
    assert_eq!(project.text(".envrc").unwrap(), "user");

    project.write(".omp/a.ts", "user");
    assert_eq!(look(&mut project.protect()), "");
}

#[test]
fn a_failure_to_move_is_told_once() {
    let project = Project::with(&[]);
    let mut protection = project.protect();
    fs::write(project.ours.path().join("aside"), "").unwrap();
    project.write(".envrc", "sandbox");
    assert!(look(&mut protection).contains("**Warning:** `.envrc`"));
    assert_eq!(look(&mut protection), "");
}

#[test]
fn a_path_that_git_comes_to_obey_is_protected_from_then_on() {
    let project = Project::with(&["checks/pre-commit", "build/part/README"]);
    let mut protection = project.protect();
    let paths = ["checks", "build/part/.git"].map(|path| project.root.join(path));
    protection.protect_also(paths.to_vec(), Disk::here()).unwrap();
    assert!(protection.wants_new_mounts());
    project.write("checks/pre-commit", "sandbox");
    project.write("build/part/.git", "sandbox");
    look(&mut protection);
    assert_eq!(project.text("checks/pre-commit").unwrap(), "user");
    assert_eq!(project.text("build/part/.git"), None);
}
