"""Where a network runs, and with which kernels. Nearly all that only CUDA can run is here."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fraudray.errors import FraudrayError

Step = Callable[[], None]
_SHARE_FOR_ROWS = 0.25  # of a GPU's free memory, since several fits may share it
# Not cuDNN's, which has a switch of its own, and plans for up to a second for each new number of rows.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Device:
    """A torch device. Any but "cpu" is treated as a GPU, so "cpu:0" can stand in for one."""

    name: str = "cpu"
    is_plain: bool = False  # only the plainest exact kernels: float32 throughout, and no fused attention or graphs

    @classmethod
    def usable(cls, name: str) -> Self:
        """The device of this name. One that does not work is refused, so no GPU job crawls on CPUs."""
        try:
            torch.ones(1, device=name).add(1).item()
        except (AssertionError, RuntimeError) as error:
            raise FraudrayError(
                f"A worker on {socket.gethostname()} was given a GPU, but torch {torch.__version__} cannot use it: "
                f"{str(error).splitlines()[0].rstrip('.')}. Install a CUDA build of torch and its driver there, "
                "or pass --gpus 0 to use CPUs."
            ) from None
        return cls(name)

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.name.startswith("cuda")

    def __str__(self) -> str:
        model = torch.cuda.get_device_name(self.name) if self.is_cuda else self.name
        versions = f"torch {torch.__version__}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        return f"{model} on {socket.gethostname()} ({versions})"

    def plain(self) -> Self:
        return replace(self, is_plain=True)

    @contextmanager
    def kernels(self) -> Iterator[None]:
        """Choose a GPU's kernels, and afterwards put torch's settings back. On a CPU it touches none."""
        with ExitStack() as stack:
            if self.is_gpu:
                # cuDNN's LSTM is wrong in half precision at some sizes, and slower than torch's own in float32.
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
                stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
                torch.set_float32_matmul_precision("highest")  # some images turn on TF32, which moves scores by 2e-3
                stack.enter_context(sdpa_kernel(SDPBackend.MATH if self.is_plain else _ATTENTION_KERNELS))
            yield

    def place(self, network: nn.Module) -> None:
        """Move a network here. With cuDNN on, moving an LSTM would load it, and fail if it does not suit torch."""
        with self.kernels():
            network.to(self.name)

    def uses_half(self, wanted: bool) -> bool:
        return wanted and self.is_cuda and not self.is_plain

    def precision(self, half: bool) -> torch.autocast:
        """For a forward pass. Casts are not cached, since a replayed step must see the new weights."""
        return torch.autocast(torch.device(self.name).type, torch.float16, self.uses_half(half), cache_enabled=False)

    def upload(self, columns: np.ndarray) -> Tensor:
        """Columns by rows from the host, as rows by columns on the device.

        The copy from pinned memory returns at once, so the host prepares the next rows while the GPU works.
        """
        staged = torch.empty(columns.shape, dtype=torch.float32, pin_memory=self.is_cuda)
        np.copyto(staged.numpy(), columns)
        return staged.to(self.name, non_blocking=True).T

    def room_for_rows(self) -> float:
        """How many bytes of training rows to keep on the device."""
        return torch.cuda.mem_get_info(self.name)[0] * _SHARE_FOR_ROWS if self.is_cuda else float("inf")

    @property
    def can_replay(self) -> bool:
        return self.is_cuda and not self.is_plain

    def warm_up(self, step: Step) -> None:
        """Run a step that is to be captured. CUDA wants that done on a side stream."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.current_stream().wait_stream(side)

    def capture(self, step: Step) -> Step | None:
        """The step as one CUDA graph, which spares hundreds of launches. It is not run. None if it cannot be one."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph):
                step()
        except RuntimeError:  # which leaves the stream and the random generator set for capturing
            torch.cuda.set_stream(stream)
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            return None
        return graph.replay


CPU = Device()
