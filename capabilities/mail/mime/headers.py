"""Header fields as JMAP shows them: the parsed forms and their properties (RFC 8621 §4.1.2-3)."""

import re
from collections.abc import Callable, Sequence

import msgspec

from capabilities.mail.mime.addresses import Group, Mailbox, mailboxes_of, parse_addresses
from capabilities.mail.mime.dates import parse_date
from capabilities.mail.mime.envelope import ADDRESS_FIELDS
from capabilities.mail.mime.fields import Field, strip_comments, unfold
from capabilities.mail.mime.words import readable
from storage.text import storable

_BRACKETED = re.compile(r"<([^<>]*)>")
_PROPERTY = re.compile(r"header:([!-9;-~]+)(?::as([A-Za-z]+))?(:all)?")

_ID_FIELDS = ("message-id", "in-reply-to", "references", "resent-message-id")
_LIST_FIELDS = ("help", "unsubscribe", "subscribe", "post", "owner", "archive")
# The forms, besides Raw, of the fields of RFC 5322 and RFC 2369. Other fields take any form.
_ALLOWED_FORMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("subject", "comments", "keywords"), ("Text",)),
    **{
        prefix + name: ("Addresses", "GroupedAddresses")
        for name in ADDRESS_FIELDS
        for prefix in ("", "resent-")
    },
    **dict.fromkeys(_ID_FIELDS, ("MessageIds",)),
    **dict.fromkeys(("date", "resent-date"), ("Date",)),
    **{f"list-{name}": ("URLs",) for name in _LIST_FIELDS},
    **dict.fromkeys(("received", "return-path"), ()),
}


class InvalidHeaderProperty(ValueError):
    """A `header:` property is malformed, or asks for a form that its field does not have."""


class HeaderProperty(msgspec.Struct, frozen=True):
    name: str
    form: str = "Raw"
    all: bool = False


CONVENIENCE_PROPERTIES = {
    "from": HeaderProperty("From", "Addresses"),
    "sender": HeaderProperty("Sender", "Addresses"),
    "replyTo": HeaderProperty("Reply-To", "Addresses"),
    "to": HeaderProperty("To", "Addresses"),
    "cc": HeaderProperty("Cc", "Addresses"),
    "bcc": HeaderProperty("Bcc", "Addresses"),
    "subject": HeaderProperty("Subject", "Text"),
    "sentAt": HeaderProperty("Date", "Date"),
    "messageId": HeaderProperty("Message-ID", "MessageIds"),
    "inReplyTo": HeaderProperty("In-Reply-To", "MessageIds"),
    "references": HeaderProperty("References", "MessageIds"),
}


def parse_header_property(text: str) -> HeaderProperty:
    """Read `header:Name[:asForm][:all]`."""
    match = _PROPERTY.fullmatch(text)
    if match is None:
        raise InvalidHeaderProperty(f"{text} is not a header property")
    name, form = match[1], match[2] or "Raw"
    if form != "Raw" and form not in _ALLOWED_FORMS.get(name.lower(), _PARSED_FORMS):
        raise InvalidHeaderProperty(f"{name} has no form {form}")
    return HeaderProperty(name, form, match[3] is not None)


def header_value(fields: Sequence[Field], wanted: HeaderProperty) -> object:
    """The JSON value of a header property."""
    name = wanted.name.lower()
    values = [field.value for field in fields if field.name.lower() == name]
    if wanted.all:
        return [parse_form(value, wanted.form) for value in values]
    return parse_form(values[-1], wanted.form) if values else None


def header_list(fields: Sequence[Field]) -> list[dict[str, str]]:
    """The `headers` property."""
    return [{"name": field.name, "value": _raw(field.value)} for field in fields]


def parse_form(value: bytes, form: str) -> object:
    """One field's value in one form."""
    return _raw(value) if form == "Raw" else _PARSED_FORMS[form](unfold(value))


def bracketed_items(text: str) -> list[str] | None:
    """The MessageIds and URLs forms: what is in angle brackets, without white space."""
    if not text.isascii():
        text = storable(text)
    items = _BRACKETED.findall(strip_comments(text))
    return [joined for item in items if (joined := "".join(item.split()))] or None


def email_addresses(mailboxes: list[Mailbox]) -> list[dict[str, str | None]]:
    """Mailboxes as EmailAddress objects."""
    return [{"name": mailbox.name, "email": mailbox.email} for mailbox in mailboxes]


def _raw(value: bytes) -> str:
    return value.replace(b"\0", b"").decode("utf-8", "replace")


def _address_group(group: Group) -> dict[str, object]:
    name = None if group.phrase is None else readable(group.phrase)
    return {"name": name, "addresses": email_addresses(group.mailboxes)}


def _date(text: str) -> str | None:
    parsed = parse_date(text)
    return parsed.rfc3339 if parsed else None


_PARSED_FORMS: dict[str, Callable[[str], object]] = {
    "Text": readable,
    "Addresses": lambda text: email_addresses(mailboxes_of(parse_addresses(text))),
    "GroupedAddresses": lambda text: [_address_group(group) for group in parse_addresses(text)],
    "MessageIds": bracketed_items,
    "Date": _date,
    "URLs": bracketed_items,
}
