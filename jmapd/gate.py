"""Limits on open connections, over all protocols: by address until signed in, then by account."""

import ipaddress
from collections.abc import Iterable

from capabilities.accounts.throttle import network_of
from jmapd.tally import Key, Tally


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
    def __init__(self, tally: Tally, per_account: int, per_address: int) -> None:
        self._tally = tally
        self._per_account = per_account
        self._per_address = per_address

    def admit(self, address: str) -> "Ticket":
        key = "waiting", network_of(address)
        if not self._tally.take(key, self._per_address):
            raise TooManyConnections(
                f"At most {self._per_address} connections from one address wait to sign in"
            )
        return Ticket(self._tally, key, self._per_account)


class Ticket:
    """One connection's place in the counts. Close it when the connection ends."""

    __slots__ = "_key", "_limit", "_tally"

    def __init__(self, tally: Tally, taken: Key, per_account: int) -> None:
        self._tally = tally
        self._limit = per_account
        self._key: Key | None = taken

    def sign_in(self, account_id: int) -> None:
        key = "signed in", account_id
        if self._key in (key, None):
            return
        if not self._tally.take(key, self._limit):
            raise TooManyConnections(f"An account has at most {self._limit} connections")
        self.close()
        self._key = key

    def close(self) -> None:
        if self._key is not None:
            self._tally.give_back(self._key)
            self._key = None
