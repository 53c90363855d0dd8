"""Joining other machines before a fit, listening only where told to."""

import inspect
import ipaddress
import socket
from dataclasses import dataclass
from functools import partial

import jax

from bayes_collab.errors import InputError, require_whole
from bayes_collab.samplers.peers import Peers

_MOST_PROCESSES = 1024
_HEARTBEAT_SECONDS = 30
_FAREWELL_SECONDS = 24 * 3600  # those that finish first wait while the rest plan and write


@dataclass(frozen=True)
class ProcessGroup:
    """`coordinator` is process 0's HOST:PORT. `listen` is this machine's own address."""

    coordinator: str
    processes: int
    process_id: int
    listen: str | None = None

    def __post_init__(self) -> None:
        require_whole("--processes", self.processes, 2, _MOST_PROCESSES)
        require_whole("--process-id", self.process_id, 0, self.processes - 1)
        host, _, port = self.coordinator.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise InputError(f"--coordinator must be HOST:PORT, not {self.coordinator!r}")
        if self.listen is None and self.process_id and not _is_loopback(self._host):
            raise InputError("--listen must give this machine's address on the trusted network")
        for address in filter(None, map(_parsed, (self._host, self._own_address))):
            if address.is_unspecified:
                raise InputError(f"{address} would listen everywhere. Give one machine's address")

    @property
    def peers(self) -> Peers:
        return Peers(self.processes, self.process_id)

    def join(self) -> None:
        """Waits for the others. It must come before any other use of JAX."""
        self._require_own_address()
        initialize = jax.distributed.initialize
        if "shutdown_timeout_seconds" in inspect.signature(initialize).parameters:  # not in 0.7.1
            initialize = partial(initialize, shutdown_timeout_seconds=_FAREWELL_SECONDS)
        initialize(
            self.coordinator,
            self.processes,
            self.process_id,
            coordinator_bind_address=self.coordinator,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )

    def _require_own_address(self) -> None:
        """Gloo listens at the first address of the host name that it can bind.

        JAX has no public setting for that, so any address but the given one has to be refused.
        """
        name, given = socket.gethostname(), self._own_address
        (family, used), allowed = _resolved(name)[0], _resolved(given)
        if (family, used) not in allowed:
            raise InputError(
                f"JAX would listen at {used[0]}, the address of this machine's name {name!r}, and "
                f"not at {given}. Make the name resolve to {given} (in /etc/hosts) or, if "
                f"{used[0]} is on the trusted network, give it as --listen"
            )
        try:
            with socket.socket(family) as probe:
                probe.bind(used)
        except OSError as error:  # Gloo would go on to the name's next address
            raise InputError(f"cannot listen at {given}: {error.strerror}") from None

    @property
    def _host(self) -> str:
        return self.coordinator.rpartition(":")[0].strip("[]")

    @property
    def _own_address(self) -> str:
        return self.listen or self._host


def _resolved(host: str) -> list[tuple[socket.AddressFamily, tuple]]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"the name {host!r} has no address. Add it to /etc/hosts") from None
    return [(family, address) for family, *_, address in found]


def _parsed(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _parsed(host)
    return host == "localhost" if address is None else address.is_loopback
