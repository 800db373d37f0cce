"""Roles, what may be granted, the last admin, and the audit of it all."""

import pytest
from sqlalchemy import select

from capabilities.accounts.permissions import ADMIN, SERVER, USER
from capabilities.directory import entries
from capabilities.directory.accounts import Accounts
from capabilities.directory.entries import Desk
from storage.errors import Refusal
from storage.tables.directory import audit_events
from tests.harness.directory import (
    change,
    create,
    custom,
    destroy,
    domain_of,
    find,
    get,
    held_by,
    merged,
    new_group,
    new_user,
    refusal,
)
from tests.harness.jmap import error_of
from tests.harness.races import on_postgres, race
from tests.harness.user import PASSWORD

ACCOUNT, ROLE = "x:Account", "x:Role"
AS_ADMIN = {"@type": "Admin"}


def role(admin, *enabled, **more):
    granted = dict.fromkeys(enabled, True)
    return create(admin, ROLE, description="Role", enabledPermissions=granted, **more)


def test_permissions_come_from_roles_and_groups_and_disabled_wins(admin, alice):
    assert (held_by(alice), held_by(admin)) == (USER, ADMIN)
    base = role(admin, "sysAccountGet", "sysDomainGet")
    desk = role(admin, "sysAccountQuery", roleIds={base: True})
    change(admin, ACCOUNT, alice.account_id, roles=custom(desk))
    assert held_by(alice) == {"sysAccountGet", "sysDomainGet", "sysAccountQuery"}
    assert len(find(alice, ACCOUNT)) == 3
    assert error_of(alice, "x:ArchivedItem/get") == "forbidden"
    assert error_of(alice, "x:Account/set", destroy=[alice.account_id]) == "forbidden"

    change(admin, ROLE, desk, {"disabledPermissions/sysDomainGet": True})
    team = new_group(admin, "team@example.org", roles=custom(role(admin, "sysRoleGet")))
    own = merged("sysTaskGet", "sysDomainGet", without=["sysAccountQuery"])
    change(admin, ACCOUNT, alice.account_id, permissions=own, memberGroupIds={team: True})
    assert held_by(alice) == {"sysAccountGet", "sysRoleGet", "sysTaskGet"}
    change(admin, ACCOUNT, alice.account_id, permissions=own | {"@type": "Replace"})
    assert held_by(alice) == {"sysTaskGet", "sysDomainGet"}


def test_a_role_has_no_loops_or_unknown_permissions_and_stays_while_it_is_used(admin):
    base = role(admin)
    desk = role(admin, roleIds={base: True})
    assert refusal(change, admin, ROLE, base, roleIds={desk: True})["properties"] == ["roleIds"]
    assert "flyToTheMoon" in refusal(role, admin, "flyToTheMoon")["description"]
    assert refusal(destroy, admin, ROLE, base)["linkedObjects"] == [{"object": "Role", "id": desk}]
    destroy(admin, ROLE, desk)
    assert find(admin, ROLE, description="role") == [base]


def test_nobody_grants_what_they_do_not_hold(admin, alice, bob):
    objects, verbs = ("Account", "Role", "Domain", "Tenant"), ("Get", "Query", "Update", "Destroy")
    rights = [f"sys{name}{verb}" for name in objects for verb in verbs]
    rights += "sysAccountCreate", "sysRoleCreate"
    change(admin, ACCOUNT, alice.account_id, permissions=merged(*rights))
    strong, weak = role(admin, "impersonate"), role(alice, "sysAccountGet")
    muzzle = role(admin, disabledPermissions={"impersonate": True})
    muzzled = new_user(admin, "muzzled@example.org", roles=custom(strong, muzzle))
    team = new_group(admin, "team@example.org", roles=custom(strong))
    tenant = create(admin, "x:Tenant", name="Acme", permissions=merged(without=["sysAuditGet"]))
    fenced = new_user(admin, "fenced@example.org", roles=AS_ADMIN, memberTenantId=tenant)
    before, home = held_by(alice), domain_of(admin)

    for attempt in [
        (ACCOUNT, alice.account_id, {"roles": AS_ADMIN}),
        (ACCOUNT, alice.account_id, {"permissions/enabledPermissions/impersonate": True}),
        (ACCOUNT, bob.account_id, {"roles": custom(strong)}),
        (ACCOUNT, bob.account_id, {"roles": custom(strong, muzzle)}),
        (ACCOUNT, bob.account_id, {"memberGroupIds": {team: True}}),
        (ACCOUNT, muzzled.account_id, {"roles": custom(strong)}),
        (ACCOUNT, fenced.account_id, {"memberTenantId": None}),
        (ACCOUNT, admin.account_id, {"credentials/0/secret": "taken over at last"}),
        (ROLE, weak, {"enabledPermissions/impersonate": True}),
        (ROLE, weak, {"roleIds": {strong: True}}),
        (ROLE, muzzle, {"disabledPermissions": {}}),
        ("x:Tenant", tenant, {"permissions": None}),
        ("x:Domain", home, {"aliases/example.net": True}),
    ]:
        assert refusal(change, alice, *attempt)["type"] == "forbidden", attempt
    assert refusal(new_user, alice, "eve@example.org", roles=AS_ADMIN)["type"] == "forbidden"
    assert refusal(role, alice, "impersonate")["type"] == "forbidden"
    assert refusal(destroy, alice, ACCOUNT, team)["type"] == "forbidden"
    assert (held_by(alice), held_by(bob)) == (before, USER)

    change(alice, ACCOUNT, bob.account_id, roles=custom(weak))
    assert held_by(bob) == {"sysAccountGet"}


def test_the_last_server_admin_cannot_be_removed_in_any_way(admin, alice):
    tenant, home = create(admin, "x:Tenant", name="Acme"), domain_of(admin)
    new_user(admin, "boss@example.org", roles=AS_ADMIN, memberTenantId=tenant)
    me = ACCOUNT, admin.account_id
    for act, *attempt in [
        (destroy, *me),
        (change, *me, {"roles": {"@type": "User"}}),
        (change, *me, {"permissions": merged(without=["sysAccountUpdate"])}),
        (change, *me, {"memberTenantId": tenant}),
        (change, *me, {"isSuspended": True}),
        (change, *me, {"credentials": {}}),
        (change, *me, {"credentials/0/expiresAt": "2020-01-01T00:00:00Z"}),
        (change, *me, {"credentials/0/expiresAt": "2999-01-01T00:00:00Z"}),
        (change, *me, {"credentials/0/allowedIps": {"192.0.2.0/24": True}}),
        (change, "x:Domain", home, {"isEnabled": False}),
        (change, "x:Domain", home, {"memberTenantId": tenant}),
    ]:
        assert "without an administrator" in refusal(act, admin, *attempt)["description"], attempt

    change(admin, *me, {"credentials/0/allowedIps": {"127.0.0.0/8": True}})
    change(admin, ACCOUNT, alice.account_id, roles=AS_ADMIN)
    change(admin, *me, {"credentials/0/expiresAt": "2999-01-01T00:00:00Z"})
    assert "does not expire" in refusal(destroy, admin, ACCOUNT, alice.account_id)["description"]
    both = admin.call("x:Account/set", destroy=[admin.account_id, alice.account_id])
    assert (both["destroyed"], [*both["notDestroyed"]]) == ([admin.account_id], [alice.account_id])
    assert held_by(alice) == ADMIN


@on_postgres
@pytest.mark.parametrize("first", ["demote", "destroy"])
@pytest.mark.parametrize("second", ["demote", "destroy"])
def test_of_two_admins_who_are_removed_at_once_one_stays(server, admin, alice, first, second):
    change(admin, ACCOUNT, alice.account_id, roles=AS_ADMIN)

    def removal(how, user):
        def unit(tx):
            accounts = Accounts(Desk(tx, server.services, SERVER))
            if how == "demote":
                accounts.update(user.number, {"roles": None})
            else:
                accounts.destroy(user.number)

        return unit

    with pytest.raises(Refusal, match="without an administrator"):
        race(server, removal(first, admin), removal(second, alice))
    assert held_by(alice) == ADMIN


def events_of(server, actor):
    query = select(audit_events).filter_by(actor_id=actor.number).order_by("id")
    return server.read(lambda tx: tx.execute(query).all())


def test_each_act_is_audited_without_secrets_or_an_accounts_name(server, admin):
    home = domain_of(admin)
    carol = new_user(admin, "carol@example.org", description="Carol")
    change(admin, ACCOUNT, carol.account_id, {"quotas/maxEmails": 5})
    refusal(change, admin, ACCOUNT, carol.account_id, name="bob")
    expected = [("create", ACCOUNT), ("update", ACCOUNT)]
    for type_, values, renamed in [
        ("x:Domain", {"name": "example.com", "catchAllAddress": carol.address}, "description"),
        ("x:MailingList", {"name": "l", "domainId": home}, "name"),
        ("x:Tenant", {"name": "Acme"}, "name"),
        (ROLE, {"description": "Desk"}, "description"),
    ]:
        id_ = create(admin, type_, values)
        change(admin, type_, id_, {renamed: "other"})
        destroy(admin, type_, id_)
        expected += [(action, type_) for action in ("create", "update", "destroy")]
    create(admin, "x:Action", {"@type": "ReloadSettings"})

    events = events_of(server, admin)
    assert [(e.action, e.target_kind) for e in events] == [*expected, ("create", "x:Action")]
    assert events[1].details["changes"] == [
        {"field": "quotas", "before": {}, "after": {"maxEmails": 5}}
    ]
    assert not [text for text in ("carol", PASSWORD, "argon") if text in str(events).lower()]


def test_an_act_that_cannot_be_audited_does_not_happen(admin, alice, monkeypatch):
    def refuse(*_, **__):
        raise Refusal("forbidden", "No room in the log")

    monkeypatch.setattr(entries, "audit", refuse)
    refusal(change, admin, ACCOUNT, alice.account_id, roles=AS_ADMIN)
    assert get(admin, ACCOUNT, alice.account_id)["roles"] == {"@type": "User"}
