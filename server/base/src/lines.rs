//! Lines of a bounded length, from an editor or a runtime.

use std::io;

use bytes::BytesMut;
use tokio::io::AsyncRead;
use tokio_util::codec::{AnyDelimiterCodec, Decoder, FramedRead};

/// A buffer that grew past this for one line is given back.
const KEPT_BUFFER: usize = 256 * 1024;

/// How much is kept of a line that is over the limit.
const KEPT_START: usize = 256;

pub enum Line {
    Whole(bytes::Bytes),
    /// The first bytes of a line that is over the limit. The rest of it is skipped.
    TooLong(Vec<u8>),
}

/// Unlike the codec inside it, this goes on after a line that is too long.
pub struct LineCodec(AnyDelimiterCodec);

pub type Lines<R> = FramedRead<R, LineCodec>;

pub fn read<R: AsyncRead>(input: R, limit: usize) -> Lines<R> {
    FramedRead::new(input, LineCodec::new(limit))
}

impl LineCodec {
    pub fn new(limit: usize) -> Self {
        Self(AnyDelimiterCodec::new_with_max_length(
            b"\n".to_vec(),
            Vec::new(),
            limit,
        ))
    }
}

impl Decoder for LineCodec {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        let before = buffer.len();
        let line = match self.0.decode(buffer) {
            Ok(line) => line.map(Line::Whole),
            Err(_) => Some(Line::TooLong(buffer[..before.min(KEPT_START)].to_vec())),
        };
        if before - buffer.len() > KEPT_BUFFER {
            // The new buffer needs room, because a read takes no more than fits.
            let rest = std::mem::replace(buffer, BytesMut::with_capacity(KEPT_BUFFER / 4));
            buffer.extend_from_slice(&rest);
        }
        Ok(line)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        if let Some(line) = self.decode(buffer)? {
            return Ok(Some(line));
        }
        // The last line may lack its newline.
        let last = self.0.decode_eof(buffer).unwrap_or(None);
        Ok(last.map(Line::Whole))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_long_line_the_buffer_is_small_but_has_room_for_a_whole_read() {
        for limit in [KEPT_BUFFER, 4 * KEPT_BUFFER] {
            let mut buffer = BytesMut::from(&*format!("{}\nnext", "x".repeat(2 * KEPT_BUFFER)));
            let mut codec = LineCodec::new(limit);
            while codec.decode(&mut buffer).unwrap().is_some() {}
            assert_eq!(buffer, "next");
            assert!((8192..=KEPT_BUFFER).contains(&buffer.capacity()));
        }
    }
}
