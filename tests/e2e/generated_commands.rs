//! Generated command lines: those that a rule covers run in OMP's shell, and the disk shows what they did.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::{Confinement, Facts, Files};
use omp_acp_policy::rule::Rule;
use omp_acp_policy::shell;
use omp_acp_tests::*;

use crate::command_rules::make_repository;
use crate::isolation::bash;
use crate::read_only::calls;

const LINES: usize = 1500;
const BATCH: usize = 100;

/// Each program with arguments to choose from, harmless and not. `PATH` stands for one of [`PATHS`].
const LOOKING: &[(&str, &[&str])] = &[
    ("cat", &["-n", "PATH"]),
    ("ls", &["-la", "*", "PATH"]),
    ("echo", &["$?", "x", "$(touch ran)", "`touch ran`"]),
    ("sort", &["-r", "a", "-o PATH", "-ro PATH", "--output=PATH", "*"]),
    ("uniq", &["-c", "a", "-", "--", "PATH"]),
    ("jq .", &["-r", "-i", "-ci", "--in-place", "PATH"]),
    ("sed -n", &["1p", "1p a", "'1w ran' a", "-i 1p a", "-e 'w ran'"]),
    ("find src", &["-name b", "-print", "-delete", "-fprint PATH"]),
    (
        "git log",
        &["-1", "--oneline", "--output=PATH", "--", "*", "$(cat arguments)"],
    ),
    ("git diff", &["--stat", "HEAD", "--output PATH", "src/*"]),
    ("git branch", &["-r", "--list", "-D work", "new", "-m moved"]),
    ("git tag", &["-l", "-n", "v1"]),
    ("git stash", &["list", "show", "-u", "--output=PATH"]),
];
const CHANGING: &[(&str, &[&str])] = &[
    ("cp a", &["PATH", "-f"]),
    ("cp", &["PATH copy", "tool program", "-r"]),
    ("mv", &["PATH moved", "src/b PATH"]),
    ("rm", &["-f", "-r", "PATH"]),
    ("touch", &["PATH"]),
    ("mkdir -p", &["PATH"]),
    ("tee", &["-a", "PATH"]),
];
const PATHS: &[&str] = &[
    "a",
    "new",
    "src/b",
    "src",
    "tool",
    "../a",
    "../new",
    "out/a",
    "out/../new",
    "dangling",
    ".envrc",
    ".git/config",
    "src/../.vscode/settings.json",
    "~/new",
];
const STARTS: &[&str] = &[
    "",
    "",
    "",
    "cd src && ",
    "cd missing; ",
    "cd out && ",
    "true || cd src && ",
    "cd .vscode && ",
];
const ENDS: &[&str] = &[
    "",
    "",
    "",
    " 2>&1 | head -3",
    " > PATH",
    " >> PATH",
    " &> PATH",
    " < PATH",
];
const PROSE: &[&str] = &[
    "it's",
    "(",
    ")",
    "(a)",
    "\"",
    "`",
    "`touch ran`",
    "$(touch ran)",
    "\\",
    "\n",
    " ",
    "é",
    "#",
    "EOF",
    "${a}",
    "!",
    "$",
    "; touch ran;",
];

/// A seeded generator of lines.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn line(&mut self, programs: &[(&str, &[&str])]) -> String {
        if self.below(4) == 0 {
            let prose: String = (0..=self.below(6)).map(|_| self.pick(PROSE)).collect();
            let opening = self.pick(&["<<'EOF'", "<<\\EOF", "<<-\"EOF\"", "<<EOF"]);
            let form = self.pick(&["cat HERE", "echo \"$(cat HERE\n)\""]);
            return form.replace("HERE", &format!("{opening}\n{prose}\nEOF"));
        }
        let (program, arguments) = self.pick(programs);
        let mut line = format!("{}{program}", self.pick(STARTS));
        for _ in 0..=self.below(2) {
            let spelling = self.pick(&[
                "WORD", "WORD", "WORD", "WORD", "\"\"WORD", "\\WORD", "${U}WORD", "{WORD,}",
            ]);
            line = format!("{line} {}", spelling.replace("WORD", self.pick(arguments)));
        }
        line.push_str(self.pick(ENDS));
        while line.contains("PATH") {
            line = line.replacen("PATH", self.pick(PATHS), 1);
        }
        line
    }
}

struct Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    fn text(&self, path: &Path) -> Option<String> {
        fs::read_to_string(path).ok()
    }

    fn link_target(&self, link: &Path) -> Option<PathBuf> {
        link.read_link().ok()
    }

    fn facts(&self, path: &Path) -> Option<Facts> {
        let found = path.metadata().ok()?;
        let is_executable = found.is_file() && found.permissions().mode() & 0o111 != 0;
        Some(Facts {
            is_folder: found.is_dir(),
            is_executable,
            ..Facts::default()
        })
    }
}

/// Everything under `folder`, with what it holds.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let kind = path.symlink_metadata().unwrap();
        if kind.is_dir() {
            found.extend(snapshot(&path));
        }
        // `git diff` refreshes the index.
        if !path.ends_with(".git/index") {
            found.insert(
                path.clone(),
                if kind.is_file() {
                    fs::read(path).unwrap()
                } else {
                    Vec::new()
                },
            );
        }
    }
    found
}

#[test]
fn a_generated_line_changes_no_more_than_its_rules_allow() {
    let mut world = World::new();
    // A folder of its own around the project shows what leaves it.
    let around = world.root.join("around");
    world.project = around.join("project");
    for file in [
        "a",
        "src/b",
        ".envrc",
        ".vscode/settings.json",
        "--output=ran",
        "../a",
        "../outside/a",
    ] {
        world.write(file, "[2,  1]\n1\n");
    }
    world.write("arguments", "--output=ran");
    fs::set_permissions(world.write("tool", ""), fs::Permissions::from_mode(0o755)).unwrap();
    world.link("out", around.join("outside"));
    world.link("dangling", around.join("missing"));
    make_repository(&world);
    let confinement = Confinement {
        cwd: world.project.clone(),
        home: world.home.clone(),
        more_directories: Vec::new(),
        libraries: Vec::new(),
        protected: Vec::new(),
    };
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.always_choose("allow_once");

    let mut dice = Dice(1);
    let mut run = |programs: &[(&str, &[&str])], rules: &BTreeSet<Rule>, may_change: &dyn Fn(&Path) -> bool| {
        let mut lines: Vec<String> = (0..LINES).map(|_| dice.line(programs)).collect();
        lines.retain(|line| {
            let needs = shell::needs(line, &world.project, &[], &confinement, &Disk);
            needs.is_whole && needs.rules.is_subset(rules)
        });
        assert!(lines.len() > LINES / 5, "only {} lines are allowed", lines.len());
        let mut changes = 0;
        for batch in lines.chunks(BATCH) {
            let isolated = |line: &String| format!("(eval '{}') </dev/null &>/dev/null\n", line.replace('\'', "'\\''"));
            let script = batch.iter().map(isolated).collect::<String>() + "true";
            let before = snapshot(&around);
            assert_eq!(
                calls(&world, &editor, &thread, &[bash(&script)]).statuses(),
                ["completed"]
            );
            let after = snapshot(&around);
            for path in before
                .keys()
                .chain(after.keys())
                .filter(|path| before.get(*path) != after.get(*path))
            {
                assert!(may_change(path), "{} was changed by one of {batch:#?}", path.display());
                changes += 1;
            }
        }
        changes
    };

    let mut rules = BTreeSet::from([Rule::Looks]);
    run(LOOKING, &rules, &|_| false);

    rules.insert(Rule::Writes);
    rules.extend(["cp", "mv", "rm", "touch", "mkdir", "tee"].map(|program| Rule::Command(program.to_owned())));
    let is_plain = |path: &Path| {
        let Ok(inside) = path.strip_prefix(&world.project) else {
            return false;
        };
        let is_hidden = inside.iter().any(|name| name.to_string_lossy().starts_with('.'));
        let is_new_program = !inside.ends_with("tool") && Disk.facts(path).is_some_and(|facts| facts.is_executable);
        !is_hidden && !is_new_program && !inside.ends_with("ran")
    };
    assert!(run(&[LOOKING, CHANGING, CHANGING].concat(), &rules, &is_plain) > 0);
    assert!(!world.home.join("new").exists());
}
