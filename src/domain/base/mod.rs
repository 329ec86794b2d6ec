//! Small types and rules that the rest of the domain builds on.
