"""Stand in for a Python process, while a fork of the server does its work. The first argument is its socket.

It uses the built-in modules under `os`, `signal` and `socket`, as importing those would triple its time.
"""

import _signal as signal
import _socket as socket
import marshal
import posix
import sys

address, *arguments = sys.argv[1:]
server = socket.socket(socket.AF_UNIX)
server.connect(address)
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
server.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, streams)])
server.sendall(marshal.dumps((posix.getpid(), posix.getcwd(), posix.environ, arguments)))
if server.recv(1) != b"y":
    server.close()
    posix.execv(sys.executable, [sys.executable, *arguments])
for each in (signal.SIGINT, signal.SIGTERM):
    signal.signal(each, lambda number, _: server.sendall(bytes([number])))
status = int(server.recv(8) or 1)
if status < 0:  # a signal ended the fork
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    posix.kill(posix.getpid(), -status)
posix._exit(status)
