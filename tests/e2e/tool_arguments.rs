//! Tool calls are obeyed or refused, and never half done.
