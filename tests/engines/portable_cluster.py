"""A job server and a pool of worker processes, as Flink or Spark would give Beam.

It runs `dctshield` with this script's arguments on them twice, and prints both exit statuses last.
"""

import socket
import sys

from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from dctshield_pipeline.cli import main
from gpu_stand_ins import InItsProcess


class OnTwoWorkers(local_job_service.BeamJob):
    def _invoke_runner(self):
        runner = FnApiRunner(provision_info=self._provision_info)
        runner._num_workers = 2
        return runner.run_via_runner_api(self._pipeline_proto, self.pipeline_options())


if __name__ == "__main__":
    socket.getfqdn = lambda: "localhost"  # The address that the workers are told to call.
    pool_address, pool = BeamFnExternalWorkerPoolServicer.start(use_process=True)
    jobs = local_job_service.LocalJobServicer(beam_job_type=OnTwoWorkers)
    flags = [
        *("--runner=PortableRunner", f"--job_endpoint=localhost:{jobs.start_grpc_server()}"),
        *("--environment_type=EXTERNAL", f"--environment_config={pool_address}"),
        *("--sdk_location=container", "--experiments=disable_logging_submission_environment"),
    ]
    print(*[main([*sys.argv[1:], *flags], InItsProcess) for _ in range(2)])
    jobs.stop()
