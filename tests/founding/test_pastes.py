"""The five founding threads, each judged from what was pasted, with its ready matrix."""

from tests.support.command import check
from tests.support.needs import need_shared


def judged(name):
    ran = check("--from", need_shared(f"founding/{name}.txt"), "--matrix", name)
    assert ran.code == 1
    return ran.raised, ran.json["findings"], ran.json["snapshot"]


def test_ccv():
    raised, findings, snapshot = judged("ccv")
    assert raised[:2] == ["error[arch-not-built]", "error[requirement-unmet]"]
    assert snapshot["gpus"][0]["gpu.compute_capability"] == "2.0"
    assert "-gencode arch=compute_20,code=sm_20" in findings[0]["fix"]
    assert "3.0" in findings[1]["summary"]


def test_hd_cnn():
    raised, findings, _ = judged("hd-cnn")
    assert raised == ["error[data-unreadable]"]
    assert "cifar100-float-train-train-val-leveldb/cifar100-train-leveldb" in findings[0]["summary"]


def test_caffe_mnist():
    raised, _, snapshot = judged("caffe-mnist")
    (gpu,) = snapshot["gpus"]
    assert raised == ["error[filesystem-unfit]"]
    assert (gpu["gpu.name"], gpu["gpu.compute_capability"]) == ("Tesla K20m", "3.5")
    assert gpu["gpu.memory"] == 5032706048


def test_deepcl():
    raised, findings, snapshot = judged("deepcl")
    platforms = [device["opencl.platform"] for device in snapshot["opencl"]]
    assert raised == ["error[known-broken]"]
    assert platforms == ["Clover", "Portable Computing Language"]
    assert "opencl:1.0 (pthread-Intel" in findings[0]["fix"]


def test_rpn_bf():
    raised, findings, snapshot = judged("rpn-bf")
    (untested,) = (finding for finding in findings if finding["id"] == "untested")
    differs, unknown = untested["evidence"]
    assert raised[0] == "error[requirement-unmet]"
    assert "R2014b" in findings[0]["summary"]
    assert differs.startswith("matlab.release is R2013b")
    assert "unknown" in unknown and "os.name" in unknown and "toolkit.version" in unknown
    assert snapshot["facts"] == {"matlab.release": "R2013b"}
