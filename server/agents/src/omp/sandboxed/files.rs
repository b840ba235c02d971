//! The files that OMP has inside: its own program, the user's instructions, and settings without credentials.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::secrets::Vault;
use omp_acp_policy::confinement::{Files, locate};
use omp_acp_sandbox::{AGENTS_FOLDER, Program, Sandbox, gateway_url};
use serde_json::{Value, json};

use super::gateway::Description;
use crate::contract::Executable;
use crate::omp::paths::{AGENT_DIRECTORY_VARIABLE, DAEMON_FOLDER_VARIABLE, OmpPaths};
use crate::startup::users_instructions;

/// The files directly in OMP's folder that hold no credential, by their names without an ending. Markdown is shown too.
const HARMLESS_FILES: &[&str] = &["lsp", ".lsp", "dap", ".dap"];
/// These name folders of the user's with extensions and skills.
const PATH_SETTINGS: &[&[&str]] = &[&["extensions"], &["skills", "customDirectories"]];

/// One runtime's own folder.
pub struct InnerFiles {
    /// As it is called inside.
    pub folder: PathBuf,
    pub stored: Folder,
}

/// What the sandbox shows of OMP's and of the user's files, read-only.
pub fn shown(executable: &Executable, description: &Description, paths: &OmpPaths, disk: Disk) -> Vec<PathBuf> {
    let mut files = users_instructions(&paths.agent, &paths.home, disk);
    files.retain(|file| file.parent() != Some(&paths.agent) || is_harmless(file, disk));
    for (name, value) in &description.settings {
        if PATH_SETTINGS.iter().any(|setting| setting == name) {
            let named = value.as_array().into_iter().flatten().filter_map(Value::as_str);
            let located = named.map(|path| locate(Path::new(path), Path::new(""), &paths.home));
            files.extend(located.filter(|path| path.is_absolute()));
        }
    }
    files.push(executable.executable.clone());
    files.push(match &executable.script {
        Some(script) => installation(&disk.resolve(script), disk).to_owned(),
        None => paths.natives.clone(),
    });
    files
}

fn is_harmless(file: &Path, disk: Disk) -> bool {
    let is_markdown = file.extension().is_some_and(|ending| ending == "md");
    let is_listed = HARMLESS_FILES
        .iter()
        .any(|name| file.file_stem() == Some(name.as_ref()));
    is_markdown || is_listed || disk.folder_inode(file).is_some()
}

/// The folder that has a script and all that it imports: the outermost `node_modules`, or else its checkout.
fn installation(script: &Path, disk: Disk) -> &Path {
    let outermost = script
        .ancestors()
        .filter(|folder| folder.ends_with("node_modules"))
        .last();
    let checkout = || script.ancestors().find(|folder| disk.exists(&folder.join("bun.lock")));
    outermost.or_else(checkout).unwrap_or(script)
}

impl InnerFiles {
    pub fn write(
        sandbox: &Sandbox,
        description: &Description,
        shown: &[PathBuf],
        paths: &OmpPaths,
        vault: &Vault,
        disk: Disk,
    ) -> io::Result<Self> {
        // It is short, since OMP's daemon has its socket in there.
        let name = &uuid::Uuid::now_v7().simple().to_string()[20..];
        let stored = sandbox.agents_folder(disk)?.make_folder(name)?;
        stored.make_folder("empty")?;
        let agent = stored.make_folder("agent")?;
        for file in shown {
            if let Ok(name) = file.strip_prefix(&paths.agent)
                && name.iter().count() == 1
            {
                agent.make_link(name, &disk.resolve(file))?;
            }
        }
        agent.write("config.yml", settings(description, vault).to_string())?;
        agent.write("models.yml", models(description).to_string())?;
        let folder = Path::new(AGENTS_FOLDER).join(name);
        Ok(Self { folder, stored })
    }

    /// OMP with no argument, in an empty directory.
    pub fn program(&self, executable: &Executable, paths: &OmpPaths) -> Program {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut variables = BTreeMap::from([
            (AGENT_DIRECTORY_VARIABLE.to_owned(), text(&self.folder.join("agent"))),
            (DAEMON_FOLDER_VARIABLE.to_owned(), text(&self.folder.join("d"))),
        ]);
        if executable.script.is_none() {
            variables.insert("PI_NATIVES_DIR".to_owned(), text(&paths.natives));
        }
        Program {
            words: executable.words().iter().map(|word| text(word.as_ref())).collect(),
            cwd: self.folder.join("empty"),
            variables,
        }
    }
}

/// A setting that holds a known secret is left out, whatever its kind.
fn settings(description: &Description, vault: &Vault) -> Value {
    let mut all = json!({});
    for (name, value) in &description.settings {
        let text = value.to_string();
        if vault.scrub(&text) == text {
            *name.iter().fold(&mut all, |object, part| &mut object[part]) = value.clone();
        }
    }
    let mut disabled = all["disabledProviders"].as_array().cloned().unwrap_or_default();
    disabled.extend(description.unused.iter().map(|name| json!(name)));
    all["disabledProviders"] = disabled.into();
    all
}

/// Each provider is reached through the gateway, from which OMP gets its list of models too.
fn models(description: &Description) -> Value {
    let mut providers = json!({});
    for name in &description.providers {
        providers[name] = json!({"baseUrl": gateway_url(), "apiKey": "none", "transport": "pi-native"});
    }
    // OMP does not start unless it knows one model at once.
    let (provider, model) = &description.first;
    providers[provider]["models"] = json!([model]);
    json!({"providers": providers})
}
