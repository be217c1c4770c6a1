"""What each worker of a private Ray does as it starts, which is when Ray imports this module."""

import gc
import json
import os

from fraudray.runtime import ray_internals
from fraudray.runtime.preloading import OBJECTS_A_COLLECTION, PRELOAD_VARIABLE, Preload, import_all

_preload = Preload(**json.loads(os.environ[PRELOAD_VARIABLE]))

gc.set_threshold(OBJECTS_A_COLLECTION)
if not ray_internals.was_started_on_demand():
    import_all(_preload.workers)
    gc.freeze()
