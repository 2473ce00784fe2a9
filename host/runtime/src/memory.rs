//! Guest memory: a limit for each instance, all drawn from one budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wasmtime::{ResourceLimiter, Result};

use crate::error::Fault;

const HOST_STEP_BYTES: u64 = 1 << 20;

pub struct Budget {
    pub total: u64,
    left: AtomicU64,
}

/// What one instance has drawn. It all goes back when this is dropped.
pub struct Account {
    budget: Arc<Budget>,
    pub limit: u64,
    pub used: u64,
    /// The part of that which stands for the host's memory.
    in_host: u64,
}

impl Budget {
    pub fn new(total: u64) -> Arc<Budget> {
        Arc::new(Budget { total, left: AtomicU64::new(total) })
    }
}

impl Account {
    pub fn new(budget: &Arc<Budget>, limit: u64) -> Account {
        Account { budget: budget.clone(), limit, used: 0, in_host: 0 }
    }

    /// Traps instead of declining, so that the fault names its cause whatever the guest would do.
    fn grow(&mut self, from: usize, to: usize, max: Option<usize>, unit: usize) -> Result<bool> {
        if max.is_some_and(|max| to > max) {
            return Ok(false);
        }
        self.draw((to - from).saturating_mul(unit) as u64)?;
        Ok(true)
    }

    /// Counts what a call has staged in the host, in whole steps. Like the guest's own, it stays drawn.
    pub fn hold_in_host(&mut self, bytes: u64) -> Result<(), Fault> {
        let steps = bytes - bytes % HOST_STEP_BYTES;
        if steps > self.in_host {
            self.draw(steps - self.in_host)?;
            self.in_host = steps;
        }
        Ok(())
    }

    fn draw(&mut self, bytes: u64) -> Result<(), Fault> {
        if bytes > self.limit - self.used {
            return Err(Fault::OutOfMemory(self.limit));
        }
        let draw = |left: u64| left.checked_sub(bytes);
        if self.budget.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, draw).is_err() {
            let total = self.budget.total;
            let greedy = self.used + bytes > total / 2;
            return Err(if greedy { Fault::Greedy(total) } else { Fault::BudgetSpent(total) });
        }
        self.used += bytes;
        Ok(())
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.left.fetch_add(self.used, Ordering::Relaxed);
    }
}

impl ResourceLimiter for Account {
    fn memory_growing(&mut self, from: usize, to: usize, max: Option<usize>) -> Result<bool> {
        self.grow(from, to, max, 1)
    }

    fn table_growing(&mut self, from: usize, to: usize, max: Option<usize>) -> Result<bool> {
        self.grow(from, to, max, size_of::<usize>())
    }

    /// Each one reserves gigabytes of address space, however little it uses.
    fn memories(&self) -> usize {
        16
    }
}
