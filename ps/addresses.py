"""`host:port` strings, and which of them are loopback."""

import ipaddress
import socket


def join_address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"


def resolve_loopback_ips(host: str) -> list[str]:
    """The IP addresses of `host` if it resolves to loopback addresses only, otherwise none."""
    try:
        ips = {str(info[4][0]) for info in socket.getaddrinfo(host.strip("[]"), None)}
    except OSError, UnicodeError:
        return []
    return sorted(ips) if all(ipaddress.ip_address(ip).is_loopback for ip in ips) else []


def resolve_loopback_addresses(address: str) -> list[str]:
    """`resolve_loopback_ips` for a `host:port`, with the port appended to each."""
    host, _, port = address.rpartition(":")
    return [join_address(ip, port) for ip in resolve_loopback_ips(host)]
