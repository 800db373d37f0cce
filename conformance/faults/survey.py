"""Everything that the server shows its clients, as copies by thing, for the record to judge."""

import re
from collections import defaultdict
from imaplib import ParseFlags

from conformance.faults.clients import ALICE, OUTSIDE
from conformance.faults.content import WORD, as_sent, digest
from conformance.faults.document_work import COLLECTIONS, HOMES, collection_url
from conformance.faults.mail_work import DELETED, FOLDERS, KEYWORDS, RECENTLY_DELETED, pin_uid
from conformance.faults.record import ARCHIVED, LIVE, NAME, VERSION, Copy
from tests.harness import dav

_ANY_VERSION = {"operator": "OR", "conditions": [{"isVersion": True}, {"isVersion": False}]}
_FROM_QUERY = {"resultOf": "0", "name": "ArchivedItem/query", "path": "/ids"}
_FLAGS = {keyword: flag for flag, keyword in KEYWORDS.items()}
_HARMLESS = {"recovery_key", "backup", "key_generation", "free_space"}
"""What doctor says of any such store."""


def _name(text):
    return found[0] if (found := re.search(NAME, text)) else text


class Survey:
    def __init__(self, record, accounts, relay):
        self._record, self._accounts, self._relay = record, accounts, relay

    def check(self):
        self._found = defaultdict(list)
        for account in self._accounts.values():
            self._compare_mail(account, self._list_imap(account))
            self._list_archive(account)
        self._list_documents(self._accounts[ALICE])
        findings = self._accounts[ALICE].json("GET", "/api/doctor")["findings"]
        self._list_relayed()
        self._record.judge(self._found)
        for key in [key for key in self._record.things if key[0] == OUTSIDE]:
            del self._record.things[key]
        for each in findings:
            bad = {"critical"} if each["check"] in _HARMLESS else {"critical", "degraded"}
            if each["severity"] in bad:
                self._record.problems.append(f"doctor: {each}")

    def _content(self, account, name, data):
        self._record.count("copies read back")
        if not name.startswith("mail"):
            return digest(data)
        self._record.pin((account.address, name, "digest with trace fields"), digest(data))
        return digest(as_sent(data))

    def _blob(self, account, name, blob_id):
        return self._content(account, name, account.download(blob_id))

    def _list_imap(self, account):
        """Return what JMAP should show of the same."""
        seen = []
        with account.imap() as imap:
            for folder in *FOLDERS, RECENTLY_DELETED:
                for uid, name, flags in self._list_folder(account, imap, folder):
                    if folder == RECENTLY_DELETED:
                        continue
                    content = self._content(account, name, imap.body(uid))
                    self._found[account.address, name].append(Copy(LIVE, content, folder, flags))
                    seen += [] if DELETED in flags else [(name, folder, sorted(flags))]
        return sorted(seen)

    def _list_folder(self, account, imap, folder):
        [exists] = imap.ask("select", folder, True)
        self._record.pin((account.address, folder, "UIDVALIDITY"), imap.number("UIDVALIDITY"))
        next_uid, listed = imap.number("UIDNEXT"), []
        for line in imap.ask("uid", "FETCH", "1:*", "(FLAGS ENVELOPE)") if int(exists) else ():
            uid, name = int(re.search(rb"UID (\d+)", line)[1]), _name(line.decode())
            pin_uid(self._record, account, folder, uid, name)
            flags = frozenset(flag.decode() for flag in ParseFlags(line)) - {"\\Recent"}
            listed.append((uid, name, flags))
        self._record.list_folder((account.address, folder), {each[0] for each in listed}, next_uid)
        return listed

    def _compare_mail(self, account, over_imap):
        emails, searched = account.calls(
            ("Email/get", {"properties": ["subject", "mailboxIds", "keywords"]}),
            ("Email/query", {"filter": {"body": WORD}}),
        )
        folders = {id_: name for name, id_ in account.mailboxes.items()}
        over_jmap = sorted(
            (email["subject"], folders.get(id_, id_), sorted(map(_FLAGS.get, email["keywords"])))
            for email in emails["list"]
            for id_ in email["mailboxIds"]
        )
        if over_jmap != over_imap:
            self._record.problems.append(f"JMAP shows {over_jmap}, and IMAP {over_imap}")
        for email in emails["list"]:
            self._record.pin((account.address, "Email", email["id"]), email["subject"])
            if email["id"] not in searched["ids"]:
                self._record.problems.append(f"A search does not find {email['subject']}")

    def _list_archive(self, account):
        _, items = account.calls(
            ("ArchivedItem/query", {"filter": _ANY_VERSION}),
            ("ArchivedItem/get", {"#ids": _FROM_QUERY}),
        )
        for item in items["list"]:
            name = _name(item.get("subject") or item.get("name") or item.get("title"))
            state = VERSION if item["isVersion"] else ARCHIVED
            copy = Copy(state, self._blob(account, name, item["blobId"]))
            self._found[account.address, name].append(copy)

    def _list_documents(self, account):
        for script in account.call("SieveScript/get")["list"]:
            content = self._blob(account, script["name"], script["blobId"])
            self._found[ALICE, script["name"]].append(Copy(LIVE, content))
        for kind in HOMES:
            for place in COLLECTIONS:
                listing = dav.propfind(account, collection_url(kind, place), "D:getetag", depth=1)
                for url in list(listing)[1:]:
                    name = url.rpartition("/")[2]
                    content = self._content(account, name, account.http("GET", url).body)
                    self._found[ALICE, name].append(Copy(LIVE, content, place))

    def _list_relayed(self):
        """The relay may get a message twice, as docs/sending.md says, but must get it."""
        for raw in map(as_sent, self._relay.collect()):
            key, copy = (OUTSIDE, _name(raw.decode())), Copy(LIVE, digest(raw), "INBOX")
            if copy in self._found[key]:
                self._record.count("relayed twice")
            else:
                self._found[key].append(copy)
