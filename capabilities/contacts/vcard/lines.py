"""A vCard as content lines (RFC 6350 §3.3), read as leniently as phones and Outlook write them."""

import binascii
import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
import webencodings

from capabilities.entries.folding import folded
from storage.errors import Refusal

MAX_LINES = 20_000
MAX_PHYSICAL_LINES = 500_000
MAX_PARAMETERS = 100
MAX_HEAD_BYTES = 64 * 1024
VERSIONS = "2.1", "3.0", "4.0"

NAME = re.compile("[A-Za-z0-9_-]+")

_PHYSICAL = re.compile(rb"([^\r\n]*)(?:\r{0,3}\n|\r|\Z)")
_HEAD = re.compile(rb'(?:[^:"]++|"[^"]*+")*+:|[^:]*+:')
_PARAMETER = re.compile(r'(?:[^;"]|"[^"]*"|")+')
_PARAMETER_VALUE = re.compile(r'(?:^|,)(?:"([^"]*)"|([^,]*))')
_GROUPED_NAME = re.compile(rf"(?:([A-Za-z0-9_.-]+)\.)?({NAME.pattern})")
_VERSION = re.compile(rb"(?i)[\r\n]VERSION *: *2\.1")
_BASE64_LINE = re.compile(rb"[A-Za-z0-9+/=]+ *")
_ENCODED = re.compile(rb"(?i)QUOTED-PRINTABLE|BASE64")
_CARET = re.compile(r"\^([n^'])")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_LINE_END = re.compile("\r\n?")
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f]")
_UNESCAPED_IN_21 = re.compile(r"(\\[\\;,])|[\\,]")

_QUOTED_PRINTABLE = "QUOTED-PRINTABLE"
# vCard 2.1 §2.9 lets a parameter's value stand alone. Any other is a TYPE.
_BARE = dict.fromkeys(("7BIT", "8BIT", "BASE64", _QUOTED_PRINTABLE), "ENCODING") | {"URL": "VALUE"}
_LISTS = "TYPE", "PID", "SORT-AS"

Parameters = dict[str, list[str]]


class BadCard(Refusal):
    def __init__(self, description: str) -> None:
        super().__init__("invalidProperties", description)


class UnknownVersion(BadCard):
    pass


class Line(msgspec.Struct, eq=False):
    name: str
    """In upper case, as are the names of parameters."""
    value: str
    """Unfolded and decoded, with the escapes of vCard 3.0 still in it."""
    parameters: Parameters = {}
    group: str = ""
    start: int = 0
    end: int = 0
    """Where it lies in the card's bytes, without its line end. Both are 0 for a new line."""

    @property
    def is_base64(self) -> bool:
        return self.first("ENCODING").upper() in ("B", "BASE64")

    def first(self, parameter: str) -> str:
        return self.parameters.get(parameter, [""])[0]


class VCard(msgspec.Struct, frozen=True):
    version: str
    lines: list[Line]
    """Without BEGIN, VERSION and END."""
    data: bytes
    """What the lines lie in: the card as it came, unless that was UTF-16."""
    body_start: int
    """Where the VERSION line ends."""


def as_utf8(data: bytes) -> bytes:
    """What Windows saves as "Unicode". Anything else is returned as it is."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data


def decode(data: bytes, charset: str = "") -> str:
    """Text that is not what it claims to be is most often from Windows."""
    named = webencodings.lookup(charset) if charset else None
    try:
        return str(named.codec_info.decode(data)[0] if named else data.decode())
    except UnicodeError:
        return data.decode("cp1252", "replace")


def _encoding(beginning: bytes) -> str:
    """That of a line, which decides how the line goes on."""
    head = _HEAD.match(beginning, 0, MAX_HEAD_BYTES)
    if head and _ENCODED.search(head[0]):
        with suppress(BadCard):
            given = _PARAMETER.findall(decode(head[0][:-1]).partition(";")[2])
            return _parameters(given).get("ENCODING", [""])[0].upper()
    return ""


def _unfolded(data: bytes, *, is_old: bool) -> Iterator[tuple[bytes, int, int]]:
    """Each logical line, with where it starts and ends. Folds can fall inside a character."""
    parts: list[bytes] = []
    start = end = 0
    encoding = ""
    for match in _PHYSICAL.finditer(data, 3 * data.startswith(codecs.BOM_UTF8)):
        text = match[1]
        if encoding == _QUOTED_PRINTABLE and parts[-1].rstrip().endswith(b"="):
            parts[-1] = parts[-1].rstrip()[:-1]
            if text.rstrip().upper() == b"END:VCARD":
                yield b"".join(parts), start, end
                parts, start = [], match.start()
            parts.append(text)
        elif not text:
            continue
        elif parts and text[0] in b" \t":
            # vCard 2.1 §2.1.3 folds at white space, which stays.
            parts.append(text if is_old else text[1:])
        elif encoding == "BASE64" and _BASE64_LINE.fullmatch(text):
            parts.append(text)
        else:
            if parts:
                yield b"".join(parts), start, end
            parts, start = [text], match.start()
        if len(parts) <= 3:
            encoding = _encoding(b"".join(parts))
        end = match.end(1)
    if parts:
        yield b"".join(parts), start, end


def _parameters(texts: list[str]) -> Parameters:
    found: Parameters = {}
    for text in texts:
        name, has_value, given = text.partition("=")
        name = name.strip().upper()
        if not has_value:
            name, given = _BARE.get(name, "TYPE"), text.strip()
        if not NAME.fullmatch(name):
            raise BadCard("has a parameter with no proper name")
        values = [quoted or bare for quoted, bare in _PARAMETER_VALUE.findall(given)]
        if name in _LISTS:
            values = [each.strip() for value in values for each in value.split(",")]
        found.setdefault(name, []).extend(_CARET.sub(_uncaret, value) for value in values)
    return found


def _uncaret(match: re.Match[str]) -> str:
    """RFC 6868 §3."""
    return {"n": "\n", "^": "^", "'": '"'}[match[1]]


def _line(text: bytes, start: int, end: int, *, is_old: bool) -> Line:
    if not (head := _HEAD.match(text)):
        raise BadCard("has no colon")
    if head.end() > MAX_HEAD_BYTES:
        raise BadCard(f"has over {MAX_HEAD_BYTES} bytes of parameters")
    name, _, rest = decode(head[0][:-1]).partition(";")
    if not (named := _GROUPED_NAME.fullmatch(name.strip())):
        raise BadCard("does not begin with a property's name")
    if len(given := _PARAMETER.findall(rest)) > MAX_PARAMETERS:
        raise BadCard(f"has over {MAX_PARAMETERS} parameters")
    line = Line(named[2].upper(), "", _parameters(given), named[1] or "", start, end)
    raw, encoding = text[head.end() :], line.first("ENCODING").upper()
    if line.is_base64:
        line.parameters["ENCODING"] = ["b"]
        line.value = b"".join(raw.split()).decode("latin-1")
        return line
    if encoding == _QUOTED_PRINTABLE:
        raw = binascii.a2b_qp(raw)
    line.parameters.pop("ENCODING", None)
    value = decode(raw, line.parameters.pop("CHARSET", [""])[0])
    if is_old and line.name not in ("CATEGORIES", "GEO"):
        value = _UNESCAPED_IN_21.sub(lambda found: found[1] or f"\\{found[0]}", value)
    line.value = _LINE_END.sub("\n", value).replace("\n", "\\n") if encoding else value
    return line


def _lines(data: bytes) -> Iterator[Line]:
    is_old = bool(_VERSION.search(data))
    for count, (text, start, end) in enumerate(_unfolded(data, is_old=is_old)):
        if count > MAX_LINES:
            raise BadCard(f"A vCard has at most {MAX_LINES} properties")
        # Old Windows programs end a file with Ctrl-Z.
        if not text.strip(b" \t\x1a"):
            continue
        try:
            yield _line(text, start, end, is_old=is_old)
        except BadCard as error:
            if count == 0:
                raise BadCard("It does not begin with BEGIN:VCARD") from None
            raise BadCard(
                f"Line {len(data[: start + 1].splitlines())} {error.description}"
            ) from None


def _is(line: Line | None, name: str) -> bool:
    return line is not None and line.name == name and line.value.strip().upper() == "VCARD"


def parse(data: bytes) -> VCard:
    if b"\0" in (data := as_utf8(data)):
        raise BadCard("It is not text: it holds a NUL")
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_PHYSICAL_LINES:
        raise BadCard(f"A vCard has at most {MAX_PHYSICAL_LINES} lines")
    stream = _lines(data)
    if not _is(next(stream, None), "BEGIN"):
        raise BadCard("It does not begin with BEGIN:VCARD")
    lines: list[Line] = []
    version, depth = None, 1
    for line in stream:
        if depth == 0:
            raise BadCard("Something follows END:VCARD. Store each card by itself")
        was = depth
        depth += _is(line, "BEGIN") - _is(line, "END")
        if max(was, depth) > 1:
            # vCard 2.1 §2.5.4: an agent's card stands inside. In 3.0 it is the property's text.
            if not lines or lines[-1].name != "AGENT" or depth > 2:
                raise BadCard("A card begins before the last one has ended")
            lines[-1].end = line.end
            if depth == 1:
                inner = decode(data[lines[-1].start : line.end]).partition(":")[2]
                lines[-1].value = escape(inner.strip())
        elif line.name == "VERSION":
            version = version or line
        elif line.name not in ("BEGIN", "END"):
            lines.append(line)
        elif depth:
            raise BadCard(f"A vCard has no {line.name}:{line.value[:40]} in it")
    if depth:
        raise BadCard("It does not end with END:VCARD")
    if version is None:
        raise BadCard("It has no VERSION")
    if (number := version.value.strip()) not in VERSIONS:
        raise UnknownVersion(f"Its VERSION is not one of {', '.join(VERSIONS)}")
    return VCard(number, lines, data, version.end)


def unescape(value: str) -> str:
    if "\\" not in value:
        return value
    return _ESCAPE.sub(lambda found: "\n" if found[1] in "nN" else found[1], value)


def split(value: str, separator: str) -> list[str]:
    """At each separator that is not escaped. The parts keep their escapes."""
    if "\\" not in value:
        return value.split(separator)
    cuts = [m.start() for m in re.finditer(rf"\\.|{separator}", value) if m[0] == separator]
    return [value[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(value)], strict=True)]


def escape(text: str, also: str = ",;") -> str:
    text = _LINE_END.sub("\n", text).replace("\\", "\\\\").replace("\n", "\\n")
    for each in also:
        text = text.replace(each, f"\\{each}")
    return text


def _parameter_value(value: str) -> str:
    value = value.replace("^", "^^").replace("\n", "^n").replace('"', "^'")
    return f'"{value}"' if any(each in value for each in ",;:") else value


def spell(line: Line) -> bytes:
    """A line, folded (RFC 6350 §3.2), without its end. No text can make it more than one."""
    head = f"{line.group}.{line.name}" if line.group else line.name
    for name, values in line.parameters.items():
        head += f";{name}={','.join(map(_parameter_value, values))}"
    return folded(_CONTROL.sub("", f"{head}:{line.value}").encode())


def value_start(card: VCard, line: Line) -> int:
    head = _HEAD.match(card.data, line.start, line.end)
    return head.end() if head else line.end


def as_stored(card: VCard, line: Line) -> bytes:
    """A line as the card has it, but for the line ends of its folds."""
    return b"\r\n".join(filter(None, card.data[line.start : line.end].splitlines()))


def assemble(version: str, lines: Iterable[bytes]) -> bytes:
    return b"\r\n".join([b"BEGIN:VCARD", f"VERSION:{version}".encode(), *lines, b"END:VCARD", b""])


def with_uid(data: bytes, uid: str) -> bytes:
    """The same card with another UID. Nothing else in it changes."""
    card = parse(data)
    data, new = card.data, spell(Line("UID", escape(uid, "")))
    if old := next((line for line in card.lines if line.name == "UID"), None):
        return data[: old.start] + new + data[old.end :]
    line_end = b"\r\n" if b"\r" in data else b"\n"
    return data[: card.body_start] + line_end + new + data[card.body_start :]
