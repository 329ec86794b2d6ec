//! The listeners that the server accepts from, whether they were just bound or carried over a restart.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
};

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::{
    domain::base::problem::Problem, gateway::restart::carryover::CarriedListener, process::descriptor::Descriptor,
};

/// A listener, with the connections that it accepted before a restart.
pub struct Sockets<Listener, Stream> {
    pub listener: Listener,
    pub connections: Vec<Stream>,
}

pub type UnixSockets = Sockets<UnixListener, UnixStream>;
pub type TcpSockets = Sockets<TcpListener, TcpStream>;

pub async fn bind(address: SocketAddr) -> Result<TcpListener, Problem> {
    TcpListener::bind(address).await.map_err(|error| {
        Problem::failed(format!("cannot listen on {address}: {error}")).hint("Change `listen` under [gateway].")
    })
}

impl<Listener: AsFd, Stream: AsFd> Sockets<Listener, Stream> {
    pub fn new(listener: Listener) -> Self {
        Self { listener, connections: Vec::new() }
    }

    /// Returns the descriptors for a restart's record.
    pub fn carry(self) -> io::Result<CarriedListener> {
        // Each connection is closed as soon as it is copied, so this needs only one spare descriptor.
        let copies = self.connections.into_iter().flat_map(|connection| connection.as_fd().try_clone_to_owned());
        let idle_connections = copies.map(Descriptor).collect();
        Ok(CarriedListener { listener: Descriptor(self.listener.as_fd().try_clone_to_owned()?), idle_connections })
    }

    /// Registers carried descriptors with the event loop. They are still in non-blocking mode.
    pub fn adopt<StdListener: From<OwnedFd>, StdStream: From<OwnedFd>>(
        CarriedListener { listener, idle_connections }: CarriedListener,
        register_listener: fn(StdListener) -> io::Result<Listener>,
        register_stream: fn(StdStream) -> io::Result<Stream>,
    ) -> Result<Self, Problem> {
        let listener = register_listener(listener.0.into());
        Ok(Self {
            listener: listener.map_err(|error| Problem::failed(format!("cannot go on listening: {error}")))?,
            connections: idle_connections.into_iter().flat_map(|Descriptor(it)| register_stream(it.into())).collect(),
        })
    }
}
