"""What a table's columns mean."""

from fraudray.config.specs.loading import built_in_specs, load_spec
from fraudray.config.specs.names import normalize_name
from fraudray.config.specs.spec import Spec

__all__ = ["Spec", "built_in_specs", "load_spec", "normalize_name"]
