"""Times the conversion of a model's weights to nearest codes against torchonn's decomposition of as many 16×16 tiles.

pip install torch scipy onnx && python benches/codes.py MODEL.onnx TORCHONN

TORCHONN is the unpacked source archive of torchonn 0.0.8, which cannot be installed unmodified. Only its
decomposition is loaded, with mocks for the few utilities that it imports. It works layer by layer, like its models.
"""

import runpy
import sys
from pathlib import Path
from unittest.mock import Mock

import torch
from measure import measure_min_seconds, print_table, run_library_benchmark

if __name__ == "__main__":
    phasewright_seconds, *tile_counts = run_library_benchmark("codes", Path(sys.argv[1]).resolve())

    sys.modules["pyutils.compute"] = Mock(batch_diag=lambda matrices: matrices.diagonal(0, -2, -1))
    sys.modules["pyutils.general"] = Mock(profile=lambda timer: lambda function: function)
    module = runpy.run_path(f"{sys.argv[2]}/torchonn/op/matrix_parametrization.py")
    decomposer = module["RealUnitaryDecomposerBatch"](alg="clements")
    layers = [torch.randn(int(tile_count), 16, 16) for tile_count in tile_counts]

    def decompose_layers() -> None:
        for tiles in layers:
            u, _, v = torch.linalg.svd(tiles)
            decomposer.decompose_clements_batch(u.numpy())
            decomposer.decompose_clements_batch(v.numpy())

    torchonn_seconds = measure_min_seconds(decompose_layers)
    row = [
        int(sum(tile_counts)),
        f"{1e3 * torchonn_seconds:.0f} ms",
        f"{1e3 * phasewright_seconds:.0f} ms",
        f"{torchonn_seconds / phasewright_seconds:.1f}×",
    ]
    print_table(["tiles", "torchonn", "library call", "ratio"], [row])
