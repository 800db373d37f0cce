"""Reading XML safely, and writing it as text. Names are spelled `{namespace}local`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jmapd.dav.errors import DAV, DavError

if TYPE_CHECKING:
    from lxml.etree import _Element as Element
else:
    Element = Any

__all__ = ["DAV", "Element"]

CALDAV = "{urn:ietf:params:xml:ns:caldav}"
CARDDAV = "{urn:ietf:params:xml:ns:carddav}"
CALENDARSERVER = "{http://calendarserver.org/ns/}"
APPLE = "{http://apple.com/ns/ical/}"

MAX_SIZE = 4 * 1024 * 1024
MAX_DEPTH = 32
MAX_ELEMENTS = 100_000
MAX_NAME = 256
"""Of an element, a namespace or a language. An answer repeats them for each resource."""
MAX_DECLARED = 16 * 1024
"""Of all the different namespaces, which each dead property takes with it."""

_PREFIXES = {DAV: "D", CALDAV: "C", CARDDAV: "CR", CALENDARSERVER: "CS", APPLE: "A"}
_DECLARED = "".join(f' xmlns:{prefix}="{name[1:-1]}"' for name, prefix in _PREFIXES.items())
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_XML, _XMLNS = "{http://www.w3.org/XML/1998/namespace}", "{http://www.w3.org/2000/xmlns/}"
"""Neither may be declared (Namespaces in XML §3)."""
_LANG = _XML + "lang"


def parse(data: bytes) -> Element:
    from lxml import etree

    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(data.lstrip(b" \t\r\n"), parser)
    except etree.XMLSyntaxError as error:
        raise DavError(400, f"The body is not well-formed XML: {error.msg}") from None
    # lxml overlooks an error in a namespace when a warning comes after it.
    for fault in parser.error_log.filter_from_errors():
        raise DavError(400, f"The body is not well-formed XML: {fault.message}")
    if root.getroottree().docinfo.internalDTD is not None:
        raise DavError(400, "A DOCTYPE or entity is not taken", DAV + "no-external-entities")
    if root.xpath(f"count(//*) > {MAX_ELEMENTS}"):
        raise DavError(413, f"The XML has over {MAX_ELEMENTS} elements")
    if root.xpath("/*" * (MAX_DEPTH + 1)):
        raise DavError(400, f"The XML is nested over {MAX_DEPTH} deep")
    _check_names(root)
    return root


def _check_names(root: Element) -> None:
    from lxml import etree

    declared: set[Any] = {pair for _, pair in etree.iterwalk(root, events=("start-ns",))}
    sizes = [len(prefix) + len(namespace) for prefix, namespace in declared]
    if sum(sizes) > MAX_DECLARED:
        raise DavError(400, f"The namespaces take over {MAX_DECLARED} characters")
    long = f"[string-length(local-name()) > {MAX_NAME} or string-length(@xml:lang) > {MAX_NAME}]"
    if max(sizes, default=0) > MAX_NAME or root.xpath(f"boolean(/descendant::*{long})"):
        raise DavError(400, f"A name, namespace or language has over {MAX_NAME} characters")


def is_name(namespace: str, local: str) -> bool:
    """Whether an element can have it."""
    from lxml import etree

    try:
        named = etree.QName(etree.Element(f"{{{namespace}}}{local}"))
    except ValueError:
        return False
    is_short = max(len(namespace), len(local)) <= MAX_NAME
    return is_short and named.localname == local and f"{{{namespace}}}" != _XMLNS


def text_of(element: Element | None) -> str:
    """All the text inside an element, trimmed. A missing element has none."""
    return "" if element is None else "".join(map(str, element.itertext())).strip()


def serialize(element: Element) -> str:
    """A client's element as text that can stand anywhere, as RFC 4918 §4.3 wants it kept."""
    from lxml import etree

    for holder in element, *element.iterancestors():
        if language := holder.get(_LANG):
            element.set(_LANG, language)
            break
    return etree.tostring(element, encoding="unicode", with_tail=False)


def escape(text: str) -> str:
    """Text as an element's content. A bare carriage return would be read as a line feed."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _ILLEGAL.sub("\ufffd", text.replace("\r", "&#13;"))


def _quoted(value: str) -> str:
    return '"' + escape(value).replace('"', "&quot;") + '"'


@lru_cache(maxsize=512)
def _spelled(name: str) -> tuple[str, str]:
    """What the start tag and the end tag hold."""
    namespace, brace, local = name.rpartition("}")
    if prefix := _PREFIXES.get(namespace + brace, "xml" * name.startswith(_XML)):
        return f"{prefix}:{local}", f"{prefix}:{local}"
    return f"{local} xmlns={_quoted(namespace[1:])}", local


def tag(name: str, content: str = "", /, **attributes: str) -> str:
    """An element around `content`, which is XML already: `escape` any text."""
    start, end = _spelled(name)
    if attributes:
        start += "".join(f" {key}={_quoted(value)}" for key, value in attributes.items())
    return f"<{start}>{content}</{end}>" if content else f"<{start}/>"


def hrefs(paths: Iterable[str]) -> str:
    return "".join(f"<D:href>{escape(path)}</D:href>" for path in paths)


def document_ends(name: str) -> tuple[str, str]:
    """What stands before and after the content of a document with this root."""
    start, end = _spelled(name)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<{start}{_DECLARED}>', f"</{end}>\n"
