"""Fit on a real S3 server while requests fail, a worker is killed and the driver is killed.

    micromamba create -y -p minio -c conda-forge minio-server
    python benchmarks/faulty_s3.py minio/bin/minio [--rows 1000000]

It starts MinIO, a proxy that spoils some requests, a dask scheduler and two workers, all on loopback and each
in a folder of its own. It exits with 1 unless the labels are those of an undisturbed fit on this machine, and
no pass downloads more than 1.2 times the input. It needs the s3 extra.
"""

import argparse
import asyncio
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import aiohttp
import numpy as np
import psutil
from aiohttp import web
from grow import grow
from measure import LARGESCALE, folder_bytes
from yarl import URL

import largescale as ls

HOST, WIDTH, MOST_DOWNLOADED = "127.0.0.1", 128, 1.2
USER, PASSWORD = "dummy", "dummy-password"
#: The command line, stopping at each report of progress until this script has seen it.
DRIVER = """
import sys
from largescale.cli.main import main
from largescale.engine.display import Lines
advance = Lines.advance
def in_step(lines, title, done, total):
    advance(lines, title, done, total)
    print("step", done, total, title, flush=True)
    sys.stdin.readline()
Lines.advance = in_step
main()
"""


class Proxy:
    """Passes requests on, spoils a share of them, and counts the bytes of input that it serves."""

    def __init__(self, upstream, share):
        self.upstream, self.share, self.port = upstream, share, free_port()
        self.random, self.requests, self.input_bytes = random.Random(0), Counter(), 0
        threading.Thread(target=lambda: asyncio.run(self.serve()), daemon=True).start()
        await_port(self.port)

    async def serve(self):
        runner = web.ServerRunner(web.Server(self.handle, auto_decompress=False))
        await runner.setup()
        async with aiohttp.ClientSession(
            auto_decompress=False, skip_auto_headers=["Content-Type"]
        ) as self.session:
            await web.TCPSite(runner, HOST, self.port).start()
            await asyncio.Event().wait()

    async def handle(self, request):
        fate = "passed"
        if self.random.random() < self.share:
            fate = self.random.choice(["503", "500", "dropped", "done, but its answer lost"])
        self.requests[fate] += 1
        # A killed process hangs up in the middle.
        with suppress(ConnectionError, aiohttp.ClientError):
            if request.headers.get("Expect"):
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = await request.content.read()
            if fate in ("503", "500"):
                code = "ServiceUnavailable" if fate == "503" else "InternalError"
                return web.Response(status=int(fate), text=f"<Error><Code>{code}</Code></Error>")
            if fate != "dropped":
                response = await self.forward(request, body)
                if fate == "passed":
                    return response
        if request.transport:
            request.transport.abort()
        return web.Response()

    async def forward(self, request, body):
        url = URL(f"http://{HOST}:{self.upstream}{request.raw_path}", encoded=True)
        headers = {name: value for name, value in request.headers.items() if name.lower() != "expect"}
        async with self.session.request(request.method, url, headers=headers, data=body or None) as answer:
            data = await answer.read()
        if request.method == "GET" and request.path.startswith("/data/rows.zarr/"):
            self.input_bytes += len(data)
        headers = {
            name: value for name, value in answer.headers.items() if name.lower() != "transfer-encoding"
        }
        return web.Response(status=answer.status, headers=headers, body=data or None)


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def await_port(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.1)
    sys.exit(f"Nothing came to listen on port {port}.")


class Programs(ExitStack):
    """Each runs in a folder of its own, which is also its home and its place for temporary files."""

    def __init__(self, work):
        super().__init__()
        self.work = work

    def start(self, name, *command, settings=(), **streams):
        (folder := self.work / name).mkdir(exist_ok=True)
        process = psutil.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder), "HOME": str(folder), **dict(settings)},
            **(streams or {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}),
        )
        self.callback(self.stop, process)
        return process

    @staticmethod
    def stop(process):
        with suppress(psutil.Error):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.wait()


def start_store(programs, minio, share):
    """Start MinIO and the proxy, and make every S3 client here and in later programs use the proxy alone."""
    import s3fs

    port = free_port()
    settings = {
        "MINIO_ROOT_USER": USER,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    addresses = "--address", f"{HOST}:{port}", "--console-address", f"{HOST}:{free_port()}"
    programs.start("minio", minio, "server", "objects", *addresses, settings=settings)
    await_port(port)
    proxy = Proxy(port, share)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{HOST}:{proxy.port}",
        AWS_ACCESS_KEY_ID=USER,
        AWS_SECRET_ACCESS_KEY=PASSWORD,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )
    direct = s3fs.S3FileSystem(endpoint_url=f"http://{HOST}:{port}", use_listings_cache=False)
    direct.mkdir("data")
    return proxy, direct


def start_cluster(programs):
    dask, port = (sys.executable, "-m", "dask"), free_port()
    loopback = "--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"
    programs.start("scheduler", *dask, "scheduler", "--port", port, *loopback)
    worker = *dask, "worker", f"tcp://{HOST}:{port}", "--nthreads", 1, "--memory-limit", "3GB", *loopback
    return f"tcp://{HOST}:{port}", [programs.start(f"worker-{number}", *worker) for number in range(2)]


def drive(programs, name, arguments, proxy, on_progress):
    """Run the fit. Returns its exit status, and the bytes of input that each of its steps downloaded."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    driver, steps, finished = (
        programs.start(name, sys.executable, "-c", DRIVER, *arguments, **pipes),
        [],
        True,
    )
    for line in driver.stdout:
        if not line.startswith("step "):
            continue
        _, done, total, title = line.rstrip().split(" ", 3)
        if finished:
            steps.append((title, proxy.input_bytes))
        finished = done == total
        if on_progress(driver, title, int(done), int(total)):
            break
        driver.stdin.write("\n")
    ends = [before for _, before in steps[1:]] + [proxy.input_bytes]
    return driver.wait(), [(title, end - before) for (title, before), end in zip(steps, ends, strict=True)]


def main(minio, rows, share, options):
    with tempfile.TemporaryDirectory() as folder, Programs(work := Path(folder)) as programs:
        grow("embedding", WIDTH, rows, work / "input")
        fit = ["fit", "{}/rows.zarr", "--labels", "{}/labels.npy", "--out", "{}/run.zarr", *options]
        proxy, direct = start_store(programs, minio, share)
        direct.put(str(work / "input") + "/", "data", recursive=True)
        address, workers = start_cluster(programs)
        undisturbed = [*LARGESCALE, *(word.format(work / "input") for word in fit), "--quiet"]
        subprocess.run(undisturbed, check=True, stdout=subprocess.DEVNULL)
        killed = {}

        def sabotage(driver, title, done, total):
            """A worker dies in the neighbour search, and the driver part of the way through a later step."""
            if not 0 < done < total:
                return False
            if not killed and "neighbours" in title:
                # The nanny's largest child is the worker itself.
                max(workers[0].children(), key=lambda child: child.memory_info().rss).kill()
                killed["worker"] = title
            elif killed and title != killed["worker"]:
                driver.kill()
                killed["driver"] = title
            return "driver" in killed

        started, remote = (
            time.perf_counter(),
            [*(word.format("s3://data") for word in fit), "--scheduler", address],
        )
        _, steps = drive(programs, "driver-1", remote, proxy, sabotage)
        status, more = drive(programs, "driver-2", remote, proxy, lambda *_: False)
        if status:
            sys.exit(f"The second attempt exited with {status}.")
        seconds, size = time.perf_counter() - started, folder_bytes(work / "input" / "rows.zarr")
        expected, found = (ls.load(f"{root}/run.zarr") for root in (work / "input", "s3://data"))
        differing = sum(
            int((np.asarray(getattr(found, name)) != np.asarray(getattr(expected, name))).sum())
            for name in ("transduction_", "confidence_")
        )
        left = [name for name in direct.find("data/run.zarr") if "/scratch/" in name or "/.claim" in name]
    print(
        f"{rows:,} rows ({size / 1e6:.0f} MB) took {seconds:.0f} s in two attempts. Requests: {dict(proxy.requests)}"
    )
    print("Killed:", ", ".join(f"the {who} in '{title}'" for who, title in killed.items()))
    for title, downloaded in steps + more:
        if downloaded > size / 100:
            print(f"  {title}: {downloaded / size:.2f} times the input")
    print(f"{differing} labels and confidences differ, and {len(left)} temporary objects are left.")
    most = max(downloaded for _, downloaded in steps + more) / size
    return len(killed) == 2 and not differing and not left and 0.99 < most <= MOST_DOWNLOADED


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("minio", type=lambda text: Path(text).resolve(), help="the minio program")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--failing", type=float, default=0.05, help="the share of requests that are spoiled")
    given, for_the_fit = parser.parse_known_args()
    passed = main(given.minio, given.rows, given.failing, for_the_fit)
    print("Passed." if passed else "Failed.")
    sys.exit(not passed)
