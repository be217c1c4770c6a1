"""The neural networks, their training loop and their scorer: plain torch and NumPy, so they run without Ray."""
