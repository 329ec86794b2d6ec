//! Descriptors, connections and the log's reader run short.
