"""Checking and running scripts: on the loop while that is quick, and in another process if not."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from capabilities.mail.mailboxes import load_mailboxes, path_of
from capabilities.sieve.evaluation import (
    SMALL_SCRIPT,
    MailboxesNeeded,
    Situation,
    Verdict,
    evaluate,
    syntax_error,
)
from capabilities.sieve.language import Action, Keep, Redirect
from capabilities.sieve.language.limits import MAX_SCRIPT_OCTETS, MAX_STEPS, OUT_OF_STEPS
from capabilities.sieve.marks import mark, marked
from capabilities.sieve.redirects import NotRedirected
from storage.clock import SECOND
from storage.db.tx import Tx
from storage.errors import Refusal, Unavailable
from storage.spool import Source, source_size
from storage.store import Store

log = logging.getLogger(__name__)

_SMALL_MESSAGE = 256 * 1024
_STEPS_ON_THE_LOOP = 10_000


class _SeenBefore(Refusal):
    def __init__(self, keys: frozenset[str]) -> None:
        super().__init__("stateMismatch", "The message is a duplicate")
        self.keys = keys


def check_size(size: int) -> None:
    if size > MAX_SCRIPT_OCTETS:
        raise Refusal("tooLarge", f"A script has at most {MAX_SCRIPT_OCTETS} bytes")


async def check_script(store: Store, text: bytes) -> None:
    check_size(len(text))
    if not text:
        error: str | None = "line 1, column 1: the script is empty"
    elif len(text) <= SMALL_SCRIPT:
        error = syntax_error(text)
    else:
        error = await store.processes.run(syntax_error, text)
    if error:
        raise Refusal("invalidSieve", error)


async def run_scripts(
    store: Store,
    account_id: int,
    scripts: Sequence[bytes],
    situation: Situation,
    message: tuple[Source, bytes],
    act: Callable[[Verdict], Awaitable[None]],
) -> None:
    """Run scripts on a message and its structure, and have `act` carry out the verdict.

    It does so in one unit that calls `confirm`, and is called again if that unit is undone.
    """
    while True:
        try:
            verdict = await _evaluate(store, scripts, situation, *message)
            if verdict.error:
                # The error can quote the script, and the message.
                log.warning("A script of account %d failed", account_id)
            try:
                return await act(verdict)
            except NotRedirected as refusal:
                log.warning("A redirect by account %d failed: %s", account_id, refusal)
                return await act(_without_redirects(verdict, situation))
        except MailboxesNeeded:
            situation = replace(situation, mailboxes=await store.db.read(_roles, account_id))
        except _SeenBefore as seen:
            situation = replace(situation, duplicates=situation.duplicates | seen.keys)


def confirm(tx: Tx, account_id: int, verdict: Verdict) -> None:
    """Under the account's lock, so that of two copies that arrive together, one is a duplicate."""
    if keys := marked(tx, account_id, verdict.taken_for_new):
        raise _SeenBefore(keys)
    for each in verdict.to_remember:
        mark(tx, account_id, each.key, each.seconds * SECOND)


def _without_redirects(verdict: Verdict, situation: Situation) -> Verdict:
    actions: list[Action] = [each for each in verdict.actions if not isinstance(each, Redirect)]
    if not any(isinstance(action, Keep) for action in actions):
        actions.append(Keep(situation.flags))
    return replace(verdict, actions=actions)


async def _evaluate(
    store: Store, scripts: Sequence[bytes], situation: Situation, source: Source, structure: bytes
) -> Verdict:
    try:
        if source_size(source) <= _SMALL_MESSAGE and max(map(len, scripts)) <= SMALL_SCRIPT:
            verdict = evaluate(scripts, situation, source, structure, _STEPS_ON_THE_LOOP)
            if not (verdict.error or "").endswith(OUT_OF_STEPS):
                return verdict
        job = partial(evaluate, scripts, situation, source, structure, MAX_STEPS)
        # A process that dies takes every job with it. If it dies twice, this one is the cause.
        with suppress(Unavailable):
            return await store.processes.run(job)
        return await store.processes.run(job)
    except MailboxesNeeded:
        raise
    except Exception:
        # It would fail again with each retry, until the sender gave the message up.
        log.exception("The Sieve interpreter failed")
        return Verdict([Keep(situation.flags)])


def _roles(tx: Tx, account_id: int) -> dict[str, str | None]:
    tree = load_mailboxes(tx, account_id)
    return {path_of(tree, box.id): box.role for box in tree.values()}
