//! The database is damaged, deleted or exchanged.
