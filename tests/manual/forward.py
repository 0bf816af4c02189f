"""Stands in for a command in a page's shell, and hands it to the process that runs the page.

That process has already imported JAX, which saves several seconds for each command.
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        socket.send_fds(connection, [b"\n"], [0, 1, 2])
        request = {"words": sys.argv[2:], "folder": os.getcwd(), "environment": dict(os.environ)}
        connection.sendall(json.dumps(request).encode() + b"\n")
        sys.exit(int(connection.recv(16) or 1))
