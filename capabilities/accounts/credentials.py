"""An account's password, the TOTP secret that goes with it, and the tokens made from them."""

from typing import Any

from sqlalchemy import Row, delete, insert, select, update

from capabilities.accounts import throttle, tokens
from capabilities.accounts.audit import audit
from capabilities.accounts.authority import keeping_an_admin, managed_account
from capabilities.accounts.directory import account_named
from capabilities.accounts.passwords import hash_password
from capabilities.accounts.sessions import end_sessions
from capabilities.accounts.standing import ENDED, is_current
from capabilities.accounts.tokens import Kind
from capabilities.services import Services
from storage.actor import Actor
from storage.clock import HOUR
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.tables.directory import accounts, credentials

SESSION_LIFETIME = 12 * HOUR
MAX_SESSIONS = 100

_CARRIED_OVER = "secret_hash", "created_at", "expires_at", "allowed_ips", "otp", "otp_used_at"


def password_of(tx: Tx, account_id: int) -> Row[*tuple[Any, ...]] | None:
    query = select(credentials).filter_by(account_id=account_id, kind=Kind.PASSWORD.value)
    return tx.execute(query).first()


def remove_credentials(tx: Tx, account_id: int, *kinds: Kind) -> int:
    end_sessions(tx, account_id)
    theirs = delete(credentials).filter_by(account_id=account_id)
    return tx.execute(theirs.where(credentials.c.kind.in_([each.value for each in kinds]))).rowcount


def replace_password(tx: Tx, account_id: int, **changed: Any) -> None:
    """Change columns of the password. It gets a new id, so whatever signed in with it ends."""
    end_sessions(tx, account_id)
    old = password_of(tx, account_id)
    remove_credentials(tx, account_id, Kind.PASSWORD, Kind.SESSION)
    row = {name: getattr(old, name) for name in _CARRIED_OVER} if old else {}
    if "secret_hash" in changed:
        row["created_at"] = tx.now
    new = insert(credentials).values(account_id=account_id, kind=Kind.PASSWORD.value)
    tx.execute(new.values(row | changed))
    throttle.forgive_account(tx, account_id)


def store_password(tx: Tx, account_id: int, secret_hash: str) -> None:
    """Set a password that does not expire. TOTP and the allowed addresses stay."""
    replace_password(tx, account_id, secret_hash=secret_hash, expires_at=None)


def audit_change(tx: Tx, actor: Actor, account_id: int, field: str, **shown: Any) -> None:
    """Without `before` or `after`, the value is a secret."""
    changes = [{"field": field} | (shown or {"redacted": True})]
    audit(tx, actor, "update", "x:Account", account_id, account_id=account_id, changes=changes)


def managed_user(tx: Tx, actor: Actor, account_id: int) -> Row[*tuple[Any, ...]]:
    account = managed_account(tx, actor, account_id, "sysAccountUpdate")
    if account.kind != "user":
        raise Refusal("forbidden", "A group does not sign in; its members do")
    return account


async def set_password(
    services: Services, actor: Actor, name: str, password: str, *, revoke_keys: bool = False
) -> int:
    """An admin's reset. Return how many app passwords and API keys it revoked."""
    secret_hash = await hash_password(password)

    def unit(tx: Tx) -> int:
        account_id = managed_user(tx, actor, account_named(tx, name)).id
        store_password(tx, account_id, secret_hash)
        audit_change(tx, actor, account_id, "credentials/0/secret")
        if not revoke_keys:
            return 0
        count = remove_credentials(tx, account_id, Kind.APP_PASSWORD, Kind.API_KEY)
        audit_change(tx, actor, account_id, "appPasswordsAndApiKeys", before=count, after=0)
        return count

    return await services.store.db.write(unit)


def reset_totp(tx: Tx, actor: Actor, account_id: int) -> bool:
    """Turn TOTP off for someone who has lost their device. Return whether it was on."""
    managed_user(tx, actor, account_id)
    end_sessions(tx, account_id)
    if (password := password_of(tx, account_id)) is None or password.otp is None:
        return False
    replace_password(tx, account_id, otp=None, otp_used_at=None)
    audit_change(tx, actor, account_id, "credentials/0/otpAuth", after=None)
    return True


def unlock(tx: Tx, actor: Actor, account_id: int) -> list[str]:
    """Forget failed sign-ins, and return the networks that they had locked out."""
    managed_user(tx, actor, account_id)
    audit_change(tx, actor, account_id, "signInFailures", after=0)
    return throttle.forgive_account(tx, account_id)


def set_suspended(tx: Tx, actor: Actor, account_id: int, suspended: bool) -> bool:
    """Return whether that is a change. Mail, shares and credentials stay as they are."""
    with keeping_an_admin(tx, actor):
        was = managed_user(tx, actor, account_id).suspended_at is not None
        if was != suspended:
            end_sessions(tx, account_id)
            this = update(accounts).where(accounts.c.id == account_id)
            tx.execute(this.values(suspended_at=tx.now if suspended else None))
            audit_change(tx, actor, account_id, "isSuspended", before=was, after=suspended)
    return was != suspended


def open_session(tx: Tx, actor: Actor) -> tuple[str, int]:
    """Give someone who has just shown their password, and any code, a token and its expiry."""
    if actor.via != Kind.PASSWORD or actor.account_id is None:
        raise Refusal("forbidden", "A token is given only for the account's own password")
    end_sessions(tx, actor.account_id)
    if not is_current(tx, actor):
        raise Refusal("forbidden", ENDED)
    password = password_of(tx, actor.account_id)
    assert password
    theirs = {"account_id": actor.account_id, "kind": Kind.SESSION.value}
    newest = select(credentials.c.id).filter_by(**theirs).where(credentials.c.expires_at > tx.now)
    newest = newest.order_by(credentials.c.id.desc()).limit(MAX_SESSIONS - 1)
    tx.execute(delete(credentials).filter_by(**theirs).where(credentials.c.id.not_in(newest)))
    secret, expires_at = tokens.new_token_secret(), tx.now + SESSION_LIFETIME
    expires_at = min(password.expires_at or expires_at, expires_at)
    new = insert(credentials).values(
        **theirs,
        secret_hash=tokens.digest(secret),
        created_at=tx.now,
        expires_at=expires_at,
        allowed_ips=password.allowed_ips,
    )
    session_id: int = tx.execute(new.returning(credentials.c.id)).scalar_one()
    audit(tx, actor, "signIn", "x:Account", actor.account_id, account_id=actor.account_id)
    return tokens.token_of(session_id, secret), expires_at


def close_session(tx: Tx, actor: Actor) -> None:
    if actor.via != Kind.SESSION or actor.account_id is None:
        raise Refusal("invalidArguments", "This request was not signed in with a session token")
    end_sessions(tx, actor.account_id)
    tx.execute(delete(credentials).where(credentials.c.id == actor.credential_id))
