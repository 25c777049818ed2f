"""A trained proposer: its file, what it was trained for, and its pass over a photo."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from dctshield import devices
from dctshield.checks.visibility import Eye, octave_of
from dctshield.picture import Picture
from dctshield.proposer.network import Conditions, Network
from dctshield.solver.objectives import Objective

#: The proposer for the encoder of Stable Diffusion 1.x and the objective `norm`.
SHIPPED = Path(__file__).with_name("sd15.safetensors")
#: Raised when the network or its inputs change, so that earlier weights would mean something else.
FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Purpose:
    """What a proposer was trained for, and for how long. Its file records this."""

    #: The VAE's name, for people.
    vae: str
    #: The `Encoder.fingerprint`, by which that VAE is known under any name.
    encoder: str
    preset: str
    objective: str
    steps: int = 0
    seconds: float = 0.0


class Proposer:
    """A network with its purpose."""

    def __init__(self, network: Network, purpose: Purpose) -> None:
        self.network, self.purpose = network, purpose

    @classmethod
    def read(cls, data: bytes, device: torch.device) -> Proposer:
        """From a file's bytes. Raises `ValueError` if they are not a proposer's."""
        try:
            weights = safetensors.torch.load(data)
        except safetensors.SafetensorError as error:
            raise ValueError(f"it is not a sound safetensors file: {error}") from None
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        record = json.loads(header.get("__metadata__", {}).get("dctshield", "{}"))
        if record.pop("format", None) != FORMAT:
            raise ValueError("it is not a file that this release's dctshield train writes")
        with torch.device("meta"):
            network = Network()
        network.load_state_dict(weights, assign=True)
        network.to(device, torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(network.requires_grad_(False), Purpose(**record))

    def to_bytes(self) -> bytes:
        """A safetensors file of the weights in fp16, with the purpose in its header."""
        weights = {name: w.half().contiguous() for name, w in self.network.state_dict().items()}
        record = json.dumps({"format": FORMAT, **dataclasses.asdict(self.purpose)})
        return safetensors.torch.save(weights, {"dctshield": record})

    def suits(self, objective: Objective) -> bool:
        """Whether it was trained for this objective's encoder."""
        return objective.encoder.fingerprint == self.purpose.encoder

    @torch.no_grad()
    def field(
        self, picture: Picture, edit_range: tuple[int, int], allowance: float, seed: int
    ) -> Tensor:
        """A YCbCr field (3, h, w) of any strength, for the photo at the top of the `edit_range`."""
        top = min(edit_range[1], max(picture.size))
        shown = picture.shown(top).float().expand(3, -1, -1)
        finest = octave_of(picture.size, top)
        conditions = Conditions(finest, edit_range[0] / top, allowance)
        generator = devices.seeded(picture.device, seed)
        return self.network.field(shown, Eye.of(shown, finest, 3), conditions, generator)
