"""Files that BVLC Caffe 1.0 and the Caffe2 of PyTorch 1.10.2 wrote, with their own outputs.

The other tests write their nets with our field numbers, so a wrong number could not show there.
"""

from pathlib import Path

from helpers.folders import verdicts


def test_models_that_the_frameworks_wrote_give_the_frameworks_outputs():
    results = verdicts(Path(__file__).parent / "written_by_caffe", tolerance=1e-5)
    assert [(result.status, result.message) for result in results.values()] == [("passed", "")] * 4
