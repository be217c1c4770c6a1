"""A pretrained text encoder that reads features in place of words."""

from typing import Any

import torch
from torch import Tensor, nn

from fraudray.features.examples import Layout
from fraudray.models.batch import Batch
from fraudray.models.networks.base import Encoding, LogOddsLayer, Network
from fraudray.models.networks.plain_bert import PlainBert, is_plain_bert

# A number is seen through these hinges too, so that its vector can bend and not only stretch.
_HINGES = (-1.0, 0.0, 1.0, 2.0)
_BASES = 2 + len(_HINGES)


def fetch_encoder(name: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The configuration and weights of a hub model or folder, without its vocabulary. Runs none of its code."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    encoder = _without_vocabulary(
        transformers.AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
    )
    with torch.no_grad():
        encoder(inputs_embeds=torch.zeros(1, 2, encoder.get_input_embeddings().embedding_dim))  # fails if unfit
    config = {key: value for key, value in encoder.config.to_dict().items() if not key.startswith("_")}
    # Checkpoints converted from TensorFlow hold transposed views, which safetensors refuses.
    return config, {name: weights.contiguous() for name, weights in encoder.state_dict().items()}


def _without_vocabulary(encoder: Any) -> Any:
    words = nn.Embedding.from_pretrained(torch.zeros(1, encoder.get_input_embeddings().embedding_dim))
    encoder.set_input_embeddings(words)
    encoder.pooler = None
    return encoder


def _untrained(config: dict[str, Any], to_score: bool) -> Any:
    if to_score and is_plain_bert(config):
        return PlainBert(config)
    import transformers

    return _without_vocabulary(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config)))


class BertNetwork(Network):
    """A BERT over features. Each becomes a vector, and the vectors are summed into `tokens` inputs."""

    gpu_batch = 4096
    cpu_batch = 128
    half_precision = True  # five times as fast, and within 6e-4 in log-odds
    hinges: Tensor

    def __init__(self, layout: Layout, config: dict[str, Any], tokens: int = 8, to_score: bool = False) -> None:
        super().__init__(layout)
        self.encoder = _untrained(config, to_score)
        size = self.encoder.get_input_embeddings().embedding_dim
        self.encoding = Encoding(layout.codes, size)
        self.tokens = min(tokens, layout.own)
        numbers_a_token = -(-len(layout.numeric) // self.tokens)
        self.register_buffer("hinges", torch.tensor(_HINGES), persistent=False)
        self.directions = nn.Parameter(0.003 * torch.randn(self.tokens, numbers_a_token * _BASES, size))
        self.places = nn.Parameter(0.02 * torch.randn(1 + self.tokens, size))  # the first stands for [CLS]
        self.output = LogOddsLayer(size if isinstance(self.encoder, PlainBert) else self.encoder.config.hidden_size)

    def parameter_groups(self, learning_rate: float) -> list[dict]:
        """New weights, and pretrained ones, which learn the more slowly the wider the encoder is."""
        groups: tuple[list, list] = [], []
        for name, parameter in self.named_parameters():
            groups[name.startswith("encoder.")].append(parameter)
        slower = min(48 / self.output.in_features, 1)
        return [{"params": groups[0], "lr": learning_rate}, {"params": groups[1], "lr": learning_rate * slower}]

    def forward(self, batch: Batch) -> Tensor:
        values, missing = (part[..., None] for part in self.encoding.numbers(batch))
        bases = self._by_token(torch.cat([values, missing, (values - self.hinges).relu()], dim=2))
        with torch.autocast(bases.device.type, enabled=False):  # in half, this small product gives a third of the error
            vectors = torch.einsum("ntb,tbh->nth", bases.transpose(1, 2).flatten(2), self.directions)
        # From the other end, so that categories take the places that numbers left free.
        vectors = vectors + self._by_token(self.encoding.categories(batch)).sum(1).flip(1)
        sentence = nn.functional.pad(vectors, (0, 0, 1, 0)) + self.places
        # The vectors are added again, since BERT's normalisation forgets how extreme a value was.
        again = nn.functional.pad(vectors.sum(1), (0, self.output.in_features - vectors.shape[2]))
        return self.output(self.encoder(inputs_embeds=sentence)[0].mean(1) + again)

    def _by_token(self, features: Tensor) -> Tensor:
        """From (row, feature, size) to (row, round, token, size)."""
        rounds = -(-features.shape[1] // self.tokens)
        padded = nn.functional.pad(features, (0, 0, 0, rounds * self.tokens - features.shape[1]))
        return padded.reshape(len(features), rounds, self.tokens, features.shape[2])
