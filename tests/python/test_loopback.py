"""The checks on a private Ray's ports, with stand-ins for Ray and psutil."""

import sys
from types import SimpleNamespace

import pytest

import ingot
from ingot._ray import loopback


@pytest.mark.parametrize("host", ["::", "0.0.0.0", "::ffff:192.0.2.1"])
def test_an_open_port_is_refused(monkeypatch, host):
    def process(*addresses, children=()):
        sockets = [SimpleNamespace(laddr=address, status="LISTEN") for address in addresses]
        return SimpleNamespace(name=lambda: "ray", net_connections=lambda _: sockets, children=lambda **_: children)

    own = process(("127.0.0.1", 1), ("::ffff:127.0.0.1", 2), ("::1", 3), children=[process((host, 8000))])
    psutil = SimpleNamespace(Process=lambda: own, NoSuchProcess=ProcessLookupError, AccessDenied=PermissionError)
    monkeypatch.setitem(sys.modules, "psutil", psutil)
    with pytest.raises(ingot.Error, match=f"listens on {host}, port 8000"):
        loopback.check_own_ports()
