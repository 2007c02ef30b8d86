"""Outbound access for a machine's own network namespace, through slirp4netns.

slirp4netns makes each connection from the host, as the user who runs gym. It refuses to forward its gateway's address
to the host's loopback, but it forwards every other address. So the machine also gets routes, which its programs cannot
change, that refuse the host's own addresses.
"""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Self

from gym_core import GymError
from gym_plugins.sandboxes.bubblewrap.child import Child

_OWN = IPv4Network("10.0.2.0/24")
"""The machine's network. Only the gateway and the DNS forwarder answer in it."""
_FORWARDER = "10.0.2.3"
# Link-local addresses are among them because a cloud serves the host's credentials there.
_NEVER = tuple(map(IPv4Network, ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")))
_TUN = "/dev/net/tun"
_FIRST_SAFE_FORWARDER = (4, 7)
"""From this version on, libslirp is known to forward only port 53 to the host's resolver."""
_ALTERNATIVES = (
    "Or pass --sandbox docker or --sandbox podman, or set +sandbox_options.network=none to run without a network"
)


@dataclass(frozen=True)
class Outbound:
    """What a machine needs for outbound access, as the host is now."""

    program: str
    refused: Sequence[IPv4Network]
    nameservers: Sequence[str]
    files: dict[str, bytes]
    """The machine's files that depend on the host's, by their paths."""

    @classmethod
    def of_this_host(cls, program: str) -> Self:
        refused = [*_NEVER, *(one for one in _host_addresses() if not any(map(one.subnet_of, (*_NEVER, _OWN))))]
        lines = _read("/etc/resolv.conf").splitlines()
        nameservers = []
        for line in lines:
            if found := re.match(r"nameserver\s+(\S+)", line):
                with contextlib.suppress(ValueError):  # The machine has no IPv6.
                    is_local = any(IPv4Address(found[1]) in network for network in (*refused, _OWN))
                    nameservers.append(_FORWARDER if is_local else found[1])
        nameservers = list(dict.fromkeys(nameservers)) or [_FORWARDER]
        resolver = [f"nameserver {address}" for address in nameservers]
        resolver += [line for line in lines if line.startswith(("search", "domain", "options"))]
        hosts = _read(Path(__file__).with_name("etc") / "hosts") + _read("/etc/hosts")
        files = {"/etc/resolv.conf": "\n".join([*resolver, ""]).encode(), "/etc/hosts": hosts.encode()}
        return cls(program, refused, nameservers, files)

    async def start(self, network: str, user: str | None) -> Child:
        """Connect the namespaces at these paths. The program ends when its input closes."""
        line = [self.program, "--configure", "--mtu=65520", "--disable-host-loopback", "--enable-seccomp"]
        line += ["--exit-fd=0", "--ready-fd=9", "--netns-type=path"]
        if _FORWARDER not in self.nameservers:
            line.append("--disable-dns")
        # Its sandbox drops root's capabilities. It cannot be had by an ordinary user, who has none to drop.
        line += ["--enable-sandbox" if user is None else f"--userns-path={user}"]
        line = ["/bin/sh", "-c", 'exec "$@" 9>&1 >/dev/null', "sh", *line, network, "tap0"]
        child = await Child.start(line, {}, ready=b"1")
        child.discard_output()
        return child


def find_slirp4netns() -> str:
    """Return the program's path. Raise `GymError` if it cannot give a machine outbound access here."""
    needs = "a network of its own needs"
    if not (program := shutil.which("slirp4netns")):
        raise GymError(
            f"{needs} slirp4netns (apt-get install slirp4netns, or dnf install slirp4netns). {_ALTERNATIVES}"
        )
    if not os.access(_TUN, os.R_OK | os.W_OK):
        raise GymError(f"{needs} the right to read and write {_TUN}, which its usual mode 0666 gives. {_ALTERNATIVES}")
    if _FORWARDER in Outbound.of_this_host(program).nameservers:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout
        version = re.search(r"libslirp: (\d+)\.(\d+)", said)
        if not version or (int(version[1]), int(version[2])) < _FIRST_SAFE_FORWARDER:
            raise GymError(f"{needs} libslirp 4.7 or newer, since this host is its own name server. {_ALTERNATIVES}")
    return program


def _host_addresses() -> list[IPv4Network]:
    """Return the IPv4 networks that the kernel delivers to this host itself."""
    networks, address = set(), ""
    for words in map(str.split, Path("/proc/net/fib_trie").read_text().splitlines()):
        if words[0] == "|--":
            address = words[1]
        elif words[0].startswith("/") and "LOCAL" in words and words[0] != "/0":  # A transparent proxy has /0.
            networks.add(IPv4Network(address + words[0]))
    return sorted(networks)


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
