//! The bytes of a journal file: a header, groups of entries, and an end mark. All little-endian.

use bytes::{Buf, BufMut, Bytes};
use verdict_core::Timestamp;

use super::Entry;
use crate::files;

const MAGIC: &[u8; 12] = b"VERDICT-WAL\n";
pub const FILE_HEADER_LEN: u64 = 48;
const GROUP_HEADER_LEN: usize = 24;
const ENTRY_HEADER_LEN: usize = 20;
/// Groups start at multiples of this, so that one can be found after a damaged one.
const ALIGN: usize = 8;

#[derive(Clone, Copy)]
pub struct FileHeader {
    pub generation: u64,
    /// Random, so that nothing left in a recycled file or sent in a message can pass for a group.
    pub nonce: u64,
    /// The index that its first entry gets.
    pub first_index: u64,
    /// Where the previous file's groups end.
    pub previous_end: u64,
}

pub struct Group<'a> {
    /// If this is not the next index, the group replaces the entries from there on.
    pub first_index: u64,
    /// How much of the file was synced before this group was written.
    pub synced: u64,
    /// With its header and padding.
    pub len: u64,
    body: &'a [u8],
}

/// A group ready to be written. It borrows its payloads, which are most of it.
pub struct Encoded<'a> {
    header: [u8; GROUP_HEADER_LEN],
    entries: Vec<([u8; ENTRY_HEADER_LEN], &'a [Bytes])>,
    /// Padding and the end mark.
    trailer: Vec<u8>,
    /// Up to the end mark.
    pub len: u64,
}

impl Encoded<'_> {
    fn body(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().flat_map(|(header, payload)| {
            std::iter::once(&header[..]).chain(payload.iter().map(|piece| &piece[..]))
        })
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&self.header[..]).chain(self.body()).chain([&self.trailer[..]])
    }
}

impl FileHeader {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        for field in [self.generation, self.nonce, self.first_index, self.previous_end] {
            bytes.put_u64_le(field);
        }
        let mut bytes = files::seal(&[], bytes);
        bytes.extend(self.end_mark(FILE_HEADER_LEN));
        bytes
    }

    pub fn decode(file: &[u8]) -> Option<FileHeader> {
        let header = files::unseal(&[], file.get(..FILE_HEADER_LEN as usize)?)?;
        let mut fields = header.strip_prefix(MAGIC)?;
        let [generation, nonce, first_index, previous_end] = [(); 4].map(|()| fields.get_u64_le());
        Some(FileHeader { generation, nonce, first_index, previous_end })
    }

    fn salt(&self) -> [u8; 8] {
        (self.generation ^ self.nonce).to_le_bytes()
    }

    /// Follows the last group, and is overwritten by the next. Where it is missing, a write tore.
    pub fn end_mark(&self, position: u64) -> [u8; 8] {
        (!self.nonce ^ position).to_le_bytes()
    }

    pub fn encode_group<'a>(
        &self,
        position: u64,
        first_index: u64,
        entries: &'a [Entry],
    ) -> Encoded<'a> {
        let entry_header = |entry: &Entry| {
            let mut header = [0; ENTRY_HEADER_LEN];
            let mut fields = &mut header[..];
            fields.put_u64_le(entry.term);
            fields.put_u64_le(entry.now.0);
            fields.put_u32_le(entry.payload_len().try_into().expect("admission bounds an entry"));
            header
        };
        let body_len: usize = entries.iter().map(|e| ENTRY_HEADER_LEN + e.payload_len()).sum();
        let len = (GROUP_HEADER_LEN + body_len).next_multiple_of(ALIGN);
        let mut group = Encoded {
            header: [0; GROUP_HEADER_LEN],
            entries: entries
                .iter()
                .map(|entry| (entry_header(entry), &entry.payload[..]))
                .collect(),
            trailer: vec![0; len - GROUP_HEADER_LEN - body_len],
            len: len as u64,
        };
        group.trailer.extend(self.end_mark(position + group.len));

        let mut fields = &mut group.header[4..];
        fields.put_u32_le(body_len.try_into().expect("admission bounds a group"));
        fields.put_u64_le(position ^ self.nonce); // each group is synced before the next is written
        fields.put_u64_le(first_index);
        let crc = files::crc_of([&self.salt(), &group.header[4..]].into_iter().chain(group.body()));
        group.header[..4].copy_from_slice(&crc.to_le_bytes());
        group
    }

    /// The group that `bytes`, from `position` of this file, starts with, if it is whole.
    pub fn decode_group<'a>(&self, position: u64, bytes: &'a [u8]) -> Option<Group<'a>> {
        let mut header = bytes.get(..GROUP_HEADER_LEN)?;
        let (crc, body_len) = (header.get_u32_le(), header.get_u32_le());
        let (synced, first_index) = (header.get_u64_le() ^ self.nonce, header.get_u64_le());
        let end = GROUP_HEADER_LEN + body_len as usize;
        let len = end.next_multiple_of(ALIGN);
        let whole = synced <= position
            && len <= bytes.len()
            && files::crc_of([&self.salt(), &bytes[4..end]]) == crc;
        whole.then(|| Group {
            first_index,
            synced,
            len: len as u64,
            body: &bytes[GROUP_HEADER_LEN..end],
        })
    }

    /// Whether some group of the file shows that the bytes at `position` had been synced.
    pub fn shows_synced(&self, file: &[u8], position: u64) -> bool {
        (position as usize..file.len())
            .step_by(ALIGN)
            .filter_map(|at| self.decode_group(at as u64, &file[at..]))
            .any(|group| group.synced > position)
    }
}

impl Group<'_> {
    /// Each entry's term, time and payload.
    fn fields(&self) -> impl Iterator<Item = (u64, Timestamp, &[u8])> {
        let mut body = self.body;
        std::iter::from_fn(move || {
            let (term, now) = (body.try_get_u64_le().ok()?, body.try_get_u64_le().ok()?);
            let len = body.try_get_u32_le().ok()?;
            Some((term, Timestamp(now), body.split_off(..len as usize)?))
        })
    }

    pub fn count(&self) -> u64 {
        self.fields().count() as u64
    }

    /// `source` is the buffer that the group was decoded from.
    pub fn entries(&self, source: &Bytes) -> impl Iterator<Item = Entry> {
        self.fields().zip(self.first_index..).map(|((term, now, payload), index)| Entry {
            term,
            index,
            now,
            payload: vec![source.slice_ref(payload)],
        })
    }
}
