//! Finds the Unix sockets through which a command could escape its sandbox. They belong to services, such as Docker,
//! that run a program on request.

use std::{
    env,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Access, access},
    process::getuid,
};

use crate::probe;

const SYSTEM_SOCKETS: [&str; 7] = [
    "run/docker.sock",
    "var/run/docker.sock",
    "run/podman/podman.sock",
    "run/containerd/containerd.sock",
    "run/systemd/private",
    "var/lib/incus/unix.socket",
    "var/snap/lxd/common/lxd/unix.socket",
];
const RUNTIME_FOLDER_SOCKETS: [&str; 4] = ["docker.sock", "podman/podman.sock", "bus", "systemd/private"];
const HOME_FOLDER_SOCKETS: [&str; 2] = [".docker/run/docker.sock", ".docker/desktop/docker.sock"];

/// Returns the canonical paths of the known service sockets that this user may connect to. This only inspects their
/// files, and never connects.
pub fn reachable_sockets() -> Vec<PathBuf> {
    let root = probe::socket_root().unwrap_or_else(|| "/".into());
    let usual_runtime_folder = root.join(format!("run/user/{}", getuid().as_raw()));
    let mut paths: Vec<_> = SYSTEM_SOCKETS.iter().map(|path| root.join(path)).collect();
    for folder in env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).into_iter().chain([usual_runtime_folder]) {
        paths.extend(RUNTIME_FOLDER_SOCKETS.map(|path| folder.join(path)));
    }
    paths.extend(env::home_dir().into_iter().flat_map(|home| HOME_FOLDER_SOCKETS.map(|path| home.join(path))));
    for variable in ["DOCKER_HOST", "CONTAINER_HOST"] {
        paths.extend(env::var(variable).unwrap_or_default().strip_prefix("unix://").map(PathBuf::from));
    }
    paths.extend(session_bus_values("path").into_iter().map(PathBuf::from));
    let is_reachable = |path: &Path| {
        path.metadata().is_ok_and(|file| file.file_type().is_socket()) && access(path, Access::WRITE_OK).is_ok()
    };
    let mut found: Vec<_> =
        paths.iter().filter(|path| is_reachable(path)).flat_map(|path| path.canonicalize()).collect();
    found.sort();
    found.dedup();
    found
}

/// Returns whether the D-Bus session bus has an abstract socket. Such a socket has no file, and so no permissions.
pub fn has_abstract_session_bus() -> bool {
    !session_bus_values("abstract").is_empty()
}

/// Returns the values of `key` in the session bus's addresses. There may be several addresses, each of a form such as
/// `unix:path=/run/user/1000/bus,guid=…`.
fn session_bus_values(key: &str) -> Vec<String> {
    let addresses = env::var("DBUS_SESSION_BUS_ADDRESS").unwrap_or_default();
    let pairs =
        addresses.split(';').filter_map(|address| address.strip_prefix("unix:")).flat_map(|keys| keys.split(','));
    let values = pairs.filter_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    values.map(|value| percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned()).collect()
}
