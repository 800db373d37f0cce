"""What every DAV service shares: discovery, principals, and the reading of XML."""

from tests.harness.dav import (
    condition,
    document,
    home,
    prop,
    propfind,
    proppatch,
    responses,
    sync_report,
)
from tests.harness.user import http_request


def test_a_client_finds_its_principal_from_the_host_name_alone(server, alice, bob):
    for path in "/.well-known/caldav", "/.well-known/carddav/":
        moved = http_request(server, "PROPFIND", path)
        assert moved.status == 307
        assert moved.headers["Location"].endswith("/dav/")
    assert alice.http("PROPFIND", "/").headers["Location"].endswith("/dav/")
    assert http_request(server, "PROPFIND", "/dav/").status == 401
    assert "1" in alice.http("OPTIONS", "/dav").headers["DAV"].split(", ")

    root = propfind(alice, "/dav/", "D:current-user-principal", "X:unknown")["/dav/"]
    assert root.statuses == {"D:current-user-principal": 200, "X:unknown": 404}
    principal = root.text["D:current-user-principal"]
    assert principal == home(alice, "principals")
    found = propfind(alice, principal, "D:displayname", "C:calendar-user-address-set")[principal]
    assert list(found.text.values()) == [alice.address, f"mailto:{alice.address}"]
    assert list(propfind(alice, "/dav/principals/", depth=1)) == ["/dav/principals/", principal]

    # Another's principal answers as a missing one does.
    answers = [bob.http("PROPFIND", p) for p in (principal, "/dav/principals/no@example.org/")]
    assert {(each.status, each.body) for each in answers} == {(404, answers[0].body)}
    refused = responses(proppatch(alice, principal, "<D:getetag>1</D:getetag><X:a/>"))[principal]
    assert refused.statuses == {"D:getetag": 403, "X:a": 424}


def test_bad_xml_is_refused_with_its_cause(alice, tmp_path):
    def answer(body, method="PROPFIND", depth="0"):
        return alice.http(method, "/dav/", body, {"Depth": depth})

    (secret := tmp_path / "secret").write_text("Quokka")
    asking = document("D:propfind", "<D:prop><X:a>&e;</X:a></D:prop>")
    for entity in '"text"', f'SYSTEM "{secret.as_uri()}"':
        declared = f"<!DOCTYPE x [<!ENTITY e {entity}>]>{asking.decode()}"
        for encoding in "utf-8", "utf-16":
            assert condition(answer(declared.encode(encoding))) == (400, "D:no-external-entities")
    assert b"nested" in answer(document("D:propfind", "<X:a>" * 40 + "</X:a>" * 40)).body
    assert answer(document("D:propfind", "<X:a/>" * 100_001)).status == 413
    assert answer(b"<a>" + b" " * 4 * 1024 * 1024 + b"</a>").status == 413
    assert b"well-formed" in answer(b"<D:propfind>").body
    for name in '<a xmlns="no uri"/>', "<undeclared:a/>":
        hidden_by_a_warning = f'<D:prop>{name}<b xmlns="relative"/></D:prop>'
        assert b"not well-formed" in answer(document("D:propfind", hidden_by_a_warning)).body
    assert condition(answer(None, depth="infinity")) == (403, "D:propfind-finite-depth")
    assert condition(answer(document("X:new", ""), "REPORT")) == (403, "D:supported-report")
    assert alice.http("PROPFIND", "/dav/%FF/").status == 400
    assert sync_report(alice, home(alice), limit="1".rjust(5000, "0")).status == 400

    plain = document("D:propfind", prop("D:resourcetype"))
    for body in b"\xef\xbb\xbf" + plain, b'\n<?xml version="1.0"?>' + plain:
        assert responses(answer(body))["/dav/"].statuses == {"D:resourcetype": 200}


def test_no_name_that_a_client_gives_makes_the_answer_ill_formed(alice):
    for namespace in "[", "a b", "a}b", "http://www.w3.org/2000/xmlns/":
        body = document("D:expand-property", f'<D:property name="a" namespace="{namespace}"/>')
        assert alice.http("REPORT", "/dav/", body).status == 400
    answer = alice.http("PROPFIND", "/dav/", document("D:propfind", prop("xml:a")), {"Depth": "0"})
    assert answer.status == 207 and b"<xml:a/>" in answer.body


def test_what_an_answer_would_repeat_for_each_property_is_short(alice):
    long, many = "n" * 300, " ".join(f'xmlns:p{n}="urn:{n:0100}"' for n in range(200))
    for asked in (
        f"<X:{long}/>",
        f'<a xmlns="urn:{long}"/>',
        f'<X:a xml:lang="{long}"/>',
        f"<X:a {many}/>",
    ):
        body = document("D:propfind", f"<D:prop>{asked}</D:prop>")
        assert alice.http("PROPFIND", "/dav/", body).status == 400, asked[:20]
    for named in f'name="{long}"', f'name="a" namespace="{long}"':
        body = document("D:expand-property", f"<D:property {named}/>")
        assert alice.http("REPORT", "/dav/", body).status == 400
    # iOS declares a namespace anew on each element.
    repeated = '<A:getetag xmlns:A="DAV:"/>' * 5000
    body = document("D:propfind", f"<D:prop>{repeated}</D:prop>")
    assert alice.http("PROPFIND", "/dav/", body).status == 207
