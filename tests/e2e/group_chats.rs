//! What a chat with other people may see of the owner's.
