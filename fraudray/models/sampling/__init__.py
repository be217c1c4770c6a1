"""Samplers, which change the mix of a model's training rows and never see any other."""
