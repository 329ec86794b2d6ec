//! A path that never answers holds up only the run that uses it.
