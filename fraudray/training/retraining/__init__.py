"""Retraining: the periods that a challenger learns from and is judged on, and the record that lets a run resume."""
