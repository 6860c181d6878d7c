"""Ray's own ports run any code that is sent to them, so a private Ray must not open one to the network."""

import contextlib
import ipaddress
from typing import Any

import ingot


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:  # A cluster's node may go by a name.
        return host == "localhost"


def refusal(cause: str) -> ingot.Error:
    advice = "install another version of Ray, or give --address for a cluster that you have secured"
    return ingot.Error(f"Ray cannot be kept to the loopback interface, as {cause}; {advice}", "unsupported")


def check_own_ports(public_port: int | None = None) -> None:
    """Raises if this process or a descendant listens beyond this machine, except on the port that the user chose."""
    import psutil  # Ray brings it

    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        # A process that has just ended may give either error.
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            for socket in process.net_connections("tcp"):
                host, port = socket.laddr
                if socket.status == "LISTEN" and not is_loopback(host) and port != public_port:
                    raise refusal(f"{process.name()} listens on {host}, port {port}")


def patch_replica() -> None:
    """Once a replica is made, Serve opens a port of its own in it on every interface, and has no setting for that."""
    try:
        from ray.serve._private import replica

        add_port = replica.add_port_to_grpc_server
    except (ImportError, AttributeError) as error:
        raise refusal("this version of Ray Serve opens its replicas' ports in an unknown way") from error

    def add_loopback_port(server: Any, address: str) -> Any:
        return add_port(server, "127.0.0.1:" + address.rpartition(":")[2])

    replica.add_port_to_grpc_server = add_loopback_port
