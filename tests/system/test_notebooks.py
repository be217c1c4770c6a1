"""The notebooks run, each in a kernel of its own."""

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

from tests.support.helpers import ENVIRONMENT, REPOSITORY


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_and_is_stored_without_output(path, tmp_path, tmp_path_factory):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    # Unix sockets, so that the kernel opens no port.
    sockets = Config(KernelManager={"transport": "ipc", "ip": str(tmp_path_factory.mktemp("k") / "k")})
    client = NotebookClient(notebook, timeout=300, config=sockets, resources={"metadata": {"path": str(tmp_path)}})
    client.execute(env=ENVIRONMENT)
    assert notebook.cells[-1].outputs
