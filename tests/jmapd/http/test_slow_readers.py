import http.client
import json
import socket
from contextlib import closing

from jmapd.front import Guest
from tests.harness.user import basic


def test_a_client_that_reads_a_long_answer_slowly_is_not_cut_off(server, alice, monkeypatch):
    served, connect = [], Guest.connect

    async def narrowly(guest, connection):
        guest.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32768)
        served.append(connection)
        await connect(guest, connection)

    async def let_the_time_run_out():
        served[-1]._stalled.cancel()
        served[-1]._check_reading()

    monkeypatch.setattr(Guest, "connect", narrowly)
    calls = [["Core/echo", {"text": "x" * 3_000_000}, "0"]]
    body = json.dumps({"using": ["urn:ietf:params:jmap:core"], "methodCalls": calls})
    signed = basic(alice.address, alice.password)
    client = http.client.HTTPConnection("127.0.0.1", server.endpoints["http"], timeout=30)
    with closing(client):
        client.connect()
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        headers = {"Authorization": signed, "Content-Type": "application/json"}
        client.request("POST", "/jmap", body, headers)
        response, answer = client.getresponse(), b""
        for _ in range(2):
            answer += response.read(800_000)
            server.run(let_the_time_run_out)
        assert json.loads(answer + response.read())["methodResponses"] == calls
