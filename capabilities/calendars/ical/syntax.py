"""Content lines and components, RFC 5545 §3.1. A line that is not edited keeps its spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from capabilities.entries.folding import folded

MAX_DEPTH = 8

_FOLD = re.compile(rb"(?:\r*+\n|\r)[ \t]")
_FOLDS_IN_CHARACTERS = re.compile(rb"(?<=[\x80-\xff])(?:%b)++(?=[\x80-\xbf])" % _FOLD.pattern)
_BREAK = re.compile("[\r\n]+")
_LINE = re.compile(r'([\w.-]++)((?:;(?:"[^"]*+"|[^":]++)*+)?):(.*)', re.ASCII | re.DOTALL)
_PARAMETER = re.compile(r';([^=;]*+)=?((?:"[^"]*+"|[^";]++)*+)')
_PARAMETER_VALUE = re.compile(r'"([^"]*+)"|([^",]++)')
_CARET = re.compile(r"\^([n^'])")
_FROM_CARET = {"n": "\n", "^": "^", "'": '"'}
_TO_CARET = str.maketrans({text: f"^{code}" for code, text in _FROM_CARET.items()})
_ESCAPE = re.compile(r"\\([nN\\;,])")
_ESCAPED = str.maketrans({"\\": "\\\\", ";": "\\;", ",": "\\,", "\n": "\\n"})
_LIST_ITEM = re.compile(r"(?:\\.|[^,])++")
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f]")

Parameters = Mapping[str, Sequence[str] | str | None]


class Invalid(Exception):
    """The data is not iCalendar. The text says why, and is fit to show."""


class Line(msgspec.Struct, frozen=True):
    name: str
    spelled_parameters: str
    value: str

    @classmethod
    def of(cls, name: str, value: str, parameters: Parameters | None = None) -> Line:
        """Parameters without a value are left out, as is what could break the line."""
        spelled = "".join(
            f";{key}={','.join(map(_quoted, [values] if isinstance(values, str) else values))}"
            for key, values in (parameters or {}).items()
            if values
        )
        return cls(name, _CONTROL.sub("", spelled), _CONTROL.sub("", value))

    @classmethod
    def of_text(cls, name: str, text: str, parameters: Parameters | None = None) -> Line:
        return cls.of(name, escape(text), parameters)

    @property
    def parameters(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, values in _PARAMETER.findall(self.spelled_parameters):
            found.setdefault(key.strip().upper(), []).extend(
                _CARET.sub(lambda code: _FROM_CARET[code[1]], quoted or bare)
                for quoted, bare in _PARAMETER_VALUE.findall(values)
            )
        return found

    def parameter(self, key: str) -> str:
        """A parameter of one value. Outlook does not quote the commas in names."""
        return ",".join(self.parameters.get(key, ())) if self.spelled_parameters else ""

    @property
    def text(self) -> str:
        return unescape(self.value)

    @property
    def texts(self) -> list[str]:
        return [unescape(item) for item in _LIST_ITEM.findall(self.value)]

    def folded(self) -> bytes:
        return folded(f"{self.name}{self.spelled_parameters}:{self.value}".encode()) + b"\r\n"


class Component(msgspec.Struct):
    name: str
    lines: list[Line] = []
    children: list[Component] = []

    def first(self, name: str) -> Line | None:
        for line in self.lines:
            if line.name == name:
                return line
        return None

    def every(self, *names: str) -> list[Line]:
        return [line for line in self.lines if line.name in names]

    def text(self, name: str) -> str:
        return line.text if (line := self.first(name)) else ""

    def word(self, name: str) -> str:
        """An enumerated value, whose case does not matter."""
        return self.text(name).strip().upper()

    def inner(self, *names: str) -> list[Component]:
        return [child for child in self.children if child.name in names]

    def replacing(self, names: Iterable[str], lines: Iterable[Line] = ()) -> Component:
        """A copy without the lines of those names, and with these."""
        dropped = set(names)
        kept = [line for line in self.lines if line.name not in dropped]
        return Component(self.name, [*kept, *lines], list(self.children))

    def _pieces(self) -> Iterator[bytes]:
        yield f"BEGIN:{self.name}\r\n".encode()
        yield from (line.folded() for line in self.lines)
        for child in self.children:
            yield from child._pieces()
        yield f"END:{self.name}\r\n".encode()

    def __bytes__(self) -> bytes:
        return b"".join(self._pieces())


def escape(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").translate(_ESCAPED)


def unescape(value: str) -> str:
    if "\\" not in value:
        return value
    return _ESCAPE.sub(lambda match: "\n" if match[1] in "nN" else match[1], value)


def _quoted(value: str) -> str:
    """RFC 6868."""
    value = value.translate(_TO_CARET)
    return f'"{value}"' if any(mark in value for mark in ":;,") else value


def as_text(data: bytes) -> str:
    """What `parse` took, for where only text can stand. It drops a fold that splits a character."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return _FOLDS_IN_CHARACTERS.sub(b"", data).decode("utf-8-sig")


def parse(data: bytes, max_lines: int = 1_000_000) -> list[Component]:
    """The VCALENDAR objects of a file."""
    try:
        # A fold may fall inside a character, so bytes are unfolded before they are decoded.
        text = _FOLD.sub(b"", data).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid("The calendar is not in UTF-8; save it with that encoding") from None
    if "\x00" in text:
        raise Invalid("The calendar holds a NUL byte; save it as UTF-8")
    lines = _BREAK.split(text.strip(" \t\r\n\x1a"), max_lines)
    if len(lines) > max_lines:
        raise Invalid(f"The calendar has over {max_lines} lines")
    root = Component("")
    stack = [root]
    for spelled in lines:
        if not (match := _LINE.match(spelled)):
            if not spelled.strip():
                continue
            raise Invalid(f"This line is not NAME:value: {spelled[:60]!r}")
        name, current = match[1].upper(), stack[-1]
        if current is root and (name, match[3].strip().upper()) != ("BEGIN", "VCALENDAR"):
            raise Invalid(f"BEGIN:VCALENDAR was expected, not {spelled[:60]!r}")
        if name == "BEGIN":
            if len(stack) > MAX_DEPTH:
                raise Invalid(f"Components are nested more than {MAX_DEPTH} deep")
            stack.append(Component(match[3].strip().upper()))
            current.children.append(stack[-1])
        elif name == "END":
            if match[3].strip().upper() != stack.pop().name:
                raise Invalid(f"END:{current.name[:60]} was expected, not {spelled[:60]!r}")
        else:
            current.lines.append(Line(name, match[2], match[3]))
    if len(stack) > 1:
        raise Invalid(f"The calendar is cut short: END:{stack[-1].name[:60]} is missing")
    if not root.children:
        raise Invalid("The calendar is empty")
    return root.children
