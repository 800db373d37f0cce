"""Every target, by name."""

from conformance.fuzz import calendars, cards, imap, imports, lines, mime, sieve, values, web
from conformance.fuzz.target import Target

TARGETS = {
    each.name: each
    for module in (mime, imap, lines, sieve, calendars, cards, web, imports, values)
    for each in vars(module).values()
    if isinstance(each, Target)
}
