"""Exports a tiny PyTorch model. It is no case as it stands, since loading one needs torch and --allow-code.

python resources/formats/pytorch/export.py mlp.pt2
model-harness add mlp.pt2 models/mlp --allow-code --dims input=5x4
"""

import sys

import torch

torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.ReLU(), torch.nn.Linear(6, 3)).eval()
batch = {0: torch.export.Dim("batch", max=16)}
torch.export.save(torch.export.export(net, (torch.ones(2, 4),), dynamic_shapes=(batch,)), sys.argv[1])
