"""What the tests of the stored runs share."""

import torch

from tests.support import ROOT

TOLERANCE = 2e-2 if torch.cuda.is_available() else 1e-3
BETONS = ROOT / "tests/fixtures/v1"
