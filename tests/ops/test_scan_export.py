"""ONNX export of the selective scan, with both of PyTorch's exporters."""

import onnx
import pytest
import torch
from torch import nn

import optuna_probenas as pn
from optuna_probenas.export.onnx.conversion import convert_to_onnx, validate_export
from optuna_probenas.export.onnx.session import load_session

pytestmark = pytest.mark.usefixtures("two_threads")


class ScanLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.A = nn.Parameter(-torch.rand(3, 3))
        self.D = nn.Parameter(torch.rand(3))

    def forward(self, image):
        u = image.flatten(2)
        return pn.selective_scan(u, u.sigmoid(), self.A, u.cos(), u.sin(), self.D)


def export_with_dynamo(model, input_shape):
    example_inputs = (torch.zeros(1, 3, *input_shape),)
    program = torch.onnx.export(model.eval(), example_inputs, input_names=["images"], verbose=False)
    return program.model_proto.SerializeToString()


@pytest.mark.parametrize("export", [convert_to_onnx, export_with_dynamo])
def test_scan_exports_as_one_standard_node_at_any_length(export):
    model = ScanLayer()
    op_types_by_side = {}
    for side in (3, 20):
        model_bytes = export(model, (side, side))
        model_proto = onnx.load_from_string(model_bytes)
        onnx.checker.check_model(model_proto)
        assert {node.domain for node in model_proto.graph.node} == {""}
        op_types_by_side[side] = [node.op_type for node in model_proto.graph.node]

        image = torch.randn(1, 3, side, side)
        session = load_session(model_bytes)
        (actual,) = session.run(None, {session.get_inputs()[0].name: image.numpy()})
        torch.testing.assert_close(torch.from_numpy(actual), model(image), atol=1e-4, rtol=1e-4)
    assert op_types_by_side[3] == op_types_by_side[20]
    assert op_types_by_side[3].count("Scan") == 1


def test_mamba_exports_with_dynamo():
    space = pn.MambaSpace(resolution=48, patch_size=16, layers=2, block_type="mamba")
    model = space.sample(1, 0)[0].build()
    validate_export(model, (48, 48), load_session(export_with_dynamo(model, (48, 48))))
