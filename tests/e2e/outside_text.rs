//! What a turn may do once it has read text from outside.
