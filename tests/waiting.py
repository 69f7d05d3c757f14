import socket
import time


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert asked < deadline, "waited in vain"
        # Asking may start a process, and must leave the cores to what we wait for.
        time.sleep(min(max(0.05, 10 * (time.monotonic() - asked)), 0.5))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
