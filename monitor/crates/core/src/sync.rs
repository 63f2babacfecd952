//! Locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that panicked leaves data that is still of use.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
