//! A sandbox and the network: the proxy, the machine's own ports, and servers inside.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use omp_acp_tests::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::sandbox::{inside, printed};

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

/// Runs `script` in a sandbox for which `registry.test` and `files.registry.test` resolve to this machine.
fn run_with_names(world: &World, options: &[&str], script: &str) -> String {
    let names = "127.0.0.1 localhost registry.test files.registry.test\n";
    let hosts = world.write(world.root.join("hosts"), names);
    let mount = "mount --bind \"$0\" /etc/hosts && exec \"$@\"";
    let mut command = world.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", mount]);
    command.arg(hosts).arg(binary("omp-acp")).arg("sandbox-run");
    command.args(options).args(["--", "bash", "-c", script]);
    printed(command.current_dir(&world.project))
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
    let told = run_with_names(&world, &["--allow-host", &address], &page);
    assert_has!(told, "403");
    assert_has!(told, &format!("denied a connection to {name}"));
    let told = run_with_names(&world, &["--allow-host", &name], &page);
    assert_has!(told, &format!("denied a connection to {address}"));

    let subdomains = format!("*.{name}");
    let mut options = Vec::new();
    for host in [&name, &subdomains, &address] {
        options.extend(["--allow-host", host]);
    }
    let daemons_port = port.to_string();
    let as_daemons = [&options[..], &["--port", &daemons_port]].concat();
    assert_has!(run_with_names(&world, &as_daemons, &page), "omp-acp's own");
    assert_eq!(registry.requests(), 0);

    let install = format!("npm install tiny --no-audit --no-update-notifier --registry http://{name}");
    assert_has!(run_with_names(&world, &options, &install), "added 1 package");
    assert_has!(world.read("node_modules/tiny/package.json").unwrap(), "1.0.0");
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
    let run = |script: &str| printed(&mut inside(&world, &["--allow-host", &address], script));

    let told = run(&format!("python3 dial.py {port} {}", other.port));
    assert_has!(told, &format!("{port} FROM-THE-MACHINE"));
    assert_has!(told, &format!("{} refused", other.port));
    assert_has!(told, &format!("denied a connection to localhost:{}", other.port));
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
    // It ends when its input does.
    let mut serve = inside(
        &world,
        &[],
        "python3 -m http.server --bind ::1 3000 > /dev/null 2>&1 & cat",
    );
    let mut server = serve.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(server.stderr.take().unwrap()).lines();
    let note = notes.next().unwrap().unwrap();
    let (_, address) = note.split_once("Port 3000 in the sandbox is at http://").expect(&note);

    let mut browser = TcpStream::connect(address).unwrap();
    browser.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    browser.read_to_string(&mut page).unwrap();
    assert_has!(page, "FROM-INSIDE");
    assert!(server.wait().unwrap().success());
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
    let told = printed(&mut inside(&world, &["--allow-host", &address], &command));
    assert_filtered(&told);
    assert_has!(told, &format!("{} refused", web.port));
    assert_has!(told, "FROM-THE-MACHINE");
}

fn assert_filtered(told: &str) {
    let expected = "vsock EAFNOSUPPORT\npacket EAFNOSUPPORT\nunix allowed\nring ENOSYS\nkeys ENOSYS\ntyping EPERM";
    assert_has!(told, expected);
}
