import time


def eventually(condition, seconds=60):
    """Waits for `condition()` to be true, and returns it. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
