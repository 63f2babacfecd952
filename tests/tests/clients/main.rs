//! Real clients under a policy that allows one name.
#![cfg(test)]

mod resolving;
mod shared_address;
