"""What a migration's POP3 and ManageSieve clients make of a server that breaks the grammar."""

import asyncio

import pytest

from capabilities.connected.remote.managesieve import read_scripts
from capabilities.connected.remote.network import Host, Reach, Trouble
from capabilities.connected.remote.pop3 import named_headers


def hearing(said, client, *more):
    async def say(reader, writer):
        writer.write(said.replace("\n", "\r\n").encode())
        await reader.read()

    async def run():
        async with await asyncio.start_server(say, "127.0.0.1") as server:
            host = Host("127.0.0.1", server.sockets[0].getsockname()[1], "none")
            return await client(Reach(anywhere=True, ca_file=None), host, ("a", "b", ""), *more)

    return asyncio.run(run())


@pytest.mark.parametrize("script", ["", '"a" b\n', '"a"\n"b"\n'])
def test_a_script_that_is_not_one_string_is_the_remotes_fault(script):
    with pytest.raises(Trouble, match="not ManageSieve"):
        hearing(f'OK\nOK\n"main"\nOK\n{script}OK\n', read_scripts)


def test_a_pop3_number_of_thousands_of_digits_is_passed_over():
    said = f"+OK\n+\n+OK\n+OK\n{'1' * 5000} a\n2 b\n.\n+OK\nA: b\n.\n"
    assert hearing(said, named_headers, (), bytes) == [("b", b"A: b\r\n")]
