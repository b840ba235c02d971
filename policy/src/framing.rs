//! What a line must be before it is parsed.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::limits;
use crate::refusal::Refusal;

/// The outside of a JSON-RPC message.
#[derive(Deserialize)]
pub struct Envelope<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(rename = "jsonrpc")]
    _version: IgnoredAny,
}

impl<'a> Envelope<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        // serde would also take an array for a struct.
        if !line.trim_ascii_start().starts_with(b"{") {
            return None;
        }
        serde_json::from_slice(line).ok()
    }
}

/// Whether a connection that began with these bytes may still turn out to speak JSON-RPC.
pub fn may_open_json_rpc(start: &[u8]) -> bool {
    start.trim_ascii_start().first().is_none_or(|byte| *byte == b'{')
}

/// Parsed, each value takes some hundred bytes, however short it is in the line.
pub fn check_shape(line: &str) -> Result<(), Refusal> {
    let mut values = 0_usize;
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = line.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => {
                // The escaped byte may be a quote.
                bytes.next();
            }
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => {
                depth += 1;
                values += 1;
            }
            b',' if !in_string => values += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limits::JSON_DEPTH {
            return Err(Refusal::TooDeep);
        }
        if values > limits::JSON_VALUES {
            return Err(Refusal::TooManyValues);
        }
    }
    Ok(())
}

/// The UTF-16 code unit of a `\uXXXX` escape at the start of `json`.
pub fn escaped_unit(json: &str) -> Option<u16> {
    let digits = json.strip_prefix("\\u")?.get(..4)?;
    if !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    u16::from_str_radix(digits, 16).ok()
}

/// JavaScript writes half a surrogate pair as an escape, which is no character. Each becomes U+FFFD.
pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(found) = json.get(at..).and_then(|rest| rest.find('\\')) {
        at += found;
        at += match escaped_unit(&json[at..]) {
            Some(0xd800..=0xdbff) if matches!(escaped_unit(&json[at + 6..]), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                mended.to_mut().replace_range(at + 2..at + 6, "fffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

/// The id of a request that cannot be parsed whole, if it comes before the parameters.
/// Without it the editor would wait for ever.
pub fn leading_id(line: &[u8]) -> serde_json::Value {
    let start = &line[..line.len().min(256)];
    let id_before = |comma: usize| {
        let fields: serde_json::Value = serde_json::from_slice(&[&start[..comma], b"}"].concat()).ok()?;
        fields.get("id").filter(|id| id.is_number() || id.is_string()).cloned()
    };
    (0..start.len())
        .filter(|at| start[*at] == b',')
        .find_map(id_before)
        .unwrap_or_default()
}
