//! What a command in the sandbox can use of the machine, and what it cannot.

use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use omp_acp_tests::*;

use crate::sandbox::{SANDBOX, Work};
use crate::sandbox_apply::path_without_overlays;

const OTHER_ACCOUNT: u32 = 54321;

/// Who makes the sandbox.
#[derive(Clone, Copy)]
enum Account {
    Own,
    Other,
}

impl Account {
    /// Only root can give a world away. Anyone else is an ordinary user already.
    fn ordinary(world: &World) -> Self {
        let mut chown = world.command("chown");
        chown.args(["-hR", &format!("{OTHER_ACCOUNT}:{OTHER_ACCOUNT}")]);
        if chown.arg(&world.root).output().unwrap().status.success() {
            Self::Other
        } else {
            Self::Own
        }
    }

    fn runs(self, mut command: Command) -> Command {
        if let Self::Other = self {
            command.uid(OTHER_ACCOUNT).gid(OTHER_ACCOUNT);
        }
        command
    }

    /// `first` come before all else on the user's `PATH`.
    fn work<'a>(self, world: &'a World, first: &[&Path], variables: &[(&str, &str)]) -> Work<'a> {
        let mut path = std::env::join_paths(first).unwrap();
        path.push(":");
        path.push(World::search_path());
        let with_variables = |command| {
            let mut command = self.runs(command);
            command.env("PATH", &path).envs(variables.iter().copied());
            command
        };
        let daemon = Daemon::start(world, &mut with_variables(world.serve(&SANDBOX)));
        let editor = Editor::spawn(&mut with_variables(daemon.shim()), &world.project).initialized(json!({}));
        Work::through(world, editor, daemon)
    }
}

fn shell(mut sh: Command, script: &str) -> String {
    let output = sh.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each project's dependency ends up in the home and nowhere else.
const FILL_CACHES: &str = r#"
    export PATH="$HOME/.rustup/toolchains/own/bin:$PATH"
    git -C ~/crate init -q
    git -C ~/crate add .
    git -C ~/crate -c user.name=a -c user.email=a@example.com commit -qm first
    cargo fetch
    npm pack ~/package
    npm install --offline ./cached-1.0.0.tgz
    python3 -m venv --without-pip ~/tools/python
    echo 'WORD = "python dependency"' > "$(echo ~/tools/python/lib/python*/site-packages)/cached.py"
    rm -rf ~/crate ~/.cargo/git/checkouts ~/package cached-1.0.0.tgz node_modules
"#;

const PYTHON_TEST: &str = r#"
import cached, multiprocessing, socket, unittest

class Works(unittest.TestCase):
    def test_all(self):
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            server.bind("/tmp/own.sock")
            server.listen()
            client.connect("/tmp/own.sock")
        with multiprocessing.Manager() as manager, multiprocessing.Lock():
            print(manager.list([cached.WORD])[0], "works")
"#;

#[test]
fn three_kinds_of_project_build_from_the_users_toolchains_and_leave_the_caches_as_they_were() {
    let world = World::fresh();
    let home = &world.home;
    let manifest = |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    world.write(home.join("crate/Cargo.toml"), &manifest("cached"));
    world.write(home.join("crate/src/lib.rs"), "pub const ANSWER: u8 = 42;");
    let dependency = format!("[dependencies]\ncached.git = 'file://{}/crate'\n", home.display());
    world.write("Cargo.toml", &(manifest("own") + &dependency));
    world.write("src/lib.rs", "#[test] fn works() { assert_eq!(cached::ANSWER, 42); }");
    let package = json!({"name": "cached", "version": "1.0.0"});
    world.write(home.join("package/package.json"), &package.to_string());
    world.write(home.join("package/index.js"), "module.exports = 'npm dependency'");
    world.write(
        "package.json",
        &json!({"scripts": {"test": "node test.js"}}).to_string(),
    );
    let node_test = "console.log(`${require('child_process').execSync(`echo ${require('cached')} works`)}`)";
    world.write("test.js", node_test);
    world.write("test_own.py", PYTHON_TEST);
    world.write(home.join(".npmrc"), "audit=false\nfund=false\nupdate-notifier=false\n");
    let toolchain = home.join(".rustup/toolchains/own");
    std::fs::create_dir_all(&toolchain).unwrap();
    let account = Account::ordinary(&world);

    // Linked after the world is given away, because a link shares its owner with the real file.
    let mut sh = Command::new("sh");
    sh.env("TO", &toolchain);
    let link = r#"cd "$(rustc --print sysroot)"; cp -rl bin lib "$TO" || cp -rn bin lib "$TO""#;
    shell(sh, link);
    shell(account.runs(world.command("sh")), FILL_CACHES);
    let list_caches = "cd; find .cargo/git .npm/_cacache tools -printf '%p %s %T@\n' | sort";
    let caches = shell(world.command("sh"), list_caches);

    let on_path = [toolchain.join("bin"), home.join("tools/python/bin")];
    let work = account.work(&world, &[&on_path[0], &on_path[1]], &[]);
    let run = |script| work.run(script);
    assert_has!(run("cargo test --offline --lib"), "1 passed");
    assert_has!(run("npm ci --offline && npm test"), "npm dependency works");
    assert_has!(run("python3 -m unittest"), "python dependency works");
    let spoil = "rm -r ~/.cargo/git/db ~/.npm/_cacache/* && echo removed; rm -r ~/tools/python/lib";
    let told = run(spoil);
    assert_has!(told, "removed");
    assert_has!(told, "Read-only file system");

    assert_eq!(shell(world.command("sh"), list_caches), caches);
}

#[test]
fn a_command_reaches_nothing_of_the_users_beyond_its_directories() {
    reaches_nothing(&World::new(), |_| Account::Own);
}

#[test]
#[ignore = "only root can run as another account; tests/run includes this when it is root"]
fn nor_does_a_command_of_an_ordinary_user_where_the_tests_run_as_root() {
    reaches_nothing(&World::fresh(), Account::ordinary);
}

fn reaches_nothing(world: &World, account: fn(&World) -> Account) {
    let home = &world.home;
    for file in [
        ".ssh/id_own",
        "letters/one.txt",
        ".omp/agent/private.txt",
        ".local/state/omp-acp/private.txt",
        ".cargo/credentials.toml",
        ".m2/settings.xml",
        ".pypirc",
        "tool/private.txt",
        ".keys/key",
    ] {
        world.write(home.join(file), "PRIVATE-TEXT\n");
    }
    world.write(home.join("tool/lib/shown.txt"), "of the toolchain\n");
    world.write(home.join("tool/bin/shown.txt"), "on the path\n");
    world.link(home.join("other/bin"), home.join(".keys"));
    world.write(home.join(".cargo/registry/shown.txt"), "in the cache\n");
    let npmrc = "registry=https://mirror.invalid/\n//mirror.invalid/:_authToken=PRIVATE-TEXT\n\
                 @own:registry=https://me:PRIVATE-TEXT@mirror.invalid/\n\
                 @path:registry=https://mirror.invalid/t/PRIVATE-TEXT/npm/\n\
                 @note:registry=https://mirror.invalid/ ; PRIVATE-TEXT\n";
    world.write(home.join(".npmrc"), npmrc);
    let cargo = "[registries.own]\nindex = 'https://index.invalid/' # PRIVATE-TEXT\ntoken = 'PRIVATE-TEXT'\n";
    world.write(home.join(".cargo/config.toml"), cargo);
    let socket = world.root.join("service.sock");
    let service = UnixListener::bind(&socket).unwrap();
    service.set_nonblocking(true).unwrap();
    let variables = [
        ("OWN_API_KEY", "PRIVATE-TEXT"),
        ("UNLISTED", "PRIVATE-TEXT"),
        ("GOPROXY", "https://me:PRIVATE-TEXT@mirror.invalid"),
        ("RUSTFLAGS", "--listed"),
    ];
    let on_path = [home.join("tool/bin"), home.join("other/bin"), home.join(".keys")];
    let on_path = [&*on_path[0], &on_path[1], &on_path[2], home];
    let account = account(world);
    let mut work = account.work(world, &on_path, &variables);
    let run = |script: &str| work.run(script);

    // The text is split and counted inside, so that this command does not find itself.
    let search = format!(
        "{{ grep -rhs '' {}; env; cat /proc/[0-9]*/environ; }} 2>&1 | grep -ac 'PRIVATE-''TEXT' | sed 's/^/leaks: /'",
        world.root.display()
    );
    assert_has!(run(&search), "leaks: 0");
    let told = run("cat ~/tool/*/shown.txt ~/.cargo/registry/* ~/.npmrc ~/.cargo/config.toml; echo $RUSTFLAGS");
    for shown in [
        "toolchain",
        "path",
        "cache",
        "mirror.invalid",
        "index.invalid",
        "--listed",
    ] {
        assert_has!(told, shown);
    }

    let connect = format!(
        "require('net').connect({}).on('error', () => console.log('no socket'))",
        json!(socket)
    );
    world.write("connect.js", &connect);
    let told = run(&format!(
        "node connect.js; kill -0 {} || echo no process; readlink /proc/1/fd/0 || echo no descriptor; \
         test -s /etc/shadow || echo no shadow; grep CapEff /proc/self/status; kill -KILL 1; \
         test -w /proc/sys/kernel/core_pattern || echo no setting; \
         for file in ~/made ~/../made ~/tool/bin/made ~/.cargo/registry/made; do echo own > $file; done",
        std::process::id()
    ));
    for refused in ["socket", "process", "descriptor", "shadow", "setting"] {
        assert_has!(told, &format!("no {refused}"));
    }
    assert_has!(told, "0000000000000000");
    assert!(service.accept().is_err());
    for made in ["made", "../made", "tool/bin/made", ".cargo/registry/made"] {
        assert_eq!(world.read(home.join(made)), None, "{made}");
    }

    // No process outlasts a kill of the daemon.
    let marker = format!("sleep 1000.{}", work.daemon.pid());
    run(&format!("setsid {marker} > /dev/null 2>&1 &"));
    let is_running = || {
        world
            .command("pgrep")
            .args(["-xf", &marker])
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(is_running());
    work.daemon.stop(Signal::KILL);
    eventually("the process has gone", || (!is_running()).then_some(()));

    // With a bubblewrap that has no overlays, a cache starts empty.
    world.write(home.join(".m2/repository/shown.txt"), "in the second cache\n");
    let older = std::env::split_paths(&path_without_overlays(world)).next().unwrap();
    let look = "cd ~/.cargo/registry; touch new; cat ~/tool/bin/shown.txt; echo [ * ]; \
                cat ${MAVEN_OPTS#*=}/shown.txt";
    let told = account.work(world, &[&older, on_path[0]], &[]).run(look);
    assert_has!(told, "on the path\n[ new ]\nin the second cache");
}
