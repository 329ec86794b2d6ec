//! Divides up the gateway's file descriptors. The TCP listener and the control socket together get less than half, and
//! the rest are left for jobs.

/// Caps long requests however many descriptors there are, because beyond this number memory is the constraint.
const MAX_LONG_REQUESTS_ON_TCP: u64 = 256;
const MAX_LONG_REQUESTS_ON_SOCKET: u64 = 1024;

/// The limits of one listener.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConnectionLimits {
    /// The maximum number of long requests, which are event streams and waits for the end of a run.
    pub long_requests: usize,
    /// The maximum number of connections. It is a quarter more than `long_requests`, which leaves room for hooks,
    /// health checks and other short requests.
    pub connections: usize,
}

impl ConnectionLimits {
    pub fn for_tcp(max_descriptors: u64) -> Self {
        Self::from_long_requests((max_descriptors / 4).min(MAX_LONG_REQUESTS_ON_TCP))
    }

    pub fn for_socket(max_descriptors: u64) -> Self {
        Self::from_long_requests((max_descriptors / 8).min(MAX_LONG_REQUESTS_ON_SOCKET))
    }

    fn from_long_requests(long_requests: u64) -> Self {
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
            let limits = [ConnectionLimits::for_tcp(descriptors), ConnectionLimits::for_socket(descriptors)];
            assert_eq!(limits.map(|limits| (limits.long_requests, limits.connections)), [tcp, socket]);
        }
    }
}
