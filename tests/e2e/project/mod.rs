//! Tests the repository itself: its docs, packaging, layout and public names.

mod architecture;
mod packaging;
mod snapshots;
