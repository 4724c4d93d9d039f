"""Stand-ins for what cannot run in the sandbox. Each rejects what the real program would.

usage, inside the sandbox only: standins.py PROGRAM [ARGUMENT...]
"""

import argparse
import contextlib
import json
import os
import pwd
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import packages
import resident_aws
import sudo
from relay import Relay

IO = Path("/rig/io")
UNITS, ENABLED = Path("/etc/systemd/system"), Path("/etc/systemd/enabled")
STATES, JOURNAL = Path("/run/units"), Path("/var/log/units")
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
ONE_THREAD = {"OMP_THREAD_LIMIT": "1"}  # as in conftest.py, which says why


def settings():
    return json.loads((IO / "settings.json").read_text())


def dnf(*words):
    packages.dnf(words, settings())


def read_unit(name):
    if not (UNITS / name).exists():
        sys.exit(f"Unit {name} not found.")
    unit = {}
    for key, value in re.findall(r"(?m)^(\w+)=(.*)$", (UNITS / name).read_text()):
        unit[key] = f"{unit[key]}\n{value}" if key in unit else value
    return unit


def state_of(name):
    path = STATES / name
    return json.loads(path.read_text()) if path.exists() else {"ActiveState": "inactive"}


def set_state(name, active, pid=0, result="success"):
    state = {"ActiveState": active, "MainPID": pid, "Result": result}
    (STATES / f"{name}.new").write_text(json.dumps(state))
    (STATES / f"{name}.new").replace(STATES / name)


def expand(line, environment):
    """`$NAME` alone becomes several words, and `${NAME}` part of one."""
    words = []
    for word in shlex.split(line.replace("%%", "%")):
        if re.fullmatch(r"\$\w+", word):
            words += environment[word[1:]].split()
        else:
            words.append(re.sub(r"\$\$|\$\{(\w+)\}", lambda m: environment.get(m[1], "$"), word))
    return words


def signal_unit(name, number):
    """A unit that is not running has process 0, which to os.kill means our own group."""
    if pid := state_of(name).get("MainPID"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def supervise(name):
    unit, environment = read_unit(name), {"PATH": "/usr/sbin:/usr/bin", **ONE_THREAD}
    if name == "infer-worker.service":  # in place of the role's credentials from the metadata
        environment.update(settings()["aws"])
    if name == "infer-lifecycle.service":
        environment["PYTHONPATH"] = str(Path(__file__).with_name("clock"))
    environment.update(word.split("=", 1) for word in shlex.split(unit.get("Environment", "")))
    for file in unit.get("EnvironmentFile", "").split():
        environment.update(line.split("=", 1) for line in Path(file).read_text().splitlines())
    command = expand(unit["ExecStart"], environment)
    os.chdir(unit.get("WorkingDirectory", "/"))
    user = pwd.getpwnam(unit.get("User", "root"))
    if "User" in unit:
        environment["HOME"] = user.pw_dir
    if unit.get("ProtectHome") == "yes":  # looking there is then refused, not merely in vain
        Path("/run/inaccessible").mkdir(0, exist_ok=True)
        environment["HOME"] = f"/run/inaccessible/{user.pw_name}"
    who = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    while True:
        with (JOURNAL / name).open("a") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, **who)
        set_state(name, "active", process.pid)
        os.close(1)  # `start` waits for this
        os.open(os.devnull, os.O_WRONLY)
        failed = process.wait()
        result = "signal" if failed < 0 else "exit-code" if failed else "success"
        if afterwards := unit.get("ExecStopPost", "").removeprefix("-"):
            with (JOURNAL / name).open("a") as log:
                ended = environment | {"SERVICE_RESULT": result}
                subprocess.run(expand(afterwards, {}), env=ended, stdout=log, stderr=log)
        if unit.get("Restart") != "always" or (STATES / f"{name}.stop").exists():
            return set_state(name, "failed" if failed else "inactive", result=result)
        set_state(name, "activating", result=result)
        for _ in range(5 * int(unit["RestartSec"]) + 1):
            if (STATES / f"{name}.stop").exists():
                return set_state(name, "inactive")
            time.sleep(0.2)


def start(name):
    if name == "docker.service" and Path("/usr/bin/docker").exists():
        return Path("/run/docker.sock").touch()
    read_unit(name)
    if state_of(name)["ActiveState"] not in ("active", "activating"):
        with (JOURNAL / name).open("a") as log:
            supervisor = subprocess.Popen(
                [sys.executable, __file__, "supervise", name],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        supervisor.stdout.read()
        if not (STATES / name).exists():
            sys.exit(f"Job for {name} failed.")
    return None


def stop(name):
    """As with systemd, the unit has ended when this returns."""
    (STATES / f"{name}.stop").touch()
    while state_of(name)["ActiveState"] in ("active", "activating"):
        signal_unit(name, 15)
        time.sleep(0.2)
    (STATES / f"{name}.stop").unlink()


def systemctl(*words):
    *action, name = words
    if action == ["enable"] and "WantedBy" in read_unit(name):
        (ENABLED / name).touch()
    elif action == ["restart"]:
        stop(name)
        start(name)  # a new supervisor reads the unit's environment files again
    elif action == ["stop"]:
        stop(name)
    elif words[0] == "start":
        for unit in words[1:]:
            if unit != "--no-block":
                start(unit)
    elif words == ("stop", "docker.s*", "containerd.s*"):
        Path("/run/docker.sock").unlink(missing_ok=True)
    elif action == ["kill", "--signal=KILL"]:
        signal_unit(name, 9)
    elif action[:3] == ["show", "--value", "--property"]:
        print(state_of(name).get(action[3], ""))
    elif words == ("is-system-running",):
        print("running")
    elif words != ("daemon-reload",):
        sys.exit(f"systemctl: not understood: {words}")


def journalctl(*words):
    parser = argparse.ArgumentParser("journalctl")
    for switch in ("--no-pager", "--follow", "-q", "-k"):
        parser.add_argument(switch, action="store_true")
    for name in ("-o", "-n", "-u"):
        parser.add_argument(name)
    parser.add_argument("match", nargs="?", type=lambda text: text.removeprefix("_SYSTEMD_UNIT="))
    options = parser.parse_args(words)
    files = sorted(map(str, JOURNAL.glob("kernel" if options.k else options.u or options.match)))
    if not files:
        return
    os.execvp("tail", ["tail", "-q", "-n", options.n, *["-f"] * options.follow, *files])


def docker(*words):
    import docker as containers

    containers.main(words, settings())


def sysctl(*words):
    if words != ("-w", "kernel.numa_balancing=0"):
        sys.exit(f"sysctl: not understood: {words}")


def udevadm(*words):
    if words != ("settle",):
        sys.exit(f"udevadm: not understood: {words}")


def poweroff():
    (IO / "off").touch()


def load_aws_cli():
    with socket.create_server(resident_aws.SOCKET, family=socket.AF_UNIX) as listener:
        command = [settings()["aws_python"], "-B", resident_aws.__file__, "listen"]
        subprocess.Popen(command, stdin=listener, env=settings()["aws"])


def power_on():
    """Run user-data as cloud-init would, with no environment, or else the enabled units."""
    for folder in (STATES, JOURNAL, ENABLED):
        folder.mkdir(parents=True, exist_ok=True)
    for port in settings()["ports"]:
        Relay(("127.0.0.1", port), f"{IO}/{port}.sock")
    for name in settings()["installed"]:
        packages.install(name)
    sudo.serve()
    load_aws_cli()
    Relay(f"{IO}/proxy.sock", ("127.0.0.1", 443))
    Relay(f"{IO}/ssh.sock", ("127.0.0.1", 2222))
    if not Path(HOST_KEY).exists():
        subprocess.run(["/usr/bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", HOST_KEY])
    # As root, sshd would want to write to the machine's audit log.
    os.chown(HOST_KEY, 1000, 1000)
    sshd = ["/outside/usr/sbin/sshd", "-D", "-e", "-p", "2222", "-h", HOST_KEY]
    subprocess.Popen(sshd, user=1000, group=1000, extra_groups=[])
    for unit in ENABLED.iterdir():
        start(unit.name)
    while not threading.Event().wait(0.1):
        if (IO / "run-user-data").exists():
            status = subprocess.run(["/var/lib/user-data"], env={}).returncode
            (IO / "user-data.status").write_text(str(status))
            (IO / "run-user-data").unlink()


if __name__ == "__main__":
    programs = (dnf, docker, sysctl, systemctl, journalctl, udevadm, poweroff, supervise, power_on)
    {program.__name__: program for program in programs}[sys.argv[1]](*sys.argv[2:])
