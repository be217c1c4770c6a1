"""Each worker of a private Ray for scoring imports this first, so that Ray Data's helpers get only spare time.

Ray Data starts two actors for its dashboard and autoscaler, whose imports take a second of CPU time. The pipeline
does not wait for them. Without GPUs, the only other worker that starts late is one that replaces a dead one.
"""

import os

import ray

from fraudray.runtime import ray_internals

_RAYS_USUAL_NICENESS = 15

if ray_internals.was_started_on_demand() and not ray.cluster_resources().get("GPU"):
    os.nice(_RAYS_USUAL_NICENESS)
