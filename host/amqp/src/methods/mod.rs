//! What each method does, a file for each family.

mod consume;
mod exchange;
mod publish;
mod queue;
mod settle;
mod transaction;

pub use publish::Content;
pub use transaction::Transaction;

use crate::error::{Code, Result};

/// Deleting or unbinding what is not there succeeds.
fn unless_missing<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error) if error.code == Code::NotFound => Ok(T::default()),
        result => result,
    }
}
