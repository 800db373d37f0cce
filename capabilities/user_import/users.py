"""Making the users of a Dovecot passwd-file."""

import asyncio

from capabilities.accounts.credentials import (
    audit_change,
    password_of,
    replace_password,
    set_suspended,
)
from capabilities.accounts.directory import is_live
from capabilities.accounts.passwords import rehash
from capabilities.accounts.users import Quota, create_user
from capabilities.directory.accounts import Accounts
from capabilities.directory.by_name import holder_of
from capabilities.directory.entries import Desk
from capabilities.user_import import formats
from capabilities.user_import.formats import Login
from capabilities.user_import.importing import EXISTING, Import, Problem, main_holder
from storage.db.tx import Tx
from storage.errors import invalid


class UserImport(Import):
    has_bare_logins = False

    async def add_users(self, file: str, text: str, default_scheme: str) -> None:
        logins: dict[str, tuple[int, Login]] = {}
        for line, content in formats.numbered_lines(text):
            with self._noting(file, line):
                login = formats.parse_login(content, default_scheme)
                is_bare, login.name = "@" not in login.name, str(self._complete(login.name))
                if login.name in logins:
                    raise invalid(f"{login.name} is on line {logins[login.name][0]} already")
                logins[login.name] = line, login
                self.has_bare_logins |= is_bare
        done = await self._services.store.db.read(
            lambda tx: {name for name in logins if password_of(tx, main_holder(tx, name) or 0)}
        )
        self.counts[EXISTING] += len(done)
        new = [entry for name, entry in logins.items() if name not in done]
        for line, login in new:
            self.problems += [Problem(file, line, f"{login.name} {each}") for each in login.remarks]
        await asyncio.gather(*(_hash(login) for _, login in new if login.password))
        await self._take_all(file, new, self._add_user)

    def _add_user(self, tx: Tx, login: Login) -> str:
        if account_id := holder_of(tx, login.name)[0]:
            return self._add_password(tx, account_id, login)
        account_id = create_user(
            tx,
            self._services,
            self._actor,
            login.name,
            login.secret_hash,
            quota=Quota(login.quota_bytes, login.quota_messages),
            properties={"description": login.description},
        )
        if login.secret_hash and login.allowed_ips:
            replace_password(tx, account_id, allowed_ips=login.allowed_ips)
        if login.is_suspended:
            set_suspended(tx, self._actor, account_id, True)
        return "users"

    def _add_password(self, tx: Tx, account_id: int, login: Login) -> str:
        """To a user who has none, as after a run that lacked --scheme."""
        if not is_live(tx, account_id):
            raise invalid(f"{login.name} is a deleted account. Restore it, or destroy it")
        record = Accounts(Desk(tx, self._services, self._actor)).get(account_id)
        if main_holder(tx, login.name) is None:
            raise invalid(f"{login.name} is an alias of {record['emailAddress']} here")
        if record["@type"] != "User":
            raise invalid(f"{login.name} is a group here")
        if login.secret_hash is None or password_of(tx, account_id):
            return EXISTING
        replace_password(
            tx, account_id, secret_hash=login.secret_hash, allowed_ips=login.allowed_ips
        )
        audit_change(tx, self._actor, account_id, "credentials/0/secret")
        if login.is_suspended:
            set_suspended(tx, self._actor, account_id, True)
        return "passwords"


async def _hash(login: Login) -> None:
    login.secret_hash = await rehash(login.password or "")
