//! What becomes of a command's children.
