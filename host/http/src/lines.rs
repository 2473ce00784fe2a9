//! Splits a stream of bytes into lines, however the file was saved.

use encoding_rs::{Encoding, UTF_8};

use crate::error::{ApiError, Result};

pub struct Lines {
    /// The number of the line being read.
    pub number: u64,
    max_len: usize,
    /// The start of a line that the last chunk ended in.
    partial: Vec<u8>,
    after_carriage_return: bool,
}

impl Lines {
    pub fn new(first_number: u64, max_len: usize) -> Lines {
        Lines { number: first_number, max_len, partial: Vec::new(), after_carriage_return: false }
    }

    /// Calls `each` with the number and text of every line that this chunk completes, except blank ones.
    /// A line that grows
    /// past the maximum is handed over unfinished, for `each` to refuse.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut each: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            let completes_crlf = self.after_carriage_return && end == start && chunk[end] == b'\n';
            if !completes_crlf {
                self.end_line(&chunk[start..end], &mut each)?;
            }
            self.after_carriage_return = chunk[end] == b'\r';
            start = end + 1;
        }
        self.after_carriage_return &= start == chunk.len();
        self.partial.extend_from_slice(&chunk[start..]);
        if self.partial.len() > self.max_len {
            each(self.number, &self.partial)?;
        }
        Ok(())
    }

    /// Hands over a last line that has no line ending.
    pub fn finish(&mut self, mut each: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        if self.partial.is_empty() { Ok(()) } else { self.end_line(&[], &mut each) }
    }

    fn end_line(
        &mut self,
        end: &[u8],
        each: &mut impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut line = end;
        if !self.partial.is_empty() {
            self.partial.extend_from_slice(end);
            line = &self.partial;
        }
        // Files that were joined end to end can have a byte order mark on any line.
        if let Some((encoding, mark_len)) = Encoding::for_bom(line) {
            if encoding != UTF_8 {
                let name = encoding.name();
                return Err(ApiError::invalid(format!("the text is {name}; save it as UTF-8")));
            }
            line = &line[mark_len..];
        }
        if !line.trim_ascii_start().is_empty() {
            each(self.number, line)?;
        }
        self.partial.clear();
        self.number = self.number.saturating_add(1);
        Ok(())
    }
}
