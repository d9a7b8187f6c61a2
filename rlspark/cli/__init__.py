"""The `rlspark` command."""

import os
import sys

from rlspark.cpu import hold_numpy

# Here, because the commands' modules load NumPy.
if "numpy" not in sys.modules:
    hold_numpy(os.environ)
