"""POP3, with STLS on one port and with TLS from the start on the other."""

from jmapd.lines import LineService
from jmapd.pop3.session import refusal, serve

PROTOCOL = LineService("pop3", serve, refusal, "pop3s").protocol
