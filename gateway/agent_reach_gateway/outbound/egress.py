"""Which addresses the gateway may dial on a caller's word. No I/O: the caller resolves names."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self

from yarl import URL

_Address = IPv4Address | IPv6Address
_Network = IPv4Network | IPv6Network


def _networks(*texts: str) -> tuple[_Network, ...]:
    return tuple(ip_network(text) for text in texts)


# A broad entry such as 0.0.0.0/0 or 100.64.0.0/10 must not open these by accident.
_GUARDED = _networks(
    "0.0.0.0/8",  # Unspecified, which Linux takes for the local host.
    "::/128",
    "169.254.0.0/16",  # Link-local, with the metadata service of most clouds.
    "fe80::/10",
    "224.0.0.0/4",  # Multicast and broadcast.
    "255.255.255.255/32",
    "ff00::/8",
    "100.100.100.200/32",  # Metadata services: Alibaba Cloud, Azure, Oracle, AWS, Google.
    "168.63.129.16/32",
    "192.0.0.192/32",
    "fd00:ec2::/32",
    "fd20:ce::254/128",
)
_IPV4_MAPPED = IPv6Network("::ffff:0:0/96")
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_ENDS_IN_A_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
_MAX_NAME_LENGTH = 253


class EgressDenied(Exception):
    pass


@dataclass(frozen=True)
class EgressPolicy:
    """An allowlist. Ask `host_of` before resolving a URL's host, then `check` for each address."""

    names: frozenset[str] = frozenset()
    suffixes: tuple[str, ...] = ()
    networks: tuple[_Network, ...] = ()

    @classmethod
    def parse(cls, entries: Iterable[str]) -> Self:
        names, suffixes, networks = set(), [], []
        for entry in filter(None, map(str.strip, entries)):
            try:
                if entry.startswith("*."):
                    suffixes.append("." + _name(entry.removeprefix("*.")))
                elif network := _network(entry):
                    networks.append(network)
                else:
                    names.add(_name(entry))
            except ValueError:
                raise ValueError(
                    f"--egress-allow: {entry!r} is not a host name, *.suffix, IP address or CIDR"
                    " with its host bits zero; give no scheme, port or path"
                ) from None
        return cls(frozenset(names), tuple(suffixes), tuple(networks))

    def host_of(self, url: str) -> str:
        """The URL's host in its plain form, unless no address of it could be allowed."""
        try:
            parsed = URL(url)
        except (ValueError, IndexError):
            raise _malformed("is malformed") from None
        if parsed.scheme not in ("http", "https") or not parsed.raw_host:
            raise _malformed("must start with http:// or https:// and a host")
        if "@" in parsed.raw_authority:
            raise _malformed("must hold no user name or password")
        host = _host(parsed.raw_host)
        if isinstance(host, str):
            possible = bool(self.networks) or host in self.names or host.endswith(self.suffixes)
        else:
            possible = self._covers(host)
        if not possible:
            raise EgressDenied(f"{host} is not allowed; an admin can add it to --egress-allow")
        return str(host)

    def check(self, host: str, address: str) -> None:
        """Refuses `address`, to which `host` resolved, unless an entry allows it."""
        name = _host(host)
        resolved = _address(address)
        if resolved is None or not self._allows(str(name), resolved):
            raise EgressDenied(
                f"{name} has an address that is not allowed; an admin can add the host,"
                " or the range of its addresses, to --egress-allow"
            )

    def _allows(self, name: str, address: _Address) -> bool:
        if self._covers(address):
            return True
        target = _behind_translation(address)
        if target.is_loopback or any(target in guarded for guarded in _GUARDED):
            return False
        return name in self.names or (name.endswith(self.suffixes) and _is_public(target))

    def _covers(self, address: _Address) -> bool:
        return any(
            address in network and network.prefixlen >= _least_prefix(address)
            for network in self.networks
        )


def _malformed(problem: str) -> EgressDenied:
    return EgressDenied(f"the URL {problem}; give an http(s) URL that --egress-allow permits")


def _host(text: str) -> str | _Address:
    try:
        return _address(text) or _name(text)
    except ValueError:
        raise _malformed("has a malformed host") from None


def _name(text: str) -> str:
    """Lower-case ASCII with no final dot, by the same IDNA rules as the HTTP client's."""
    name = (URL.build(scheme="http", host=text).raw_host or "").removesuffix(".")
    if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name) or _ENDS_IN_A_NUMBER.search(name):
        raise ValueError("not a host name")
    return name


def _address(text: str) -> _Address | None:
    """The address that a socket would take this text for, in any spelling that it accepts."""
    if ":" in text:
        with suppress(ValueError):
            address = IPv6Address(text.partition("%")[0])
            return address.ipv4_mapped or address
    elif re.fullmatch(r"[0-9a-fA-FxX.]+", text):
        with suppress(OSError):
            return IPv4Address(socket.inet_aton(text.removesuffix(".")))
    return None


def _network(entry: str) -> _Network | None:
    """Entries are strict: 010.0.0.1 or 10.1 would not mean what its author thinks."""
    try:
        network = ip_network(re.sub(r"^\[(.*)\]$", r"\1", entry).removesuffix("."))
    except ValueError:
        return None
    if isinstance(network, IPv6Network) and network.subnet_of(_IPV4_MAPPED):
        return IPv4Network((network.network_address.packed[-4:], network.prefixlen - 96))
    return network


def _behind_translation(address: _Address) -> _Address:
    """On an IPv6-only network, a NAT64 gateway passes these on to an IPv4 address."""
    return ip_address(address.packed[-4:]) if address in _NAT64 else address


def _least_prefix(address: _Address) -> int:
    """How narrow an entry must be to allow this address."""
    target = _behind_translation(address)
    extra_bits = address.max_prefixlen - target.max_prefixlen
    return max((each.prefixlen + extra_bits for each in _GUARDED if target in each), default=0)


def _is_public(address: _Address) -> bool:
    # `is_global` holds for unassigned IPv6 space, and in some Python releases for 6to4 tunnels.
    if isinstance(address, IPv6Address) and (address not in _GLOBAL_UNICAST or address.sixtofour):
        return False
    return address.is_global
