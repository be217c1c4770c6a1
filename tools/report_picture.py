"""Remakes the README's picture: runs the README's nightly job, and photographs its report with headless Chromium.

python -m tools.report_picture
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tools.markdown import REPOSITORY

SIZE = "1200,1000"
# Without these, Chromium looks for updates and contacts its maker.
OFFLINE = (
    *("--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
)


def run_readme_job(folder: Path, environment: Mapping[str, str] = os.environ) -> Path:
    """Run the commands under the README's heading "The nightly job", and return the report that they write."""
    section = (REPOSITORY / "README.md").read_text(encoding="utf-8").partition("## The nightly job")[2]
    script = re.findall(r"(?s)```sh\n(.*?)```", section)[0]
    path = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    subprocess.run(["bash", "-ec", script], cwd=folder, env={**environment, "PATH": path}, check=True)
    return next(folder.glob("scores/*/_report.html"))


def photograph(chromium: str, page: Path, picture: Path) -> None:
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium's sandbox refuses to run as root
    with tempfile.TemporaryDirectory() as profile:
        options = [f"--user-data-dir={profile}", f"--window-size={SIZE}", f"--screenshot={picture}"]
        command = [chromium, "--headless", "--disable-gpu", "--hide-scrollbars", *OFFLINE, *as_root, *options]
        subprocess.run([*command, page.as_uri()], check=True, timeout=120)


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("This needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        photograph(chromium, run_readme_job(Path(folder)), REPOSITORY / "docs/report.png")


if __name__ == "__main__":
    main()
