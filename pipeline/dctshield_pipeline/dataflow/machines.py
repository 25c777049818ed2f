"""The options that only Dataflow has, and the machines that `--gpu` stands for."""

from __future__ import annotations

import dataclasses

from dctshield.options import check_options, option

#: The caps of a job that sets neither `--max_num_workers` nor `--max-hours`.
MAX_WORKERS = 4
MAX_HOURS = 10.0


@dataclasses.dataclass(frozen=True)
class Machine:
    """One kind of worker."""

    machine_type: str
    #: The value of the service option `worker_accelerator`. The order of its parts matters.
    accelerator: str | None
    #: Bundles at a time. They feed one solver, so that it has work while a bundle drains.
    threads: int
    disk_size_gb: int = 100


MACHINES = {
    "l4": Machine("g2-standard-8", "type:nvidia-l4;count:1;install-nvidia-driver:latest", 4),
    # Compute Engine rents a machine with a single H100 only as Spot or flex-start.
    "h100": Machine(
        "a3-highgpu-1g",
        "type:nvidia-h100-80gb;count:1;install-nvidia-driver:latest;provisioning_model:FLEX_START",
        8,
    ),
    "none": Machine("n2-standard-8", None, 2),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataflowOptions:
    """How a run is spread over Dataflow jobs."""

    gpu: str | None = option(
        None, "each worker's GPU, with a machine to match (default: l4)", choices=tuple(MACHINES)
    )
    skip_check: bool = option(False, "rent the GPUs without first checking that there is work")
    check_image: str | None = option(
        None,
        "container of the job that checks for work (default: --sdk_container_image)",
        metavar="IMAGE",
    )
    gpu_service_account: str | None = option(
        None, "account of the GPU job (default: --service_account_email)", metavar="EMAIL"
    )

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def machine(self) -> Machine:
        return MACHINES[self.gpu or "l4"]
