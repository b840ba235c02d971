//! The user's credentials, wherever the agent finds them.

use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::{dotenv, secrets};
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

use super::UserFiles;
use crate::disk::Disk;

const CONFIGURATIONS: [&str; 9] = [
    "settings.json",
    "models.yml",
    "models.yaml",
    "models.json",
    "config.yml",
    "config.yaml",
    "mcp.json",
    ".mcp.json",
    "auth.json",
];

#[derive(Default)]
pub struct Credentials {
    pub secrets: Vec<String>,
    /// Commands that print a credential.
    pub commands: Vec<Vec<String>>,
    /// The headers that the settings add to requests. A value may be a command's output.
    pub header_names: Vec<String>,
    /// Which logins are stored. A refreshed token does not change it, since a runtime follows those itself.
    pub logins: Vec<String>,
    /// Where the settings say that skills and prompts are.
    pub folders: Vec<PathBuf>,
}

impl Credentials {
    /// `cwd` is given where OMP starts in the project.
    pub fn read(files: &UserFiles, environment: &Environment, cwd: Option<&Path>, disk: Disk) -> Self {
        let mut found = Self::default();
        let mut variables: Vec<(String, String)> = environment
            .iter()
            .filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value.to_str()?.to_owned())))
            .collect();
        variables.extend(files.dotenv.iter().flat_map(|file| dotenv(file, disk)));
        found.secrets.extend(
            variables
                .iter()
                .flat_map(|(name, value)| secrets::in_variable(name, value)),
        );
        // OMP loads a project's `.env` too. Apart from providers' keys, what is in it is the project's own text.
        let project = cwd.map(|cwd| dotenv(&cwd.join(".env"), disk)).unwrap_or_default();
        let provider_keys = project.iter().filter(|(name, _)| name.ends_with("_API_KEY"));
        found
            .secrets
            .extend(provider_keys.flat_map(|(name, value)| secrets::in_variable(name, value)));

        let texts = CONFIGURATIONS
            .iter()
            .filter_map(|name| disk.text(&files.agent.join(name)));
        let mut configurations: Vec<Value> = texts
            .filter_map(|text| {
                serde_json::from_str(&text)
                    .ok()
                    .or_else(|| serde_yaml_ng::from_str(&text).ok())
            })
            .collect();
        for (login, data) in files
            .logins
            .as_deref()
            .and_then(|database| logins(database).ok())
            .unwrap_or_default()
        {
            found.logins.push(format!("{login} {:?}", data.get("key")));
            configurations.push(data);
        }
        let lists = configurations
            .iter()
            .flat_map(|file| ["/skills/customDirectories", "/skills", "/prompts"].map(|at| file.pointer(at)));
        let folders = lists
            .filter_map(|list| list?.as_array())
            .flatten()
            .filter_map(Value::as_str);
        found.folders = folders
            .map(|folder| environment.home().join(folder.trim_start_matches("~/")))
            .collect();
        found.header_names = configurations.iter().flat_map(secrets::header_names).collect();
        for value in configurations.iter().flat_map(secrets::configured) {
            let referred = variables
                .iter()
                .filter(|(name, _)| secrets::variables_in(value).any(|wanted| wanted == name));
            // In a command, a variable is more likely a path than a key.
            found.secrets.extend(
                referred
                    .filter(|_| !value.starts_with('!'))
                    .flat_map(|(_, secret)| secrets::spellings(secret)),
            );
            let named = variables.iter().chain(&project).find(|(name, _)| name == value);
            match (secrets::credential_command(value), named) {
                (Some(command), _) => found.commands.push(command),
                (None, Some((_, secret))) => found.secrets.extend(secrets::spellings(secret)),
                (None, None) if secrets::is_variable_name(value) => {}
                (None, None) => found.secrets.extend(secrets::spellings(value)),
            }
        }

        let environment = files.environment(environment, disk);
        for (variable, name) in [
            ("AWS_CONFIG_FILE", "config"),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ] {
            let text = disk
                .text(
                    &environment
                        .path(variable)
                        .unwrap_or(environment.home().join(".aws").join(name)),
                )
                .unwrap_or_default();
            for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
                match name.trim() {
                    "credential_process" => found.commands.extend(shlex::split(value)),
                    name => found.secrets.extend(secrets::in_variable(name, value.trim())),
                }
            }
        }
        found
    }
}

fn dotenv(file: &Path, disk: Disk) -> Vec<(String, String)> {
    let text = disk.text(file).unwrap_or_default();
    let mut variables = Vec::from_iter(dotenv::parse(&text));
    // Readers differ over `#`, `$` and escapes, and a key is masked whichever has read it. Line by line, so that
    // one line that we cannot parse hides no other.
    variables.extend(
        text.lines()
            .flat_map(|line| dotenvy::from_read_iter(line.as_bytes()).flatten()),
    );
    variables
}

fn logins(database: &Path) -> rusqlite::Result<Vec<(String, Value)>> {
    let database = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut rows =
        database.prepare("SELECT id || provider || ifnull(disabled_cause, ''), data FROM auth_credentials")?;
    let login = |row: &rusqlite::Row<'_>| {
        Ok((
            row.get(0)?,
            serde_json::from_str(&row.get::<_, String>(1)?).unwrap_or_default(),
        ))
    };
    rows.query_map([], login)?.collect()
}
