"""A user's model that logs each fit, and sleeps or fails as its environment variables specify.

Faults are not parameters, so a run with faults has the same configuration keys as one without.
"""

import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from jitter import draw_jitter  # a second file, which must also be sent to the workers

ENVIRONMENT = dict(os.environ)  # reading a copy, like os.access, is not recorded as a dependency
LEAKED_BUFFERS = []


def leak_memory(megabytes):
    for _ in range(megabytes // 10):
        LEAKED_BUFFERS.append(b"x" * 10_000_000)
        time.sleep(0.005)


def is_released():
    """Return whether the test has created the file that disables all sleeping and waiting."""
    return os.access(Path(ENVIRONMENT["FIT_CALL_LOG"]).with_name("released"), os.F_OK)


def wait_for_release():
    while not is_released():
        time.sleep(0.1)


FAULTS = {
    "wait": wait_for_release,
    "raise": lambda: 1 / 0,
    "exit": lambda: sys.exit(4),
    "os._exit": lambda: os._exit(5),
    "hang": lambda: time.sleep(600),
    "hold the GIL": lambda: ctypes.PyDLL(None).sleep(600),
    "segfault": lambda: ctypes.string_at(0),
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "fill memory": lambda: (leak_memory(1500), time.sleep(600)),
    "leak": lambda: leak_memory(150),
    "spawn and hang": lambda: os.system("sleep 600"),
}


class Model:
    def __init__(self, number=0, random_state=None):
        self.number, self.random_state = number, random_state

    def fit(self, X, y):
        self._log_event("began")
        faults = json.loads(ENVIRONMENT["FIT_FAULTS"])
        if fault := faults.get(f"{self.number} {self.random_state}", faults.get("all")):
            FAULTS[fault]()
        time.sleep(0 if is_released() else float(ENVIRONMENT["FIT_SECONDS"]))
        self.weights = np.linalg.lstsq(X, y)[0] + draw_jitter(self.number, self.random_state)
        self._log_event("ended")
        return self

    def predict(self, X):
        return X @ self.weights

    def _log_event(self, event):
        with Path(ENVIRONMENT["FIT_CALL_LOG"]).open("a") as log:
            print(event, self.number, self.random_state, os.getpid(), os.getppid(), file=log)
