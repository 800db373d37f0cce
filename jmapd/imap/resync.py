"""What has changed since a modification sequence (RFC 7162 §3.1.4, §3.2.6)."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from capabilities.imap.watching import changes_since
from jmapd.imap.grammar.sequence import SequenceSet, format_numbers, format_ranges
from jmapd.imap.session import Session
from jmapd.imap.view import common, within


async def changed_since(
    session: Session, messages: SequenceSet, modseq: int, *, uid: bool, vanished: bool
) -> Sequence[int]:
    """The UIDs in a set that changed. With `vanished`, first report those that left it."""
    view = session.view
    asked = view.resolve(messages, uid)
    changes = await session.read(changes_since, view.ref, modseq)
    if vanished:
        # Here "*" reaches past the last message, to those that were expunged after it.
        last = view.state.uid_next - 1
        ranges = [(low, min(high, last)) for low, high in messages.resolve(last) if low <= last]
        if changes.gone is None:
            text = format_ranges(_gaps(ranges, view.uids))
        else:
            # One that still has a number is reported as it is expunged from the view.
            left = sorted(changes.gone + changes.transient)
            gone = (each for span in ranges for each in within(left, *span))
            text = format_numbers(each for each in gone if not view.number_of(each))
        if text:
            session.send(b"* VANISHED (EARLIER) %b\r\n" % text)
    return common(changes.changed, asked)


def _gaps(ranges: Iterable[tuple[int, int]], uids: Sequence[int]) -> Iterator[tuple[int, int]]:
    for low, high in ranges:
        start = low
        for present in chain(within(uids, low, high), [high + 1]):
            if start < present:
                yield start, present - 1
            start = present + 1
