"""A model with one operator that loopgrad lacks.

loopgrad port examples/port_me.py:build --source examples
"""

import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        self.head = nn.Linear(256, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(x).median(dim=1).values)


def build() -> tuple[nn.Module, torch.Tensor]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return Scorer().eval().to(device), torch.randn(8, 64, 256).to(device)
