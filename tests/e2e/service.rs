//! The user service, `status` and `doctor`.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use omp_acp_tests::*;

const ODD: &str = "a b%h $HOME ${X} &<c>;";

/// `omp-acp`, installed in a folder with an awkward name.
fn installed(world: &World, arguments: &[&str]) -> Command {
    let folder = world.write(world.root.join(ODD).join("file"), "").with_file_name("");
    assert!(
        world
            .command("cp")
            .arg("-n")
            .arg(binary("omp-acp"))
            .arg(&folder)
            .status()
            .is_ok()
    );
    let mut command = world.command(folder.join("omp-acp"));
    command
        .args(arguments)
        .env("OMP_ACP_AGENT_DIR", world.root.join(ODD).join("\"agent\\"));
    command
}

fn text(output: Output) -> String {
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn the_launch_agent_parses_and_keeps_awkward_paths_as_they_are() {
    let world = World::new();
    let root = world.root.join(ODD).display().to_string();
    let printed = installed(
        &world,
        &[
            "service",
            "print",
            "--manager",
            "launchd",
            "--authority",
            "ask",
            "--root",
            &root,
        ],
    )
    .output()
    .unwrap();
    let agent: Value = plist::from_bytes(&printed.stdout).unwrap();
    let serve = [
        &format!("{root}/omp-acp"),
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        "8282",
        "--runtime",
        "omp",
        "--authority",
        "ask",
        "--root",
        &root,
    ];
    assert_eq!(agent["ProgramArguments"], json!(serve));
    assert_eq!(
        agent["Sockets"]["omp-acp"],
        json!({"SockNodeName": "127.0.0.1", "SockServiceName": "8282"})
    );
    assert_eq!(agent["KeepAlive"], Value::Null);
    assert_eq!(agent["EnvironmentVariables"]["OMP_ACP_SERVER"], "1");
    assert_eq!(
        agent["EnvironmentVariables"]["OMP_ACP_AGENT_DIR"],
        format!("{root}/\"agent\\")
    );
}

#[test]
fn the_launch_agent_is_loaded_once_the_old_one_has_gone_and_names_the_link_that_outlasts_an_upgrade() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    // As launchd does, it shows a service for a while after `bootout`, and refuses to load it meanwhile.
    let launchctl = r#"#!/bin/sh
        read -r left < "$HOME/left"
        case "$1" in
            bootout) echo 2 > "$HOME/left"; exit 36;;
            print) [ "$left" != 0 ] || exit 113; echo $((left - 1)) > "$HOME/left";;
            enable) : > "$HOME/enabled";;
            bootstrap) [ "$left" = 0 ] && [ -f "$HOME/enabled" ] && [ -f "$3" ] || exit 5;;
        esac"#;
    let folder = world.script("launchctl", launchctl).with_file_name("");
    let link = world.link(folder.join("omp-acp"), binary("omp-acp"));
    let mut install = daemon.command(&["service", "install", "--manager", "launchd"]);
    assert_has!(
        text(install.env("PATH", &folder).output().unwrap()),
        "omp-acp is serving"
    );
    let agent: Value = plist::from_file(world.home.join("Library/LaunchAgents/omp-acp.plist")).unwrap();
    assert_eq!(agent["ProgramArguments"][0], json!(link));
    assert_eq!(agent["Sockets"]["omp-acp"]["SockServiceName"], daemon.port.to_string());
}

#[test]
fn a_folder_that_the_system_closes_to_the_daemon_is_refused_with_how_to_open_it() {
    let world = World::new();
    let closed = world.write("../Documents/project/file", "").with_file_name("");
    let mut serve = world.command("env");
    if rustix::process::geteuid().is_root() {
        serve.args(["setpriv", "--bounding-set=-dac_override,-dac_read_search"]);
    }
    let daemon = Daemon::start(
        &world,
        serve
            .arg(binary("omp-acp"))
            .args(["serve", "--port=0"])
            .env("OMP_ACP_SERVER", "1"),
    );
    for folder in [&closed, &world.home.join("Documents")] {
        std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o000)).unwrap();
        let failure = daemon
            .editor()
            .call("session/new", json!({"cwd": closed, "mcpServers": []}))
            .unwrap_err();
        std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700)).unwrap();
        assert_eq!(failure.refusal, "closed_cwd");
        assert_has!(failure.message, "Full Disk Access");
    }
}

#[cfg(target_os = "linux")]
mod systemd {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::UnixDatagram;
    use std::process::Stdio;

    use super::*;

    #[test]
    fn install_writes_units_that_systemd_reads_back_as_given_and_uninstall_removes_them() {
        let world = World::new();
        // No user manager runs under the tests, so this one only takes notes.
        let manager = world
            .script("systemctl", "#!/bin/sh\necho \"$@\" >> \"$HOME/systemctl\"\n")
            .with_file_name("");
        let root = world.root.join(ODD).display().to_string();
        let install = installed(&world, &["service", "install", "--port", "9000", "--root", &root])
            .env("PATH", &manager)
            .output()
            .unwrap();
        assert!(install.status.success(), "{}", text(install));
        assert_has!(
            world.read("../systemctl").unwrap(),
            "--user enable --now omp-acp.socket"
        );

        let units = world.home.join(".config/systemd/user");
        let verify = |level: &str| {
            let mut verify = world.command("systemd-analyze");
            verify
                .args(["--user", "verify", "omp-acp.service", "omp-acp.socket"])
                .current_dir(&units);
            verify
                .env("XDG_RUNTIME_DIR", &world.root)
                .env("SYSTEMD_LOG_LEVEL", level)
                .output()
                .unwrap()
        };
        assert_eq!(text(verify("warning")), "");
        let understood = text(verify("debug"));
        assert_has!(understood, format!("Environment: OMP_ACP_AGENT_DIR={root}/\"agent\\"));
        assert_has!(understood, format!("--root \"{}\"", root.replace('$', "\\$")));
        assert_has!(understood, "ListenStream: 127.0.0.1:9000");

        assert!(
            world
                .omp_acp(&["service", "uninstall"])
                .env("PATH", &manager)
                .output()
                .unwrap()
                .status
                .success()
        );
        assert_eq!(std::fs::read_dir(units).unwrap().count(), 0);
    }

    #[test]
    fn install_and_doctor_name_a_missing_user_bus_lingering_and_the_standalone_binary() {
        let world = World::new();
        let daemon = world.daemon(&[]);
        let tools = world
            .script("systemctl", "#!/bin/sh\necho Failed to connect to bus >&2; exit 1")
            .with_file_name("");
        let mut path = tools.into_os_string();
        path.push(":");
        path.push(World::search_path());
        let said = |mut command: Command| text(command.env("PATH", &path).output().unwrap());
        for action in [&["service", "install"][..], &["doctor"]] {
            let mut command = world.omp_acp(action);
            command.args(["--port", "1"]);
            let advice = said(command);
            assert!(
                advice.contains("on stdio") && advice.contains("omp-acp serve"),
                "{advice}"
            );
        }
        assert!(!world.home.join(".config/systemd").exists());

        world.script("systemctl", "#!/bin/sh\n");
        world.script("loginctl", "#!/bin/sh\necho Linger=yes");
        assert!(!said(daemon.command(&["service", "install"])).contains("linger"));
        world.script("loginctl", "#!/bin/sh\necho Linger=no");
        assert_has!(said(daemon.command(&["service", "install"])), "loginctl enable-linger");
        let diagnosis = said(daemon.command(&["doctor"]));
        assert_has!(diagnosis, "loginctl enable-linger");
        assert_has!(diagnosis, "standalone binary starts sooner");
    }

    #[test]
    fn a_daemon_that_will_not_start_leaves_no_connection_to_start_it_again() {
        let world = World::new();
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let _waiting = std::net::TcpStream::connect(socket.local_addr().unwrap()).unwrap();
        let mut serve = world.command("sh");
        serve
            .args(["-c", "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$0\" serve 3<&0"])
            .arg(binary("omp-acp"));
        let passed = std::os::fd::OwnedFd::from(socket.try_clone().unwrap());
        assert_eq!(serve.stdin(passed).output().unwrap().status.code(), Some(78));
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }

    #[test]
    fn an_activated_daemon_says_that_it_is_ready_and_refuses_a_socket_that_is_not_loopback() {
        let world = World::new();
        let notify = UnixDatagram::bind(world.root.join("notify")).unwrap();
        notify.set_read_timeout(Some(PATIENCE)).unwrap();
        // Any loopback address but the two literals stands for a wider one, with no wider socket opened.
        for host in ["127.0.0.1", "127.0.0.2"] {
            let address = std::net::TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
            let mut activator = world.command("systemd-socket-activate");
            activator.args([
                "-l",
                &address.to_string(),
                "-E",
                "OMP_ACP_SERVER=1",
                "-E",
                "AWS_EC2_METADATA_DISABLED",
                "-E",
                "NOTIFY_SOCKET",
            ]);
            activator
                .arg(binary("omp-acp"))
                .arg("serve")
                .env("NOTIFY_SOCKET", world.root.join("notify"));
            let mut activator = activator.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
            let mut log = BufReader::new(activator.stderr.take().unwrap()).lines();
            assert_has!(log.next().unwrap().unwrap(), "Listening");
            if host == "127.0.0.2" {
                let _wakes_it = std::net::TcpStream::connect(address).unwrap();
                assert_eq!(activator.wait().unwrap().code(), Some(78));
                continue;
            }
            let mut shim = world.command(binary("omp-acp-shim"));
            let editor =
                Editor::spawn(shim.args([host, &address.port().to_string()]), &world.project).initialized(json!({}));
            assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
            let mut message = [0; 256];
            while !message.starts_with(b"READY=1") {
                notify.recv(&mut message).unwrap();
            }
            signal(activator.id(), Signal::TERM);
            assert!(activator.wait().unwrap().success());
        }
    }
}

#[test]
fn status_shows_connections_threads_runtimes_memory_and_the_jail() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "hello");
    let status = daemon.status();
    assert_eq!(
        (
            &status["pid"],
            &status["connections"][0]["client"],
            &status["threads"][0]["id"]
        ),
        (&json!(daemon.pid()), &json!("test"), &json!(thread))
    );
    assert!(status["runtimes"][0]["residentBytes"].as_u64().unwrap() > status["residentBytes"].as_u64().unwrap());
    assert!(status["sandbox"].is_string() && status["runtimes"][0]["sandbox"] == status["sandbox"]);
    assert_has!(
        text(daemon.command(&["status"]).output().unwrap()),
        format!("{thread}  idle   read-only  demo/small")
    );
}

#[test]
fn doctor_names_the_first_broken_link_and_how_to_mend_it() {
    let world = World::new();
    let diagnosis = |mut doctor: Command| {
        let output = doctor.output().unwrap();
        let last = String::from_utf8_lossy(&output.stdout)
            .lines()
            .last()
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert_eq!(output.status.success(), !last.starts_with("BROKEN"));
        last
    };
    let mut daemon = world.daemon(&["--root", world.project.to_str().unwrap()]);
    assert_has!(diagnosis(daemon.command(&["doctor"])), "ok jail");
    assert!(!daemon.log().contains("closed a connection"), "{}", daemon.log());

    let secret = world.state().join("secret");
    std::fs::set_permissions(&secret, std::fs::Permissions::from_mode(0o644)).unwrap();
    assert_has!(diagnosis(daemon.command(&["doctor"])), "BROKEN secret");
    std::fs::remove_file(secret).unwrap();
    daemon.stop(Signal::TERM);
    assert_has!(diagnosis(daemon.command(&["doctor"])), "BROKEN daemon none runs");

    let missing = Daemon::start(&world, world.serve(&[]).env("OMP_ACP_RUNTIME_COMMAND", "no-such-omp"));
    assert_has!(
        diagnosis(missing.command(&["doctor"])),
        "BROKEN runtime `no-such-omp` was not found"
    );
    std::fs::remove_file(world.agent.join("models.yml")).unwrap();
    assert_has!(diagnosis(world.daemon(&[]).command(&["doctor"])), "BROKEN model");

    world.write("../.config/systemd/user/omp-acp.service", "");
    world.write("../Library/LaunchAgents/omp-acp.plist", "");
    assert_has!(diagnosis(daemon.command(&["doctor"])), "BROKEN service");
}

#[test]
fn doctor_tells_a_replaced_daemon_and_a_slow_one_and_its_json_has_no_secret() {
    let world = World::new();
    let mut serve = installed(&world, &["serve", "--port", "0"]);
    let daemon = Daemon::start(&world, serve.env("OMP_ACP_SERVER", "1").env_remove("OMP_ACP_AGENT_DIR"));
    let report = text(daemon.command(&["doctor", "--json"]).output().unwrap());
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["ok"], true);
    let secret = world.read(world.state().join("secret")).unwrap();
    assert!(
        ![KEY, HEADER_VALUE, &world.model.url(), secret.lines().last().unwrap()]
            .iter()
            .any(|part| report.contains(part))
    );
    std::fs::remove_file(world.root.join(ODD).join("omp-acp")).unwrap();
    installed(&world, &[]);
    assert_has!(
        text(daemon.command(&["doctor"]).output().unwrap()),
        "older than the installed one"
    );
    signal(daemon.pid(), Signal::STOP);
    assert_has!(
        text(daemon.command(&["doctor"]).output().unwrap()),
        "starting, stopped or overloaded"
    );
}

#[test]
fn the_services_path_outlasts_the_shell_and_a_shim_that_fails_says_what_to_set() {
    let world = World::new();
    let installation = World::omp_bin().canonicalize().unwrap().with_file_name("");
    let shell = world.link("../fnm_multishells/1_2", &installation);
    let mut print = world.omp_acp(&["service", "print", "--manager", "launchd"]);
    print.env("PATH", shell.join(".bin")).env("VOLTA_HOME", "/volta");
    print.env("OMP_ACP_RUNTIME_COMMAND", shell.join(".bin/omp"));
    let agent: Value = plist::from_bytes(&print.output().unwrap().stdout).unwrap();
    let variables = &agent["EnvironmentVariables"];
    assert_eq!(variables["PATH"], json!(installation.join(".bin")));
    assert_eq!(
        variables["OMP_ACP_RUNTIME_COMMAND"],
        json!(installation.join(".bin/omp"))
    );
    assert_eq!(variables["VOLTA_HOME"], "/volta");

    for failure in [
        "echo No version is set >&2; exit 126",
        "echo mise ERROR No version is set >&2; exit 1",
    ] {
        for mode in ["read-only", "auto"] {
            let daemon = world.daemon_through(&format!("#!/bin/sh\n{failure}\n"), &["--authority", mode]);
            let error = text(daemon.command(&["ask", "hello"]).output().unwrap());
            assert_has!(error, "No version is set");
            assert_has!(error, "set a global version");
        }
    }
}
