"""What a run keeps for the people who review it: the features of its alerts, and its cases."""
