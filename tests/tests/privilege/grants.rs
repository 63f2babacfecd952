//! Egress for one call.
