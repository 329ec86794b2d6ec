//! Secrets go only where they are named.
