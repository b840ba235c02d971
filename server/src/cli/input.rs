//! Files and piped input, as parts of a prompt.

use std::path::PathBuf;

use base64::Engine;
use omp_acp_policy::limits;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::client::Failure;
use crate::contract::Content;

const STDIN: &str = "-";
const IMAGES: [(&str, usize, &[u8]); 4] = [
    ("image/png", 0, b"\x89PNG"),
    ("image/jpeg", 0, b"\xff\xd8\xff"),
    ("image/gif", 0, b"GIF8"),
    ("image/webp", 8, b"WEBPVP8"),
];

/// Without a question, the input is all there is, and is waited for.
pub async fn gather(question: &str, files: &[PathBuf]) -> Result<Vec<Content>, Failure> {
    let mut parts = Vec::from_iter((!question.trim().is_empty()).then(|| Content::Text(question.to_owned())));
    let mut input = BufReader::new(tokio::io::stdin());
    let is_named = files.iter().any(|file| file == STDIN);
    let mut is_read = is_named || !super::stdin_is_terminal();
    if is_read
        && !is_named
        && !parts.is_empty()
        && tokio::time::timeout(limits::SILENT_INPUT, input.fill_buf())
            .await
            .is_err()
    {
        eprintln!("omp-acp: stdin is open and silent, so it is left out. `--file -` waits for it");
        is_read = false;
    }
    for file in files.iter().filter(|file| *file != STDIN) {
        let uri = url::Url::from_file_path(std::path::absolute(file)?)
            .map(String::from)
            .unwrap_or_default();
        let part = async { read(tokio::fs::File::open(file).await?, uri).await };
        parts.extend(part.await.map_err(|error| format!("{}: {error}", file.display()))?);
    }
    match if is_read {
        read(input, "stdin:".to_owned())
            .await
            .map_err(|error| format!("stdin: {error}"))?
    } else {
        None
    } {
        Some(Content::Embedded { text, .. }) if parts.is_empty() => parts.push(Content::Text(text)),
        piped => parts.extend(piped),
    }
    if parts.is_empty() {
        Err("there is no question: give one, or pipe it in".into())
    } else {
        Ok(parts)
    }
}

/// `None` if it is empty.
async fn read(source: impl AsyncRead + Unpin, uri: String) -> Result<Option<Content>, Failure> {
    let mut bytes = Vec::new();
    if source.take(limits::TEXT_FILE_BYTES + 1).read_to_end(&mut bytes).await? as u64 > limits::TEXT_FILE_BYTES {
        return Err(format!("it is larger than {} MiB", limits::TEXT_FILE_BYTES >> 20).into());
    }
    if let Some((kind, ..)) = IMAGES
        .iter()
        .find(|(_, at, mark)| bytes.get(*at..).is_some_and(|rest| rest.starts_with(mark)))
    {
        return Ok(Some(Content::Image {
            mime_type: (*kind).to_owned(),
            data: base64::prelude::BASE64_STANDARD.encode(bytes),
        }));
    }
    if bytes.contains(&0) {
        return Err("it is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image".into());
    }
    let text = String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .to_owned();
    Ok((!text.is_empty()).then_some(Content::Embedded { uri, text }))
}
