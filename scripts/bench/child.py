"""The process of one trial. Usage: python -m scripts.bench.child MODULE FUNCTION SETTINGS_JSON ANSWER_FILE"""

import importlib
import json
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    module, function, settings, answer = sys.argv[1:]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    samples = getattr(importlib.import_module(module), function)(**json.loads(settings))
    Path(answer).write_text(json.dumps(samples))
