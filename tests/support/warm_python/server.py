"""Import what programs and providers need, and then fork for each client. The argument is the socket to listen on."""

import atexit
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pydantic

_PROVIDER = ["-u", "-m", "pulumi.dynamic"]
_PROGRAM = "pulumi-language-python-exec"
# Not the provider's `entry`, which acts on the run as it is imported.
_MODULES = [
    "encodings.idna",
    "grpc._channel",
    "grpc._interceptor",
    "grpc._server",
    "grpc._simple_stubs",
    "pulumi",
    "pulumi_kubernetes.apps.v1",
    "pulumi_kubernetes.core.v1",
    "pulumi_spur",
    "pulumi_spur_provider.kubernetes.transport",
]


def import_everything():
    from pulumi_spur_provider import resources

    ours = [module.name for module in pkgutil.iter_modules(resources.__path__, f"{resources.__name__}.")]
    for name in _MODULES + ours:
        dir(importlib.import_module(name))  # pulumi_kubernetes loads a module only when it is looked at
    del sys.modules["pulumi_spur"]  # its `__init__` acts on the run too, so each program runs that again
    build_models(pydantic.BaseModel)


def build_models(base):
    """Build the validators that pydantic would build at their first use."""
    for model in base.__subclasses__():
        model.model_rebuild(raise_errors=False)
        build_models(model)


def serve(address):
    """Return, only in a fork, the request that it is to carry out."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{address}.new")
    listener.listen()
    Path(f"{address}.new").rename(address)
    signal.signal(signal.SIGCHLD, reap_children)
    while True:
        client, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return answer(client)
        client.close()


def reap_children(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def answer(client):
    """Fork again and return the request there, while this process stays to watch over that fork."""
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    with client.makefile("rb") as reader:
        client_pid, directory, variables, arguments = marshal.load(reader)
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    if not can_fork(environment, arguments):
        client.sendall(b"n")
        os._exit(0)
    client.sendall(b"y")
    if pid := os.fork():
        for stream in streams:
            os.close(stream)
        watch_over(pid, client)
    client.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return client_pid, directory, environment, arguments


def can_fork(environment, arguments):
    """Return whether this is a program or a provider, and Python itself would start as the server did."""

    def python_settings(variables):
        return {name: value for name, value in variables.items() if name.startswith("PYTHON")}

    is_known = arguments[:3] == _PROVIDER or Path(arguments[0]).name == _PROGRAM
    return is_known and python_settings(environment) == python_settings(os.environ)


def watch_over(pid, client):
    """Send the fork each signal that the client gets, and the client the fork's status. Kill it if the client ends."""

    def pass_signals_on():
        with suppress(OSError):
            while number := client.recv(1):
                os.kill(pid, number[0])
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=pass_signals_on, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        client.sendall(str(status).encode())
    os._exit(0)


def run(client_pid, directory, environment, arguments):
    """Do what `python` would with these arguments."""
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.orig_argv = [sys.executable, *arguments]
    # The engine is an ancestor of the client, and its command is read by following parents.
    real_parent = psutil.Process.ppid
    psutil.Process.ppid = lambda process: client_pid if process.pid == os.getpid() else real_parent(process)
    if arguments[:3] == _PROVIDER:
        sys.path[0], sys.argv = directory, arguments[2:]
        runpy.run_module("pulumi.dynamic", run_name="__main__", alter_sys=True)
        atexit.register(end_at_once)
    else:
        # Python would run the old bytecode of a program that is edited within a second, and keeps its length.
        sys.dont_write_bytecode = True
        sys.path[0], sys.argv = str(Path(arguments[0]).parent), arguments
        runpy.run_path(arguments[0], run_name="__main__")


def end_at_once():
    """End a provider whose threads have finished. Freeing each of its modules would take 70 ms."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    gc.disable()
    import_everything()
    gc.freeze()  # or each fork's first collection would copy all the memory that it shares
    gc.enable()
    run(*serve(sys.argv[1]))
