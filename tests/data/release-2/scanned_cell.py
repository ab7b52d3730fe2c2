# scanned_cell.py
import torch
from torch._higher_order_ops.scan import scan


class Scanned(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(4, 6)

    def forward(self, x, h):
        def step(h, row):
            h = self.cell(row, h)
            return h, h.clone()  # the next state and the step's output may not share memory

        return scan(step, h, x)


example = torch.randn(5, 3, 4), torch.zeros(3, 6)
program = torch.export.export(Scanned(), example, dynamic_shapes=({0: torch.export.Dim("length")}, None))
last, outputs = program.module()(torch.randn(9, 3, 4), torch.zeros(3, 6))
