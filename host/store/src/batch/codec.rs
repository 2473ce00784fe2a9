//! Decompresses a batch's records, and never more of them than a limit.

use std::io::{self, Read};

use super::{CODEC, HEADER_LEN, Unfit, attributes};

const GZIP: u16 = 1;
const SNAPPY: u16 = 2;
const LZ4: u16 = 3;
const ZSTD: u16 = 4;

/// Java's clients frame snappy: this, two versions of four bytes, then blocks after their lengths.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// In the fifth byte of an LZ4 frame. Java's clients read no frame without it.
const LZ4_INDEPENDENT_BLOCKS: u8 = 1 << 5;

/// The records of a batch, or `None` if they are not compressed.
pub(crate) fn inflate(batch: &[u8], limit: u64) -> Result<Option<Vec<u8>>, Unfit> {
    let (packed, mut records) = (&batch[HEADER_LEN..], Vec::new());
    let mut read = |decoder: &mut dyn Read| decoder.take(limit + 1).read_to_end(&mut records);
    // A decoder that reads into this byte, or stops short of it, has not met exactly one frame.
    let mut framed = packed.chain(&[0][..]);
    let codec = attributes(batch) & CODEC;
    let len = match codec {
        0 => return Ok(None),
        GZIP => read(&mut flate2::bufread::GzDecoder::new(&mut framed)),
        SNAPPY => snappy(packed, limit, &mut records),
        LZ4 if packed.get(4).is_some_and(|flags| flags & LZ4_INDEPENDENT_BLOCKS != 0) => {
            read(&mut lz4_flex::frame::FrameDecoder::new(&mut framed))
        }
        LZ4 => Err(io::Error::other("its LZ4 blocks are not independent")),
        ZSTD => zstd::Decoder::with_buffer(packed).and_then(|mut decoder| read(&mut decoder)),
        unknown => Err(io::Error::other(format!("there is no codec {unknown}"))),
    };
    // librdkafka reads only the first frame of these two, and passes over any records after it.
    let whole = ![GZIP, LZ4].contains(&codec) || matches!(framed.into_inner(), ([], [_]));
    match len {
        Ok(len) if len as u64 > limit => {
            Err(Unfit::TooLarge(format!("the batch inflates to more than {limit} bytes")))
        }
        Ok(_) if whole => Ok(Some(records)),
        Ok(_) => Err(Unfit::Invalid("the batch is not compressed as one whole frame".into())),
        Err(error) => Err(Unfit::Invalid(format!("the batch cannot be decompressed: {error}"))),
    }
}

/// Returns the length of the records. Past the limit, that is only what it had come to.
fn snappy(packed: &[u8], limit: u64, records: &mut Vec<u8>) -> io::Result<usize> {
    let mut framed = packed.strip_prefix(XERIAL_MAGIC).map(|rest| rest.get(8..).unwrap_or(rest));
    loop {
        let block = match &mut framed {
            None => packed,
            Some(rest) => next_block(rest).ok_or(io::ErrorKind::UnexpectedEof)?,
        };
        let (start, len) = (records.len(), snap::raw::decompress_len(block)?);
        if (start + len) as u64 > limit {
            return Ok(start + len);
        }
        records.resize(start + len, 0);
        snap::raw::Decoder::new().decompress(block, &mut records[start..])?;
        if framed.is_none_or(<[u8]>::is_empty) {
            return Ok(records.len());
        }
    }
}

fn next_block<'a>(framed: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_be_bytes(framed.split_off(..4)?.try_into().ok()?);
    framed.split_off(..len as usize)
}
