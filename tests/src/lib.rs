//! Support for the tests of the built binary.
