from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builds import binary, findings, gpu

VERSIONS = st.sampled_from(["0", "1.1", "2.14.1+cu130", "2.5+rocm6", "7.5", "9", "12.4.1", "99.9"])
NAMES = [
    f"{a}.{b}"
    for a in ("torch", "tensorflow", "jax", "cupy")
    for b in ("version", "cuda", "hip", "cudnn")
]
NAMES += [f"{each}.version" for each in ("driver", "toolkit", "gcc", "cudnn", "rocm")]
NAMES += ["driver.cuda", "package.torchvision", "package.jax-cuda12-plugin"]
ARCHS = st.sampled_from(["", "sm_75", "compute_90a", "sm_x", "gfx1100", "gfx"])
FACTS = st.dictionaries(st.sampled_from(NAMES), st.none() | VERSIONS, max_size=12)
OTHERS = st.fixed_dictionaries(
    {},
    optional={
        "torch.archs": ARCHS,
        "matlab.release": st.sampled_from(["R2009a", "R2013b", "R2023a", "R2040b"]),
        "os.system": st.sampled_from(["windows", "linux"]),
        "env.HSA_OVERRIDE_GFX_VERSION": st.sampled_from(["", "9", "11.0.0"]),
    },
)
GPUS = st.sampled_from(["1.0", "3", "5.2 6.1", "x y", "8.7", "9.0", "99.0", "gfx1103", "gfx"])
FILES = st.builds(
    binary,
    ARCHS,
    st.sampled_from(["a.mexa64", ""]),
    toolkit=st.none() | VERSIONS,
    isa=st.none() | VERSIONS,
    role=st.sampled_from(["project", "extension", "framework"]),
    package=st.sampled_from(["", "torch"]),
)


@settings(max_examples=400)
@given(
    FACTS, OTHERS, st.lists(GPUS.map(gpu), max_size=2), st.lists(FILES, max_size=2), st.booleans()
)
def test_every_finding_reads_well_whatever_is_known(facts, others, gpus, files, pasted):
    for finding in findings(
        facts | others, gpus or None, binaries=files, origin="tool" if pasted else "probed"
    ):
        text = " ".join([finding.summary, *finding.evidence, finding.fix])
        assert finding.fix and "None" not in text and "Unknown" not in text and "``" not in text
