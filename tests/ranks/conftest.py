import multiprocessing
import os
import socket
import sys
import traceback

import pytest
import torch


@pytest.fixture(scope="session")
def on_ranks():
    """What `work(rank)` gives, or how it ends, in each of some processes set up as torchrun would.

    They are forked, since a new interpreter spends seconds on its imports.
    """
    if sys.platform != "linux" or torch.cuda.is_available():
        pytest.skip("forking needs Linux, and a process that has not used CUDA")
    context = multiprocessing.get_context("fork")

    def start(work, ranks=2, machines=1):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        each = ranks // machines

        def run(rank, pipe):
            place = {"RANK": rank, "WORLD_SIZE": ranks, "LOCAL_RANK": rank % each, "LOCAL_WORLD_SIZE": each}
            os.environ.update({name: str(value) for name, value in place.items()})
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
            # OpenMP's threads do not survive a fork, and Lightning asks for more unless this is set.
            os.environ["OMP_NUM_THREADS"] = "1"
            torch.set_num_threads(1)
            try:
                pipe.send(work(rank))
            except BaseException as error:
                traceback.print_exc()
                pipe.send(f"{type(error).__name__}: {error}")

        started = []
        for rank in range(ranks):
            ours, theirs = context.Pipe(duplex=False)
            started.append((context.Process(target=run, args=(rank, theirs)), ours))
            started[-1][0].start()
            theirs.close()

        def outcome(pipe):
            try:
                return pipe.recv() if pipe.poll(240) else "hung"
            except EOFError:
                return "killed"

        try:
            return [outcome(pipe) for _, pipe in started]
        finally:
            for process, _ in started:
                process.kill()
                process.join()

    return start
