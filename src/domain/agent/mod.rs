//! The rules of what an agent may do.
