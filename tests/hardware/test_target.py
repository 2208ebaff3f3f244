import os
import pickle
import platform

import pytest

import optuna_probenas as pn
from optuna_probenas.runtime import device_info


def test_target_distinguishes_default_precision_from_explicit_fp32():
    default = pickle.loads(pickle.dumps(pn.Target().with_input("uint8")))
    explicit = pn.Target(precision="fp32", input="uint8")
    assert default.precision == explicit.precision == "fp32"
    assert default.requested_precision is None
    assert explicit.requested_precision == "fp32"
    assert default.with_precision("int8").requested_precision == "int8"
    assert default.describe() == explicit.describe()


@pytest.mark.parametrize("provider", ["TensorrtExecutionProvider", "CPUExecutionProvidr"])
def test_target_rejects_unavailable_provider(provider):
    with pytest.raises(pn.ProbeNASError, match=provider):
        pn.Target(provider=provider)


def test_target_rejects_more_threads_than_cores():
    with pytest.raises(pn.ProbeNASError, match="usable cores"):
        pn.Target(threads=os.cpu_count() + 1)


@pytest.mark.parametrize("provider", ["TensorrtExecutionProvider", "XnnpackExecutionProvider"])
def test_target_rejects_int8_for_fp32_only_provider(provider):
    with pytest.raises(pn.ProbeNASError, match="cannot run INT8"):
        pn.Target("ssh://board", provider, precision="int8")


@pytest.mark.parametrize(
    "url", ["board", "ssh://-oProxyCommand=x", "ssh://-x@board", "ssh://a b", "ssh://me:hush@board"]
)
def test_target_rejects_malformed_url_without_repeating_it(url):
    with pytest.raises(pn.ProbeNASError, match="must have the form") as error:
        pn.Target(url)
    assert "hush" not in str(error.value)


def test_describe_distinguishes_arm_processors(monkeypatch):
    def get_device_name(*part_numbers):
        core = "model name\t: ARMv8 Processor\nCPU implementer\t: 0x41\nCPU part\t: {}\n\n"
        files = {"/proc/cpuinfo": "".join(map(core.format, part_numbers))}
        monkeypatch.setattr(device_info, "_read_system_file", lambda path: files.get(path, ""))
        monkeypatch.setattr(platform, "machine", lambda: "aarch64")
        return pn.Target().describe().device

    expected = "ARM 2 x 0x41:0xd03 + 1 x 0x41:0xd08 (aarch64)"
    assert get_device_name("0xd08", "0xd03", "0xd03") == expected
    assert get_device_name("0xd08") != get_device_name("0xd0b")
