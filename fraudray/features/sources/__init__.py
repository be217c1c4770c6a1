"""Feature sources: functions from a spec to features. `features/catalogue.py` lists them."""
