"""Ray's own ports run any code that is sent to them, so a private Ray must not open one to the network."""

import contextlib
import ipaddress

import ingot


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:  # A cluster's node may go by a name.
        return host == "localhost"


def refusal(cause: str) -> ingot.Error:
    advice = "install another version of Ray, or give --address for a cluster that you have secured"
    return ingot.Error(f"Ray cannot be kept to the loopback interface, as {cause}; {advice}", "unsupported")


def check_own_ports() -> None:
    """Raises if this process or a descendant listens beyond this machine."""
    import psutil  # Ray brings it

    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        # A process that has just ended may give either error.
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            for socket in process.net_connections("tcp"):
                host, port = socket.laddr
                if socket.status == "LISTEN" and not is_loopback(host):
                    raise refusal(f"{process.name()} listens on {host}, port {port}")
