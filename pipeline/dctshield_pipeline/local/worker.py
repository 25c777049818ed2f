"""A worker process of a local run: Beam's own, which sees one of the GPUs in its arguments."""

from __future__ import annotations

import os
import sys

from apache_beam.runners.worker import sdk_worker_main

if __name__ == "__main__":
    if gpus := sys.argv[1:]:
        # Beam numbers its workers in a row: worker_0, worker_1 and so on.
        number = int(os.environ["WORKER_ID"].rpartition("_")[2])
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
    sdk_worker_main.main(sys.argv[:1])
