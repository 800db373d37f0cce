"""The rows of the comparison, and what jmapd aims at in each."""

from enum import Enum

_ONE, _BULK = 2, 15


class Work(Enum):
    """A title; the least for best peer ÷ jmapd; and the most growth for ten times the mail."""

    DELIVERY = "Delivery until searchable, 1 connection", 5, _ONE
    DELIVERY_BY_8 = "Delivery until searchable, 8 connections", 5, _ONE
    PAGE = "JMAP inbox page", 3, _ONE
    CHANGES = "JMAP changes", 3, _ONE
    DESTROY = "JMAP destroy of 500", 3, _ONE
    EXPUNGE = "EXPUNGE all into the archive", 2, _BULK
    RESTORE = "Restore all", 2, _BULK
    RESTORE_BY_IMAP = "Restore all by IMAP MOVE", 2, _BULK
    MOVE = "MOVE all", 2, _BULK
    APPEND = "APPEND", 1.5, _ONE
    IDLE = "Delivery to IDLE", 1.5, _ONE
    JMAP_SEARCH = "JMAP text search", 1.5, _ONE
    SEARCH = "SEARCH TEXT", 1.5, _ONE
    FLAGS = "FETCH all flags", 1 / 1.25, _BULK
    ENVELOPES = "FETCH 500 envelopes and structures", 1 / 1.25, _ONE
    BODIES = "FETCH all bodies", 1 / 1.25, _BULK
    STORE = "STORE on all", 1 / 2, _BULK
    SELECT = "SELECT", 1 / 5, _ONE
    DISK = "Disk used (MB)", 1, _BULK

    def __init__(self, title, target, most_growth):
        self.title, self.target, self.most_growth = title, target, most_growth
