//! Bounds the nesting of YAML's `[` and `{` before parsing, since the parser's time is quadratic in their depth.

use crate::base::error::{Error, Result};

const MAX_DEPTH: usize = 64;
/// The limit if brackets in comments and quotes count too. It holds even where a quote in a plain or block scalar is
/// mistaken for the start of a quoted one.
const MAX_RAW_DEPTH: usize = 1024;

/// Fails if brackets nest deeper than the limit. Brackets in comments and quoted scalars do not count.
pub(crate) fn check_nesting(text: &str) -> Result<()> {
    let (mut depth, mut line, mut previous) = (0usize, 1, b'\n');
    // A quote opens a scalar only at the start of a token.
    let (mut terminator, mut is_token_start, mut is_escaped) = (None, true, false);
    let mut raw_depth = 0usize;
    for byte in text.bytes() {
        raw_depth = (raw_depth + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
        match (terminator, byte) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(b'"'), b'\\') => is_escaped = true,
            (Some(end), _) if byte == end => (terminator, is_token_start) = (None, true),
            (Some(_), _) | (None, b' ' | b'\t' | b'\r') => {}
            (None, b'#') if previous.is_ascii_whitespace() => terminator = Some(b'\n'),
            (None, b'"' | b'\'') if is_token_start => terminator = Some(byte),
            (None, b'[' | b'{') => (depth, is_token_start) = (depth + 1, true),
            (None, b']' | b'}') => (depth, is_token_start) = (depth.saturating_sub(1), false),
            (None, b'-' | b'?') => {}
            (None, _) => is_token_start = b":\n".contains(&byte) || (byte == b',' && depth > 0),
        }
        if depth > MAX_DEPTH || raw_depth > MAX_RAW_DEPTH {
            return Err(Error::new(format!("`[` and `{{` nest past the limit of {MAX_DEPTH} levels")).on_line(line));
        }
        line += usize::from(byte == b'\n');
        previous = byte;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_brackets_outside_comments_and_quotes_count() {
        for fragment in ["[", "{a: ", "[\"]\", ", "['it''s ]', ", "[\"\\\"]\", ", "[ # ]\n", "[it's, "] {
            assert!(check_nesting(&format!("key: {}", fragment.repeat(MAX_DEPTH))).is_ok(), "{fragment}");
            assert!(check_nesting(&format!("key: {}", fragment.repeat(MAX_DEPTH + 1))).is_err(), "{fragment}");
        }
        for fragment in ["# [\n", "- \"[\"\n", "a: '{'\n", "- [[1, 2], {a: b}]\n"] {
            assert!(check_nesting(&fragment.repeat(1000)).is_ok(), "{fragment}");
        }
    }
}
