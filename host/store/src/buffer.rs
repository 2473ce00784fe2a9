//! Large buffers that are used again. The allocator would give their pages back to the kernel each
//! time, and faulting new ones in costs more than filling them.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use parking_lot::Mutex;

/// The sizes that are kept, which are powers of two.
const SMALLEST: usize = 64 << 10;
const LARGEST: usize = 4 << 20;
const KEPT_BYTES: usize = 24 << 20;

/// The last to come back is the first to go out, since it may still be in the processor's cache.
static SPARES: Mutex<Vec<Box<[u8]>>> = Mutex::new(Vec::new());

/// Until it is filled, it holds whatever it was last used for.
pub struct Buffer {
    memory: Box<[u8]>,
    len: usize,
}

fn is_kept(size: usize) -> bool {
    (SMALLEST..=LARGEST).contains(&size)
}

impl Buffer {
    pub fn new(len: usize) -> Buffer {
        let size = if is_kept(len) { len.next_power_of_two() } else { len };
        let spare = is_kept(len).then(|| {
            let mut spares = SPARES.lock();
            spares.iter().rposition(|spare| spare.len() == size).map(|at| spares.remove(at))
        });
        Buffer { memory: spare.flatten().unwrap_or_else(|| vec![0; size].into()), len }
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if is_kept(self.len) {
            let mut spares = SPARES.lock();
            spares.push(std::mem::take(&mut self.memory));
            while spares.iter().map(|spare| spare.len()).sum::<usize>() > KEPT_BYTES {
                spares.remove(0);
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
