//! One account of what needs a person.
