"""Each device test is one file here, which any back end runs. Only workers import those files."""

from pathlib import Path

SOURCE = Path(__file__).with_name("suite.cl")
PTX = Path(__file__).with_name("suite.ptx")
TENSOR_PTX = Path(__file__).with_name("tensor.ptx")
