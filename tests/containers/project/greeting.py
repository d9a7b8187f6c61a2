import os
from pathlib import Path


def read_greeting():
    return Path("greeting.txt").read_text() + os.environ["WHOM"]
