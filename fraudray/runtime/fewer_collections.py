"""Each worker of a private Ray imports this first, which has it collect garbage less often."""

import gc

from fraudray.runtime.preloading import OBJECTS_A_COLLECTION

gc.set_threshold(OBJECTS_A_COLLECTION)
