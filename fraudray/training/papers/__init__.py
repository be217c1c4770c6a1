"""The four papers' experiments, as configurations of a comparison. Only here is there a protocol that leaks."""

from collections.abc import Callable

from fraudray.training.papers import clst, gan_bert, hybrid_voting, xgboost_lstm
from fraudray.training.papers.study import Study

# Each is called with whether it is to be quick.
STUDIES: dict[str, Callable[[bool], Study]] = {
    "hybrid-voting": hybrid_voting.study,
    "clst": clst.study,
    "xgboost-lstm": xgboost_lstm.study,
    "gan-bert": gan_bert.study,
}
