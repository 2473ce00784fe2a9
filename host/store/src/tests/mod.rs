//! Tests of the store on real files.
//!
//! Fault model: the process may stop between any two operations. Whatever was not synced may then
//! be cut short, overwritten with noise or missing. What was synced stays, unless a test damages it.

mod journal;
mod store;
mod tables;

use std::fs;
use std::path::Path;

fn flip_byte(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 0x10;
    fs::write(path, bytes).unwrap();
}

fn find(path: &Path, needle: &[u8]) -> usize {
    fs::read(path).unwrap().windows(needle.len()).position(|window| window == needle).unwrap()
}

fn noise(rng: &mut fastrand::Rng, max_len: usize) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(..=max_len)];
    rng.fill(&mut bytes);
    bytes
}
