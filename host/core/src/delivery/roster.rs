//! The consumers that a queue pushes to, and whose turn it is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub struct Seat<T> {
    pub priority: i32,
    /// It will have no others beside it.
    pub exclusive: bool,
    pub consumer: T,
}

pub struct Roster<T> {
    /// Each with the time of its last turn, under the time that it joined.
    seats: BTreeMap<u64, (u64, Seat<T>)>,
    /// The only one that is served, if the queue has a single active consumer.
    active: Option<u64>,
    clock: u64,
}

impl<T> Default for Roster<T> {
    fn default() -> Self {
        Roster { seats: BTreeMap::new(), active: None, clock: 0 }
    }
}

impl<T> Roster<T> {
    pub fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    /// Goes up by one with each join and each turn.
    pub fn clock(&self) -> u64 {
        self.clock
    }

    pub fn is_exclusive(&self) -> bool {
        self.seats.values().next().is_some_and(|(_, seat)| seat.exclusive)
    }

    /// Returns the seat's number.
    pub fn join(&mut self, seat: Seat<T>) -> u64 {
        self.clock += 1;
        self.seats.insert(self.clock, (self.clock, seat));
        self.active.get_or_insert(self.clock);
        self.clock
    }

    pub fn leave(&mut self, number: u64) -> Option<T> {
        let (_, seat) = self.seats.remove(&number)?;
        if self.active == Some(number) {
            let heirs =
                self.seats.iter().min_by_key(|(joined, (_, s))| (Reverse(s.priority), **joined));
            self.active = heirs.map(|(&number, _)| number);
        }
        Some(seat.consumer)
    }

    /// Sends a seat behind the others of its priority.
    pub fn end_turn(&mut self, number: u64) {
        self.clock += 1;
        self.seats.entry(number).and_modify(|(turn, _)| *turn = self.clock);
    }

    /// The seats that may be served: highest priority first, then longest without a turn.
    pub fn in_order(&self, single_active: bool) -> Vec<(u64, &Seat<T>)> {
        let served =
            self.seats.iter().filter(|(number, _)| !single_active || self.active == Some(**number));
        let mut seats: Vec<_> = served.collect();
        seats.sort_unstable_by_key(|(_, (turn, seat))| (Reverse(seat.priority), *turn));
        seats.into_iter().map(|(&number, (_, seat))| (number, seat)).collect()
    }
}
