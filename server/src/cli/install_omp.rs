//! `omp-acp install-omp`: a tested OMP beside the user's own, for omp-acp alone.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::{fs, io};

use omp_acp_agents::contract::Launcher;
use omp_acp_agents::omp::private_copy::{FOLDER, LAUNCHER, MARKER, PrivateCopy};
use omp_acp_agents::process::describe;
use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::Store;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::limits;
use tokio::process::Command;

use super::{Exit, Failure, printable};

const MANIFEST: &str = include_str!("../../../deploy/omp/package.json");
const LOCK: &str = include_str!("../../../deploy/omp/package-lock.json");

/// In order of choice. No package's install script runs: OMP and Bun come ready built.
const INSTALLERS: [(&str, &[&str]); 2] = [
    (
        "npm",
        &[
            "install",
            "--prefix=.",
            "--ignore-scripts",
            "--include=optional",
            "--no-save",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
        ],
    ),
    ("bun", &["install", "--ignore-scripts", "--no-save", "--linker=hoisted"]),
];

/// The launcher's `$0` is an absolute path. It leaves `PATH` as it is, since the agent's commands inherit that.
const LAUNCHER_SCRIPT: &str = r#"#!/bin/sh
exec "${0%/*}/bun" "${0%/*}/node_modules/@oh-my-pi/pi-coding-agent/dist/cli.js" "$@"
"#;

#[derive(clap::Args)]
pub struct Arguments {
    /// Delete it, and go back to the OMP on your PATH
    #[arg(long)]
    remove: bool,
}

pub async fn run(arguments: Arguments) -> Exit {
    let disk = Disk::here();
    let store = Store::open(disk)?;
    let _one_at_a_time = store.lock("install-omp", disk)?;
    let installs = store.folder(FOLDER, disk)?;
    if arguments.remove {
        remove(&installs)?;
        return Ok(ExitCode::SUCCESS);
    }

    let copy = install(&installs).await?;
    delete_installs(&installs, Some(&copy.folder));
    println!(
        "OMP {} is installed in {}.",
        printable(&copy.release),
        printable(&copy.folder.to_string_lossy())
    );
    println!("omp-acp uses it for every runtime that it starts from now on. Your own `omp` is as it was.");
    println!("To go back, run `omp-acp install-omp --remove`.");
    if super::arguments::variable("OMP_ACP_RUNTIME_COMMAND").is_some() {
        println!("OMP_ACP_RUNTIME_COMMAND is set, and comes first. Unset it where omp-acp starts.");
    }
    Ok(ExitCode::SUCCESS)
}

fn remove(installs: &Path) -> io::Result<()> {
    let marker = installs.join(MARKER);
    match fs::remove_file(&marker) {
        Ok(()) => {
            println!("Removed. omp-acp starts your own OMP from now on. Reopen any thread that is open in an editor.");
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => println!("omp-acp has no OMP of its own."),
        Err(error) => return Err(about(&marker)(error)),
    }
    delete_installs(installs, None);
    Ok(())
}

/// Earlier installs, and what an interrupted one has left.
fn delete_installs(installs: &Path, kept: Option<&Path>) {
    for folder in Disk::here().children(installs) {
        if folder.is_dir()
            && Some(folder.as_path()) != kept
            && let Err(error) = fs::remove_dir_all(&folder)
        {
            eprintln!("omp-acp: cannot delete {}", about(&folder)(error));
        }
    }
}

async fn install(installs: &Path) -> Result<PrivateCopy, Failure> {
    let mut staged = tempfile::Builder::new()
        .prefix("install-")
        .tempdir_in(installs)
        .map_err(about(installs))?;
    let folder = staged.path().to_owned();
    write_own_files(&folder).map_err(about(&folder))?;
    fetch_packages(&folder).await?;
    let release = link_bun(&folder).await?;
    let copy = PrivateCopy { release, folder };
    copy.put_in_use(Disk::here())?;
    staged.disable_cleanup(true);
    Ok(copy)
}

fn write_own_files(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("package.json"), MANIFEST)?;
    // With a lock file that lacks this platform's addon, an installer may leave the addon out.
    if LOCK.contains(&format!("\"node_modules/{}\"", addon_package())) {
        fs::write(folder.join("package-lock.json"), LOCK)?;
    }
    let launcher = folder.join(LAUNCHER);
    fs::write(&launcher, LAUNCHER_SCRIPT)?;
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o700))
}

/// The package with OMP's native addon for this platform.
fn addon_package() -> String {
    let system = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
    let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    format!("@oh-my-pi/pi-natives-{system}-{processor}")
}

async fn fetch_packages(folder: &Path) -> Result<(), Failure> {
    let environment = Environment::default().with(std::env::vars_os());
    for (name, arguments) in INSTALLERS {
        let Some(installer) = Launcher::default().find(name.as_ref(), &environment, Disk::here()) else {
            continue;
        };
        eprintln!("Installing OMP and its Bun with {name}. That takes about a minute.");
        let mut command = Command::new(&installer);
        command
            .args(arguments)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(io::stderr());
        let status = command.status().await.map_err(about(&installer))?;
        if !status.success() {
            return Err(format!("`{name} install` failed ({status}). Nothing has changed").into());
        }
        if !folder.join("node_modules").join(addon_package()).exists() {
            return Err(format!("{name} did not install {}. Nothing has changed", addon_package()).into());
        }
        return Ok(());
    }
    Err(
        "this needs `npm` or `bun` on your PATH. Install Node.js, which comes with npm, or Bun, and run it again"
            .into(),
    )
}

/// An installer may bring several builds of Bun, such as one for each C library. Links the first on which
/// OMP runs, and returns the release that OMP states.
async fn link_bun(folder: &Path) -> Result<String, Failure> {
    let mut builds: Vec<PathBuf> = Disk::here().children(&folder.join("node_modules/@oven")).collect();
    builds.sort();
    let link = folder.join("bun");
    let mut causes = Vec::new();
    for build in builds {
        std::os::unix::fs::symlink(build.strip_prefix(folder)?.join("bin/bun"), &link).map_err(about(&link))?;
        match ask_release(folder).await {
            Ok(release) => return Ok(release),
            Err(cause) => causes.push(cause.to_string()),
        }
        fs::remove_file(&link)?;
    }
    let cause = causes
        .first()
        .map_or("no Bun was installed for this platform", String::as_str);
    Err(format!("the installed OMP does not run ({cause}). Nothing has changed").into())
}

/// In a home that is thrown away, and with no `PATH` on which another Bun could be found.
async fn ask_release(folder: &Path) -> Result<String, Failure> {
    let home = tempfile::tempdir_in(folder)?;
    let mut command = Command::new(folder.join(LAUNCHER));
    command
        .arg("--version")
        .current_dir(home.path())
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command.env_clear().env("HOME", home.path());
    if let Some(libraries) = std::env::var_os("LD_LIBRARY_PATH") {
        command.env("LD_LIBRARY_PATH", libraries);
    }
    let finished = tokio::time::timeout(limits::RUNTIME_START, command.output()).await;
    let output = finished.map_err(|_| "`--version` did not end")??;
    if !output.status.success() {
        return Err(describe(Ok(output.status), &String::from_utf8_lossy(&output.stderr)).into());
    }
    let printed = String::from_utf8_lossy(&output.stdout);
    let release = printed
        .trim()
        .strip_prefix("omp/")
        .ok_or("`--version` named no release")?;
    Ok(release.to_owned())
}
