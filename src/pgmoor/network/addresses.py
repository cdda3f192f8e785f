"""These functions tell hosts apart."""

import ipaddress
import socket
from ipaddress import IPv4Address, IPv6Address

import psutil

Address = IPv4Address | IPv6Address
WILDCARDS = ("", "0.0.0.0", "::")


def address(text: str | bytes) -> Address:
    """Parse an address, without its zone. An IPv4 address is itself even when an IPv6 socket reports it."""
    found = ipaddress.ip_address(text.partition("%")[0] if isinstance(text, str) else text)
    return found.ipv4_mapped if isinstance(found, IPv6Address) and found.ipv4_mapped else found


def is_loopback(host: str) -> bool:
    """Any name but localhost may lead elsewhere."""
    try:
        return address(host).is_loopback
    except ValueError:
        return host == "localhost"


def own_addresses() -> set[Address]:
    entries = (entry for interface in psutil.net_if_addrs().values() for entry in interface)
    return {address(entry.address) for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6)}
