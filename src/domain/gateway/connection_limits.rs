//! How the gateway's descriptors are shared out. The two listeners together get under half, and the rest is for jobs.

/// Beyond this, memory would be the bound, whatever the limit on descriptors.
const MAX_LONG_REQUESTS_ON_TCP: u64 = 256;
const MAX_LONG_REQUESTS_ON_THE_SOCKET: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConnectionLimits {
    /// Event streams, and waits for the end of a run.
    pub long_requests: usize,
    /// This is a quarter more, which leaves room for hooks, health checks and all other short requests.
    pub connections: usize,
}

impl ConnectionLimits {
    pub fn of_tcp(max_descriptors: u64) -> Self {
        Self::around((max_descriptors / 4).min(MAX_LONG_REQUESTS_ON_TCP))
    }

    pub fn of_the_socket(max_descriptors: u64) -> Self {
        Self::around((max_descriptors / 8).min(MAX_LONG_REQUESTS_ON_THE_SOCKET))
    }

    fn around(long_requests: u64) -> Self {
        let long_requests = long_requests.max(1) as usize;
        Self { long_requests, connections: long_requests + long_requests.div_ceil(4) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listeners_leave_half_of_the_descriptors_and_long_requests_never_fill_one() {
        for (descriptors, tcp, socket) in
            [(64, (16, 20), (8, 10)), (1024, (256, 320), (128, 160)), (u64::MAX, (256, 320), (1024, 1280))]
        {
            let limits = [ConnectionLimits::of_tcp(descriptors), ConnectionLimits::of_the_socket(descriptors)];
            assert_eq!(limits.map(|limits| (limits.long_requests, limits.connections)), [tcp, socket]);
        }
    }
}
