"""The checks on a private Ray's ports, with stand-ins for Ray and psutil."""

import sys
from types import SimpleNamespace

import pytest

import ingot
from ingot._ray import loopback


def test_the_patch_takes_or_is_refused(monkeypatch):
    replica = SimpleNamespace(add_port_to_grpc_server=lambda _, address: address)
    monkeypatch.setitem(sys.modules, "ray.serve._private", SimpleNamespace(replica=replica))
    loopback.patch_replica()
    assert {replica.add_port_to_grpc_server(None, address) for address in ("[::]:0", "0.0.0.0:0")} == {"127.0.0.1:0"}
    del replica.add_port_to_grpc_server
    with pytest.raises(ingot.Error, match="cannot be kept to the loopback"):
        loopback.patch_replica()


@pytest.mark.parametrize("host", ["::", "0.0.0.0", "::ffff:192.0.2.1"])
def test_an_open_port_is_refused(monkeypatch, host):
    def process(*addresses, children=()):
        sockets = [SimpleNamespace(laddr=address, status="LISTEN") for address in addresses]
        return SimpleNamespace(name=lambda: "ray", net_connections=lambda _: sockets, children=lambda **_: children)

    own = process(("127.0.0.1", 1), ("::ffff:127.0.0.1", 2), ("::1", 3), children=[process((host, 8000))])
    psutil = SimpleNamespace(Process=lambda: own, NoSuchProcess=ProcessLookupError, AccessDenied=PermissionError)
    monkeypatch.setitem(sys.modules, "psutil", psutil)
    loopback.check_own_ports(public_port=8000)
    with pytest.raises(ingot.Error, match=f"listens on {host}, port 8000"):
        loopback.check_own_ports()
