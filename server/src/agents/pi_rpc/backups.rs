//! Notes what files held before and after a call, so that its changes can be undone.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use super::tools::Change;
use crate::contract::RuntimeContext;
use crate::disk::blocking;
use crate::store::{Backup, FileChange, Version};
use crate::util::Locked;

/// The backups of the calls that are running, by the call's id.
#[derive(Default)]
pub struct Backups(Mutex<HashMap<String, Backup>>);

impl Backups {
    pub async fn begin(&self, call: String, entry: String, files: Vec<Change>) {
        let files = blocking(move |disk| {
            let before = |file: Change| FileChange {
                before: Version::read(&file.path, file.old.as_deref(), disk),
                after: Version::Unknown,
                path: file.path,
            };
            files.into_iter().map(before).collect()
        })
        .await;
        let backup = Backup {
            entry,
            call: call.clone(),
            files,
        };
        self.0.locked().insert(call, backup);
    }

    /// Completes the call's backup, and gives it to the thread to keep.
    pub async fn end(&self, call: &str, seen: &[Change], context: &RuntimeContext) {
        let Some(mut backup) = self.0.locked().remove(call) else {
            return;
        };
        let Some(listener) = context.listener() else { return };
        let mut new_texts: HashMap<PathBuf, String> = HashMap::new();
        for file in seen {
            if let Some(text) = &file.new {
                new_texts.insert(file.path.clone(), text.clone());
            }
        }
        let backup = blocking(move |disk| {
            for file in &mut backup.files {
                let text = new_texts.get(&file.path).map(String::as_str);
                file.after = Version::read(&file.path, text, disk);
            }
            backup
        })
        .await;
        listener.keep(backup).await;
    }
}
