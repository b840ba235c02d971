//! The user's files as the editor has them, for a command that changes those files.

use std::path::Path;

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::EditorRequest;
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint as checkpoint;
use omp_acp_checkpoint::Version;
use omp_acp_policy::limits;
use serde_json::Value;

use super::CommandContext;

/// The text of the file's buffer. `None` if the editor does not tell.
pub async fn read(path: &Path, context: &CommandContext<'_>) -> Option<String> {
    if !context.attachment.client.services.read_text_file || !is_text_file(path).await {
        return None;
    }
    let request = EditorRequest::ReadFile(wire::ReadTextFileRequest::new("", path));
    let reply: wire::ReadTextFileResponse = serde_json::from_value(serve(request, context).await?).ok()?;
    Some(reply.content)
}

pub fn can_write(context: &CommandContext<'_>) -> bool {
    context.attachment.client.services.write_text_file && context.attachment.is_present()
}

/// Returns whether the editor has taken the text.
pub async fn write(path: &Path, text: String, context: &CommandContext<'_>) -> bool {
    let request = EditorRequest::WriteFile(wire::WriteTextFileRequest::new("", path, text));
    serve(request, context).await.is_some()
}

/// What is on the disk, which the ledger then keeps.
pub async fn look(path: &Path, context: &CommandContext<'_>) -> Version {
    let path = path.to_owned();
    context
        .thread
        .with_ledger(move |ledger, disk| checkpoint::look(&path, ledger, disk))
        .await
}

/// A cancel ends the wait for the editor.
async fn serve(request: EditorRequest, context: &CommandContext<'_>) -> Option<Value> {
    let attachment = context.attachment;
    let served = attachment.left.run_until_cancelled(attachment.editor.serve(request));
    context.cancel.run_until_cancelled(served).await???.ok()
}

/// An editor would read a link's target, and would send all of a large file.
async fn is_text_file(path: &Path) -> bool {
    let path = path.to_owned();
    blocking(move |disk| {
        let is_small = disk
            .plain_size(&path)
            .is_some_and(|size| size <= limits::UNDO_BUFFER_BYTES);
        is_small && disk.read(&path).is_ok_and(|bytes| std::str::from_utf8(&bytes).is_ok())
    })
    .await
}
