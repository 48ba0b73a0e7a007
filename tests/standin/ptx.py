"""The shipped PTX as C++, one statement for each instruction, so that the stand-in executes it.

It knows only the instructions that the kernels use, and raises KeyError at any other.
"""

import re

_TYPES = {"f32": "float", "s32": "int", "u32": "unsigned", "b32": "unsigned", "pred": "bool"}
_TYPES |= {"s64": "int64_t", "u64": "uint64_t", "b64": "uint64_t", "f64": "double"}
_SPECIAL = {"%tid.x": "threadIdx.x", "%ntid.x": "blockDim.x"}
_SPECIAL |= {"%ctaid.x": "blockIdx.x", "%nctaid.x": "gridDim.x", "%smid": "smid()"}
_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "mul.lo": "*", "div": "/", "div.rn": "/", "rem": "%",
    "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>",
    "setp.eq": "==", "setp.ne": "!=", "setp.lt": "<", "setp.gt": ">", "setp.ge": ">=",
}  # fmt: skip
_VALUES = {name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()} | {
    "mov": "{0}",
    "cvta.to.global": "{0}",
    "cvt.u32": "(unsigned){0}",
    "cvt.u64": "(uint64_t){0}",
    "cvt.rn.f32": "(float){0}",
    "cvt.sat.f32": "fminf(fmaxf({0}, 0), 1)",
    "neg": "-{0}",
    "not": "~{0}",
    "abs": "fabsf({0})",
    "max": "({0} > {1} ? {0} : {1})",
    "mul.wide": "(int64_t){0} * {1}",
    "mad.lo": "{0} * {1} + {2}",
    "fma.rn": "fmaf({0}, {1}, {2})",
    "fma.rm": "fma_down({0}, {1}, {2})",
    "sqrt.rn": "sqrtf({0})",
    "copysign": "copysignf({1}, {0})",
    "selp": "({2} ? {0} : {1})",
    # The PTX manual allows these two units in the last place, and one.
    "ex2.approx.ftz": "approximate(exp2((double){0}), 2)",
    "rcp.approx.ftz": "approximate(1 / (double){0}, 1)",
    "ld.global": "{0}",
    "ld.shared": "{0}",
    "ld.param": "{0}",
    "atom.global.add": "std::exchange({0}, {0} + {1})",
    "atom.shared.add": "std::exchange({0}, {0} + {1})",
}
_CONTROL = {"ret": "return", "bra": "goto {0}", "bra.uni": "goto {0}", "bar.sync": "barrier()"}


def translate(ptx):
    """A function for each entry, and `KERNELS`, which lists them as `X(launcher, name)`."""
    entries = re.findall(r"\.entry (\w+)\((.*?)\)\s*\{(.*?)^\}", ptx, re.DOTALL | re.MULTILINE)
    listed = " ".join(
        f"X({'launch_alike' if 'mma.sync' in body else 'launch'}, {name})"
        for name, _, body in entries
    )
    return "\n".join([*(_function(*entry) for entry in entries), f"#define KERNELS {listed}\n"])


def _function(name, parameters, body):
    places = enumerate(re.findall(r"\.param \.\w+ (\w+)", parameters))
    lines = [f"auto {place} = (uint64_t)arguments[{n}];" for n, place in places]
    registers = set(re.findall(r"%[\w.]+", body)) - _SPECIAL.keys()
    lines += [f"uint64_t {each[1:]} = 0;" for each in sorted(registers)]
    for array, size in re.findall(r"\.shared .* (\w+)\[(\d+)\];", body):
        lines.append(f"alignas(4) static char shared[{size}]; const unsigned {array} = 0;")
    for line in map(str.strip, body.splitlines()):
        if line.endswith(":"):
            lines.append(f"{line};")
        elif found := re.fullmatch(r"(?:@(!?)%(\w+) )?([a-z][\w.]*)\s*(.*);", line):
            negated, guard, opcode, operands = found.groups()
            is_mma = opcode.startswith("mma.")
            statement = (
                _mma(opcode, operands) if is_mma else _statement(opcode, operands.split(", "))
            )
            lines.append(f"if ({negated}{guard}) {statement};" if guard else f"{statement};")
        else:
            assert not line or line.startswith((".reg", ".shared", ".pragma", "//")), line
    return f"static void {name}(void **arguments) {{\n" + "\n".join(lines) + "\n}"


def _statement(opcode, operands):
    if opcode in _CONTROL:
        return _CONTROL[opcode].format(*operands)
    operation, _, kind = opcode.rpartition(".")
    values = [_operand(operand, _TYPES[kind], ".shared" in opcode) for operand in operands]
    if operation.startswith("st."):
        return "{} = {}".format(*values)
    if operation == "red.global.add":
        return "{} += {}".format(*values)
    return f"{operands[0][1:]} = bits({_VALUES[operation].format(*values[1:])})"


def _mma(opcode, operands):
    shape = r"mma\.sync\.aligned\.m(\d+)n8k(\d+)\.row\.col\.(\w+)\.(\w+)\.\4\.\3"
    m, k, _, format = re.fullmatch(shape, opcode).groups()
    d, a, b, c = (re.findall(r"%(\w+)", group) for group in re.findall(r"\{.*?\}", operands))
    mma = ", ".join(map(str, [f"Format::{format}", m, k, len(a), len(b), len(c)]))
    targets = ", ".join(f"&{register}" for register in d)
    return f"mma_sync({{{mma}}}, {{{targets}}}, {{{', '.join(a + b + c)}}})"


def _operand(text, kind, in_shared):
    if text.startswith("["):
        address = text[1:-1].replace("%", "")
        return f"*({kind} *)(shared + (int)({address}))" if in_shared else f"*({kind} *)({address})"
    text = _SPECIAL.get(text, text).replace("%", "")
    return f"as<{kind}>({re.sub('^0f', '0x', text)})"
