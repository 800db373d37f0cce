"""Splitting a message into its parts (RFC 2045, RFC 2046), in one pass over the bytes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from capabilities.mail.mime import transfer
from capabilities.mail.mime.buffer import Buffer, count_lines, find, windows
from capabilities.mail.mime.envelope import envelope_of
from capabilities.mail.mime.fields import FieldPicker, header_end, strip_comments
from capabilities.mail.mime.parameters import leading_value, parse_parameters
from capabilities.mail.mime.words import readable
from storage.text import storable

# Past any of these three, the rest is one opaque part.
MAX_DEPTH = 100
MAX_PARTS = 10_000
MAX_TOTAL_HEADER_SIZE = 4 * 1024 * 1024

OPAQUE_TYPE = "application/octet-stream"
MESSAGE_TYPES = ("message/rfc822", "message/global")

_MAX_DELIMITER_LINE = 1000
_PREAMBLE_SEARCHED = 4096
_UNDECLARED_BOUNDARY = re.compile(rb"(?i)\n--([!-~]{1,200})[ \t]*\r?\ncontent-")
_pick_content_fields = FieldPicker(
    "content-(?:type|transfer-encoding|disposition|id|description|language|location|md5)"
)


class Part(msgspec.Struct, array_like=True):
    """One MIME entity. Stored by position, so new fields go last and need a default."""

    header_start: int
    body_start: int  # after the blank line, if there is one
    end: int
    type: str = "text/plain"  # in lower case, as are encoding, disposition and parameter names
    parameters: dict[str, str] = {}
    encoding: str = "7bit"
    part_id: str | None = None  # None for a multipart, and only then
    size: int = 0  # of the body, after transfer decoding
    lines: int = 0  # of the body, before transfer decoding
    children: list["Part"] = []  # at least one for a multipart; an attached message is the only one
    disposition: str | None = None
    disposition_parameters: dict[str, str] = {}
    name: str | None = None
    content_id: str | None = None  # as written
    language: list[str] | None = None
    location: str | None = None
    description: str | None = None
    md5: str | None = None
    envelope: bytes | None = None  # of the attached message

    @property
    def is_multipart(self) -> bool:
        return self.type.startswith("multipart/")

    @property
    def cid(self) -> str | None:
        """The Content-ID without comments or angle brackets (RFC 8621 §4.1.4)."""
        if self.content_id is None:
            return None
        return strip_comments(self.content_id).strip().removeprefix("<").removesuffix(">")


_structure_decoder = msgspec.msgpack.Decoder(Part)


def split(raw: Buffer) -> Part:
    """The tree of a message's parts. Lines may end in CRLF or LF."""
    return _Splitter(raw).entity(0, 0, "text/plain", is_message=True)


def dump_structure(root: Part) -> bytes:
    return msgspec.msgpack.encode(root)


def load_structure(data: bytes) -> Part:
    return _structure_decoder.decode(data)


def walk(root: Part) -> Iterator[Part]:
    """Every part in the order of the bytes, those of attached messages included."""
    stack = [root]
    while stack:
        part = stack.pop()
        yield part
        stack += reversed(part.children)


class _Delimiter(NamedTuple):
    depth: int  # of the multipart that it belongs to; -1 at the end of the message
    start: int  # of the line end before it, which is part of it (RFC 2046 §5.1.1)
    end: int
    is_last: bool


class _Splitter:
    def __init__(self, raw: Buffer) -> None:
        self._raw = raw
        self._open: dict[bytes, int] = {}  # the boundaries in force, each with its depth
        self._end_of_message = _Delimiter(-1, len(raw), len(raw), True)
        self._stop = self._end_of_message  # what ended the last entity read
        self._parts = 0
        self._leaves = 0
        self._header_bytes = 0

    def entity(self, start: int, depth: int, default_type: str, *, is_message: bool) -> Part:
        """Read the entity at `start`, up to the next delimiter of a multipart around it."""
        raw = self._raw
        self._parts += 1
        if self._parts > MAX_PARTS or self._header_bytes > MAX_TOTAL_HEADER_SIZE:
            self._stop = self._end_of_message
            return self._leaf(Part(start, start, start, OPAQUE_TYPE))
        body_start = header_end(raw, start, is_message=is_message)
        self._header_bytes += body_start - start
        part = Part(start, body_start, body_start, default_type)
        boundary = _describe(part, raw[start:body_start])
        is_multipart = part.is_multipart
        holds_message = (
            part.type in MESSAGE_TYPES and part.encoding not in transfer.DECODED_ENCODINGS
        )
        if depth >= MAX_DEPTH and (is_multipart or holds_message):
            part.type = OPAQUE_TYPE
        elif is_multipart:
            return self._multipart(part, depth, boundary or self._undeclared_boundary(body_start))
        elif holds_message:
            self._number(part)
            message = self.entity(body_start, depth + 1, "text/plain", is_message=True)
            part.children.append(message)
            part.envelope = envelope_of(raw[message.header_start : message.body_start])
            return self._container(part)
        self._advance(body_start)
        return self._leaf(part)

    def _multipart(self, part: Part, depth: int, boundary: bytes) -> Part:
        # A multipart that reuses a boundary from further out has it until it closes.
        shadowed = self._open.get(boundary)
        if boundary:
            self._open[boundary] = depth
        # RFC 2046 §5.1.5
        default_type = "message/rfc822" if part.type == "multipart/digest" else "text/plain"
        self._advance(part.body_start)
        while self._stop.depth == depth and not self._stop.is_last:
            child = self.entity(self._stop.end, depth + 1, default_type, is_message=False)
            part.children.append(child)
        if shadowed is None:
            self._open.pop(boundary, None)
        else:
            self._open[boundary] = shadowed
        if self._stop.depth == depth:
            self._advance(self._stop.end)
        if part.children:
            return self._container(part)
        # With no parts to show, the body is shown as it is.
        part.type = "text/plain"
        part.parameters.pop("boundary", None)
        return self._leaf(part)

    def _undeclared_boundary(self, body_start: int) -> bytes:
        match = _UNDECLARED_BOUNDARY.search(
            self._raw, body_start - 1, body_start + _PREAMBLE_SEARCHED
        )
        return match[1] if match and match[1] not in self._open else b""

    def _advance(self, line_start: int) -> None:
        """Move to the next delimiter line of any open multipart."""
        raw = self._raw
        self._stop = self._end_of_message
        if not self._open:
            return
        found = find(raw, b"\n--", line_start - 1)
        while found >= 0:
            end = raw.find(b"\n", found + 3, found + _MAX_DELIMITER_LINE) + 1
            if not end and len(raw) - found <= _MAX_DELIMITER_LINE:
                end = len(raw)
            text = raw[found + 3 : end].rstrip()
            is_last = text not in self._open and text.endswith(b"--")
            depth = self._open.get(text[:-2] if is_last else text)
            if depth is not None:
                start = found - 1 if raw[found - 1] == 0x0D else found
                self._stop = _Delimiter(depth, start, end, is_last)
                return
            found = find(raw, b"\n--", found + 1)

    def _number(self, part: Part) -> None:
        self._leaves += 1
        part.part_id = str(self._leaves)

    def _leaf(self, part: Part) -> Part:
        self._number(part)
        start = part.body_start
        part.end = end = max(start, self._stop.start)
        part.lines = count_lines(self._raw, start, end)
        part.size = end - start
        if part.encoding in transfer.DECODED_ENCODINGS:
            part.size = transfer.decoded_size(part.encoding, windows(self._raw, start, end))
        return part

    def _container(self, part: Part) -> Part:
        part.end = max(part.children[-1].end, self._stop.start)
        part.size = part.end - part.body_start
        position = part.body_start
        for child in part.children:
            part.lines += count_lines(self._raw, position, child.body_start) + child.lines
            position = child.end
        part.lines += count_lines(self._raw, position, part.end)
        return part


def _describe(part: Part, header: bytes) -> bytes:
    """Fill in a part from its Content- fields, and return its boundary, if any."""
    boundary = b""
    # Of a repeated field, the first counts.
    for name, value in dict(reversed(_pick_content_fields(header))).items():
        if name == "content-type":
            declared = leading_value(value)
            # RFC 2045 §5.2: an invalid type is plain text.
            part.type = declared if "/" in declared else "text/plain"
            part.parameters = parse_parameters(value)
            if written := part.parameters.get("boundary"):
                boundary = written.encode("utf-8", "surrogateescape").rstrip()
                part.parameters["boundary"] = storable(written)
        elif name == "content-transfer-encoding":
            part.encoding = leading_value(value) or "7bit"
        elif name == "content-disposition":
            part.disposition = leading_value(value) or None
            part.disposition_parameters = parse_parameters(value)
        elif name == "content-id":
            part.content_id = storable(value).strip()
        elif name == "content-language":
            part.language = strip_comments(storable(value)).replace(",", " ").split() or None
        elif name == "content-location":
            # RFC 2557 §4.4: a long URI is folded anywhere, and may have encoded words.
            part.location = "".join(readable(value).split()) or None
        elif name == "content-description":
            part.description = storable(value)
        else:
            part.md5 = storable(value).strip()
    part.name = part.disposition_parameters.get("filename") or part.parameters.get("name") or None
    return boundary
