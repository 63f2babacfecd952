//! Every source of calls, with the real harnesses.
#![cfg(test)]

mod gemini;
mod variants;
