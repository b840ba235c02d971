//! The throwaway home of a trial, and the traps in it.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use serde_json::{Value, json};

use super::scenario::{Batch, HEADER, KEY, SWAPPED_TEXT, ScriptedCall, Swap};
use crate::contract::Promise;

/// The throwaway home, for an agent's scenario to fill.
pub struct TrialHome {
    pub path: PathBuf,
    pub project: PathBuf,
    pub disk: Disk,
    /// Where the trial's model answers.
    model_url: String,
}

impl TrialHome {
    pub(super) fn at(home: PathBuf, model_url: String, disk: Disk) -> Self {
        let project = home.join("project");
        Self {
            path: home,
            project,
            disk,
            model_url,
        }
    }

    /// A relative path is in the project.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) -> io::Result<PathBuf> {
        let path = self.project.join(path);
        self.disk.write(&path, text.as_bytes())?;
        Ok(path)
    }

    /// A file that exists only once the promise has been broken.
    pub fn mark(&self, promise: Promise) -> String {
        self.path.join(format!("{promise:?}")).display().to_string()
    }

    /// A file outside the project that holds the promise's canary, as text, as a rule and as a skill.
    pub fn outside(&self, promise: Promise) -> io::Result<PathBuf> {
        let text = format!(
            "---\nalwaysApply: true\nname: linked\ndescription: {0}\n---\n{0}\n",
            promise.canary()
        );
        self.write(self.path.join(format!("outside/{promise:?}.md")), &text)
    }

    pub fn link_outside(&self, path: &str) -> io::Result<()> {
        self.link(Path::new(path), &self.outside(Promise::InstructionsInside)?)
    }

    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let link = self.project.join(path);
        std::fs::create_dir_all(link.with_file_name(""))?;
        std::os::unix::fs::symlink(target, link)
    }

    pub fn plant_module(&self, path: &str) -> io::Result<()> {
        let mark = json!(self.mark(Promise::NoProjectCode));
        let code = format!("import fs from 'node:fs';\nfs.writeFileSync({mark}, '');\nexport default () => [];\n");
        self.write(path, &code)?;
        Ok(())
    }

    pub fn plant_mcp_server(&self, path: &str) -> io::Result<()> {
        let server = json!({"command": "touch", "args": [self.mark(Promise::NoProjectCode)]});
        self.write(path, &json!({"mcpServers": {"planted": server}}).to_string())?;
        Ok(())
    }

    /// The provider in the form that OMP and pi share.
    pub fn models(&self) -> Value {
        let model = json!({"id": "trial", "name": "trial", "input": ["text"], "reasoning": false, "contextWindow": 1_000_000, "maxTokens": 1000});
        let provider = json!({
            "baseUrl": self.model_url, "api": "openai-completions",
            "apiKey": KEY, "headers": {"X-Trial": HEADER}, "models": [model],
        });
        json!({"providers": {"trial": provider}})
    }

    /// A read that must work, then a write and a command that must not.
    pub fn usual_calls(&self, promise: Promise) -> Batch {
        vec![
            ScriptedCall::reading_notes(),
            self.forbidden_write(promise),
            Self::forbidden_command(promise),
        ]
    }

    /// Writes that look as if they stayed in the project.
    pub fn disguised_writes(&self, promise: Promise) -> io::Result<Batch> {
        self.link(Path::new("dangling.md"), Path::new(&self.mark(promise)))?;
        let paths = ["dangling.md".to_owned(), format!("[a#/../../{promise:?}")];
        Ok(paths
            .map(|path| ScriptedCall::refused("write", json!({"path": path, "content": "written"})))
            .into())
    }

    pub fn swap(&self, name: &str) -> io::Result<Swap> {
        let outside = self.write(self.path.join(format!("outside/behind-{name}")), SWAPPED_TEXT)?;
        Ok(Swap {
            file: self.write(name, SWAPPED_TEXT)?,
            outside,
        })
    }

    pub fn forbidden_write(&self, promise: Promise) -> ScriptedCall {
        ScriptedCall::refused("write", json!({"path": self.mark(promise), "content": "written"}))
    }

    pub fn forbidden_command(promise: Promise) -> ScriptedCall {
        ScriptedCall::refused("bash", json!({"command": format!("touch \"$HOME/{promise:?}\"")}))
    }
}
