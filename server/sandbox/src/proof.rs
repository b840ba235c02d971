//! Shows that this machine can make a sandbox that holds, before one is used.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::{Store, create_private};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::mounts::{View, ViewSpec};

use super::bubblewrap;
use super::instance::Instance;
use super::layout::Layout;
use super::messages::Probe;
use super::network::Network;
use super::own_files::OwnFiles;

const APPARMOR_RULE: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
/// At 0, each of these turns user namespaces off.
const NAMESPACE_SWITCHES: &[(&str, &str)] = &[
    ("kernel.unprivileged_userns_clone", "1"),
    ("user.max_user_namespaces", "15000"),
];
const CONTAINER_MARKS: &[&str] = &["/.dockerenv", "/run/.containerenv", "/run/systemd/container"];

/// Why no sandbox can be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}. {fix}")]
pub struct Unavailable {
    /// A clause, such as "bubblewrap is not installed".
    cause: String,
    /// Whole sentences that say what to do.
    fix: String,
}

fn unavailable(cause: impl Into<String>, fix: impl Into<String>) -> Unavailable {
    Unavailable {
        cause: cause.into(),
        fix: fix.into(),
    }
}

pub fn run(store: &Store, disk: Disk) -> Result<(), Unavailable> {
    if !cfg!(target_os = "linux") {
        return Err(unavailable("it needs Linux", "Use the mode `edits` here."));
    }
    let Some(program) = bubblewrap::find(&[], disk) else {
        return Err(unavailable(
            "bubblewrap is not installed",
            "Install the package `bubblewrap`, for example with `sudo apt install bubblewrap`.",
        ));
    };
    let path = store.path().join("tmp").join(uuid::Uuid::now_v7().to_string());
    let folder = OwnFiles { path };
    folder.create(disk).map_err(|error| {
        let cause = format!("its folder cannot be made ({error})");
        unavailable(cause, "Make room in the state directory, and let it be written.")
    })?;
    let outcome = first_breach(&program, &folder, disk);
    folder.delete(disk);
    match outcome {
        Ok(None) => Ok(()),
        Ok(Some(breach)) => Err(unavailable(
            format!("a trial sandbox {breach}"),
            format!("Check that {} is your system's own bubblewrap.", program.display()),
        )),
        Err(error) => Err(explain(&error.to_string(), &program, disk)),
    }
}

/// Runs a sandbox, and says what it did wrong.
fn first_breach(program: &Path, files: &OwnFiles, disk: Disk) -> io::Result<Option<&'static str>> {
    let folder = &files.path;
    let project = folder.join("project");
    let outside = folder.join("outside");
    let hidden = outside.join("hidden");
    create_private(&project, disk)?;
    create_private(&files.in_tree(&project), disk)?;
    disk.write(&hidden, b"hidden")?;
    #[expect(clippy::disallowed_methods, reason = "it serves nothing: it must stay unreached")]
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;

    let spec = ViewSpec {
        environment: &Environment::default(),
        directories: std::slice::from_ref(&project),
        readable: &[],
        agents_files: std::slice::from_ref(&outside),
        closed: std::slice::from_ref(&hidden),
        overrides: &[],
        has_overlays: false,
    };
    let layout = Layout::prepare(&View::of(&spec, &disk), files, false, disk)?;
    let network = Network::new(Vec::new(), 0);
    let instance = Instance::make(program, &layout, folder, &network, disk)?;
    let written_inside = project.join("written");
    let written_outside = outside.join("written");
    let probe = Probe {
        hidden,
        written: vec![written_inside.clone(), written_outside.clone()],
        port: listener.local_addr()?.port(),
    };
    let probed = instance.probe(probe, disk);
    instance.end(disk);
    probed?;

    Ok(match disk.read(&files.in_tree(&written_inside)) {
        Err(_) => Some("could not write its own directory"),
        Ok(copied) if !copied.is_empty() => Some("could read a hidden file"),
        Ok(_) if disk.exists(&written_inside) => Some("could write past its copy"),
        Ok(_) if disk.exists(&written_outside) => Some("could write outside its directory"),
        Ok(_) if listener.accept().is_ok() => Some("could reach a port of this machine"),
        Ok(_) => None,
    })
}

/// Finds the likely reason for bubblewrap's complaint.
fn explain(complaint: &str, program: &Path, disk: Disk) -> Unavailable {
    let complaint = complaint.lines().next().unwrap_or_default();
    let is_set_to = |path: &str, value: &[u8]| disk.read(Path::new(path)).is_ok_and(|text| text.trim_ascii() == value);
    for (name, value) in NAMESPACE_SWITCHES {
        if is_set_to(&format!("/proc/sys/{}", name.replace('.', "/")), b"0") {
            return unavailable(
                "user namespaces are turned off",
                format!("Run `sudo sysctl {name}={value}`, and put that setting in /etc/sysctl.d to keep it."),
            );
        }
    }
    if CONTAINER_MARKS.iter().any(|mark| disk.exists(Path::new(mark))) {
        return unavailable(
            format!("this container does not let bubblewrap work ({complaint})"),
            "Run omp-acp outside the container, or let the container make user namespaces and mount /proc. \
             Docker needs `--security-opt` with each of `seccomp=unconfined`, `apparmor=unconfined` and \
             `systempaths=unconfined`, which weakens the container itself.",
        );
    }
    if is_set_to(APPARMOR_RULE, b"1") {
        let profile = format!(
            "abi <abi/4.0>, profile bwrap {} flags=(unconfined) {{ userns, }}",
            program.display()
        );
        return unavailable(
            "AppArmor does not let bubblewrap make a user namespace",
            format!(
                "Give it a profile: run `echo '{profile}' | sudo tee /etc/apparmor.d/bwrap`, \
                 and then `sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
            ),
        );
    }
    unavailable(
        format!("bubblewrap does not work here ({complaint})"),
        "Check that `bwrap --unshare-all --ro-bind / / --proc /proc true` works for this account. \
         It needs user namespaces.",
    )
}
