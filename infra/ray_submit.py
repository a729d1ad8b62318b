#!/usr/bin/env python3
"""Runs a command on a Ray cluster from outside it, and exits with its code, which ``ray job submit`` turns into 1:

    RAY_API_SERVER_ADDRESS=http://head:8265 infra/ray_submit.py run --lake LAKE --publish

Needs only ``ray[default]`` here. Paths are read on the cluster's head. Stopping this stops the job.
"""

import asyncio
import os
import shlex
import signal
import sys
import time

from ray.job_submission import JobSubmissionClient


async def follow(client: JobSubmissionClient, job: str) -> None:
    async for lines in client.tail_job_logs(job):
        print(lines, end="", flush=True)


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    client = JobSubmissionClient(os.environ["RAY_API_SERVER_ADDRESS"])
    command = shlex.join(["tailwise", *arguments])
    job = client.submit_job(entrypoint=command, runtime_env={"env_vars": {"TAILWISE_LOGS": "-"}})
    try:
        asyncio.run(follow(client, job))
        while not (ended := client.get_job_info(job)).status.is_terminal():
            time.sleep(1)
    except KeyboardInterrupt:
        client.stop_job(job)
        return 130
    return 0 if ended.status == "SUCCEEDED" else ended.driver_exit_code or 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
