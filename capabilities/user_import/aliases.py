"""Making the aliases, lists, forwards and catch-alls of a Postfix map."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from capabilities.accounts.addresses import Address, parse_address, parse_domain
from capabilities.accounts.directory import all_domain_names, domain_id, main_addresses
from capabilities.accounts.routing import Entry, look_up, resolve
from capabilities.accounts.users import add_alias
from capabilities.directory.accounts import Accounts
from capabilities.directory.by_name import holder_of, placed
from capabilities.directory.domains import Domains
from capabilities.directory.entries import DOMAIN, Desk
from capabilities.directory.fields import as_set
from capabilities.directory.lists import add_recipients
from capabilities.services import Services
from capabilities.sieve.forwarding import load_forwards
from capabilities.user_import import formats
from capabilities.user_import.formats import Mapping
from capabilities.user_import.importing import EXISTING, Import, Problem, main_holder
from storage.actor import Actor
from storage.db.tx import Tx
from storage.errors import Refusal, invalid

_MAX_CHAIN = 20


class _Alias(msgspec.Struct, frozen=True):
    address: Address
    """With no local part for a catch-all."""
    targets: list[Address]

    @property
    def names_domain(self) -> bool:
        """`@old @new`."""
        return len(self.targets) == 1 and not (self.address[0] or self.targets[0].local_part)

    @property
    def completed(self) -> list[Address]:
        """The target `@domain` is the same name in that domain."""
        return [each._replace(local_part=each[0] or self.address[0]) for each in self.targets]


class AliasImport(Import):
    def __init__(self, services: Services, actor: Actor, domain: str | None) -> None:
        super().__init__(services, actor, domain)
        self._own_domains: set[str] = set()
        self._spellings: dict[Address, str] = {}

    async def add_aliases(self, file: str, text: str) -> None:
        mappings: list[tuple[int, Mapping]] = []
        for line, content in formats.numbered_lines(text, continued=True):
            with self._noting(file, line):
                mappings.append((line, formats.parse_mapping(content)))
        db = self._services.store.db
        declared = await db.read(self._declarations, mappings)
        aliases: dict[Address, tuple[int, _Alias]] = {}
        for line, mapping in mappings:
            if mapping.has_colon or mapping.key.lower() not in declared:
                with self._noting(file, line):
                    if (address := self._pattern(mapping.key)) in aliases:
                        raise invalid(f"{address} is on line {aliases[address][0]} already")
                    if targets := self._targets(file, line, mapping):
                        aliases[address] = line, _Alias(address, targets)
        known = await db.read(all_domain_names)
        self._leave_out_foreign(file, aliases, known | declared)
        used = {each.domain for _, a in aliases.values() for each in (a.address, *a.targets)}
        unused = declared - known - used
        self.problems += [
            Problem(file, line, f"{each.key} is left out, as a domain that has no addresses")
            for line, each in mappings
            if each.key.lower() in unused
        ]
        # What a line names has to be there before it: other names for a domain come first, then
        # each alias after its target, and forwards last.
        found = sorted(aliases.values(), key=lambda entry: _depth(entry[1], aliases))
        reported = len(self.problems)
        self._own_domains = {address.domain for address in aliases} | declared
        await self._take_all(file, [e for e in found if e[1].names_domain], self._domain_alias)
        found = [e for e in found if not e[1].names_domain]
        are_users = await db.read(
            lambda tx: {a.address for _, a in found if a.address.local_part and _user_at(tx, a)}
        )
        await self._take_all(file, [e for e in found if e[1].address not in are_users], self._alias)
        await self._take_all(file, [e for e in found if e[1].address in are_users], self._forward)
        refused = {each.line for each in self.problems[reported:]}
        self.problems += await db.read(_dead_ends, file, [e for e in found if e[0] not in refused])

    def _declarations(self, tx: Tx, mappings: Sequence[tuple[int, Mapping]]) -> set[str]:
        """virtual(5): a domain and any word only say that the domain is one of aliases."""
        keys = {each.key.lower() for _, each in mappings}
        domains = {key.rpartition("@")[2] for key in keys if "@" in key} | all_domain_names(tx)

        def is_somebody(word: str) -> bool:
            with suppress(Refusal):
                address = str(self._complete(word))
                return bool({word.lower(), address} & keys) or any(holder_of(tx, address))
            return "@" in word

        # `first.last user` has the same form, but its word is somebody's name.
        return {
            key
            for _, each in mappings
            if not each.has_colon and "@" not in (key := each.key.lower())
            if key in domains or (_is_domain(key) and not any(map(is_somebody, each.targets)))
        }

    def _leave_out_foreign(
        self, file: str, aliases: dict[Address, tuple[int, _Alias]], ours: set[str]
    ) -> None:
        """Postfix rewrites addresses of any domain. Made here, one would keep all its mail."""
        ours = ours | {address.domain for address in aliases if not address.local_part}
        targets = {each for _, alias in aliases.values() for each in alias.targets}
        foreign = {each.domain for each in targets - aliases.keys() if each.local_part} - ours
        foreign.discard(self._domain or "")
        for address in [each for each in aliases if each.domain in foreign]:
            text = (
                f"{address} is left out, since the map also sends mail out to {address.domain}. "
                "If that domain is yours, add it and run this again"
            )
            self.problems.append(Problem(file, aliases.pop(address)[0], text))

    def _pattern(self, text: str) -> Address:
        return Address("", parse_domain(text[1:])) if text[:1] == "@" else self._complete(text)

    def _targets(self, file: str, line: int, mapping: Mapping) -> list[Address]:
        targets = []
        for target in mapping.targets:
            with self._noting(file, line):
                formats.check_target(target)
                targets.append(address := self._pattern(target))
                if address.local_part and "@" in target:
                    self._spellings.setdefault(address, target)
        return list(dict.fromkeys(targets))

    def _spelled(self, addresses: Sequence[Address]) -> list[str]:
        """RFC 5321 §2.4: letter case may count at another server."""
        return [self._spellings.get(each) or str(each) for each in addresses]

    def _alias(self, tx: Tx, alias: _Alias) -> str:
        address, (first, *others) = alias.address, alias.targets
        if not address.local_part:
            return self._catch_all(tx, alias)
        targets = self._spelled(alias.completed)
        if any(holder_of(tx, str(address))):
            if not _ends(tx, targets) <= _ends(tx, [str(address)]):
                raise invalid(f"{address} is here already, and leads elsewhere")
            return EXISTING
        if not others and holder_of(tx, targets[0])[0] and first.local_part:
            add_alias(tx, self._services, self._actor, targets[0], str(address))
            return "aliases"
        add_recipients(tx, self._services, self._actor, str(address), targets)
        return "lists"

    def _domain_made(self, tx: Tx, name: str) -> int:
        desk = Desk(tx, self._services, self._actor)
        return DOMAIN.ids.decode(placed(desk, f"postmaster@{name}")["domainId"]) or 0

    def _catch_all(self, tx: Tx, alias: _Alias) -> str:
        name, (target, *others) = alias.address.domain, alias.targets
        if others:
            raise invalid(f"@{name} has several targets. Make a list of them, and name that")
        domains, id_ = Domains(Desk(tx, self._services, self._actor)), self._domain_made(tx, name)
        if present := domains.get(id_)["catchAllAddress"]:
            if not _ends(tx, [str(target)]) <= _ends(tx, [present]):
                raise invalid(f"{name} has a catch-all already, {present}")
            return EXISTING
        domains.update(id_, {"catchAllAddress": str(target)})
        return "catchAlls"

    def _domain_alias(self, tx: Tx, alias: _Alias) -> str:
        name, other = alias.address.domain, alias.targets[0].domain
        if other not in self._own_domains and domain_id(tx, other) is None:
            raise invalid(f"{other} is not a domain here, so {name} cannot be its alias")
        if domain_id(tx, name) == (home := self._domain_made(tx, other)):
            return EXISTING
        Domains(Desk(tx, self._services, self._actor)).update(home, {f"aliases/{name}": True})
        return "domainAliases"

    def _forward(self, tx: Tx, alias: _Alias) -> str:
        account_id = _user_at(tx, alias) or 0
        away = [each for each in alias.completed if holder_of(tx, str(each))[0] != account_id]
        if not away:
            return EXISTING
        if main_holder(tx, str(alias.address)) is None:
            return self._alias(tx, alias)
        if present := load_forwards(tx, [account_id]).get(account_id):
            if not _ends(tx, self._spelled(away)) <= _ends(tx, present.recipients):
                raise invalid(f"{alias.address} is forwarded elsewhere already")
            return EXISTING
        # `ben@old.example anna` must not send on the mail of ben@new.example.
        if (main := main_addresses(tx, [account_id])[account_id]) != str(alias.address):
            raise invalid(f"{alias.address} is another name for {main} here")
        forward = {"to": as_set(self._spelled(away)), "keepsCopy": len(away) < len(alias.targets)}
        Accounts(Desk(tx, self._services, self._actor)).update(account_id, {"forwarding": forward})
        return "forwards"


def _user_at(tx: Tx, alias: _Alias) -> int | None:
    return holder_of(tx, str(alias.address))[0]


def _is_domain(text: str) -> bool:
    with suppress(Refusal):
        return "." in parse_domain(text)
    return False


def _depth(alias: _Alias, aliases: dict[Address, tuple[int, _Alias]]) -> int:
    """How many aliases follow this one in a chain. A loop ends at the limit."""
    for depth in range(_MAX_CHAIN):
        target = alias.targets[0]
        if target == alias.address or target not in aliases:
            return depth
        alias = aliases[target][1]
    return _MAX_CHAIN


def _ends(tx: Tx, addresses: Sequence[str]) -> set[int | str]:
    """The accounts and the outside addresses that these lead to."""
    found: set[int | str] = set()
    for each in addresses:
        route = resolve(tx, parse_address(each))
        found.update([*route.account_ids, *route.outside] if route.is_local else [each])
    return {each.lower() if isinstance(each, str) else each for each in found}


def _dead_ends(tx: Tx, file: str, aliases: Sequence[tuple[int, _Alias]]) -> list[Problem]:
    """Postfix may have handed these to a system user, which jmapd knows nothing of."""
    problems = []
    for line, alias in aliases:
        for target in alias.targets:
            if target.local_part and not _ends(tx, [str(target)]):
                why = "nobody here has" if look_up(tx, target) == Entry() else "reaches nobody"
                text = f"{alias.address} leads to {target}, which {why}"
                problems.append(Problem(file, line, text))
    return problems
