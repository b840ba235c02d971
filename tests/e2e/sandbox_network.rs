//! The mode `sandbox` and the network: the proxy, the machine's own ports, and servers inside.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use omp_acp_tests::*;
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

use crate::sandbox::{SANDBOX, questions, result_of, run};

/// `dial.py PORT...` speaks to each port with a plain socket, from a thread that is not the first.
/// Port 3000 is that of a server which listens only for IPv6.
const DIAL: &str = "import socket, sys, threading
def dial():
    for port in sys.argv[1:]:
        try:
            with socket.create_connection(('::1' if port == '3000' else 'localhost', int(port))) as server:
                server.sendall(b'GET /page HTTP/1.0\\r\\n\\r\\n')
                print(port, server.makefile().read().split()[-1])
        except ConnectionRefusedError:
            print(port, 'refused')
threading.Thread(target=dial).start()
";

/// Each call is one that does nothing even where it is allowed.
const FILTERED: &str = "import ctypes, errno, platform, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def show(name, result):
    print(name, errno.errorcode[ctypes.get_errno()] if result < 0 else 'allowed')
show('vsock', libc.socket(40, 0, 0))
show('packet', libc.socket(17, socket.SOCK_RAW, 0))
show('unix', libc.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0))
show('ring', libc.syscall(425, 0, 0))
show('keys', libc.syscall(250 if platform.machine() == 'x86_64' else 219, -1))
show('typing', libc.ioctl(-1, ctypes.c_ulong(termios.TIOCSTI | 1 << 32), 0))
";

/// A web server on the machine's loopback, for the files in one folder.
struct Web {
    port: u16,
    requests: Arc<AtomicUsize>,
}

impl Web {
    fn start(world: &World) -> Self {
        let folder = world.root.join("web");
        world.write(folder.join("page"), "FROM-THE-MACHINE");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                counted.fetch_add(1, Ordering::SeqCst);
                let body = std::fs::read(folder.join(&path[1..])).unwrap_or_default();
                let head = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
                let _ = client.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        Self { port, requests }
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

/// A daemon for which `registry.test` and `files.registry.test` resolve to this machine.
fn daemon_with_names<'a>(world: &'a World, arguments: &[&str]) -> Daemon<'a> {
    let names = "127.0.0.1 localhost registry.test files.registry.test\n";
    let hosts = world.write(world.root.join("hosts"), names);
    let script = "mount --bind \"$0\" /etc/hosts && exec \"$@\"";
    let mut command = world.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]);
    command.arg(hosts).arg(binary("omp-acp")).arg("serve");
    command.args(SANDBOX).args(arguments);
    command.env("OMP_ACP_SERVER", "1").env("OMP_ACP_SERVER_PORT", "0");
    Daemon::start(world, command.current_dir(&world.root))
}

/// Prints the page, or the proxy's reason.
fn fetch(url: &str) -> String {
    let program = "import sys, urllib.request as web
try: print(web.urlopen(sys.argv[1]).read())
except web.HTTPError as error: print(error.code, error.read())";
    format!("no_proxy= NO_PROXY= python3 -c '{program}' {url}")
}

#[test]
fn a_host_is_reached_only_when_it_is_allowed_and_a_name_does_not_cover_a_private_address() {
    let world = World::new();
    let registry = Web::start(&world);
    let other = Web::start(&world);
    let port = registry.port;
    world.write(
        world.root.join("package/package.json"),
        r#"{"name": "tiny", "version": "1.0.0"}"#,
    );
    let mut pack = world.command("tar");
    pack.args(["czf", "web/tiny.tgz", "package"]).current_dir(&world.root);
    assert!(pack.status().unwrap().success());
    let tarball = format!("http://files.registry.test:{port}/tiny.tgz");
    let version = json!({"name": "tiny", "version": "1.0.0", "dist": {"tarball": tarball}});
    let listing = json!({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    world.write(world.root.join("web/tiny"), &listing.to_string());
    world.write("package.json", "{}");

    let subdomains = format!("*.registry.test:{port}");
    let others_name = format!("registry.test:{}", other.port);
    let address = format!("localhost:{port}");
    let mut arguments = Vec::new();
    for host in [&subdomains, &others_name, &address] {
        arguments.extend(["--allow-host", host]);
    }
    let daemon = daemon_with_names(&world, &arguments);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    editor.always_choose("reject_once");
    let page = fetch(&format!("http://registry.test:{port}/page"));
    let told = run(&world, &editor, &thread, &format!("{page}; {page}"));
    assert_has!(told, "403");
    assert_has!(told, &format!("denied a connection to registry.test:{port}: the user"));
    let told = run(&world, &editor, &thread, &fetch(&format!("http://{others_name}/page")));
    assert_has!(told, &format!("denied a connection to localhost:{}", other.port));
    let own = fetch(&format!("http://localhost:{}/", daemon.port));
    assert_has!(run(&world, &editor, &thread, &own), "omp-acp's own");
    assert_eq!(registry.requests() + other.requests(), 0);

    editor.always_choose("allow_once");
    let install = format!("npm install tiny --no-audit --no-update-notifier --registry http://registry.test:{port}");
    assert_has!(run(&world, &editor, &thread, &install), "added 1 package");
    assert_has!(world.read("node_modules/tiny/package.json").unwrap(), "1.0.0");
    let read = ("read", json!({"path": format!("http://registry.test:{port}/page")}));
    assert_has!(result_of(&world, &editor, &thread, read), "FROM-THE-MACHINE");

    let name = format!("Connect to registry.test:{port}");
    let private = format!("Connect to localhost:{}", other.port);
    assert_eq!(questions(&editor), [&*name, &private, &name, &name]);
    assert_has!(editor.requests("session/request_permission")[2].to_string(), &install);
}

#[test]
fn a_plain_socket_reaches_the_machines_port_after_a_yes_and_the_user_reaches_a_server_inside() {
    let world = World::new();
    let database = Web::start(&world);
    let port = database.port;
    world.write("dial.py", DIAL);
    world.write("filtered.py", FILTERED);
    world.write("page", "FROM-INSIDE");
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let run = |command: &str| run(&world, &editor, &thread, command);

    // While one connection waits for its answer, another is served.
    let serve = "python3 -m http.server --bind ::1 3000 > /dev/null 2>&1 &";
    let until_served = "until python3 dial.py 3000 | grep INSIDE; do :; done";
    let meanwhile = format!("until [ -e go ]; do sleep 0.05; done; {until_served} > served");
    let command = format!("{serve} python3 dial.py {port} {port} & asking=$!; {meanwhile}; wait $asking");
    world
        .model
        .on("DIAL", [Reply::call("bash", json!({"command": command}))]);
    let turn = editor.start(&thread, "DIAL");
    let question = editor.asked();
    assert_has!(question.params.to_string(), "python3 dial.py");
    world.write("go", "");
    eventually("the server inside has answered", || {
        world.read("served").filter(|text| text.contains("FROM-INSIDE"))
    });
    let announced = "Port 3000 in the sandbox is at http://127.0.0.1:";
    let shown = editor.sees(&thread, |seen| seen.text().contains(announced)).text();
    question.choose("allow_once");
    turn.wait();
    let told = last_result(&world.last_request());
    assert_eq!(told.matches("FROM-THE-MACHINE").count(), 2, "{told}");
    assert_has!(told, announced);

    let after = shown.split_once(announced).unwrap().1;
    let forwarded: String = after.chars().take_while(char::is_ascii_digit).collect();
    let mut browser = TcpStream::connect(format!("127.0.0.1:{forwarded}")).unwrap();
    browser.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    browser.read_to_string(&mut page).unwrap();
    assert_has!(page, "FROM-INSIDE");

    editor.always_choose("reject_once");
    let told = run(&format!("python3 dial.py 3000 {port} {} {forwarded} 3001", daemon.port));
    assert_has!(told, "3000 FROM-INSIDE");
    assert_eq!(told.matches(" refused\n").count(), 4, "{told}");
    assert_has!(told, &format!("denied a connection to localhost:{port}"));
    assert_eq!(database.requests(), 2);
    assert_eq!(questions(&editor), vec![format!("Connect to localhost:{port}"); 2]);

    editor.always_choose("allow_once");
    let without_blocking =
        format!("node -e \"net.connect({port}).end('GET /page x\\r\\n\\r\\n').pipe(process.stdout)\"");
    assert_has!(run(&without_blocking), "FROM-THE-MACHINE");
    assert_filtered(&run("python3 filtered.py"));
}

#[test]
fn what_a_command_leaves_running_is_asked_about_anew_and_the_question_outlasts_a_turn() {
    let world = World::new();
    let port = Web::start(&world).port;
    world.write("dial.py", DIAL);
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    let dial = format!("python3 dial.py {port}");
    let command = format!("{dial}; (until [ -e go ]; do sleep 0.05; done; {dial}) > later 2>&1 &");
    world
        .model
        .on("DIAL", [Reply::call("bash", json!({"command": command}))]);
    let turn = editor.start(&thread, "DIAL");
    editor.asked().choose("allow_once");
    turn.wait();

    world.write("go", "");
    let question = editor.asked();
    run(&world, &editor, &thread, "true");
    question.choose("allow_once");
    let later = eventually("it has dialled", || {
        world.read("later").filter(|text| text.ends_with('\n'))
    });
    assert_has!(later, "FROM-THE-MACHINE");
}

#[test]
fn the_proxy_and_the_filter_work_where_the_kernel_reports_no_system_calls() {
    const SECCOMP: i64 = if cfg!(target_arch = "x86_64") { 317 } else { 277 };
    const NEW_LISTENER: u64 = 8;
    const EBUSY: u32 = 16;
    let world = World::new();
    let web = Web::start(&world);
    world.write("dial.py", DIAL);
    world.write("filtered.py", FILTERED);
    let has_flag = SeccompCmpOp::MaskedEq(NEW_LISTENER);
    let condition = SeccompCondition::new(1, SeccompCmpArgLen::Dword, has_flag, NEW_LISTENER).unwrap();
    let call = (SECCOMP, vec![SeccompRule::new(vec![condition]).unwrap()]);
    let daemon = crate::layers::without_call(&world, world.serve(&SANDBOX), call, EBUSY);
    let editor = daemon.editor();
    editor.always_choose("allow_once");

    let page = fetch(&format!("http://localhost:{}/page", web.port));
    let command = format!("python3 filtered.py; python3 dial.py {}; {page}", web.port);
    let told = run(&world, &editor, &editor.new_thread(), &command);
    assert_filtered(&told);
    assert_has!(told, &format!("{} refused", web.port));
    assert_has!(told, "FROM-THE-MACHINE");
}

fn assert_filtered(told: &str) {
    let expected = "vsock EAFNOSUPPORT\npacket EAFNOSUPPORT\nunix allowed\nring ENOSYS\nkeys ENOSYS\ntyping EPERM";
    assert_has!(told, expected);
}
