//! Files and piped input, as parts of a prompt.

use std::path::{Path, PathBuf};

use base64::Engine;
use omp_acp_agents::contract::Content;
use omp_acp_policy::{commands, limits};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Failure;

const STDIN: &str = "-";

/// Stdin is read to its end, unless it is a terminal that nobody asked for.
pub async fn gather(question: &str, files: &[PathBuf]) -> Result<Vec<Content>, Failure> {
    let mut parts = Vec::new();
    if !question.trim().is_empty() {
        parts.push(Content::Text(question.to_owned()));
    }
    let reads_stdin = files.iter().any(|file| file == STDIN) || !super::stdin_is_terminal();
    for file in files.iter().filter(|file| *file != STDIN) {
        let uri = url::Url::from_file_path(std::path::absolute(file)?)
            .map(String::from)
            .unwrap_or_default();
        let part = read_file(file, uri).await;
        parts.extend(part.map_err(|error| format!("{}: {error}", file.display()))?);
    }
    if reads_stdin {
        let piped = read_stdin().await;
        match piped.map_err(|error| format!("stdin: {error}"))? {
            // Piped text that comes alone is the question, unless the agent would look for files in it.
            Some(Content::Embedded { text, .. }) if parts.is_empty() && is_like_typed(&text) => {
                parts.push(Content::Text(text));
            }
            Some(part @ Content::Embedded { .. }) if parts.is_empty() => {
                parts.extend([Content::Text("Answer the attached message.".to_owned()), part]);
            }
            Some(part) => parts.push(part),
            None => {}
        }
    }
    if parts.is_empty() {
        return Err("there is no question: give one, or pipe it in".into());
    }
    Ok(parts)
}

/// A command on one line names its files on purpose.
fn is_like_typed(text: &str) -> bool {
    let is_command = commands::name(text).is_some() && text.trim().lines().count() == 1;
    is_command || !may_mention_files(text)
}

/// An `@` inside a word, as in an address, mentions nothing.
fn may_mention_files(text: &str) -> bool {
    text.match_indices('@')
        .any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric))
}

/// A script may leave stdin open by mistake, so a long wait is explained.
async fn read_stdin() -> Result<Option<Content>, Failure> {
    let mut reading = std::pin::pin!(read(tokio::io::stdin(), "stdin:".to_owned()));
    if let Ok(piped) = tokio::time::timeout(limits::SILENT_INPUT, &mut reading).await {
        return piped;
    }
    eprintln!("omp-acp: waiting for the end of stdin. If no input is meant, run it with `</dev/null`");
    reading.await
}

async fn read_file(path: &Path, uri: String) -> Result<Option<Content>, Failure> {
    read(tokio::fs::File::open(path).await?, uri).await
}

/// `None` if it is empty.
async fn read(source: impl AsyncRead + Unpin, uri: String) -> Result<Option<Content>, Failure> {
    let mut bytes = Vec::new();
    source.take(limits::TEXT_FILE_BYTES + 1).read_to_end(&mut bytes).await?;
    if bytes.len() as u64 > limits::TEXT_FILE_BYTES {
        return Err(format!("it is larger than {} MiB", limits::TEXT_FILE_BYTES >> 20).into());
    }
    if let Some(mime_type) = image_type(&bytes) {
        return Ok(Some(Content::Image {
            mime_type: mime_type.to_owned(),
            data: base64::prelude::BASE64_STANDARD.encode(bytes),
        }));
    }
    if bytes.contains(&0) {
        return Err("it is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image".into());
    }
    let text = String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .to_owned();
    if text.is_empty() {
        return Ok(None);
    }
    Ok(Some(Content::Embedded { uri, text }))
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    if bytes.starts_with(b"\x89PNG") {
        Some("image/png")
    } else if bytes.starts_with(b"\xff\xd8\xff") {
        Some("image/jpeg")
    } else if bytes.starts_with(b"GIF8") {
        Some("image/gif")
    } else if bytes.get(8..)?.starts_with(b"WEBPVP8") {
        Some("image/webp")
    } else {
        None
    }
}
