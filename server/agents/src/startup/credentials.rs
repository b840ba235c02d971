//! The user's credentials, wherever the agent finds them.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::{dotenv, secrets};
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

use super::{UserFiles, discovery};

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
    /// Some are stored encrypted, so `secrets` lacks them.
    pub are_sealed: bool,
    /// Which logins are stored. A refreshed token does not change it, since a runtime follows those itself.
    pub logins: Vec<String>,
    /// Where the settings say that skills and prompts are.
    pub folders: Vec<PathBuf>,
}

/// A name and its value.
type Variable = (String, String);

impl Credentials {
    /// `cwd` is given where OMP starts in the project.
    pub fn read(files: &UserFiles, environment: &Environment, cwd: Option<&Path>, disk: Disk) -> Self {
        let mut found = Self::default();

        let users = users_variables(files, environment, disk);
        for (name, value) in &users {
            found.add_variable(name, value);
        }
        // OMP loads a project's `.env` files too. Apart from providers' keys, they hold the project's own text.
        let projects = cwd.map(|cwd| projects_variables(cwd, disk)).unwrap_or_default();
        for (name, value) in &projects {
            if name.ends_with("_API_KEY") {
                found.add_variable(name, value);
            }
        }

        let mut configurations = configurations(&files.agent, disk);
        if let Some(database) = files.logins.as_deref().and_then(open_to_read) {
            for login in logins(&database).unwrap_or_default() {
                found
                    .logins
                    .push(format!("{} {:?}", login.identity, login.data.get("key")));
                found.are_sealed |= login.data.is_null();
                configurations.push(login.data);
            }
            for secret in named_secrets(&database).unwrap_or_default() {
                found.logins.push(secret.identity);
                match secret.value {
                    Some(value) => found.secrets.extend(secrets::spellings(&value)),
                    None => found.are_sealed = true,
                }
            }
        }
        for configuration in &configurations {
            found.folders.extend(named_folders(configuration, &environment.home()));
            for value in secrets::configured(configuration) {
                found.add_configured(value, &users, &projects);
            }
        }

        let environment = files.environment(environment, disk);
        let aws = environment.home().join(".aws");
        let config = environment.path("AWS_CONFIG_FILE");
        found.add_aws_file(&config.unwrap_or(aws.join("config")), disk);
        let credentials = environment.path("AWS_SHARED_CREDENTIALS_FILE");
        found.add_aws_file(&credentials.unwrap_or(aws.join("credentials")), disk);
        found
    }

    fn add_variable(&mut self, name: &str, value: &str) {
        self.secrets.extend(secrets::in_variable(name, value));
    }

    /// A configured value is a `!command`, the name of a variable, or the secret itself, perhaps with `$NAME` in it.
    fn add_configured(&mut self, value: &str, users: &[Variable], projects: &[Variable]) {
        // The variables in a command are not masked: there, one is more likely a path than a key.
        if let Some(command) = secrets::credential_command(value) {
            self.commands.push(command);
            return;
        }
        for (name, secret) in users {
            if secrets::variables_in(value).any(|used| used == name) {
                self.secrets.extend(secrets::spellings(secret));
            }
        }
        // Several files may set the variable. We mask each value, whichever one the agent takes.
        let mut is_variable = secrets::is_variable_name(value);
        for (name, secret) in users.iter().chain(projects) {
            if name == value {
                self.secrets.extend(secrets::spellings(secret));
                is_variable = true;
            }
        }
        if !is_variable {
            self.secrets.extend(secrets::spellings(value));
        }
    }

    fn add_aws_file(&mut self, file: &Path, disk: Disk) {
        let text = disk.text(file).unwrap_or_default();
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            match name.trim() {
                "credential_process" => self.commands.extend(shlex::split(value)),
                name => self.add_variable(name, value.trim()),
            }
        }
    }
}

fn users_variables(files: &UserFiles, environment: &Environment, disk: Disk) -> Vec<Variable> {
    let mut variables = Vec::new();
    for (name, value) in environment.iter() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
            variables.push((name.to_owned(), value.to_owned()));
        }
    }
    for file in &files.dotenv {
        variables.extend(dotenv(file, disk));
    }
    variables
}

fn projects_variables(cwd: &Path, disk: Disk) -> Vec<Variable> {
    let files = discovery::dotenv_files(cwd, disk);
    files.iter().flat_map(|file| dotenv(file, disk)).collect()
}

fn dotenv(file: &Path, disk: Disk) -> Vec<Variable> {
    let text = disk.text(file).unwrap_or_default();
    let mut pairs = Vec::from_iter(dotenv::parse(&text));
    // Parsers differ over `#`, `$` and escapes, so we also mask what a second one reads. It gets one line at a
    // time, so that a line that it cannot parse hides no other.
    for line in text.lines() {
        pairs.extend(dotenvy::from_read_iter(line.as_bytes()).flatten());
    }
    pairs
}

/// The agent's configuration files that can be parsed, as JSON or else as YAML.
fn configurations(folder: &Path, disk: Disk) -> Vec<Value> {
    let mut parsed = Vec::new();
    for name in CONFIGURATIONS {
        let Some(text) = disk.text(&folder.join(name)) else {
            continue;
        };
        if let Ok(json) = serde_json::from_str(&text) {
            parsed.push(json);
        } else if let Ok(yaml) = serde_yaml_ng::from_str(&text) {
            parsed.push(yaml);
        }
    }
    parsed
}

/// The folders of skills and prompts that a configuration names.
fn named_folders(configuration: &Value, home: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for pointer in ["/skills/customDirectories", "/skills", "/prompts"] {
        let Some(Value::Array(list)) = configuration.pointer(pointer) else {
            continue;
        };
        for folder in list.iter().filter_map(Value::as_str) {
            folders.push(home.join(folder.trim_start_matches("~/")));
        }
    }
    folders
}

struct Login {
    /// Its row, its provider and why it is disabled, if it is.
    identity: String,
    /// Null if it is sealed.
    data: Value,
}

/// What the user has stored to mention as `@s:NAME`.
struct NamedSecret {
    /// Its name and when it was last set.
    identity: String,
    /// `None` if it is sealed.
    value: Option<String>,
}

fn open_to_read(database: &Path) -> Option<Connection> {
    Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()
}

fn named_secrets(database: &Connection) -> rusqlite::Result<Vec<NamedSecret>> {
    let mut query = database.prepare("SELECT id || updated_at, iif(salt IS NULL, data, NULL) FROM user_secrets")?;
    let secrets = query.query_map([], |row| {
        Ok(NamedSecret {
            identity: row.get(0)?,
            value: row.get(1)?,
        })
    })?;
    secrets.collect()
}

fn logins(database: &Connection) -> rusqlite::Result<Vec<Login>> {
    let mut query =
        database.prepare("SELECT id || provider || ifnull(disabled_cause, ''), data FROM auth_credentials")?;
    let logins = query.query_map([], |row| {
        let data: String = row.get(1)?;
        Ok(Login {
            identity: row.get(0)?,
            data: serde_json::from_str(&data).unwrap_or_default(),
        })
    })?;
    logins.collect()
}
