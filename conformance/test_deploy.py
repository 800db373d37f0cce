"""The files in deploy/: the settings, a real HAProxy, and what systemd is told."""

import re
import smtplib
import socket
import tomllib
from contextlib import ExitStack

import pytest

from jmapd.cli.settings import load_config
from jmapd.process import longest_stop
from tests.harness import smtp
from tests.harness.evidence import large_message
from tests.harness.monitoring import until
from tests.harness.outside import program
from tests.harness.process import CHECKOUT, Jmapd, Process
from tests.harness.sieve import stored

DEPLOY = CHECKOUT / "deploy"


def test_systemd_waits_for_a_stop_as_long_as_the_settings_let_it_take():
    config = load_config({}, str(DEPLOY / "jmapd.toml"))
    patience = re.search(r"TimeoutStopSec=(\d+)", (DEPLOY / "jmapd.service").read_text())
    assert int(patience[1]) > longest_stop(config) + 2


def test_systemd_is_told_of_readiness_and_of_a_stop(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        with Jmapd(tmp_path / "data").serving() as server:
            assert manager.recv(100) == b"READY=1"
            assert (server.stop(), manager.recv(100)) == (0, b"STOPPING=1")


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
@pytest.mark.parametrize("version", ["send-proxy", "send-proxy-v2"])
def test_haproxy_passes_on_the_client_and_follows_readiness(server, alice, tmp_path, version):
    haproxy, text = program("haproxy"), (DEPLOY / "haproxy.cfg").read_text()
    [guide] = re.findall(r"```toml\n(.*?)```", (CHECKOUT / "docs/deploying.md").read_text(), re.S)
    ports = tomllib.loads(guide)["proxy_protocol_ports"]
    assert re.findall(r"^listen (\w+)", text, re.M) == ports
    server.restart(proxy_protocol=("127.0.0.1/32",), proxy_protocol_ports=ports, metrics_port=0)

    with ExitStack() as stack:
        fronts = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in ports
        }
        text = text.replace("send-proxy-v2", version)
        text = text.replace(":9464 check", f":{server.endpoints['metrics']} check inter 100ms")
        for name, front in fronts.items():
            text = re.sub(rf"(listen {name}\n +bind ).*", rf"\1fd@{front.fileno()}", text)
            default = getattr(server.config, f"{name}_port")
            text = text.replace(f":{default} track", f":{server.endpoints[name]} track")
        (tmp_path / "haproxy.cfg").write_text(text)
        command = [haproxy, "-db", "-f", tmp_path / "haproxy.cfg"]
        stack.enter_context(Process(command, pass_fds=[each.fileno() for each in fronts.values()]))

        def connect(name):
            return socket.create_connection(fronts[name].getsockname(), 30, ("127.0.0.7", 0))

        def greeting():
            with connect("imap") as plain:
                return plain.recv(4)

        for name in "https", "imaps", "submissions", "pop3s":
            server.tls().wrap_socket(connect(name), server_hostname="localhost").close()
        with smtplib.SMTP(local_hostname="client", source_address=("127.0.0.7", 0)) as client:
            client.connect(*fronts["smtp"].getsockname())
            client.sendmail(smtp.SENDER, alice.address, large_message(1))
        assert b"Received: from client ([127.0.0.7])" in stored(alice)[0]

        assert greeting() == b"* OK"
        away = (server.config.data / "blobs").rename(tmp_path / "unmounted")
        until(lambda: greeting() == b"")
        away.rename(server.config.data / "blobs")
