//! A session as one HTML page.

mod budget;
pub mod data;
mod fields;
mod files;
pub mod page;
