"""Run a command as a Ray job, for a scheduler. Needs only `ray[default]`, and RAY_API_SERVER_ADDRESS.

python cluster/submit.py python jobs/nightly.py DUMP --history ARCHIVE --model MODEL --out DIR

`ray job submit` exits with 0 for a job that was stopped, and with 1 for every failure. This exits with the job's own
status, or with 143 if it was stopped. Stopping this stops the job. The current folder is the job's working folder.
"""

import asyncio
import os
import shlex
import signal
import sys
import time

from ray.job_submission import JobStatus, JobSubmissionClient

STOPPED = 128 + signal.SIGTERM


async def show_log(client: JobSubmissionClient, job: str) -> None:
    async for lines in client.tail_job_logs(job):
        print(lines, end="", flush=True)


def exit_status(client: JobSubmissionClient, job: str) -> int:
    """Wait for the job to end, which may be after its log's connection does."""
    while not (info := client.get_job_info(job)).status.is_terminal():
        time.sleep(1)
    print(f"Job {job}: {info.status}. {info.message.splitlines()[0]}")
    if info.status == JobStatus.FAILED:
        return max(info.driver_exit_code or 1, 1)  # none if its node was lost, and negative if it was killed
    return STOPPED if info.status == JobStatus.STOPPED else 0


def main(command: list[str]) -> int:
    if not (command and (address := os.environ.get("RAY_API_SERVER_ADDRESS"))):
        print(__doc__, file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    client = JobSubmissionClient(address)
    job = client.submit_job(entrypoint=shlex.join(command), runtime_env={"working_dir": "."})
    try:
        print(f"Job {job}: submitted.", flush=True)
        asyncio.run(show_log(client, job))
        return exit_status(client, job)
    except KeyboardInterrupt:
        return STOPPED
    finally:
        client.stop_job(job)  # left running, it would hold the lock against the scheduler's next try


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
