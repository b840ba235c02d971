//! Turns the lines of OMP's stdout into frames. It skips noise, and joins chunks and split characters.

use base64::Engine;
use omp_acp_policy::framing::{escaped_unit, mend_surrogates};
use omp_acp_policy::limits;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::frames::Frame;

/// Only as much of a frame as a delta needs. The rest of it can be the whole answer so far.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(rename = "assistantMessageEvent", borrow)]
    update: Option<Update<'a>>,
}

#[derive(Deserialize)]
struct Update<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    delta: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Chunk {
    index: u64,
    count: u64,
    data: String,
}

#[derive(Default)]
pub struct Decoder {
    chunks: Vec<u8>,
    text: Deltas,
    thinking: Deltas,
}

/// One series of deltas. A delta can end between the two halves of a surrogate pair.
#[derive(Default)]
struct Deltas {
    /// The escape of the first half, held back until the next delta.
    held: String,
}

impl Deltas {
    /// `literal` is a JSON string. `None` if it gives no whole character.
    fn decode(&mut self, literal: &RawValue) -> Option<String> {
        let escaped = literal.get().strip_prefix('"')?.strip_suffix('"')?;
        let mut joined = std::mem::take(&mut self.held) + escaped;
        if let Some(at) = joined.len().checked_sub(r"\ud800".len())
            && ends_in_first_half(&joined, at)
        {
            self.held = joined.split_off(at);
        }
        let mended = mend_surrogates(&joined);
        let text: String = serde_json::from_str(&format!("\"{mended}\"")).ok()?;
        if text.is_empty() { None } else { Some(text) }
    }
}

impl Decoder {
    /// Also returns the part of the line that is no frame.
    pub fn decode<'a>(&mut self, line: &'a str) -> (Option<Frame>, &'a str) {
        // A greeting without a newline shares its line with the first frame.
        for (at, _) in line.match_indices("{\"").take(8) {
            let (noise, json) = line.split_at(at);
            if let Ok(head) = serde_json::from_str(json) {
                return (self.frame(head, json), noise);
            }
        }
        (None, line)
    }

    fn frame(&mut self, head: Head<'_>, json: &str) -> Option<Frame> {
        match head.kind {
            "message_update" => self.update(&head.update?),
            "rpc_chunk" => self.chunk(serde_json::from_str(json).ok()?),
            "message_end" => self.message_end(json),
            kind => Frame::parse(kind, &mend_surrogates(json)),
        }
    }

    fn update(&mut self, update: &Update<'_>) -> Option<Frame> {
        let delta = update.delta?;
        match update.kind {
            "text_delta" => self.text.decode(delta).map(|text| Frame::TextDelta { text }),
            "thinking_delta" => self.thinking.decode(delta).map(|text| Frame::ThoughtDelta { text }),
            _ => None,
        }
    }

    fn message_end(&mut self, json: &str) -> Option<Frame> {
        self.text = Deltas::default();
        self.thinking = Deltas::default();
        let mut fields: Map<String, Value> = serde_json::from_str(&mend_surrogates(json)).ok()?;
        let message = fields.remove("message")?;
        Some(Frame::MessageEnd {
            signatures: omp_acp_policy::secrets::signatures(&message),
            message: serde_json::from_value(message).ok()?,
        })
    }

    /// Returns the frame once its last chunk has come.
    fn chunk(&mut self, Chunk { index, count, data }: Chunk) -> Option<Frame> {
        if index == 0 || self.chunks.len() > limits::FRAME_BYTES {
            self.chunks.clear();
        }
        base64::prelude::BASE64_STANDARD
            .decode_vec(data, &mut self.chunks)
            .ok()?;
        if index.checked_add(1)? != count {
            return None;
        }
        let whole = String::from_utf8(std::mem::take(&mut self.chunks)).ok()?;
        self.decode(&whole).0
    }
}

fn ends_in_first_half(escaped: &str, at: usize) -> bool {
    let backslashes_before = escaped.as_bytes()[..at]
        .iter()
        .rev()
        .take_while(|byte| **byte == b'\\')
        .count();
    backslashes_before % 2 == 0 && matches!(escaped.get(at..).and_then(escaped_unit), Some(0xd800..=0xdbff))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn delta(units: &[u16]) -> String {
        let pieces: Vec<String> = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
        let escaped = pieces.concat();
        format!(r#"{{"type":"message_update","assistantMessageEvent":{{"type":"text_delta","delta":"{escaped}"}}}}"#)
    }

    #[test]
    fn an_escaped_backslash_before_a_u_is_not_half_a_character() {
        let line =
            json!({"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": r"\ud83d"}});
        assert_eq!(
            Decoder::default().decode(&line.to_string()).0,
            Some(Frame::TextDelta {
                text: r"\ud83d".to_owned()
            })
        );
    }

    proptest! {
        #[test]
        fn text_survives_any_split_of_its_utf16(text in "[a\\\\\"😀🎉é\n]{0,20}", size in 1usize..5) {
            let mut decoder = Decoder::default();
            let units: Vec<u16> = text.encode_utf16().collect();
            let pieces = units.chunks(size).filter_map(|piece| match decoder.decode(&delta(piece)).0 {
                Some(Frame::TextDelta { text }) => Some(text),
                _ => None,
            });
            prop_assert_eq!(pieces.collect::<String>(), text);
        }

        #[test]
        fn a_frame_is_found_after_any_noise(noise in "\\PC{0,30}") {
            let line = format!(r#"{noise}{{"type":"ready"}}"#);
            prop_assert_eq!(Decoder::default().decode(&line), (Some(Frame::Ready), &*noise));
        }

        #[test]
        fn chunks_of_any_size_give_the_frame(text in "\\PC{0,60}", size in 1usize..40) {
            let frame = json!({"type": "notice", "message": text});
            let bytes = frame.to_string().into_bytes();
            let mut decoder = Decoder::default();
            let count = bytes.len().div_ceil(size);
            let frames = bytes.chunks(size).enumerate().filter_map(|(index, piece)| {
                let data = base64::prelude::BASE64_STANDARD.encode(piece);
                decoder.decode(&json!({"type": "rpc_chunk", "index": index, "count": count, "data": data}).to_string()).0
            });
            prop_assert_eq!(frames.collect::<Vec<_>>(), [Frame::Notice { level: String::new(), message: text }]);
        }
    }
}
