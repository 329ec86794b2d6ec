//! Restarts the gateway: replaces its binary under the same process id, so that its children stay its children.
//!
//! 1. The new binary is run once, to prove that it could take over (`check`).
//! 2. The old binary waits for what cannot be carried over, and goes on serving meanwhile (`settle`).
//! 3. Its workers suspend their commands, and its server finishes the open requests.
//! 4. It writes a record of the commands and sockets (`carryover`), and executes the new binary (`exec`).
//! 5. The new binary adopts them before it runs recovery. If it cannot open the state, it executes the old one again.

pub mod carryover;
pub mod check;
pub mod exec;
pub mod settle;
