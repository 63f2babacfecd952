//! A session as one HTML page.

mod budget;
pub mod data;
mod fields;
pub mod page;
