//! Tests the limits on what an agent may do, and on where secrets may go.

mod authority;
mod outside_text;
mod sandbox;
mod secrets;
