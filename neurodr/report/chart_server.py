"""Sets up the fork server of `chart_workers`. No other process may import this module."""

import atexit
import gc
import os
from importlib import import_module

# The server holds the command's output pipes until it exits, so it skips the interpreter's
# teardown. This handler runs after those that the imports register.
atexit.register(os._exit, 0)

gc.disable()
# A module that a chart needs beyond these would be imported again by every worker.
for _name in "canvas", "charts", "map_charts", "subject_charts":
    import_module(f"neurodr.report.{_name}")
gc.freeze()  # Otherwise a worker's collections would copy every page that it shares.
gc.enable()
