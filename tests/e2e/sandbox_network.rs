//! A sandbox and the network: the proxy, the machine's own ports, and servers inside.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use omp_acp_tests::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::isolation::bash;
use crate::sandbox::{SANDBOX, Work};

/// `dial.py PORT...` speaks to each port with a plain socket, from a thread that is not the first.
const DIAL: &str = "import socket, sys, threading
def dial():
    for port in sys.argv[1:]:
        try:
            with socket.create_connection(('localhost', int(port))) as server:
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

/// A thread for whose daemon `registry.test` and `files.registry.test` resolve to this machine.
fn work_with_names(world: &World) -> Work<'_> {
    let names = "127.0.0.1 localhost registry.test files.registry.test\n";
    let hosts = world.write(world.root.join("hosts"), names);
    let mount = "mount --bind \"$0\" /etc/hosts && exec \"$@\"";
    let mut command = world.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", mount]);
    command.arg(hosts).arg(binary("omp-acp")).arg("serve").args(SANDBOX);
    Work::served_by(
        world,
        command.env("OMP_ACP_SERVER", "1").env("OMP_ACP_SERVER_PORT", "0"),
    )
}

/// Says yes, once, to each question about one of these.
fn allow_only(work: &Work, hosts: &[&String]) {
    let titles: Vec<String> = hosts.iter().map(|host| format!("Connect to {host}")).collect();
    work.editor.handle(move |_, params| {
        let is_allowed = titles.iter().any(|title| params["toolCall"]["title"] == *title);
        Some(Asked::choice(
            params,
            if is_allowed { "allow_once" } else { "reject_once" },
        ))
    });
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

    let name = format!("registry.test:{port}");
    let address = format!("localhost:{port}");
    let page = fetch(&format!("http://{name}/page"));
    let work = work_with_names(&world);
    allow_only(&work, &[&address]);
    let told = work.run(&page);
    assert_has!(told, "403");
    assert_has!(told, &format!("denied a connection to {name}"));
    allow_only(&work, &[&name]);
    assert_has!(work.run(&page), &format!("denied a connection to {address}"));
    assert_has!(
        work.run(&fetch(&format!("http://localhost:{}/", work.daemon.port))),
        "omp-acp's own"
    );
    assert_eq!(registry.requests(), 0);

    allow_only(&work, &[&name, &format!("files.{name}"), &address]);
    let install = format!("npm install tiny --no-audit --no-update-notifier --registry http://{name}");
    assert_has!(work.run(&install), "added 1 package");
}

#[test]
fn a_plain_yes_to_a_host_holds_for_the_turn_and_always_for_the_project() {
    let world = World::new();
    let web = Web::start(&world);
    let work = Work::new(&world);
    let page = bash(&fetch(&format!("http://localhost:{}/page", web.port)));
    let twice = [page.clone(), page];
    for (answer, questions) in [("allow_once", 1), ("allow_always", 2), ("reject_once", 2)] {
        work.editor.always_choose(answer);
        work.calls(&twice);
        assert_eq!(work.questions().len(), questions);
    }
    assert_eq!(web.requests(), 6);

    // OMP would ask such a provider for its models, and so bring up a question.
    assert_has!(work.run("cat /omp-acp/run/*/agent/config.yml"), "\"kilo\"");
}

#[test]
fn a_plain_socket_reaches_only_an_allowed_port_of_the_machine() {
    let world = World::new();
    let database = Web::start(&world);
    let other = Web::start(&world);
    let port = database.port;
    world.write("dial.py", DIAL);
    world.write("filtered.py", FILTERED);
    let address = format!("localhost:{port}");
    let work = Work::served_by(&world, world.serve(&SANDBOX).args(["--allow-host", &address]));
    let run = |script: &str| work.run(script);

    let told = run(&format!("python3 dial.py {port} {}", other.port));
    assert_has!(told, &format!("{port} FROM-THE-MACHINE"));
    assert_has!(told, &format!("{} refused", other.port));
    assert_eq!(
        work.questions()[0]["toolCall"]["title"],
        format!("Connect to localhost:{}", other.port)
    );
    assert_eq!(other.requests(), 0);

    let without_blocking =
        format!("node -e \"net.connect({port}).end('GET /page x\\r\\n\\r\\n').pipe(process.stdout)\"");
    assert_has!(run(&without_blocking), "FROM-THE-MACHINE");
    assert_filtered(&run("python3 filtered.py"));
}

#[test]
fn the_user_reaches_a_server_inside() {
    let world = World::new();
    world.write("page", "FROM-INSIDE");
    let work = Work::new(&world);
    work.calls(&[(
        "bash",
        json!({"command": "python3 -m http.server --bind ::1 3000", "name": "web"}),
    )]);
    let announcement = "Port 3000 in the sandbox is at http://";
    let said = work.editor.sees_text(&work.thread, announcement).text();
    let address = said.split_once(announcement).unwrap().1.lines().next().unwrap();

    let mut browser = TcpStream::connect(address).unwrap();
    browser.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    browser.read_to_string(&mut page).unwrap();
    assert_has!(page, "FROM-INSIDE");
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
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        [call].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(EBUSY),
        architecture,
    );
    // It holds for this thread, and for what this thread starts.
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

    let page = fetch(&format!("http://localhost:{}/page", web.port));
    let command = format!("python3 filtered.py; python3 dial.py {}; {page}", web.port);
    let address = format!("localhost:{}", web.port);
    let told = Work::served_by(&world, world.serve(&SANDBOX).args(["--allow-host", &address])).run(&command);
    assert_filtered(&told);
    assert_has!(told, &format!("{} refused", web.port));
    assert_has!(told, "FROM-THE-MACHINE");
}

fn assert_filtered(told: &str) {
    let expected = "vsock EAFNOSUPPORT\npacket EAFNOSUPPORT\nunix allowed\nring ENOSYS\nkeys ENOSYS\ntyping EPERM";
    assert_has!(told, expected);
}
