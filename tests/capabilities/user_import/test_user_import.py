"""`jmapd user import`."""

import json

import pytest
from sqlalchemy import select

from storage.tables.directory import credentials
from tests.harness import smtp
from tests.harness.directory import domain_of, find, get, new_user
from tests.harness.messages import message
from tests.harness.sending import inbox
from tests.harness.signing_in import signs_in
from tests.harness.user import PASSWORD

OLD = "öld secret"
# What Dovecot 2.3.19's `doveadm pw` makes of it.
HASHES = """
{SHA512-CRYPT}$6$wKG/4ORGYwnFcTE5$04/FVecoxlJfpBsqWcyfECIsgkQI0o5JV2m/4iCAm8AOHC2rSyvuBQdjJv2dc.BEMg/7lNh0gRy/DHpWqkD2U/
{BLF-CRYPT}$2y$05$V2gzuKmjZRyrr2obiI759egxjm03X9n/wnrpQaZEhL4mUAQgXR/Si
{SSHA}XMJfdWfwqq8xjZ2vQ+p2JT7BZunErx3H
{SSHA256}ylZgF8byPtzfiJ9ridgEz6A/oe1vBretG/7Gz6XCCw3P9P7O
{SSHA512}GoviG6Qc5vCakGHOeupaFlPJa3MLl7ooAqp1piwksT+cPdNXU4c0w1YHXFyiZbhUkoLUk/wEDw8WUBhDm0tfMj4KJKY=
{ARGON2I}$argon2i$v=19$m=32768,t=4,p=1$wwSy/9pWaFdP2Y7UAWT7RQ$De+YHqnkdfEp+d4bNAKxzjlTwMz5oVH4RymbYsvhqgU
{ARGON2ID}$argon2id$v=19$m=65536,t=3,p=1$AgbNsgX29NBC0kCf492UrA$h+Cv2ioPElxSenGr+Q20e5S4IUaE6Ury8GXPrmxANdU
{MD5-CRYPT}$1$jYdhMZjJ$EQZivmVH/DuzTVG7hY7n4.
{SSHA256.HEX}a57ad59cfe26778036b0157fc14129ebfa4fbebd9dc133c811c303ef2f655fe070206d84
{SHA}rTKZFe6YCierOTyQjDE3vl2nLiw=
{SHA256}cHyZIr3eZzL1iEry33kqRf/3U4H0gb3g029ow7n+XTg=
{SHA512}dyjGmG/Q27JeAqRRHzkTysW2WTUd+P4XT7QPqKR8tXXyIVrHuzGpyAQUGc2IT2Rj4taV1ClWW0JwoYRrnVM1Sg==
{SHA256.HEX}707c9922bdde6732f5884af2df792a45fff75381f481bde0d36f68c3b9fe5d38
{MD5}$1$dKnqAtgt$LlGsV8.p6WC.TBW5Lt9kx.
{PLAIN-MD5}fd2331cfb1c5d6bb615e8fe901f5111f
{LDAP-MD5}/SMxz7HF1rthXo/pAfURHw==
{SMD5}IY8aYg17bb3bzeTZ9KfrpYVlPUs=
{PBKDF2}$1$B8xqFr2SfSB4N0bP$5000$a53ca455d2f20b2f1612b35004e5108a698281b8
{MD5}fd2331cfb1c5d6bb615e8fe901f5111f
"""
USERS = """# Made-up users
carol:{PLAIN}pass word:1000:1000:Carol Ü,,,:/home/carol::userdb_quota_rule=*:storage=2G

dave@example.com:{PLAIN}x::::::nologin
"""
ALIASES = """example.com anything
sales@example.com carol@example.com
team@example.com  carol@example.com,
    Ann@example.net
dave@example.com  dave@example.com, carol@example.com
@example.com      carol@example.com
"""


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


def test_other_servers_hashes_verify_and_are_replaced_at_first_sign_in(server, jmapd, save):
    def foreign():
        stored = server.read(lambda tx: tx.execute(select(credentials.c.secret_hash)).all())
        return sum(not each.startswith("$argon2id$v=19$m=19456,") for (each,) in stored)

    users = {f"u{n}@example.org": each for n, each in enumerate(HASHES.split())}
    jmapd.run("user", "import", save("passwd", "\n".join(map(":".join, users.items()))))
    assert not any(signs_in(server, name, "old secret") for name in users)
    assert foreign() == len(users)
    assert all(signs_in(server, name, OLD) for name in users)
    assert foreign() == 0
    assert signs_in(server.restart(), "u0@example.org", OLD)


def test_an_admin_can_give_a_hash_as_the_secret(server, admin):
    given = {"0": {"@type": "Password", "secret": HASHES.split()[1]}}
    assert signs_in(server, new_user(admin, "carol@example.org", credentials=given).address, OLD)


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")],
    ids=["lf", "16"],
)
def test_users_and_aliases_arrive_once(server, admin, jmapd, save, saved):
    files = save("passwd", saved(USERS)), "--aliases", save("virtual", saved(ALIASES))
    done = jmapd.json("user", "import", *files, "--domain", "Example.com")
    counts = {"users": 2, "aliases": 1, "lists": 1, "forwards": 1, "catchAlls": 1}
    assert {k: v for k, v in done.items() if v} == counts | {"domains": ["example.com"]}
    again = jmapd.json("user", "import", *files)
    assert {k: v for k, v in again.items() if v} == {"existing": 6}

    carol = server.user("carol@example.com")
    carol.password = "pass word"
    assert signs_in(server, "carol", carol.password)
    assert not signs_in(server, "dave", "x")
    shown = get(admin, "x:Account", carol.account_id)
    assert (shown["description"], shown["quotas"]) == ("Carol Ü", {"maxDiskQuota": 2 << 30})
    [team] = find(admin, "x:MailingList", domainId=domain_of(admin, "example.com"))
    assert len(get(admin, "x:MailingList", team)["recipients"]) == 2
    for name in "sales", "team", "dave", "anyone":
        smtp.send(server, message(), f"{name}@example.com")
    server.finish_tasks()
    assert len(inbox(carol)) == 4


def test_a_line_that_cannot_be_taken_is_named_and_holds_up_no_other(server, alice, jmapd, save):
    users = [
        "hunter2",
        "alice@example.org:{PLAIN}hunter2",
        "erin@example.org:{CRAM-MD5}hunter2",
        "frank@example.org:$2y$31$" + "e" * 53,
        "Frank@example.org:{PLAIN}hunter2",
        "grace@example.org:{PLAIN}hunter2",
    ]
    aliases = 'root: "|/bin/true", alice\n/^a/ bob\nghost: nobody\n'
    files = save("passwd", "\n".join(users)), "--aliases", save("aliases", aliases)
    status, out, err = jmapd.attempt("user", "import", *files, "--domain", "example.org", "--json")
    assert status == 1
    assert [each["line"] for each in json.loads(out)["problems"]] == [1, 3, 4, 5, 1, 2, 3]
    assert "hunter2" not in out + err
    assert signs_in(server, "grace@example.org", "hunter2")
    assert signs_in(server, "root@example.org", PASSWORD)
    assert "has no users" in jmapd.refusal("user", "import", save("empty", "# nobody\n"))
    assert "not UTF-8" in jmapd.refusal("user", "import", save("virtual.db", b"\0\0\x06\x15"))


def problems(jmapd, *arguments):
    _, out, _ = jmapd.attempt("user", "import", *arguments, "--domain", "example.org", "--json")
    return {each["line"]: each["text"] for each in json.loads(out)["problems"]}


def aliases_in(jmapd):
    return {each["alias"]: each["target"] for each in jmapd.json("alias", "list")}


@pytest.mark.parametrize("line", ["bob:{PLAIN}hunter2", "bob:$1$hunter2", "bob:hunter2:5:5::/b"])
def test_a_passwd_file_given_as_the_map_is_refused_and_not_quoted(jmapd, alice, save, line):
    refusal = jmapd.refusal("user", "import", "--aliases", save("passwd", line))
    assert "without --aliases" in refusal
    assert "hunter2" not in refusal


@pytest.mark.parametrize("text", [ALIASES, "postmaster:  root\nroot: alice\n"])
def test_a_map_given_as_the_passwd_file_makes_no_users(jmapd, alice, save, text):
    file = save("aliases", text)
    assert "with --aliases" in jmapd.refusal("user", "import", file, "--domain", "example.org")


def test_a_second_run_with_the_scheme_brings_only_the_missing_passwords(server, jmapd, alice, save):
    file = save("passwd", "carol:hunter2\nalice:hunter2\n")
    assert "--scheme" in problems(jmapd, file)[1]
    assert "Password: none" in jmapd.run("user", "show", "carol")
    assert "1 missing password." in jmapd.run("user", "import", file, "--scheme", "plain")
    assert signs_in(server, "carol", "hunter2")
    assert signs_in(server, "alice", PASSWORD)


def test_a_user_who_is_suspended_for_want_of_a_password_is_named(jmapd, alice, save):
    file = save("passwd", "carol:{CRAM-MD5}00::::::allow_nets=192.0.2.0/24")
    assert "is suspended" in problems(jmapd, file)[1]
    assert "Suspended" in jmapd.run("user", "show", "carol")


def test_a_user_whose_address_is_something_else_here_is_named(jmapd, alice, bob, save):
    jmapd.run("alias", "add", "al@example.org", alice.address)
    jmapd.run("group", "add", "team@example.org")
    jmapd.run("retention", "set", "--accounts", "30d")
    jmapd.run("user", "delete", bob.address)
    lines = [f"{name}:{{PLAIN}}x" for name in ("al", "team", "bob")] + ["x:{PLAIN}x::::::user=al"]
    found = problems(jmapd, save("passwd", "\n".join(lines)))
    for line, cause in enumerate(["an alias of alice", "a group", "a deleted account", "user="], 1):
        assert cause in found[line]


def test_targets_are_read_as_postfix_reads_them(jmapd, alice, bob, save):
    text = """www: root # the web server
root: Alice Ames <alice>
chief: alice (Alice, who is the chief)
tickets: "|/bin/gate --key hunter2 # x", bob
piped: |/bin/gate --key hunter2
staff::include:/etc/staff
"""
    found = problems(jmapd, "--aliases", save("aliases", text))
    assert list(found) == [4, 5, 6]
    assert "hunter2" not in str(found)
    theirs = {f"{name}@example.org": alice.address for name in ("www", "root", "chief")}
    assert aliases_in(jmapd) == theirs | {"tickets@example.org": bob.address}
    assert jmapd.json("list", "list") == []


def test_domains_are_told_from_names_and_from_other_servers(jmapd, alice, save):
    text = """unused.example  anything
alice.ames          alice
ceo@old.example     alice
@old.example        @example.org
gone@example.net    alice
out                 someone@example.net
"""
    for _ in range(2):
        found = problems(jmapd, "--aliases", save("virtual", text))
        left_out = {line: why.partition(" is left out")[0] for line, why in found.items()}
        assert left_out == {1: "unused.example", 5: "gone@example.net"}
    [domain] = jmapd.json("domain", "list")
    assert domain["aliases"] == {"old.example": True}
    assert aliases_in(jmapd) == {
        "alice.ames@example.org": alice.address,
        "ceo@example.org": alice.address,
        "out@example.org": "someone@example.net",
    }


def test_a_loop_and_what_leads_elsewhere_here_are_named(jmapd, alice, bob, save):
    first = "sales alice\nboth alice bob\nbob A@example.net\n@example.org alice\n"
    assert problems(jmapd, "--aliases", save("virtual", first)) == {}
    second = "sales bob\nboth b@example.net\nbob b@example.net\n@example.org bob\nx y\ny x\n"
    assert list(problems(jmapd, "--aliases", save("virtual", second))) == [1, 2, 3, 4, 5, 6]
    assert aliases_in(jmapd)["sales@example.org"] == alice.address
    assert jmapd.json("user", "forward", bob.address)["to"] == ["A@example.net"]
