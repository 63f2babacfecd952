//! Every source of calls, with the real harnesses.
#![cfg(test)]

mod accuracy;
mod gemini;
mod hooks;
mod mcp;
mod otlp;
mod outside;
mod resumed;
mod tamper;
mod variants;
