"""Stand in for a Python process, while a fork of the server does its work. The first argument is its socket."""

import marshal
import os
import signal
import socket
import sys

address, *arguments = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as server:
    server.connect(address)
    socket.send_fds(server, [b"!"], [0, 1, 2])
    server.sendall(marshal.dumps((os.getpid(), os.getcwd(), dict(os.environ), arguments)))  # noqa: PTH109
    can_fork = server.recv(1) == b"y"
    if can_fork:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, lambda number, _: server.sendall(bytes([number])))
        status = int(server.recv(8) or 1)
if not can_fork:
    os.execv(sys.executable, [sys.executable, *arguments])
if status < 0:  # a signal ended the fork
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
sys.exit(status)
