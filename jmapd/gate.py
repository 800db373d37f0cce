"""Limits on open connections, over all protocols: by address until signed in, then by account."""

import ipaddress
from collections import Counter
from collections.abc import Iterable

from capabilities.accounts.throttle import network_of


class TooManyConnections(Exception):
    """The text names the limit."""


def is_loopback(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def unmapped(address: str) -> str:
    """A socket for both families writes an IPv4 address as ::ffff:192.0.2.1."""
    return address.removeprefix("::ffff:") if "." in address else address


class Networks:
    def __init__(self, networks: Iterable[str]) -> None:
        self._networks = [ipaddress.ip_network(each, strict=False) for each in networks]

    def __contains__(self, address: str) -> bool:
        return any(ipaddress.ip_address(address) in network for network in self._networks)


class Gate:
    def __init__(self, per_account: int, per_address: int) -> None:
        self._per_account = per_account
        self._per_address = per_address
        self._open: Counter[int | str] = Counter()

    def admit(self, address: str) -> "Ticket":
        network = network_of(address)
        if self._open[network] >= self._per_address:
            raise TooManyConnections(
                f"At most {self._per_address} connections from one address wait to sign in"
            )
        return Ticket(self._open, network, self._per_account)


class Ticket:
    """One connection's place in the counts. Close it when the connection ends."""

    __slots__ = "_counts", "_key", "_limit"

    def __init__(self, counts: Counter[int | str], network: str, per_account: int) -> None:
        self._counts = counts
        self._limit = per_account
        self._key: int | str | None = network
        counts[network] += 1

    @property
    def is_signed_in(self) -> bool:
        return isinstance(self._key, int)

    def sign_in(self, account_id: int) -> None:
        if self._key in (account_id, None):
            return
        if self._counts[account_id] >= self._limit:
            raise TooManyConnections(f"An account has at most {self._limit} connections")
        self.close()
        self._key = account_id
        self._counts[account_id] += 1

    def close(self) -> None:
        if self._key is not None:
            self._counts[self._key] -= 1
            if not self._counts[self._key]:
                del self._counts[self._key]
            self._key = None
