"""Runs a command until the process that started it ends: `python watchdog.py PARENT_PID FOLDER COMMAND...`.

The kernel's parent-death signal would not do: it fires when the starting thread ends, and only on Linux. SIGTERM kills
the command and keeps FOLDER. When the parent is gone, nobody else is left to remove FOLDER, so this script does.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time


def supervise(parent: int, folder: str, command: list[str]) -> int:
    child = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, lambda *_: child.kill())

    def watch_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        child.kill()

    threading.Thread(target=watch_parent, daemon=True).start()
    status = child.wait()
    if os.getppid() != parent:
        shutil.rmtree(folder, ignore_errors=True)
    return status


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
