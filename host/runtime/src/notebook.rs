//! The state keys that a batch has touched: what its acked calls left there, and the drafts of the
//! call that is running.

use std::collections::HashMap;

use verdict_node::rules::{PartitionId, StateEntry, StateKey, StateWrite};

/// About what a key takes in memory besides its entry.
const CELL_BYTES: u64 = 128;

pub type Place = (PartitionId, StateKey);
/// A place is mostly a hash already, so a quick hasher will do.
pub type ByPlace<T> = HashMap<Place, T, foldhash::fast::RandomState>;

#[derive(Default)]
pub struct Notebook {
    cells: ByPlace<Cell>,
    /// The keys that the running call has touched, and the memory that it has added.
    call: Vec<Place>,
    pub call_bytes: u64,
    /// The memory that finished calls have added.
    pub bytes: u64,
    /// The size of the partition's state when it was last read, and what finished calls and the
    /// running one add to that.
    stored_bytes: u64,
    growth: i64,
    call_growth: i64,
}

struct Cell {
    entry: Option<StateEntry>,
    changed: bool,
    in_call: bool,
    draft: Option<Option<StateEntry>>,
}

fn size(entry: Option<&StateEntry>) -> u64 {
    entry.map_or(0, StateEntry::size)
}

impl Cell {
    fn latest(&self) -> Option<&StateEntry> {
        self.draft.as_ref().unwrap_or(&self.entry).as_ref()
    }
}

impl Notebook {
    pub fn call_keys(&self) -> usize {
        self.call.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Counts a key as touched by the running call, if it is here.
    pub fn touch(&mut self, place: Place) -> bool {
        let Some(cell) = self.cells.get_mut(&place) else { return false };
        if !std::mem::replace(&mut cell.in_call, true) {
            self.call.push(place);
        }
        true
    }

    /// Adds a key that the running call has read from a partition with this much state.
    pub fn enter(&mut self, place: Place, entry: Option<StateEntry>, stored_bytes: u64) {
        self.call_bytes += CELL_BYTES + size(entry.as_ref());
        self.stored_bytes = stored_bytes;
        self.cells.insert(place, Cell { entry, changed: false, in_call: true, draft: None });
        self.call.push(place);
    }

    /// This and the next are for a key that the running call has touched.
    pub fn get(&self, place: Place) -> Option<&StateEntry> {
        self.cells[&place].latest()
    }

    /// Does nothing, and returns false, if that would grow the partition's state past `limit`.
    pub fn draft(&mut self, place: Place, entry: Option<StateEntry>, limit: u64) -> bool {
        let cell = self.cells.get_mut(&place).expect("it has been touched");
        let growth = size(entry.as_ref()).cast_signed() - size(cell.latest()).cast_signed();
        if growth > 0
            && self.stored_bytes.saturating_add_signed(self.growth + self.call_growth + growth)
                > limit
        {
            return false;
        }
        self.call_growth += growth;
        self.call_bytes += size(entry.as_ref());
        self.call_bytes -= size(cell.draft.replace(entry).flatten().as_ref());
        true
    }

    pub fn end_call(&mut self, acked: bool) {
        self.bytes += std::mem::take(&mut self.call_bytes);
        self.growth += std::mem::take(&mut self.call_growth) * i64::from(acked);
        for place in self.call.drain(..) {
            let cell = self.cells.get_mut(&place).expect("a call's keys stay until it ends");
            cell.in_call = false;
            if let Some(entry) =
                cell.draft.take().filter(|new| acked && (new.is_some() || cell.entry.is_some()))
            {
                (cell.entry, cell.changed) = (entry, true);
            }
        }
    }

    /// What finished calls have changed since this was last asked.
    pub fn take_writes(&mut self) -> Vec<StateWrite> {
        let changed = self.cells.iter_mut().filter(|(_, cell)| cell.changed);
        let writes = changed.map(|(&(partition, key), cell)| {
            cell.changed = false;
            StateWrite { partition, key, entry: cell.entry.clone() }
        });
        writes.collect()
    }

    /// Forgets the keys that only finished calls have touched.
    pub fn take_finished(&mut self) -> impl Iterator<Item = Place> {
        (self.bytes, self.growth) = (0, 0);
        self.cells.extract_if(|_, cell| !cell.in_call).map(|(place, _)| place)
    }
}
