"""The header of the PROXY protocol, versions 1 and 2, as HAProxy's proxy-protocol.txt has it.

No I/O.
"""

import re
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

MAX_HEADER = 4096

_V1 = b"PROXY "
_V1_MAX = 107
_V1_LINE = re.compile(rb"PROXY TCP([46]) ([\da-fA-F.:]+) ([\da-fA-F.:]+)" + rb" (0|[1-9]\d*)" * 2)
_V2 = b"\r\n\r\n\0\r\nQUIT\n"
_V2_FIXED = 16
_LOCAL, _PROXY = 0x20, 0x21
_TCP: dict[int, tuple[type[IPv4Address | IPv6Address], int]] = {
    0x11: (IPv4Address, 4),
    0x21: (IPv6Address, 16),
}
_TYPE_SSL = 0x20
_CLIENT_SSL = 0x01


class BadHeader(Exception):
    """The text names the fault, and holds nothing that was sent."""


class Header(NamedTuple):
    size: int
    address: str | None = None
    """The client's. None where the proxy speaks for itself, or does not know."""
    is_secure: bool = False
    """Whether the client reached the proxy over TLS."""


def parse_header(data: bytes) -> Header | None:
    """The header at the start of a connection, or None if all of this is only a part of one."""
    if data.startswith(_V1):
        return _version_1(data)
    if data.startswith(_V2):
        return _version_2(data) if len(data) >= _V2_FIXED else None
    if _V1.startswith(data) or _V2.startswith(data):
        return None
    raise BadHeader("The connection does not begin with a PROXY header")


def _version_1(data: bytes) -> Header | None:
    """§2.1."""
    line, end, _ = data[:_V1_MAX].partition(b"\r\n")
    if not end:
        if len(data) >= _V1_MAX:
            raise BadHeader(f"A header of version 1 has at most {_V1_MAX} bytes")
        return None
    if line.split(b" ")[1] == b"UNKNOWN":
        return Header(len(line) + 2)
    if not (found := _V1_LINE.fullmatch(line)) or max(int(found[4]), int(found[5])) > 65535:
        raise BadHeader("The header is not TCP4 or TCP6 with two addresses and two ports")
    kind = IPv4Address if found[1] == b"4" else IPv6Address
    try:
        source, _destination = kind(found[2].decode()), kind(found[3].decode())
    except ValueError:
        raise BadHeader("An address in the header is not one of its family") from None
    return Header(len(line) + 2, _plain(source))


def _version_2(data: bytes) -> Header | None:
    """§2.2."""
    command, family, size = data[12], data[13], _V2_FIXED + int.from_bytes(data[14:16])
    if command not in (_LOCAL, _PROXY):
        raise BadHeader("The header has an unknown version or command")
    if size > MAX_HEADER:
        raise BadHeader(f"A header of version 2 has at most {MAX_HEADER} bytes")
    if len(data) < size:
        return None
    if command == _PROXY and (family >> 4 > 3 or family & 15 > 2):
        raise BadHeader("The header has an unknown family or transport")
    if command == _LOCAL or family not in _TCP:
        return Header(size)
    kind, width = _TCP[family]
    body, addresses = data[_V2_FIXED:size], 2 * width + 4
    if len(body) < addresses:
        raise BadHeader("The header is too short for its addresses")
    client_flags = dict(_vectors(body[addresses:])).get(_TYPE_SSL) or b"\0"
    return Header(size, _plain(kind(body[:width])), bool(client_flags[0] & _CLIENT_SSL))


def _vectors(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        end = at + 3 + int.from_bytes(data[at + 1 : at + 3])
        if end > len(data):
            raise BadHeader("A field runs past the end of the header")
        yield data[at], data[at + 3 : end]
        at = end


def _plain(ip: IPv4Address | IPv6Address) -> str:
    return str(getattr(ip, "ipv4_mapped", None) or ip)
