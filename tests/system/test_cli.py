"""The command as a user runs it: its output, its exit status, and the private Ray that it starts."""

import inspect
import re
import shlex
import shutil
import sys
import zipfile

import pandas as pd
import pytest
import typer.main

import fraudray
from fraudray.api.cli import app, main
from tests.support.helpers import (
    NIGHT,
    REPOSITORY,
    assert_same_scores,
    can_run,
    cli,
    free_ports,
    manifest_of,
    processes_with,
    run,
)

COMMANDS = typer.main.get_command(app).commands


def exit_of(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, *capsys.readouterr()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command, capsys):
    status, text, _ = exit_of(capsys, command, "--help")
    assert status == 0
    assert f"fraudray {command}" in text.partition("Examples:")[2]


def test_every_command_in_the_docs_parses():
    pages = "\n".join(page.read_text() for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")))
    manifests = [manifest.read_text() for manifest in REPOSITORY.glob("cluster/kuberay/*")]
    text = "\n".join([*pages.split("```")[1::2], *manifests]).replace("\\\n", " ")
    text = re.sub(r"\n +(?=--)", " ", text)  # folded YAML
    found = re.findall(r"(?m)^(?:\S*/)?fraudray (\w[\w-]*)(.*)$", text) + re.findall(
        r"jobs/([a-z]+)\.py( [^`\n]*--out.*)", text
    )
    assert len(found) > 10
    for verb, arguments in found:
        COMMANDS["score" if verb == "nightly" else verb].make_context(verb, shlex.split(arguments, comments=True))


@pytest.mark.parametrize("verb", sorted(COMMANDS.keys() - {"models"}))
def test_a_verb_documents_and_takes_its_commands_options(verb):
    function = getattr(fraudray, verb.replace("-", "_"))
    parameters = inspect.signature(function).parameters
    options = {option.name for option in COMMANDS[verb].params} - {"more_values", "as_json"}
    assert options == parameters.keys() - {"progress"}
    for heading in ("Parameters", "Returns", "Raises", "Examples", *parameters):
        assert f"\n{heading}\n" in function.__doc__
    with pytest.raises(TypeError, match="misspelt"):
        function(misspelt=1)


@pytest.mark.parametrize("page", ["README.md", "docs/reference/python.md"])
def test_the_python_in_the_docs_runs(page, ray, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)[1], {})
    assert int(capsys.readouterr().out.split()[0]) == pd.read_parquet("scores")["alert"].sum() > 0


def test_exit_statuses(model, dumps, tmp_path, capsys):
    score = ["score", "--model", model, "--out", tmp_path / "out"]
    status, _, errors = exit_of(capsys, *score, tmp_path / "absent.csv")
    assert (status, errors) == (2, f"Error: {tmp_path}/absent.csv matches no file.\n")
    assert exit_of(capsys, *score, dumps, "--date", "2030-01-01")[0] == 3
    status, text, _ = exit_of(capsys, *score, dumps, "--date", "2025-03-08")
    assert (status, text[:7]) == (0, "Scored ")
    files = sorted(dumps.glob("2025-03-0*"))
    status, text, _ = exit_of(capsys, "evaluate", tmp_path / "out", "--labels", *files, "--out", tmp_path / "judged")
    assert (status, "Average precision" in text) == (0, True)


def test_a_refused_value_does_not_wait_for_ray(out):
    done = cli("train", "dumps", "--alert-rate", 5, "--out", out, "--address", f"127.0.0.1:{free_ports(1)[0]}")
    assert (done.returncode, "--alert-rate is a share" in done.stderr) == (2, True)


def test_sigterm_while_ray_starts(out):
    program = (
        "import os, ray, signal; from fraudray.api.cli import main\n"
        "ray._private.node.Node.start_gcs_server = lambda _: os.kill(os.getpid(), signal.SIGTERM)\n"
        "main()"
    )
    done = run(sys.executable, "-c", program, "score", "dumps", "--model", "model", "--out", out)
    assert (done.returncode, "Stopped by SIGTERM" in done.stderr) == (143, True), done.stderr


def test_a_cluster_that_is_not_there(model, dumps, out):
    done = cli("score", dumps, "--model", model, "--out", out, "--address", f"127.0.0.1:{free_ports(1)[0]}", timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Cannot join the Ray cluster" in done.stderr


def test_the_private_ray_is_quiet_and_ends_alone(model, dumps, night, reference, tmp_path, out):
    """It runs beside the tests' own Ray, which must go on."""
    import ray

    (home := tmp_path / "home").mkdir()
    done = cli("score", dumps, "--date", NIGHT, "--model", model, "--out", out, env={"HOME": str(home)})
    assert (done.returncode, done.stderr) == (0, "Finding dates...\nReading...\nScoring...\n")
    assert_same_scores(out, reference, len(night))
    assert list(home.iterdir()) == []
    assert not processes_with("HOME", home)
    assert (
        ray.get(ray.remote(lambda: __import__("os").environ["HOME"]).remote())
        == run("sh", "-c", "echo $HOME").stdout.strip()
    )


SEALED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sealed"]


@pytest.mark.skipif(not can_run(*SEALED, "strace", "true"), reason="needs strace, ip and a network namespace")
@pytest.mark.slow
@pytest.mark.any_ray
def test_training_on_two_workers_touches_only_loopback(dumps, tmp_path, out):
    """In a namespace with no way out, so that a broken guard shows in the trace and reaches nothing."""
    trace = ["strace", "-f", "--seccomp-bpf", "-yy", "-e", "trace=connect,listen,sendto", "-o", tmp_path / "trace"]
    train = ["train", dumps, "--until", "2025-01-25", "--model", "lightgbm+xgboost+mlp", "--workers", 2]
    train += ["--set=trees=3", "--set=epochs=1", "--set=mlp.r_maj=20"]
    done = run(*SEALED, *trace, sys.executable, "-m", "fraudray", *train, "--out", out)
    assert done.returncode == 0, done.stderr
    fitted = [worker["fitted"] for worker in manifest_of(out)["training"]["workers"]]
    assert sorted(fitted) == ["lightgbm", "mlp", "mlp", "xgboost"]
    calls = (tmp_path / "trace").read_text()
    listening = set(re.findall(r"listen\(\d+<TCP\w*:\[(.*):\d+\]>", calls))
    contacted = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(.*?)"', calls))
    assert listening and contacted
    assert {address.strip("[]") for address in listening | contacted} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls


@pytest.mark.any_ray
def test_the_private_ray_starts_after_ray_was_imported():
    done = run(
        sys.executable, "-c", "import ray, fraudray\nwith fraudray.ray_session(): assert ray.get(ray.put(7)) == 7"
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.any_ray
def test_the_private_rays_workers_have_loaded_the_drivers_own_copy(tmp_path):
    package = shutil.copytree(REPOSITORY / "fraudray", tmp_path / "fraudray")
    loaded = "lambda: __import__('sys').modules['fraudray.history.reader'].__file__"
    program = f"import ray, fraudray\nwith fraudray.ray_session(): print(ray.get(ray.remote({loaded}).remote()))"
    done = run(sys.executable, "-c", program, cwd=tmp_path)
    assert done.stdout.strip() == str(package / "history/reader.py"), done.stderr


def test_the_wheel_holds_the_specs_and_templates(tmp_path):
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, tmp_path)
    package = shutil.copytree(
        REPOSITORY / "fraudray", tmp_path / "fraudray", ignore=shutil.ignore_patterns("__pycache__")
    )
    expected = {str(file.relative_to(tmp_path)) for file in package.rglob("*") if file.is_file()}
    assert run(sys.executable, "-m", "build", "--wheel", "--no-isolation", tmp_path).returncode == 0
    assert expected <= set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())
