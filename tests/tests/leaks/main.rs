//! What a sandbox that holds still lets through, the drill, and the report.
#![cfg(test)]

mod escapes;

mod shared;
mod deletes;
