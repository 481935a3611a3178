"""Plants a GELU fault under pretrained Whisper-tiny, and shows that `override` restores the loss."""

import sys
from pathlib import Path

import models
import torch

from opcheck import override

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from faulty_gelu import faulty_gelu

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model, batch = models.whisper()
    print(f"sound                  {model(**batch).loss:.6f}")
    with faulty_gelu():
        print(f"faulty                 {model(**batch).loss:.6f}")
        for name in ("layer_norm", "gelu"):
            with override(name, dtype=torch.float64):
                print(f"{name + ' in fp64':23}{model(**batch).loss:.6f}")
