"""How much evidence a check needs."""

import math

# Evidence is a log-likelihood ratio. Chance gives this much about once in 500 million tries, so a run that judges a
# dozen columns of 100,000 files is still seldom wrong.
ENOUGH_EVIDENCE = 20
# Real rows come in bursts, which no formula for independent ones allows for.
FEWEST_ROWS = 30


def evidence(observed: float, usual: float, tries: float) -> float:
    """The evidence that a share of `observed` in so many tries did not come from `usual`, which is neither 0 nor 1."""
    pairs = (observed, usual), (1 - observed, 1 - usual)
    return tries * sum(share * math.log(share / expected) for share, expected in pairs if share > 0)
