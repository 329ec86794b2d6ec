//! The rules of the gateway itself.
