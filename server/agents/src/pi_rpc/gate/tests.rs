use std::path::{Component, Path, PathBuf};

use omp_acp_policy::commands::{self, Harmless};
use omp_acp_policy::confinement::{Confinement, Files, normalize};
use omp_acp_policy::instructions;
use omp_acp_policy::refusal::Refusal;
use proptest::prelude::*;
use serde_json::json;

use super::{Skills, planning, queries};
use crate::omp::grammar::TOOLS;

/// A small disk: a project at /home/p, with one link that stays inside and some that lead out.
struct FakeFiles;

const EXISTING: [&str; 11] = [
    "/",
    "/home",
    "/home/p",
    "/home/p/src",
    "/home/p/src/a",
    "/home/p/keys",
    "/home/p/chain.md",
    "/home/q",
    "/home/q/a",
    "/home/q/a b",
    "/home/q/src",
];
const LINKS: [(&str, &str); 4] = [
    ("/home/p/in", "/home/p/src"),
    ("/home/p/out", "/home/q/src"),
    ("/home/p/src/out", "/home/q/src"),
    ("/home/p/omp:", "/home/q"),
];

impl Files for FakeFiles {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        let mut real = PathBuf::new();
        for component in path.components() {
            if component == Component::ParentDir {
                real.pop();
            } else {
                real.push(component);
            }
            if let Some((_, target)) = LINKS.iter().find(|(link, _)| real == Path::new(link)) {
                real = target.into();
            }
            if !EXISTING.iter().any(|known| real == Path::new(known)) {
                return None;
            }
        }
        Some(real)
    }

    fn text(&self, path: &Path) -> Option<String> {
        let text = if path.ends_with("chain.md") {
            "@chain.md @../q/a"
        } else {
            ""
        };
        Some(text.to_owned())
    }
}

fn confinement() -> Confinement {
    Confinement {
        cwd: "/home/p".into(),
        more_directories: Vec::new(),
        libraries: Vec::new(),
        home: "/home".into(),
        protected: vec!["/home/p/keys".into()],
    }
}

fn admit(tool: &str, path: &str) -> Result<(), Refusal> {
    TOOLS.admit_call(tool, &json!({"path": path}), &Skills::new(), &confinement(), &FakeFiles)
}

#[test]
fn ordinary_arguments_are_admitted() {
    for path in [
        "src/a:10-20",
        "/home/p/in/a",
        "~/p/src",
        "src/**/*.{rs,toml}",
        "/",
        "src; in",
        "src/[id]/a b.ts",
        "file:///home/p/src",
        "local://3.log",
        "local://3.log:10-20",
        "help://read/urls",
        "src/a?q=.items[0].name&limit=5",
        "src/a?q=SELECT name FROM users",
        "src/../src",
    ] {
        assert_eq!(admit("read", path), Ok(()), "{path}");
    }
}

#[test]
fn odd_inputs_and_unknown_tools_fail_closed() {
    let call = |tool: &str, input| TOOLS.admit_call(tool, &input, &Skills::new(), &confinement(), &FakeFiles);
    assert_eq!(
        call("read", json!({"path": {"deep": "/etc"}})),
        Err(Refusal::OutsidePath)
    );
    assert_eq!(
        call("grep", json!({"paths": ["src", "/etc"]})),
        Err(Refusal::OutsidePath)
    );
    assert_eq!(call("grep", json!({})), Err(Refusal::ProtectedPath));
    assert_eq!(
        call("read", json!({"path": "src", "file": "/etc"})),
        Err(Refusal::Argument)
    );
    assert_eq!(
        call("todo", json!({"op": "view", "path": "src"})),
        Err(Refusal::Argument)
    );
    assert_eq!(call("read", json!("/etc")), Err(Refusal::Argument));
    assert_eq!(
        call("find", json!({"path": "src"})),
        Err(Refusal::Tool),
        "pi's lists names, and OMP's reads text"
    );
    assert_eq!(call("new_in_next_release", json!({})), Err(Refusal::Tool));
    assert_eq!(
        (admit("read", "keys"), admit("read", "www.example.org")),
        (Err(Refusal::ProtectedPath), Err(Refusal::Url))
    );
}

#[test]
fn a_pattern_an_exclusion_or_a_scheme_opens_nothing_that_is_closed() {
    assert_eq!(admit("read", "k*/*"), Err(Refusal::ProtectedPath));
    assert_eq!(admit("glob", "k*/*"), Ok(()), "it gives only names");
    assert_eq!(admit("grep", "!src"), Err(Refusal::ProtectedPath));
    for path in [
        "src/out?q=.a?//1",
        "omp:/a",
        "local://notes.log",
        "local://x/3.log",
        "xd://bash",
        "xd://reader",
    ] {
        assert_eq!(admit("read", path), Err(Refusal::OutsidePath), "{path}");
    }
}

#[test]
fn a_query_passes_only_if_it_stays_in_its_file() {
    for query in [
        "",
        ".env.import",
        ".v2.name",
        ".[] | select(.name == \"env\") | {name, env: .a}",
        ".scripts%7Ckeys",
        "SELECT * FROM env WHERE a LIKE '%x%'",
        "select+count(*)+from+t",
        "What does the chart show?",
    ] {
        assert!(queries::are_harmless(&format!("a?q={query}")), "{query}");
    }
    for query in [
        "env",
        "$ENV",
        "%65nv",
        ".a?|env",
        ".&query=env",
        "import \"a\" as $a {search: \"~\"}; $a",
        "include \"a\"; .",
        "select (env)",
        "select #\n(env)",
        "\"\\(env)\"",
        "{a: env}",
        "{a: [1, env]}",
        "{(env.A): 1}",
        "[{}, env]",
        "..env",
        "1.env",
        ". env",
        "new_in_next_release",
    ] {
        assert_eq!(
            admit("read", &format!("src/a?q={query}")),
            Err(Refusal::Argument),
            "{query}"
        );
    }
}

#[test]
fn a_skill_with_a_namespace_is_read_only_inside_its_folder() {
    let skills = Skills::from([("team/lint".to_owned(), "/home/p/src".into())]);
    let admit = |path: &str| {
        TOOLS
            .admit_call("read", &json!({"path": path}), &skills, &confinement(), &FakeFiles)
            .is_ok()
    };
    assert_eq!(
        ["skill://team/lint", "skill://team/lint:1-5", "skill://team/lint/a"].map(admit),
        [true; 3]
    );
    assert_eq!(
        ["skill://team/lint/out", "skill://team/linter", "skill://team/other/a"].map(admit),
        [false; 3]
    );
}

#[test]
fn a_plan_is_handed_in_with_its_title_alone() {
    assert!(planning::is_plan_call("propose", &json!({"title": "greet"})));
    assert!(!planning::is_plan_call(
        "propose",
        &json!({"title": "greet", "path": "/etc"})
    ));
}

#[test]
fn imports_that_lead_outside_become_text_and_nothing_else_changes() {
    let vet = |text: &str| {
        instructions::without_escaping_imports(text, Path::new("/home/p/AGENTS.md"), &confinement(), &FakeFiles)
    };
    let harmless = "@src/a, me@../q/a and @types/node or @/absent";
    assert_eq!(vet(harmless), harmless);
    assert_eq!(
        vet("@../q/a.\n\t@chain.md @~/q/a"),
        "(not read) ../q/a.\n\t(not read) chain.md (not read) ~/q/a"
    );
    assert_eq!(vet(r"@../q/a\ b. @src/a\ b"), r"(not read) ../q/a\ b. @src/a\ b");
    assert_eq!(vet(r"@x\ @y/../../q/a\ b"), r"(not read) x\ (not read) y/../../q/a\ b");
}

#[test]
fn a_runtime_that_named_no_commands_is_sent_nothing_like_one() {
    assert_eq!(
        (commands::admit("/anything", []), commands::admit("/usr/bin/env", [])),
        (Err(Refusal::SlashCommand), Ok(()))
    );
}

#[test]
fn a_command_is_admitted_with_its_arguments() {
    let admit = |prompt| commands::admit(prompt, [("usage", Harmless::With(&["show"]))]).is_ok();
    assert!(["/usage", "/usage  show", "/usage\n"].into_iter().all(admit));
    assert!(
        !["/usage reset active", "/usage:reset", "/USAGE\u{a0}RESET", "/usage new"]
            .into_iter()
            .any(admit)
    );
}

fn paths() -> impl Strategy<Value = String> {
    let part = prop::sample::select(vec!["..", ".", "src", "a", "in", "out", "p", "q", "home", "keys"]);
    (
        prop::sample::select(vec!["", "/", "/home/p/", "~/"]),
        prop::collection::vec(part, 1..5),
    )
        .prop_map(|(start, parts)| format!("{start}{}", parts.join("/")))
}

proptest! {
    #[test]
    fn no_disguise_gets_a_path_that_leads_outside_admitted(
        path in paths(),
        disguise in prop::sample::select(vec!["{}", " {} ", "\"{}\"", "@{}", ":{}", "{}:1-5", "{}:raw:2", "{}?q=x", "src;{}", "src,{}", "src {}", "[\"src\",\"{}\"]"]),
        backslashes: bool,
    ) {
        let absolute = Path::new("/home/p").join(path.replacen("~/", "/home/", 1));
        let targets = [FakeFiles.canonical(&absolute), FakeFiles.canonical(&normalize(&absolute))];
        let is_closed = targets.iter().flatten().any(|real| !real.starts_with("/home/p") || real.ends_with("keys"));
        let spelled = if backslashes && !disguise.starts_with('[') { path.replace('/', "\\") } else { path };
        let argument = disguise.replace("{}", &spelled);
        prop_assert!(!is_closed || admit("read", &argument).is_err());
    }

    #[test]
    fn a_plain_path_beneath_the_project_is_admitted(path in "(src|in)(/[a-z][a-z0-9_.-]{0,8}){0,4}(:[0-9]{1,3})?") {
        prop_assert_eq!(admit("read", &path), Ok(()));
    }

    #[test]
    fn any_argument_and_any_instructions_get_a_verdict(text in "[a/\\\\ ;,:@\"'~.*?{}\\[\\]é\u{a0}\n]{0,24}") {
        prop_assert!(admit("read", &(text.clone() + ";/etc")).is_err());
        let vetted = instructions::without_escaping_imports(&format!("{text} @/home/q/a"), Path::new("/home/p/A.md"), &confinement(), &FakeFiles);
        prop_assert!(vetted.ends_with("(not read) /home/q/a"));
    }

    #[test]
    fn a_known_command_is_refused_however_it_is_dressed(before in "[ \t\n\u{feff}\u{a0}]{0,3}", after in "([: \n\u{a0}].{0,8})?") {
        prop_assert_eq!(commands::admit(&format!("{before}/export{after}"), [("export", Harmless::Never)]), Err(Refusal::SlashCommand));
        prop_assert_eq!(commands::admit(&format!("{before}/export/x{after}"), [("export", Harmless::Never)]), Ok(()));
    }
}
