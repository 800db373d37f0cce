"""The ManageSieve listener."""

from jmapd.lines import LineService
from jmapd.managesieve.session import Session
from jmapd.managesieve.wire import response

PROTOCOL = LineService(
    "managesieve", lambda lines: Session(lines).serve(), lambda why: response("BYE", why)
).protocol
