"""The real AWS CLI, inside the sandbox, loaded once and forked for each call.

A boot makes about 40 calls, and nearly all of their time would go on loading the program.

usage: resident_aws.py serve | resident_aws.py call ARGUMENT...
"""

import json
import os
import signal
import socket
import sys

SOCKET = "/run/aws.sock"
SERVICES = ("ec2", "logs", "s3", "secretsmanager", "ssm")


def _answer(caller, entry_point):
    """Become the process that the caller would have been."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    asked, streams, *_ = socket.recv_fds(caller, 1 << 16, 3)
    words, folder, umask, environment = json.loads(asked)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.umask(umask)
    os.environ.update(environment)
    status = entry_point.main(words)
    sys.stdout.flush()
    sys.stderr.flush()
    caller.sendall(str(status).encode())


def serve():
    """Standard input is the listening socket."""
    import gc
    import warnings

    from awscli.clidriver import AWSCLIEntryPoint, create_clidriver

    gc.disable()
    warnings.filterwarnings("ignore", ".*multi-threaded")  # the other thread is an idle logger
    listener, driver = socket.socket(fileno=os.dup(0)), create_clidriver()
    loader = driver.session.get_component("data_loader")
    for service in SERVICES:
        for kind in ("service-2", "endpoint-rule-set-1", "paginators-1"):
            loader.load_service_model(service, kind)
        len(driver.subcommand_table[service].subcommand_table)  # which builds it
    for name in ("endpoints", "partitions"):
        loader.load_data(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as caller:
            if os.fork() == 0:
                try:
                    _answer(caller, AWSCLIEntryPoint(driver))
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                os._exit(0)


def call(words):
    asked = [words, os.getcwd(), os.umask(0), dict(os.environ)]  # noqa: PTH109 - starts faster
    with socket.socket(socket.AF_UNIX) as resident:
        resident.connect(SOCKET)
        socket.send_fds(resident, [json.dumps(asked).encode()], [0, 1, 2])
        sys.exit(int(resident.recv(9) or 255))


if __name__ == "__main__":
    serve() if sys.argv[1] == "listen" else call(sys.argv[2:])
