"""As a script, this runs `tensor-f16` on the first GPU with one bit flipped on multiprocessor 1.

The flip is added to the shipped PTX, so a sound card shows whether the vote can find a fault.
"""

from envlock.kernels import tensor
from envlock.kernels.mma import Mma
from tests.kernels.recorded import first_gpu

FLIP = """
    mov.u32 %place, %smid;
    setp.eq.u32 %has_more, %place, 1;
    mov.b32 %word, %d0;
    @%has_more xor.b32 %word, %word, 1;
    mov.b32 %d0, %word;"""


class FlippingMma(Mma):
    def _multiply(self, tile):
        return super()._multiply(tile) + (FLIP if self.instruction.format == "f16" else "")


if __name__ == "__main__":
    tensor.Mma = FlippingMma
    with first_gpu() as device:
        print(*tensor.run(device, "f16")[:2], sep=": ")
