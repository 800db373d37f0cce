"""An account's one VacationResponse, RFC 8621 §8."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import select

from capabilities.core.access import Access
from capabilities.core.records import Records
from capabilities.core.wire import SINGLETON, Json, parse_date, utc_date
from capabilities.mail.mime.markup import html_text
from capabilities.sieve.scripts import open_own
from capabilities.vacation.replies import Reply, text_entity
from storage.clock import DAY
from storage.db.sql import Prepared, among, integer
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.ledger import lock_account
from storage.tables.sieve import vacations

PERIOD = 7 * DAY
"""RFC 3834 §2."""
MAX_SUBJECT = 500
MAX_BODY = 64 * 1024

_DATES = "fromDate", "toDate"
_LIMITS = {"subject": MAX_SUBJECT, "textBody": MAX_BODY, "htmlBody": MAX_BODY}
_OFF: Json = {"isEnabled": False} | dict.fromkeys([*_DATES, *_LIMITS])
_DEFAULT_TEXT = "I am away, and may not read your message for some time."
_ENABLED = Prepared(
    select(vacations.c.modseq).where(
        vacations.c.account_id == integer("account"), vacations.c.enabled
    )
)


def load_responses(tx: Tx, account_ids: Collection[int]) -> dict[int, Json]:
    """Those that have ever been set."""
    theirs = select(vacations).where(among(vacations.c.account_id, account_ids))
    return {row.account_id: row.response for row in tx.execute(theirs)}


def load_response(tx: Tx, account_id: int) -> Json:
    return load_responses(tx, [account_id]).get(account_id) or dict(_OFF)


def current_reply(tx: Tx, account_id: int) -> Reply | None:
    if (row := tx.row(_ENABLED, account=account_id)) is None:
        return None
    response = load_response(tx, account_id)
    start, end = (parse_date(response[name]) for name in _DATES)
    if (start is not None and tx.now < start) or (end is not None and tx.now >= end):
        return None

    def entity() -> bytes:
        text, html = response["textBody"], response["htmlBody"]
        if text is None:
            text = _DEFAULT_TEXT if html is None else " ".join(html_text(html))
        return text_entity(text, html)

    # After any change it is a new reply, which those who had the old one get too.
    return Reply(f"response {row[0]}", PERIOD, entity, response["subject"])


class VacationResponses(Records):
    name = stream = "VacationResponse"
    letter = SINGLETON
    writable = tuple(_OFF)
    properties = "id", *_OFF

    def open(self, tx: Tx, *, write: bool = False) -> Access:
        return open_own(tx, self.call.actor, self.account_id, write=write)

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return [1]

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return {id_: load_response(tx, self.account_id) for id_ in ids}

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        raise Refusal("singleton", "There is one VacationResponse. Update it")

    def destroy(self, tx: Tx, access: Access, id_: int) -> None:
        raise Refusal("singleton", "The VacationResponse stays. Set isEnabled to false")

    def update(self, tx: Tx, access: Access, id_: int, changes: Json) -> Json | None:
        checked = _store(tx, self.account_id, changes)
        return {name: value for name, value in checked.items() if value != changes[name]} or None


def replace_response(tx: Tx, account_id: int, response: Json) -> None:
    """For an admin. The owner sees the response, and can change it, as any other."""
    if unknown := sorted(response.keys() - _OFF.keys()):
        raise invalid(f"An auto-reply has no property {unknown[0][:80]}", "autoReply")
    _store(tx, account_id, _OFF | response)


def _store(tx: Tx, account_id: int, changes: Json) -> Json:
    ledger = lock_account(tx, account_id)
    checked = {name: _checked(name, value) for name, value in changes.items()}
    response = load_response(tx, account_id) | checked
    row = {"enabled": response["isEnabled"], "modseq": ledger.modseq, "response": response}
    statement = tx.upsert(vacations).values(account_id=account_id, **row)
    tx.execute(statement.on_conflict_do_update(index_elements=["account_id"], set_=row))
    ledger.touch(VacationResponses.name)
    return checked


def _checked(name: str, value: Any) -> Any:
    if value is None:
        return _OFF[name]
    if name in _DATES:
        if (instant := parse_date(value)) is None:
            raise invalid(f"{name} is a date such as 2030-01-31T00:00:00Z", name)
        return utc_date(instant)
    if name in _LIMITS:
        if not isinstance(value, str) or len(value) > _LIMITS[name]:
            raise invalid(f"{name} is a string of at most {_LIMITS[name]} characters", name)
    elif not isinstance(value, bool):
        raise invalid(f"{name} is true or false", name)
    return value
