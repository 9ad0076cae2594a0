//! Reads text files that users wrote, in any encoding that a byte order mark declares.

use std::io::{self, Read};
use std::path::Path;

use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result};

/// Reads `path` as UTF-8, or in the encoding that its byte order mark declares. The path `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = if path == Path::new("-") { io::stdin().lock().bytes().collect() } else { std::fs::read(path) };
    let bytes = bytes.io_context(|| format!("read {}", path.display()))?;
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let message = format!("{} is not UTF-8 text", path.display());
        return Err(Error::invalid(ErrorCode::InvalidText, message).with_hint("save it as UTF-8"));
    }
    Ok(text.into())
}
