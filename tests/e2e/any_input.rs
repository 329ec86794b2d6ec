//! No input makes the gateway panic or hang.
