//! The tail of a command's output, with secrets masked.

const MAX_REPORTED_CHARACTERS: usize = 4000;
/// Much larger than `MAX_REPORTED_CHARACTERS`, so that truncation cannot split a reported secret before it is masked.
pub const MAX_BUFFERED_BYTES: usize = 64 << 10;

/// The last bytes that a command has printed. It can be read while the command runs.
#[derive(Default)]
pub struct OutputBuffer {
    tail: Vec<u8>,
    secrets: Vec<String>,
}

impl OutputBuffer {
    /// Returns an empty buffer that masks each of `secrets` when it is read.
    pub fn with_secrets(secrets: Vec<String>) -> Self {
        Self { tail: Vec::new(), secrets }
    }

    /// Returns the output up to the last newline, since an incomplete line may hold part of a secret, which cannot be
    /// masked. For the same reason it returns nothing if a secret spans several lines.
    pub fn get_complete_lines(&self) -> String {
        if self.secrets.iter().any(|secret| secret.contains('\n')) {
            return String::new();
        }
        let end = self.tail.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        self.mask_and_truncate(self.tail.get(..end).unwrap_or_default())
    }

    /// Returns the output including an incomplete last line. Call it only after the command has exited.
    pub(crate) fn get_final_output(&self) -> String {
        self.mask_and_truncate(&self.tail)
    }

    pub(crate) fn append_bytes(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(MAX_BUFFERED_BYTES));
    }

    fn mask_and_truncate(&self, bytes: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        for secret in self.secrets.iter().filter(|secret| !secret.is_empty()) {
            text = text.replace(secret, "[secret]");
        }
        let excess_count = text.chars().count().saturating_sub(MAX_REPORTED_CHARACTERS);
        text.chars().skip(excess_count).collect()
    }
}
