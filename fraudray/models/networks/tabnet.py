"""pytorch-tabnet's encoder, between the encoding and the last layer that all networks here have."""

import torch
from pytorch_tabnet.tab_network import TabNetEncoder
from torch import Tensor

from fraudray.features.examples import Layout
from fraudray.models.batch import Batch
from fraudray.models.networks.base import Encoding, LogOddsLayer, Network

_VECTOR_SIZE = 2
_MOMENTUM = 0.1


class TabNetwork(Network):
    """TabNet, which chooses the features to attend to at each of several steps."""

    cpu_batch = 8192
    can_be_captured = False  # the library copies tensors from the host in each step

    def __init__(self, layout: Layout, n_d: int, n_steps: int, gamma: float, lambda_sparse: float) -> None:
        super().__init__(layout)
        self.encoding, self.lambda_sparse = Encoding(layout.codes, _VECTOR_SIZE), lambda_sparse
        self.encoder = TabNetEncoder(self.encoding.width, 1, n_d, n_d, n_steps, gamma, momentum=_MOMENTUM)
        self.encoder.initial_bn = torch.nn.Identity()  # the encoding has scaled them already
        # As a plain attribute it would stay behind when the network moves to a GPU.
        groups = vars(self.encoder).pop("group_attention_matrix")
        self.encoder.register_buffer("group_attention_matrix", groups, persistent=False)
        self.output = LogOddsLayer(n_d)

    def train(self, mode: bool = True) -> "TabNetwork":
        super().train(mode)
        for module in self.encoder.modules():
            if hasattr(module, "virtual_batch_size"):  # small batches matter only while their statistics are used
                module.virtual_batch_size = 128 if mode else self.gpu_batch
        return self

    def forward(self, batch: Batch) -> Tensor:
        decisions, negative_entropy = self.encoder(self.encoding(batch))
        self.penalty = -self.lambda_sparse * negative_entropy if self.training else 0.0
        return self.output(torch.stack(decisions).sum(0))
