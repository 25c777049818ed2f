"""Stand-ins for a `Shield` in a worker process of its own. They tell which one solved a photo."""

import os
import signal

import psutil

from stand_ins import PlainShield


class OnAGpu(PlainShield):
    """Its form holds the device setting, its GPUs, its share and where the launcher listens."""

    def __init__(self, settings, read=None):
        super().__init__(settings)
        sockets = psutil.Process().parent().net_connections()
        hosts = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
        gpu, share = os.environ["CUDA_VISIBLE_DEVICES"], os.environ["DCTSHIELD_PROCESSES"]
        self.form = f"{settings.device} {gpu} of {share} at {' '.join(hosts - {'::1'})}"


class KilledOnTheSecondGpu(PlainShield):
    def protect(self, photo, **options):
        if os.environ["CUDA_VISIBLE_DEVICES"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().protect(photo, **options)


class InItsProcess(PlainShield):
    def __init__(self, settings, read=None):
        super().__init__(settings)
        self.form = f"process {os.getpid()}"
