"""A machine's network under bubblewrap. The host and the outside are network namespaces that the tests make."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gym_core import GymError, Machine
from gym_plugins.sandboxes.bubblewrap import network
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap

# This runs as the first process of new PID, mount and network namespaces, which play the host.
WORLD = """
set -e
ip link set lo up
mount -t tmpfs tmpfs /run
mknod -m 666 /run/tun c 10 200
mount --bind /run/tun /dev/net/tun
ip netns add outside
ip link add near type veth peer name far netns outside
ip address add 198.51.100.1/24 dev near
ip address add 203.0.113.1/32 dev lo
ip link set near up
ip route add default via 198.51.100.2
ip -n outside address add 198.51.100.2/24 dev far
ip -n outside address add 169.254.7.7/32 dev far
ip -n outside link set far up
mkdir /run/etc /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work overlay /etc
rm -f /etc/resolv.conf
printf 'nameserver %s\\nsearch test\\n' "$NAMESERVER" > /etc/resolv.conf
chmod 644 /etc/resolv.conf
ip netns exec outside "$PYTHON" -c "$SERVER" outside 198.51.100.2
"$PYTHON" -c "$SERVER" host 127.0.0.53
"$@"
"""
# It answers with its name on TCP port 7000 and an abstract socket, and gives one address for every name in DNS.
SERVER = """
import os, select, socket, sys
name = sys.argv[1]
tcp, unix = socket.create_server(("", 7000)), socket.create_server("\\0gym-test", family=socket.AF_UNIX)
udp, dns = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
udp.bind(("", 7000))
dns.bind((sys.argv[2], 53))
log = os.open(f"/run/{name}.log", os.O_WRONLY | os.O_CREAT)
os.fchmod(log, 0o644)
if os.fork():
    os._exit(0)
while True:
    ready = select.select([tcp, unix, udp, dns], [], [])[0][0]
    if ready is dns:
        query, sender = dns.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        record = bytes.fromhex("c00c 0001 0001 0000003c 0004 c6336402") * question.endswith(b"\\0\\1\\0\\1")
        dns.sendto(query[:2] + bytes([129, 128, 0, 1, 0, bool(record), 0, 0, 0, 0]) + question + record, sender)
    elif ready is udp:
        os.write(log, udp.recv(512) + b" ")
    else:
        os.write(log, b"connection ")
        with ready.accept()[0] as client:
            client.sendall(name.encode())
"""
PROBE = """
import json, socket, sys
reached = []
for address in sys.argv[1:]:
    for device in (b"", b"tap0"):  # With a device, the kernel sends even loopback addresses that way.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM):
            with socket.socket(type=kind) as client:
                client.settimeout(10 if address in ("example", "198.51.100.2") else 0.1)
                try:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
                    client.connect((address, 7000))
                    if kind == socket.SOCK_DGRAM:
                        client.send(address.encode())
                    elif not device:
                        reached.append(f"{address} {client.recv(100).decode()}")
                except OSError:
                    pass
if not socket.socket(socket.AF_UNIX).connect_ex("\\0gym-test"):
    reached.append("abstract")
print(json.dumps(reached))
"""
RUN = """
import asyncio, os, pathlib, signal, sys, time, gym_core
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap

def helpers():
    return [int(one.parent.name) for one in pathlib.Path("/proc").glob("[0-9]*/stat") if is_helper(one)]

def is_helper(file):
    try:
        return file.read_text().split()[1] == "(slirp4netns)" and file.read_text().split()[2] != "Z"
    except OSError:
        return False

async def opened():
    sandbox, machine = Bubblewrap(), gym_core.Machine(network=True)
    sandbox.check(machine)
    await sandbox.start()
    return await sandbox.open(machine)

async def main():
    workspace = await opened()
    done = await workspace.run(["python3", "-c", *sys.argv[1:]], timeout=60)
    print(done.stdout.decode().strip() or done.stderr)
    print(repr(pathlib.Path("/run/host.log").read_text()))
    await workspace.close()
    print(helpers())
    workspace = await opened()
    os.kill(*helpers(), signal.SIGKILL)
    try:
        await workspace.run(["sleep", "30"], timeout=60)
    except gym_core.Unavailable as error:
        print(error, flush=True)
    await workspace.close()

async def killed():
    workspace = await opened()
    print(len(helpers()), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
if not os.fork():
    asyncio.run(killed())
os.wait()
while helpers():
    time.sleep(0.01)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="making test hosts needs root")
@pytest.mark.skipif(not (os.environ.get("CI") or shutil.which("slirp4netns")), reason="needs slirp4netns")
@pytest.mark.parametrize(("user", "nameserver"), [(0, "127.0.0.53"), (0, "198.51.100.2"), (1234, "127.0.0.53")])
def test_a_machine_reaches_the_outside_and_not_the_host_and_its_helper_ends_with_it(python_for, user, nameserver):
    python, env = python_for(user)
    env |= {"NAMESERVER": nameserver, "PYTHON": sys.executable, "SERVER": SERVER, "PATH": os.environ["PATH"] + ":/sbin"}
    host = ["127.0.0.1", "127.0.0.53", "0.0.0.0", "10.0.2.2", "10.0.2.3", "198.51.100.1", "203.0.113.1"]
    command = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", WORLD, "sh"]
    command += [*python, "-c", RUN, PROBE, *host, "169.254.7.7", "198.51.100.2", "example"]
    done = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        json.dumps(["198.51.100.2 outside", "example outside"]),
        "''",
        "[]",
        "The sandbox's network is gone: slirp4netns has ended.",
        "1",
    ], done.stderr


@pytest.mark.parametrize(
    ("asks", "option", "reaches"), [(False, "host", False), (True, "none", False), (True, "host", True)]
)
def test_only_the_opt_out_gives_the_hosts_loopback(serve, asks, option, reaches):
    port = serve(lambda body: {}).server_port

    async def main():
        sandbox = Bubblewrap(network=option)
        await sandbox.start()
        workspace = await sandbox.open(Machine(network=asks))
        try:
            return await workspace.run(["bash", "-c", f": < /dev/tcp/localhost/{port}"], timeout=60)
        finally:
            await workspace.close()

    done = asyncio.run(main())
    assert (done.exit_code, b"refused" in done.stderr) == ((0, False) if reaches else (1, True))


def test_without_slirp4netns_a_network_is_refused_with_the_ways_out(tmp_path, monkeypatch):
    (tmp_path / "bwrap").symlink_to(shutil.which("bwrap"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GymError, match=r"apt-get install slirp4netns.*--sandbox podman.*sandbox_options\.network=none"):
        Bubblewrap().check(Machine(network=True))
    assert "no network" in Bubblewrap(network="none").check(Machine(network=True))[-1]


def test_an_old_forwarder_is_refused_only_where_the_host_is_its_own_name_server(write, tmp_path, monkeypatch):
    write({"slirp4netns": "#!/bin/sh\necho libslirp: 4.4.0"})
    Path("slirp4netns").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(network, "_TUN", os.devnull)
    monkeypatch.setattr(network, "_read", lambda path: "nameserver 198.51.100.2\n")
    assert network.find_slirp4netns() == str(tmp_path / "slirp4netns")
    monkeypatch.setattr(network, "_read", lambda path: "nameserver 127.0.0.53\n")
    with pytest.raises(GymError, match=r"libslirp 4\.7 or newer"):
        network.find_slirp4netns()
