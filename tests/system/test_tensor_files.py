import torch
from safetensors.torch import load_file

from fastood.system.tensor_files import read_tensors, write_tensors


def test_the_library_reads_back_every_type_shape_and_layout(tmp_path):
    values = torch.arange(120).view(2, 3, 4, 5)
    kinds = torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool
    tensors = {str(kind): values[0, 0, :3, :3].to(kind) for kind in kinds} | {
        "channels last é": values.float().to(memory_format=torch.channels_last),
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "repeated": torch.tensor(2.0).expand(1),
        "trained": torch.ones(3, requires_grad=True),
    }
    write_tensors(tmp_path / "a.safetensors", tensors, {"step": 3})
    torch.testing.assert_close(load_file(tmp_path / "a.safetensors"), tensors, rtol=0, atol=0)
    assert read_tensors(tmp_path / "a.safetensors")[1] == {"step": 3}
