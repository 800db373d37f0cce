from unittest.mock import ANY

import pytest

from tests.harness.directory import change, create, destroy, domain_of, find, get, new_user, refusal
from tests.harness.messages import message
from tests.harness.smtp import rcpt_code, send

DOMAIN = "x:Domain"


def test_a_missing_feature_reads_as_its_default_and_refuses_other_values(admin):
    id_ = create(admin, DOMAIN, name="XN--bcher-kva.Example.")
    record = get(admin, DOMAIN, id_)
    assert record == {
        "id": id_,
        "name": "bücher.example",
        "aliases": {},
        "isEnabled": True,
        "description": None,
        "logo": None,
        "memberTenantId": None,
        "directoryId": None,
        "catchAllAddress": None,
        "allowRelaying": False,
        "reportAddressUri": "mailto:postmaster",
        "subAddressing": {"@type": "Enabled"},
        "certificateManagement": {"@type": "Manual"},
        "dnsManagement": {"@type": "Manual"},
        "dkimManagement": {"@type": "Automatic"},
        "createdAt": ANY,
        "dnsZoneFile": ANY,
    }
    assert "._domainkey.xn--bcher-kva.example." in record["dnsZoneFile"]
    change(admin, DOMAIN, id_, record, description="Books")
    assert find(admin, DOMAIN, text="BOOK") == find(admin, DOMAIN, name="Bücher.example") == [id_]

    for name, value in {
        "allowRelaying": True,
        "directoryId": "ldap",
        "subAddressing": {"@type": "Custom"},
        "dnsManagement": {"@type": "Automatic"},
    }.items():
        for error in (
            refusal(change, admin, DOMAIN, id_, {name: value}),
            refusal(create, admin, DOMAIN, {"name": "example.net", name: value}),
        ):
            assert (error["type"], error["properties"]) == ("invalidProperties", [name])


def test_addresses_follow_a_domains_names(server, admin):
    id_ = create(admin, DOMAIN, name="old.example", catchAllAddress="carol@old.example")
    new_user(admin, "carol@old.example")
    change(admin, DOMAIN, id_, name="new.example", aliases={"old.example": True})
    assert refusal(create, admin, DOMAIN, name="old.example")["objectId"]["id"] == id_
    send(server, message(), "carol@old.example")

    change(admin, DOMAIN, id_, {"aliases/old.example": None})
    send(server, message(), "anyone@new.example")
    assert len(server.user("carol@new.example").emails()) == 2
    assert rcpt_code(server, "carol@old.example") >= 500


def test_a_name_that_was_given_up_comes_with_a_new_signing_key(admin):
    def keys(id_):
        zone = get(admin, DOMAIN, id_)["dnsZoneFile"]
        return [line for line in zone.splitlines() if "_domainkey" in line]

    first = create(admin, DOMAIN, name="old.example")
    published = keys(first)
    change(admin, DOMAIN, first, description="Still ours")
    assert keys(first) == published
    change(admin, DOMAIN, first, name="new.example")
    assert keys(create(admin, DOMAIN, name="old.example")) != published


def test_a_domains_switches_decide_what_it_takes(server, admin):
    id_ = create(admin, DOMAIN, name="example.com", subAddressing={"@type": "Disabled"})
    carol = new_user(admin, "carol@example.com")
    assert rcpt_code(server, "carol+news@example.com") == 550
    change(admin, DOMAIN, id_, isEnabled=False)
    assert rcpt_code(server, carol.address) == 550
    assert carol.http("GET", "/jmap/session").status == 401
    change(admin, DOMAIN, id_, isEnabled=True, subAddressing=None)
    send(server, message(), "carol+news@example.com")
    assert len(carol.emails()) == 1


def test_a_domain_is_destroyed_only_once_it_has_no_addresses(admin, alice):
    id_ = create(admin, DOMAIN, name="example.com")
    change(admin, "x:Account", alice.account_id, {"aliases/0": {"name": "al", "domainId": id_}})
    error = refusal(destroy, admin, DOMAIN, id_)
    assert error["type"] == "objectIsLinked"
    assert error["linkedObjects"] == [{"object": "Account", "id": alice.account_id}]
    change(admin, "x:Account", alice.account_id, aliases={})
    destroy(admin, DOMAIN, id_)
    assert get(admin, DOMAIN, id_) is None


def test_a_name_that_was_added_by_mistake_leaves_its_real_addresses_on_lists(admin, alice):
    id_ = domain_of(admin)
    change(admin, DOMAIN, id_, aliases={"partner.example": True})
    named = dict.fromkeys(["alice+news@partner.example", "pat@partner.example"], True)
    list_id = create(admin, "x:MailingList", name="all", domainId=id_, recipients=named)
    change(admin, DOMAIN, id_, aliases={})
    change(admin, "x:Account", alice.account_id, name="alicia")
    recipients = get(admin, "x:MailingList", list_id)["recipients"]
    assert list(recipients) == ["alicia+news@example.org", "pat@partner.example"]


def test_an_outside_recipient_keeps_its_letter_case(admin):
    id_ = domain_of(admin)
    named = dict.fromkeys(["Ann@Example.net", "ann@example.net", "Bob@example.org"], True)
    list_id = create(admin, "x:MailingList", name="all", domainId=id_, recipients=named)
    change(admin, DOMAIN, id_, catchAllAddress="Ann@example.net")
    recipients = get(admin, "x:MailingList", list_id)["recipients"]
    assert list(recipients) == ["Ann@example.net", "bob@example.org"]
    assert get(admin, DOMAIN, id_)["catchAllAddress"] == "Ann@example.net"


@pytest.mark.parametrize("name", ["example.org..", "example.org。"])
def test_more_dots_at_the_end_make_no_second_domain(admin, name):
    assert refusal(create, admin, "x:Domain", name=name)["type"] == "validationFailed"
